//! Auto Scaling groups.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::AutoScalingGroup;

use super::calls::{by_values, timestamp, whole};
use super::error::classify;
use super::{Aws, Detail, Instance, Owned, Resource, clusters_named};
use crate::engine::Call;
use crate::engine::Fault;
use crate::run::Permit;

impl Aws {
    /// All of them, but only those whose tags name a cluster with their VPC.
    pub async fn scaling_groups(&self) -> Result<Vec<Resource>, Fault> {
        let groups = self
            .pages("autoscaling:DescribeAutoScalingGroups", async |token| {
                let request = self.autoscaling.describe_auto_scaling_groups().max_records(100);
                let page = request.set_next_token(token).send().await.map_err(classify)?;
                Ok((whole(page.auto_scaling_groups, group)?, page.next_token))
            })
            .await?;
        let named = groups.iter().filter(|(group, _)| clusters_named(&group.tags).next().is_some());
        let subnets: Vec<_> = named.filter_map(|(_, subnet)| subnet.clone()).collect();
        let vpcs = self.vpcs_of(&subnets).await?;
        let located = |(group, subnet): (Resource, Option<String>)| Resource {
            vpc: subnet.and_then(|subnet| vpcs.get(&subnet).cloned()),
            ..group
        };
        Ok(groups.into_iter().map(located).collect())
    }

    async fn vpcs_of(&self, subnets: &[String]) -> Result<BTreeMap<String, String>, Fault> {
        let found = by_values("subnet-id", subnets, async |filters| {
            self.pages("ec2:DescribeSubnets", async |token| {
                let request = self.ec2.describe_subnets().set_filters(Some(filters.clone()));
                let page = request.set_next_token(token).send().await.map_err(classify)?;
                Ok((whole(page.subnets, |it| it.subnet_id.zip(it.vpc_id))?, page.next_token))
            })
            .await
        });
        Ok(found.await?.into_iter().collect())
    }

    /// The group launches another in its place, and runs its lifecycle hooks.
    pub(super) async fn terminate_member(
        &self,
        permit: &Permit,
        member: &Owned<Instance>,
    ) -> Result<(), Fault> {
        let request =
            self.autoscaling.terminate_instance_in_auto_scaling_group().instance_id(&member.id);
        let what = Call::on("autoscaling:TerminateInstanceInAutoScalingGroup", &member.id);
        self.send(permit, what, request.should_decrement_desired_capacity(false).send()).await
    }

    /// Terminates its members and its warm pool too, and does not wait for them.
    pub(super) async fn delete_scaling_group(
        &self,
        permit: &Permit,
        group: &Owned<Resource>,
    ) -> Result<(), Fault> {
        let request =
            self.autoscaling.delete_auto_scaling_group().auto_scaling_group_name(&group.name);
        self.send(
            permit,
            Call::on("autoscaling:DeleteAutoScalingGroup", &group.name),
            request.force_delete(true).send(),
        )
        .await
    }
}

/// The group, and one of its subnets.
fn group(it: AutoScalingGroup) -> Option<(Resource, Option<String>)> {
    let name = it.auto_scaling_group_name?;
    let tags = it
        .tags
        .into_iter()
        .flatten()
        .filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default())));
    let subnet =
        it.vpc_zone_identifier.and_then(|list| Some(list.split(',').next()?.trim().to_owned()));
    let detail = Detail::ScalingGroup {
        // The field is there only while a deletion goes on.
        is_deleting: it.status.is_some_and(|status| status.to_lowercase().contains("delet")),
        is_protected: it.deletion_protection.is_some_and(|level| level.as_str() != "none"),
    };
    let (id, created) = (format!("auto-scaling-group/{name}"), it.created_time.and_then(timestamp));
    Some((
        Resource { id, name, tags: tags.collect(), vpc: None, created, detail },
        subnet.filter(|id| !id.is_empty()),
    ))
}
