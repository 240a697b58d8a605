//! Classic load balancers.

use aws_sdk_elasticloadbalancing::types::{LoadBalancerDescription, TagDescription};

use super::calls::{timestamp, whole};
use super::error::classify;
use super::quotas::CLASSIC_BALANCER_READS;
use super::{Aws, Detail, Owned, Resource, Tags};
use crate::engine::Call;
use crate::engine::Fault;
use crate::run::Permit;

impl Aws {
    pub async fn classic_balancers(&self) -> Result<Vec<Resource>, Fault> {
        let listed = self
            .pages(read("elasticloadbalancing:DescribeLoadBalancers"), async |marker| {
                let page = self
                    .elb
                    .describe_load_balancers()
                    .set_marker(marker)
                    .send()
                    .await
                    .map_err(classify)?;
                Ok((whole(page.load_balancer_descriptions, balancer)?, page.next_marker))
            })
            .await?;
        let names: Vec<_> = listed.iter().map(|it| it.name.clone()).collect();
        let mut tags = self
            .tags_in_batches(read("elasticloadbalancing:DescribeTags"), &names, async |names| {
                let request =
                    self.elb.describe_tags().set_load_balancer_names(Some(names.to_vec()));
                let described = request.send().await.map_err(classify)?.tag_descriptions;
                Ok(described.into_iter().flatten().filter_map(tags).collect())
            })
            .await?;
        Ok(listed
            .into_iter()
            .filter_map(|it| Some(Resource { tags: tags.remove(&it.name)?, ..it }))
            .collect())
    }

    pub(super) async fn delete_classic_balancer(
        &self,
        permit: &Permit,
        balancer: &Owned<Resource>,
    ) -> Result<(), Fault> {
        let request = self.elb.delete_load_balancer().load_balancer_name(&balancer.name);
        self.send(
            permit,
            Call::on("elasticloadbalancing:DeleteLoadBalancer", &balancer.name),
            request.send(),
        )
        .await
    }
}

fn balancer(it: LoadBalancerDescription) -> Option<Resource> {
    let name = it.load_balancer_name?;
    let (dns, groups) = (it.dns_name.unwrap_or_default(), it.security_groups.unwrap_or_default());
    Some(Resource {
        id: format!("classic-load-balancer/{name}"),
        name,
        tags: Tags::default(),
        vpc: it.vpc_id,
        created: it.created_time.and_then(timestamp),
        detail: Detail::Balancer { is_classic: true, dns, groups },
    })
}

fn tags(it: TagDescription) -> Option<(String, Tags)> {
    let tags = it.tags.into_iter().flatten().map(|tag| (tag.key, tag.value.unwrap_or_default()));
    Some((it.load_balancer_name?, tags.collect()))
}

fn read(action: &'static str) -> Call {
    Call::from(action).drawing_on(CLASSIC_BALANCER_READS)
}
