//! Application and network load balancers, and target groups.

use aws_sdk_elasticloadbalancingv2::types::{
    LoadBalancer, TagDescription, TargetGroup, TargetHealthStateEnum,
};

use super::calls::{timestamp, whole};
use super::error::classify;
use super::quotas::BALANCER_READS;
use super::{Aws, Detail, Owned, Resource, Tags};
use crate::engine::Call;
use crate::engine::Fault;
use crate::run::Permit;

impl Aws {
    pub async fn balancers(&self) -> Result<Vec<Resource>, Fault> {
        let listed =
            self.pages(read("elasticloadbalancing:DescribeLoadBalancers"), async |marker| {
                let page = self
                    .elbv2
                    .describe_load_balancers()
                    .set_marker(marker)
                    .send()
                    .await
                    .map_err(classify)?;
                Ok((whole(page.load_balancers, balancer)?, page.next_marker))
            });
        self.with_tags(listed.await?).await
    }

    pub async fn target_groups(&self) -> Result<Vec<Resource>, Fault> {
        let listed =
            self.pages(read("elasticloadbalancing:DescribeTargetGroups"), async |marker| {
                let page = self
                    .elbv2
                    .describe_target_groups()
                    .set_marker(marker)
                    .send()
                    .await
                    .map_err(classify)?;
                Ok((whole(page.target_groups, target_group)?, page.next_marker))
            });
        self.with_tags(listed.await?).await
    }

    pub async fn has_deletion_protection(&self, balancer: &str) -> Result<bool, Fault> {
        let attributes = self.gate.read(
            read("elasticloadbalancing:DescribeLoadBalancerAttributes"),
            async || {
                let request =
                    self.elbv2.describe_load_balancer_attributes().load_balancer_arn(balancer);
                let attributes = request.send().await.map_err(classify)?.attributes;
                attributes.ok_or_else(|| Fault::transient("the answer holds no attributes"))
            },
        );
        let mut attributes = Fault::unless_gone(attributes.await)?.into_iter().flatten();
        Ok(attributes.any(|it| {
            it.key() == Some("deletion_protection.enabled") && it.value() == Some("true")
        }))
    }

    pub async fn has_healthy_target(&self, group: &str) -> Result<bool, Fault> {
        let targets =
            self.gate.read(read("elasticloadbalancing:DescribeTargetHealth"), async || {
                let request = self.elbv2.describe_target_health().target_group_arn(group);
                Ok(request.send().await.map_err(classify)?.target_health_descriptions)
            });
        let mut targets = Fault::unless_gone(targets.await)?.into_iter().flatten().flatten();
        Ok(targets.any(|it| {
            it.target_health.and_then(|health| health.state) == Some(TargetHealthStateEnum::Healthy)
        }))
    }

    async fn with_tags(&self, listed: Vec<Resource>) -> Result<Vec<Resource>, Fault> {
        let arns: Vec<_> = listed.iter().map(|it| it.id.clone()).collect();
        let mut tags = self
            .tags_in_batches(read("elasticloadbalancing:DescribeTags"), &arns, async |arns| {
                let request = self.elbv2.describe_tags().set_resource_arns(Some(arns.to_vec()));
                let described = request.send().await.map_err(classify)?.tag_descriptions;
                Ok(described.into_iter().flatten().filter_map(tags).collect())
            })
            .await?;
        Ok(listed
            .into_iter()
            .filter_map(|it| Some(Resource { tags: tags.remove(&it.id)?, ..it }))
            .collect())
    }

    pub(super) async fn delete_balancer(
        &self,
        permit: &Permit,
        balancer: &Owned<Resource>,
    ) -> Result<(), Fault> {
        let request = self.elbv2.delete_load_balancer().load_balancer_arn(&balancer.id);
        self.send(
            permit,
            Call::on("elasticloadbalancing:DeleteLoadBalancer", &balancer.id),
            request.send(),
        )
        .await
    }

    pub(super) async fn delete_target_group(
        &self,
        permit: &Permit,
        group: &Owned<Resource>,
    ) -> Result<(), Fault> {
        let request = self.elbv2.delete_target_group().target_group_arn(&group.id);
        self.send(
            permit,
            Call::on("elasticloadbalancing:DeleteTargetGroup", &group.id),
            request.send(),
        )
        .await
    }
}

fn balancer(it: LoadBalancer) -> Option<Resource> {
    let (dns, groups) = (it.dns_name.unwrap_or_default(), it.security_groups.unwrap_or_default());
    Some(Resource {
        id: it.load_balancer_arn?,
        name: it.load_balancer_name?,
        tags: Tags::default(),
        vpc: it.vpc_id,
        created: it.created_time.and_then(timestamp),
        detail: Detail::Balancer { is_classic: false, dns, groups },
    })
}

fn target_group(it: TargetGroup) -> Option<Resource> {
    Some(Resource {
        id: it.target_group_arn?,
        name: it.target_group_name?,
        tags: Tags::default(),
        vpc: it.vpc_id,
        created: None,
        detail: Detail::TargetGroup { balancers: it.load_balancer_arns.unwrap_or_default() },
    })
}

fn tags(it: TagDescription) -> Option<(String, Tags)> {
    let tags = it
        .tags
        .into_iter()
        .flatten()
        .filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default())));
    Some((it.resource_arn?, tags.collect()))
}

fn read(action: &'static str) -> Call {
    Call::from(action).drawing_on(BALANCER_READS)
}
