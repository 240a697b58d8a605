//! The objects that a run must not lose by accident, each with what would take it along.

use std::collections::BTreeMap;

use futures::future::try_join_all;

use super::lineage::{Lineage, Parents};
use super::look::Look;
use crate::engine::Fault;
use crate::k8s::balancers::Front;
use crate::k8s::{Controller, Meta, Ref, karpenter, kind};

/// Why an object matters.
#[derive(Clone)]
pub enum Worth {
    /// A claim. The data of this PersistentVolume goes with it.
    Data(Meta),
    /// Its controller deletes its balancer with it, whoever else may need that.
    Balancer(Front),
    /// A GitOps object that applies to this other cluster.
    Remote(String),
    Controller(Controller),
    Myself,
    /// Deleting it would hand its machines to Karpenter's own, laxer termination.
    Pool,
}

pub struct Stake {
    pub object: Ref,
    pub worth: Worth,
    pub has_owner: bool,
    pub lineage: Lineage,
}

#[derive(Default)]
pub struct Stakes {
    pub all: Vec<Stake>,
    /// By the UID of an object, the places in `all` of itself and of what it would take along.
    below: BTreeMap<String, Vec<usize>>,
}

/// How far the deletes of one pass can reach.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Range {
    /// Pods and the records of machines, which a drain must remove whatever runs in them.
    Machines,
    Namespaced,
    /// GitOps objects and cluster-scoped ones, which can take a whole namespace along.
    Anything,
}

impl Stakes {
    pub async fn read(look: &Look<'_>, range: Range) -> Result<Self, Fault> {
        let needed =
            async { if range > Range::Machines { needed(look).await } else { Ok(Vec::new()) } };
        let (volumes, fronts, reconcilers, mut objects) = futures::try_join!(
            look.volumes(),
            async { look.if_allowed("the objects behind load balancers", look.fronts().await) },
            async { look.if_allowed("GitOps objects", look.reconcilers().await) },
            needed,
        )?;
        let reconcilers = reconcilers.unwrap_or_default();
        for (volume, claim) in volumes.iter().filter(|(it, _)| it.goes_with_claim()) {
            // A claim that is already being deleted is somebody's own decision.
            let claim = claim.as_ref().filter(|claim| !claim.is_deleting());
            objects.extend(claim.map(|it| {
                (kind::VOLUME_CLAIM.of(it), it.clone(), Worth::Data(volume.meta.clone()))
            }));
        }
        for front in fronts.unwrap_or_default() {
            objects.push((
                front.kind.of(&front.meta),
                front.meta.clone(),
                Worth::Balancer(front.clone()),
            ));
        }
        for it in reconcilers {
            let meta = &it.object.meta;
            objects.extend(
                it.elsewhere
                    .clone()
                    .map(|place| (it.kind.of(meta), meta.clone(), Worth::Remote(place))),
            );
        }

        let mut parents = Parents {
            pruning: reconcilers.iter().filter(|it| it.prunes()).collect(),
            ..Parents::default()
        };
        if range == Range::Anything && !objects.is_empty() {
            let namespaces = look.target.kube()?.list_metadata(&kind::NAMESPACE).await;
            parents.namespaces = look.if_allowed("namespaces", namespaces)?.unwrap_or_default();
        }
        let stakes = objects.into_iter().map(async |(object, meta, worth)| {
            let lineage = look.lineage_among(&meta, &parents).await?;
            Ok::<_, Fault>(Stake {
                object,
                worth,
                has_owner: !meta.owner_references.is_empty(),
                lineage,
            })
        });
        Ok(Self::of(try_join_all(stakes).await?))
    }

    pub fn of(all: Vec<Stake>) -> Self {
        let mut below = BTreeMap::<_, Vec<_>>::new();
        for (at, stake) in all.iter().enumerate() {
            for uid in stake.lineage.above.iter().chain([&stake.object.uid]) {
                below.entry(uid.clone()).or_default().push(at);
            }
        }
        Self { all, below }
    }

    /// The object with this UID, and all that would go with it.
    pub fn at_or_below<'a>(&'a self, uid: &str) -> impl Iterator<Item = &'a Stake> + use<'a> {
        self.below.get(uid).into_iter().flatten().filter_map(|at| self.all.get(*at))
    }
}

/// What the teardown itself still leans on.
async fn needed(look: &Look<'_>) -> Result<Vec<(Ref, Meta, Worth)>, Fault> {
    let Some(api) = look.target.api() else { return Ok(Vec::new()) };
    let (workloads, pools) = futures::try_join!(
        async { look.if_allowed("workloads", look.workloads().await) },
        async { look.if_allowed("pools", karpenter::pools(&api.kube, &api.karpenter).await) },
    )?;
    let workloads = workloads.unwrap_or_default().iter().filter_map(|it| {
        let myself = look.target.myself.may_belong_to(&it.meta).then_some(Worth::Myself);
        Some((
            it.kind.of(&it.meta),
            it.meta.clone(),
            myself.or(it.controller.map(Worth::Controller))?,
        ))
    });
    let pools = pools
        .into_iter()
        .flatten()
        .map(|it| (it.kind.of(&it.pool.meta), it.pool.meta, Worth::Pool));
    Ok(workloads.chain(pools).collect())
}
