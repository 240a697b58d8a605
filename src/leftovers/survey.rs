//! The read-only uses of the inventory: is anything of a cluster left, and which dead clusters have
//! left anything?

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::future::try_join;

use super::inventory::Inventory;
use super::kind::{Readiness, Resource};
use super::listing::{Listing, families, named_families};
use super::users::Examiner;
use super::volume::EbsVolume;
use crate::aws::tag::{POOL_TAGS, clusters_named};
use crate::aws::{Aws, Instance, Login, Scope, deleting, flattened};
use crate::cluster::guards::no_other_control_plane;
use crate::cluster::{Identity, look_for_life};
use crate::engine::{Fault, Unread};
use crate::item::{Item, Reason, Status, Subject, Veto};
use crate::plan::{Account, ClusterName, Region};

/// What `verify` or `scan` has found of one cluster.
pub struct Survey {
    pub scope: Scope,
    /// All that carries the cluster's name. Any item that is not kept is left over.
    pub items: Vec<Item>,
    /// Whether the cluster has left something that no sweep deletes.
    pub needs_a_teardown: bool,
    /// The VPCs that hold something that a run could remove.
    pub vpcs: BTreeSet<String>,
}

/// An instance or a resource that carries the cluster's name. Unless its readiness is "kept", the
/// cluster is not clean.
pub struct Leftover<'a> {
    pub subject: Subject,
    /// `None` for an instance.
    pub resource: Option<&'a Resource>,
    pub readiness: Readiness,
}

pub const AWAITS_CLUSTER: &str =
    "it can go only once the cluster has; if it is left then, `sweep-leftovers` removes it";

/// The one judgement behind `verify`, `scan` and the end of a teardown.
pub fn leftovers<'a>(
    scope: &Scope,
    has_cluster: bool,
    instances: &[Instance],
    inventory: &'a Inventory,
) -> Vec<Leftover<'a>> {
    let vetoed = |veto: &Veto| {
        // What a sign of life vetoes may well be a leftover, so it must not pass for clean.
        let status =
            if matches!(veto, Veto::Alive { .. }) { Status::Blocked } else { Status::Kept };
        Readiness::stays(status, veto.clone())
    };
    let instances = instances.iter().map(|instance| Leftover {
        subject: instance.subject(),
        resource: None,
        readiness: match scope.own_instance(instance) {
            Ok(_) if instance.is_deleting() => {
                Readiness::stays(Status::Waiting, deleting::INSTANCE)
            }
            Ok(_) => Readiness::FREE,
            Err(veto) => vetoed(&veto),
        },
    });
    let owned = inventory.owned.iter().map(|resource| {
        let readiness = if has_cluster && !resource.is_swept(scope) {
            Readiness::stays(Status::Kept, "no controller made it, and its cluster still exists")
        } else {
            inventory.readiness(resource)
        };
        (&***resource, readiness)
    });
    let later =
        inventory.later.iter().map(|it| (it, Readiness::stays(Status::Kept, AWAITS_CLUSTER)));
    let near_misses = inventory.near_misses.iter().map(|(it, veto)| (&**it, vetoed(veto)));
    let resources = owned.chain(later).chain(near_misses).map(|(resource, readiness)| Leftover {
        subject: resource.subject(),
        resource: Some(resource),
        readiness,
    });
    instances.chain(resources).collect()
}

/// Surveys what is left of one cluster.
pub async fn verify(aws: &Aws, scope: &Scope, unread: &Unread) -> Result<Survey, Fault> {
    let instances = aws.instances_of(&scope.cluster.name);
    let (instances, listed) = try_join(instances, list_all(aws, Some(scope), unread)).await?;
    let inventory = Inventory::read(listed, Examiner { aws, scope, kube: None }).await?;
    Ok(Survey::new(scope.clone(), &instances, &inventory.recalling(scope)))
}

/// Lists every family. An informational one that cannot be read is noted in `unread`, and left out.
async fn list_all(
    aws: &Aws,
    scope: Option<&Scope>,
    unread: &Unread,
) -> Result<Rc<[Rc<Resource>]>, Fault> {
    let listing = Listing::default();
    let (needed, optional) = (families(&BTreeSet::new()), named_families(&BTreeSet::new()));
    let attempts = optional.into_iter().map(async |family| {
        Ok(unread.attempt(family.0, listing.of(&[family], aws, scope)).await?.map(|_| family))
    });
    let (_, readable) = try_join(listing.of(&needed, aws, scope), flattened(attempts)).await?;
    listing.of(&[needed, readable].concat(), aws, scope).await
}

/// Whether anything in AWS names the cluster as its own. An instance that is terminated counts too.
pub async fn has_trace(aws: &Aws, scope: &Scope, unread: &Unread) -> Result<bool, Fault> {
    Ok(aws.remembers(&scope.cluster.name).await?
        || list_all(aws, Some(scope), unread).await?.iter().any(|it| it.concerns(scope)))
}

/// One survey for each cluster that EKS no longer knows, and that has left something in the region.
pub async fn scan(aws: &Aws, region: &Region, unread: &Unread) -> Result<Vec<Survey>, Fault> {
    let instances = aws.instances_with_tag_key(&POOL_TAGS);
    let (instances, listed) = try_join(instances, list_all(aws, None, unread)).await?;
    // Asked afterwards, so that a cluster created meanwhile is not taken for a dead one.
    let living = aws.cluster_names().await?;
    let hosts = instances.iter().chain(listed.iter().flat_map(|it| it.detail.hosts()));
    let names = hosts
        .flat_map(|it| clusters_named(&it.tags))
        .chain(listed.iter().flat_map(|it| it.detail.clusters(it)));
    let names: BTreeSet<ClusterName> = names
        .filter(|name| !living.iter().any(|it| it == name))
        .filter_map(|name| name.parse().ok())
        .collect();

    flattened(names.into_iter().map(async |name| {
        let scope = Scope::named(name, region.clone());
        let inventory = Inventory::sort(Rc::clone(&listed), &scope);
        let mut kept = inventory.near_misses.iter();
        let has_data =
            kept.any(|(it, veto)| veto.has_advice() || it.detail::<EbsVolume>().is_some());
        let has_instances = instances.iter().any(|it| scope.own_instance(it).is_ok());
        if inventory.owned.is_empty() && !has_data && !has_instances {
            return Ok(None);
        }
        let name = &scope.cluster.name;
        let (cluster, tagged) = try_join(aws.cluster(name), aws.instances_of(name)).await?;
        if cluster.is_some() || no_other_control_plane(&tagged, &scope).is_err() {
            return Ok(None);
        }
        let life = look_for_life(aws, &scope, &tagged, BTreeSet::new()).await?;
        scope.facts.borrow_mut().alive = life.unexplained;
        let examiner = Examiner { aws, scope: &scope, kube: None };
        let inventory = Inventory::read(Rc::clone(&listed), examiner).await?;
        Ok(Some(Survey::new(scope, &tagged, &inventory)))
    }))
    .await
}

impl Survey {
    /// The command that removes what a deleted cluster has left, if there is any such thing.
    pub fn command(&self, account: &Account, login: &Login) -> Option<String> {
        let Self { scope, items, needs_a_teardown, vpcs } = self;
        let may_be_alive = !scope.facts.borrow().alive.is_empty();
        let can_be_cleaned = scope.cluster.created.is_none()
            && items.iter().any(|item| item.status != Status::Kept)
            && (!may_be_alive || !vpcs.is_empty());
        // Beside a sign of life, a run is let through only if it is pinned to another VPC.
        let vpc = scope.cluster.vpc.as_ref().or(vpcs.first().filter(|_| may_be_alive));
        let identity = Identity {
            cluster: scope.cluster.name.clone(),
            region: scope.cluster.region.clone(),
            account: account.clone(),
        };
        let verb = if *needs_a_teardown { "apply full" } else { "apply orphans" };
        can_be_cleaned.then(|| identity.command(verb, vpc.map(String::as_str), login))
    }

    fn new(scope: Scope, instances: &[Instance], inventory: &Inventory) -> Self {
        let item = |Leftover { subject, readiness, .. }| match readiness {
            Readiness::Stays(
                status @ (Status::Kept | Status::Blocked | Status::Unread),
                reason,
            ) => Item { subject, status, reason },
            _ => Item { subject, status: Status::Ready, reason: Reason::from("") },
        };
        let found = leftovers(&scope, scope.cluster.created.is_some(), instances, inventory);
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
