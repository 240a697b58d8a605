//! EC2: network interfaces.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws_sdk_ec2::types::{Filter, NetworkInterface, NetworkInterfaceStatus, Tag};

use super::calls::{by_values, ec2_tags, filter, whole};
use super::error::classify;
use super::ownership::{CNI_CLUSTER_TAG, CNI_INSTANCE_TAG};
use super::{Aws, Detail, Instance, Interface, Owned, Resource, Scope};
use crate::engine::Call;
use crate::engine::Fault;
use crate::run::Permit;

/// EC2 takes 1,000 resources in a call, and advises fewer.
const TAG_BATCH: usize = 500;

/// By interface, the owned instance that it was made for.
pub struct Unnamed(BTreeMap<String, String>);

impl Unnamed {
    pub fn without(mut self, hosts: &BTreeSet<String>) -> Self {
        self.0.retain(|_, host| !hosts.contains(host));
        self
    }
}

impl Aws {
    /// Those that may be this cluster's, or without one, any cluster's. Each comes with its host.
    pub async fn interfaces(&self, scope: Option<&Scope>) -> Result<Vec<Resource>, Fault> {
        let keys = scope.map(|scope| {
            filter("tag-key", &[CNI_INSTANCE_TAG, CNI_CLUSTER_TAG, &scope.cluster_tag()])
        });
        // One that is in use matters only if it is about to be left behind, which takes a name.
        let may_matter = |it: &Resource| {
            matches!(it.detail, Detail::Interface(Interface { is_available: true, .. }))
                || scope.is_some_and(|scope| scope.concerns(it))
        };
        let mut found = self.list_interfaces(keys.into_iter().collect(), may_matter).await?;

        let mut ids: Vec<_> = found.iter().filter_map(host_id).collect();
        ids.sort_unstable();
        ids.dedup();
        let hosts = self.instances_by_id(&ids).await?;
        let hosts: BTreeMap<_, _> =
            hosts.into_iter().map(|host| (host.id.clone(), Arc::new(host))).collect();
        for resource in &mut found {
            let host = host_id(resource).and_then(|id| hosts.get(&id));
            if let Detail::Interface(interface) = &mut resource.detail {
                interface.host = host.cloned();
            }
        }
        Ok(found)
    }

    /// By one of EC2's filters, such as `group-id`. They come without their hosts.
    pub async fn interfaces_by(
        &self,
        filter: &str,
        values: &[String],
    ) -> Result<Vec<Resource>, Fault> {
        by_values(filter, values, async |filters| self.list_interfaces(filters, |_| true).await)
            .await
    }

    /// Those that the CNI made for these instances, and that do not name their cluster.
    pub async fn unnamed_interfaces(&self, hosts: &[&Owned<Instance>]) -> Result<Unnamed, Fault> {
        let hosts: Vec<_> = hosts.iter().map(|host| host.id.clone()).collect();
        let key = format!("tag:{CNI_INSTANCE_TAG}");
        let found = self.interfaces_by(&key, &hosts).await?;
        let unnamed = |it: Resource| {
            let host =
                it.tag(CNI_INSTANCE_TAG).map(str::to_owned).filter(|id| hosts.contains(id))?;
            (it.is_the_cnis() && it.tag(CNI_CLUSTER_TAG).is_none()).then_some((it.id, host))
        };
        Ok(Unnamed(found.into_iter().filter_map(unnamed).collect()))
    }

    /// An hour after an instance has died, nothing else would show whose its interfaces were.
    pub async fn name_interfaces(
        &self,
        permit: &Permit,
        Unnamed(unnamed): Unnamed,
        scope: &Scope,
    ) -> Result<(), Fault> {
        for ids in unnamed.into_keys().collect::<Vec<_>>().chunks(TAG_BATCH) {
            let tag = Tag::builder().key(CNI_CLUSTER_TAG).value(scope.name.as_str()).build();
            let request = self.ec2.create_tags().set_resources(Some(ids.to_vec())).tags(tag);
            self.send(permit, Call::on_all("ec2:CreateTags", ids), request.send()).await?;
        }
        Ok(())
    }

    async fn list_interfaces(
        &self,
        filters: Vec<Filter>,
        keep: impl Fn(&Resource) -> bool,
    ) -> Result<Vec<Resource>, Fault> {
        self.pages_keeping("ec2:DescribeNetworkInterfaces", keep, async |token| {
            let request = self
                .ec2
                .describe_network_interfaces()
                .set_filters(Some(filters.clone()).filter(|all| !all.is_empty()));
            let page = request
                .include_managed_resources(true)
                .max_results(1000)
                .set_next_token(token)
                .send()
                .await
                .map_err(classify)?;
            Ok((whole(page.network_interfaces, interface)?, page.next_token))
        })
        .await
    }

    pub(super) async fn delete_interface(
        &self,
        permit: &Permit,
        interface: &Owned<Resource>,
    ) -> Result<(), Fault> {
        let request = self.ec2.delete_network_interface().network_interface_id(&interface.id);
        self.send(permit, Call::on("ec2:DeleteNetworkInterface", &interface.id), request.send())
            .await
    }
}

fn host_id(resource: &Resource) -> Option<String> {
    let Detail::Interface(interface) = &resource.detail else { return None };
    interface
        .attached_to
        .as_deref()
        .or(resource.tag(CNI_INSTANCE_TAG))
        .filter(|id| id.starts_with("i-"))
        .map(str::to_owned)
}

fn interface(it: NetworkInterface) -> Option<Resource> {
    let tags = ec2_tags(it.tag_set);
    Some(Resource {
        id: it.network_interface_id?,
        name: it.description.unwrap_or_default(),
        vpc: it.vpc_id,
        created: tags.get("node.k8s.amazonaws.com/createdAt").and_then(|time| time.parse().ok()),
        tags,
        detail: Detail::Interface(Interface {
            is_available: it.status? == NetworkInterfaceStatus::Available,
            is_managed: it.requester_managed == Some(true)
                || it.operator.and_then(|it| it.managed) == Some(true),
            attached_to: it.attachment.and_then(|it| it.instance_id).filter(|id| !id.is_empty()),
            groups: it.groups.into_iter().flatten().filter_map(|group| group.group_id).collect(),
            host: None,
        }),
    })
}
