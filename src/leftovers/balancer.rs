//! Application and network load balancers: ALBs and NLBs.

use std::sync::Arc;

use aws_sdk_elasticloadbalancingv2::types::LoadBalancer;

use super::balancing;
use super::kind::{Calls, Detail, Kind, Order, Resource, Surroundings, Verdict};
use crate::aws::{Aws, Scope, Tags, Veto, classify, timestamp, whole};
use crate::engine::{Fault, Operation, Status, concurrently};

const DESCRIBE: Operation = balancing::read("elasticloadbalancing:DescribeLoadBalancers");
const DESCRIBE_ATTRIBUTES: Operation =
    balancing::read("elasticloadbalancing:DescribeLoadBalancerAttributes");
const DELETE: Operation = Operation::new("elasticloadbalancing:DeleteLoadBalancer");

pub static KIND: Kind = Kind {
    examine: Some(|aws, owned| Box::pin(examine(aws, owned))),
    reads: &[DESCRIBE, DESCRIBE_ATTRIBUTES, balancing::DESCRIBE_TAGS],
    writes: &[DELETE],
    removed_by: balancing::REMOVED_BY,
    ..Kind::new("load balancer", balancing::FAMILY, |aws, _| Box::pin(list(aws)))
};

#[derive(Clone, Debug, Default)]
pub struct Balancer {
    pub dns: String,
    pub security_groups: Vec<String>,
    /// Known only for the cluster's own.
    pub is_protected: bool,
}

impl Detail for Balancer {
    fn kind(&self) -> &'static Kind {
        &KIND
    }

    fn prove(&self, it: &Resource, scope: &Scope) -> Result<(), Veto> {
        balancing::prove_for_a_service(it, scope)
    }

    fn verdict(&self, _: &Resource, _: Surroundings<'_>) -> Verdict {
        let advice =
            "it has deletion protection; if it is to go, set deletion_protection.enabled to false";
        if self.is_protected { Verdict::stays(Status::Blocked, advice) } else { Verdict::FREE }
    }

    fn delete<'a>(&'a self, Order { aws, permit, it, .. }: Order<'a>) -> Calls<'a, ()> {
        let request = balancing::client(aws).delete_load_balancer().load_balancer_arn(&it.id);
        Box::pin(aws.send(permit, DELETE.on(&it.id), request.send()))
    }
}

async fn list(aws: &Aws) -> Result<Vec<Resource>, Fault> {
    let listed = aws.pages(DESCRIBE, async |marker| {
        let page = balancing::client(aws)
            .describe_load_balancers()
            .set_marker(marker)
            .send()
            .await
            .map_err(classify)?;
        Ok((whole(page.load_balancers, resource)?, page.next_marker))
    });
    balancing::with_tags(aws, listed.await?).await
}

async fn examine(aws: &Aws, owned: &mut [Resource]) -> Result<(), Fault> {
    let protections =
        concurrently(owned.iter().map(|it| has_deletion_protection(aws, &it.id))).await;
    for (it, is_protected) in owned.iter_mut().zip(protections) {
        it.detail = Arc::new(Balancer {
            is_protected: is_protected?,
            ..it.detail().cloned().unwrap_or_default()
        });
    }
    Ok(())
}

async fn has_deletion_protection(aws: &Aws, balancer: &str) -> Result<bool, Fault> {
    let attributes = aws.gate.read(DESCRIBE_ATTRIBUTES, async || {
        let request =
            balancing::client(aws).describe_load_balancer_attributes().load_balancer_arn(balancer);
        let attributes = request.send().await.map_err(classify)?.attributes;
        attributes.ok_or_else(|| Fault::transient("the answer holds no attributes"))
    });
    let mut attributes = Fault::unless_gone(attributes.await)?.into_iter().flatten();
    Ok(attributes
        .any(|it| it.key() == Some("deletion_protection.enabled") && it.value() == Some("true")))
}

fn resource(it: LoadBalancer) -> Option<Resource> {
    let (dns, security_groups) =
        (it.dns_name.unwrap_or_default(), it.security_groups.unwrap_or_default());
    Some(Resource {
        id: it.load_balancer_arn?,
        name: it.load_balancer_name?,
        tags: Tags::default(),
        vpc: it.vpc_id,
        created: it.created_time.and_then(timestamp),
        detail: Arc::new(Balancer { dns, security_groups, is_protected: false }),
    })
}
