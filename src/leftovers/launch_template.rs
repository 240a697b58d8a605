//! Karpenter's launch templates.

use super::kind::{
    Calls, DeleteRequest, Detail, Family, Inquiry, Resource, ResourceKind, Use, User,
};
use super::scaling_group::{self, ScalingGroup};
use crate::aws::tag::{
    CLASS_TAG, KARPENTER_CLUSTER_TAG, NODE_GROUP_TAG, POOL_TAGS, TEMPLATE_CLUSTER_TAG,
};
use crate::aws::{Aws, Scope, ec2_tags, quotas, timestamp, whole};
use crate::engine::{Fault, Operation};
use crate::item::{Origin, Veto};

pub const FAMILY: Family = Family("launch templates");
const DESCRIBE: Operation = Operation::limited("ec2:DescribeLaunchTemplates", quotas::EC2_READ);
const DELETE: Operation = Operation::limited("ec2:DeleteLaunchTemplate", quotas::EC2_WRITE);

pub static KIND: ResourceKind = ResourceKind {
    uses: Some(|inquiry| Box::pin(uses(inquiry))),
    reads: &[DESCRIBE, scaling_group::DESCRIBE],
    writes: &[DELETE],
    removed_by: "remove-provisioners",
    ..ResourceKind::new("launch template", FAMILY, |aws, _| Box::pin(list(aws)))
};

/// The detail of a launch template.
#[derive(Debug)]
pub struct LaunchTemplate {
    /// Whether an AWS service, such as EKS Auto Mode, manages it.
    pub is_managed: bool,
}

impl Detail for LaunchTemplate {
    fn kind(&self) -> &'static ResourceKind {
        &KIND
    }

    fn prove(&self, Resource { tags, .. }: &Resource, scope: &Scope) -> Result<(), Veto> {
        if self.is_managed {
            return Err(Veto::Managed);
        }
        let for_a_class = scope.is_named_by(tags, KARPENTER_CLUSTER_TAG) && tags.has(CLASS_TAG);
        let from_a_pool = scope.has_tagged(tags) && POOL_TAGS.iter().any(|key| tags.has(key));
        let is_named = scope.is_named_by(tags, TEMPLATE_CLUSTER_TAG);
        Veto::unless(is_named || for_a_class || from_a_pool, "Karpenter")
    }

    fn delete<'a>(
        &'a self,
        DeleteRequest { aws, permit, it, .. }: DeleteRequest<'a>,
    ) -> Calls<'a, ()> {
        let request = aws.ec2.delete_launch_template().launch_template_id(&it.id);
        aws.send(permit, DELETE.on(&it.id), request.send())
    }

    fn origin(&self, _: &Resource) -> Origin {
        Origin::AnyMachine
    }

    fn goes_with_its_host(&self, it: &Resource) -> bool {
        it.tags.has(NODE_GROUP_TAG)
    }
}

/// EC2 deletes a template that an Auto Scaling group has, and that group can then launch nothing.
async fn uses(Inquiry { aws, scope, about, .. }: Inquiry<'_>) -> Result<Vec<Use>, Fault> {
    let mut uses = Vec::new();
    for (group, _) in scaling_group::describe(aws).await? {
        if scope.is_named_alone(&group.tags) {
            continue;
        }
        let templates = group.detail().into_iter().flat_map(|it: &ScalingGroup| &it.templates);
        let ours = about
            .iter()
            .filter(|it| templates.clone().any(|named| [&it.id, &it.name].contains(&named)));
        uses.extend(ours.map(|it| it.use_by(User::Stranger(group.id.clone()))));
    }
    Ok(uses)
}

/// Lists every template, since the tag that names the cluster varies with Karpenter's version.
async fn list(aws: &Aws) -> Result<Vec<Resource>, Fault> {
    aws.pages(DESCRIBE, async |token| {
        let request = aws.ec2.describe_launch_templates().max_results(200);
        let page = request.set_next_token(token).send().await?;
        Ok((whole(page.launch_templates, resource)?, page.next_token))
    })
    .await
}

fn resource(it: aws_sdk_ec2::types::LaunchTemplate) -> Option<Resource> {
    let detail = LaunchTemplate { is_managed: it.operator.and_then(|by| by.managed) == Some(true) };
    Some(Resource {
        tags: ec2_tags(it.tags),
        created: it.create_time.and_then(timestamp),
        ..Resource::new(it.launch_template_id?, it.launch_template_name?, detail)
    })
}
