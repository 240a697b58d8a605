//! The read-only uses of the inventory: is anything of a cluster left, and which dead clusters have
//! left anything?

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::future::try_join;

use super::{Family, Inventory, Listing, Verdict};
use crate::aws::{Aws, Detail, Instance, Interface, POOL_TAGS, Resource, Scope, clusters_named};
use crate::engine::{Fault, Item, Status};
use crate::machine::instance_subject;
use crate::plan::{ClusterName, Region};
use crate::target::guards::no_other_control_plane;

pub struct Survey {
    pub scope: Scope,
    /// Any that is not kept is left over.
    pub items: Vec<Item>,
    pub has_scaling_groups: bool,
}

pub async fn verify(aws: &Aws, scope: &Scope) -> Result<Survey, Fault> {
    let tag = scope.cluster_tag();
    let (instances, inventory) = try_join(
        aws.instances_with_tag_key(&[&tag]),
        Inventory::read(&Listing::default(), aws, scope, Family::ALL),
    )
    .await?;
    Ok(Survey::new(scope.clone(), &instances, &inventory))
}

/// One survey for each cluster that EKS no longer knows, and that has left something in the region.
pub async fn scan(aws: &Aws, region: &Region) -> Result<Vec<Survey>, Fault> {
    let (instances, listed) = try_join(
        aws.instances_with_tag_key(&POOL_TAGS),
        Listing::default().of(Family::ALL, aws, None),
    )
    .await?;
    // Asked afterwards, so that a cluster created meanwhile is not taken for a dead one.
    let living = aws.cluster_names().await?;
    let tags = instances.iter().chain(listed.iter().filter_map(|it| host(it))).map(|it| &it.tags);
    let names = tags.chain(listed.iter().map(|it| &it.tags)).flat_map(clusters_named);
    let names: BTreeSet<ClusterName> = names
        .filter(|name| !living.iter().any(|it| it == name))
        .filter_map(|name| name.parse().ok())
        .collect();

    let mut surveys = Vec::new();
    for name in names {
        let scope = Scope { name, region: region.clone(), created: None, vpc: None };
        let inventory = Inventory::sort(Rc::clone(&listed), &scope);
        let has_volumes = inventory.near_misses.iter().any(|(it, _)| it.as_volume().is_some());
        let tag = scope.cluster_tag();
        if inventory.owned.is_empty()
            && !has_volumes
            && !instances.iter().any(|it| scope.own_instance(it).is_ok())
        {
            continue;
        }
        let (cluster, tagged) =
            try_join(aws.cluster(&scope.name), aws.instances_with_tag_key(&[&tag])).await?;
        if cluster.is_none() && no_other_control_plane(&tagged, &scope).is_ok() {
            surveys.push(Survey::new(scope, &tagged, &inventory));
        }
    }
    Ok(surveys)
}

fn host(resource: &Resource) -> Option<&Instance> {
    if let Detail::Interface(Interface { host, .. }) = &resource.detail {
        host.as_deref()
    } else {
        None
    }
}

impl Survey {
    fn new(scope: Scope, instances: &[Instance], inventory: &Inventory) -> Self {
        let item = |subject, status, reason: String| Item { subject, status, reason };
        let is_scaling_group =
            |resource: &Resource| matches!(resource.detail, Detail::ScalingGroup { .. });
        let instances = instances.iter().map(|instance| match scope.own_instance(instance) {
            Ok(_) => item(instance_subject(instance), Status::Ready, String::new()),
            Err(veto) => item(instance_subject(instance), Status::Kept, veto.to_string()),
        });
        let owned = inventory.owned.iter().map(|resource| {
            let (status, reason) = match inventory.verdict(resource) {
                _ if is_scaling_group(resource) && scope.created.is_some() => {
                    (Status::Kept, "no controller made it, and its cluster still exists".to_owned())
                }
                Verdict::Kept(reason) => (Status::Kept, reason),
                Verdict::Blocked(reason) => (Status::Blocked, reason),
                Verdict::Free { .. } | Verdict::Waiting(_) | Verdict::After(_) => {
                    (Status::Ready, String::new())
                }
            };
            item(resource.subject(), status, reason)
        });
        let near_misses = inventory
            .near_misses
            .iter()
            .map(|(it, veto)| item(it.subject(), Status::Kept, veto.to_string()));
        Self {
            items: instances.chain(owned).chain(near_misses).collect(),
            has_scaling_groups: inventory.owned.iter().any(|it| is_scaling_group(it)),
            scope,
        }
    }
}
