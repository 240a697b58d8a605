//! The read-only uses of the inventory: is anything of a cluster left, and which dead clusters have
//! left anything?

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::future::try_join;

use super::interface::Interface;
use super::inventory::Inventory;
use super::kind::{Resource, Verdict};
use super::listing::{Listing, families};
use super::volume::Volume;
use crate::aws::tag::{POOL_TAGS, clusters_named};
use crate::aws::{Aws, Instance, Owned, Scope, Veto};
use crate::cluster::guards::no_other_control_plane;
use crate::cluster::look_for_life;
use crate::engine::{Fault, Item, Reason, Status, Subject, Unread};
use crate::plan::{ClusterName, Region};

pub struct Survey {
    pub scope: Scope,
    /// Any that is not kept is left over.
    pub items: Vec<Item>,
    /// It has something that no sweep deletes.
    pub needs_a_teardown: bool,
    /// Those that hold something that a run could remove.
    pub vpcs: BTreeSet<String>,
}

/// Something that carries the cluster's name. Unless its verdict is "kept", the cluster is not clean.
pub struct Leftover {
    pub subject: Subject,
    pub verdict: Verdict,
    /// `None` for an instance, and for what is not proved to be the cluster's.
    pub resource: Option<Rc<Owned<Resource>>>,
}

/// The one judgement behind `verify`, `scan` and the end of a teardown.
pub fn leftovers(
    scope: &Scope,
    has_cluster: bool,
    instances: &[Instance],
    inventory: &Inventory,
) -> Vec<Leftover> {
    let vetoed = |veto: &Veto| {
        // It may well be a leftover, so it must not pass for clean.
        let status =
            if matches!(veto, Veto::Alive { .. }) { Status::Blocked } else { Status::Kept };
        Verdict::stays(status, veto.clone())
    };
    let instances = instances.iter().map(|instance| Leftover {
        subject: instance.subject(),
        verdict: match scope.own_instance(instance) {
            Ok(_) if instance.is_going() => {
                Verdict::stays(Status::Waiting, "waiting for EC2 to report it terminated")
            }
            Ok(_) => Verdict::FREE,
            Err(veto) => vetoed(&veto),
        },
        resource: None,
    });
    let owned = inventory.owned.iter().map(|resource| Leftover {
        subject: resource.subject(),
        verdict: if has_cluster && !resource.kind().is_swept {
            Verdict::stays(Status::Kept, "no controller made it, and its cluster still exists")
        } else {
            inventory.verdict(resource)
        },
        resource: Some(Rc::clone(resource)),
    });
    let near_misses = inventory.near_misses.iter().map(|(resource, veto)| Leftover {
        subject: resource.subject(),
        verdict: vetoed(veto),
        resource: None,
    });
    instances.chain(owned).chain(near_misses).collect()
}

pub async fn verify(aws: &Aws, scope: &Scope) -> Result<Survey, Fault> {
    let tag = scope.cluster_tag();
    let (instances, inventory) = try_join(
        aws.instances_with_tag_key(&[&tag]),
        Inventory::read(&Listing::default(), aws, scope, &families()),
    )
    .await?;
    Ok(Survey::new(scope.clone(), &instances, &inventory))
}

/// One survey for each cluster that EKS no longer knows, and that has left something in the region.
pub async fn scan(aws: &Aws, region: &Region) -> Result<Vec<Survey>, Fault> {
    let (instances, listed) = try_join(
        aws.instances_with_tag_key(&POOL_TAGS),
        Listing::default().of(&families(), aws, None),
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
        let mut scope = Scope {
            name,
            region: region.clone(),
            created: None,
            vpc: None,
            alive: BTreeMap::new(),
        };
        let inventory = Inventory::sort(Rc::clone(&listed), &scope);
        let has_volumes =
            inventory.near_misses.iter().any(|(it, _)| it.detail::<Volume>().is_some());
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
            let life =
                look_for_life(aws, &scope, &tagged, BTreeSet::new(), &Unread::default()).await?;
            scope.alive = life.unexplained;
            let inventory = Inventory::sort(Rc::clone(&listed), &scope);
            surveys.push(Survey::new(scope, &tagged, &inventory));
        }
    }
    Ok(surveys)
}

fn host(resource: &Resource) -> Option<&Instance> {
    resource.detail::<Interface>()?.host.as_deref()
}

impl Survey {
    fn new(scope: Scope, instances: &[Instance], inventory: &Inventory) -> Self {
        let item = |Leftover { subject, verdict, .. }| match verdict {
            Verdict::Stays(status @ (Status::Kept | Status::Blocked), reason) => {
                Item { subject, status, reason }
            }
            _ => Item { subject, status: Status::Ready, reason: Reason::new("") },
        };
        let found = leftovers(&scope, scope.created.is_some(), instances, inventory);
        let owned = instances.iter().filter(|it| scope.own_instance(it).is_ok());
        let vpcs = owned.map(|it| &it.vpc).chain(inventory.owned.iter().map(|it| &it.vpc));
        Self {
            items: found.into_iter().map(item).collect(),
            needs_a_teardown: inventory.owned.iter().any(|it| !it.kind().is_swept),
            vpcs: vpcs.flatten().cloned().collect(),
            scope,
        }
    }
}
