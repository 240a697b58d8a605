//! The IAM OIDC provider through which the cluster's service accounts assume roles. The roles stay.

use aws_sdk_iam::Client;

use super::kind::{Calls, Detail, Family, Kind, Order, Resource};
use crate::aws::tag::EKSCTL_TAGS;
use crate::aws::{Aws, Scope, Veto, classify, flattened, timestamp, whole};
use crate::engine::{Fault, Operation, Quota};

const LIST: Operation = Operation::new("iam:ListOpenIDConnectProviders");
const GET: Operation =
    Operation::limited("iam:GetOpenIDConnectProvider", Quota { burst: 20, per_second: 10 });
const DELETE: Operation = Operation::new("iam:DeleteOpenIDConnectProvider");

pub static KIND: Kind = Kind {
    reads: &[LIST, GET],
    writes: &[DELETE],
    ..Kind::on_request("oidc-provider", "OIDC provider", Family("OIDC providers"), |aws, scope| {
        Box::pin(list(aws, scope))
    })
};

#[derive(Debug)]
pub struct OidcProvider;

impl Detail for OidcProvider {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    fn prove(&self, it: &Resource, scope: &Scope) -> Result<(), Veto> {
        Veto::unless(self.concerns(it, scope), "eksctl")?;
        let maker = if it.names(scope) { "eksctl" } else { "Terraform or somebody" };
        let command = format!(
            "aws iam delete-open-id-connect-provider --open-id-connect-provider-arn {}",
            it.id
        );
        KIND.if_requested(
            scope,
            &format!("{maker} has made it for the cluster's service accounts"),
            command,
        )
    }

    fn delete<'a>(&'a self, Order { aws, permit, it, .. }: Order<'a>) -> Calls<'a, ()> {
        let request = aws.client(Client::new).delete_open_id_connect_provider();
        Box::pin(aws.send(
            permit,
            DELETE.on(&it.id),
            request.open_id_connect_provider_arn(&it.id).send(),
        ))
    }

    fn clusters<'a>(&self, it: &'a Resource) -> Vec<&'a str> {
        EKSCTL_TAGS.iter().filter_map(|key| it.tag(key)).collect()
    }

    /// IAM is global, and clusters' names repeat from region to region.
    fn concerns(&self, it: &Resource, scope: &Scope) -> bool {
        match &scope.known.borrow().issuer {
            Some(issuer) => it.name == *issuer,
            None => it.names(scope) && is_in(&it.name, scope.region.as_str()),
        }
    }
}

fn is_in(issuer: &str, region: &str) -> bool {
    ["oidc.eks", "oidc-eks"].iter().any(|host| issuer.starts_with(&format!("{host}.{region}.")))
}

/// The cluster's, if its issuer is known, and else all of the region's.
async fn list(aws: &Aws, scope: Option<&Scope>) -> Result<Vec<Resource>, Fault> {
    let iam = aws.client(Client::new);
    let arns = aws
        .pages(LIST, async |_| {
            let answer = iam.list_open_id_connect_providers().send().await.map_err(classify)?;
            Ok((whole(answer.open_id_connect_provider_list, |it| it.arn)?, None))
        })
        .await?;
    let wanted = scope.and_then(|it| it.known.borrow().issuer.clone());
    let may_matter = |issuer: &str| {
        wanted
            .as_ref()
            .map_or_else(|| is_in(issuer, aws.region().unwrap_or_default()), |it| it == issuer)
    };
    let listed = arns.iter().filter_map(|arn| Some((arn, arn.split_once(":oidc-provider/")?.1)));
    // The listing leaves the tags out.
    flattened(listed.filter(|(_, issuer)| may_matter(issuer)).map(async |(arn, issuer)| {
        let described = aws.gate.read(GET, async || {
            let request = iam.get_open_id_connect_provider().open_id_connect_provider_arn(arn);
            let it = request.send().await.map_err(classify)?;
            Ok(Resource {
                tags: it.tags.into_iter().flatten().map(|tag| (tag.key, tag.value)).collect(),
                created: it.create_date.and_then(timestamp),
                ..Resource::new(arn.clone(), issuer.to_owned(), OidcProvider)
            })
        });
        Fault::unless_gone(described.await)
    }))
    .await
}
