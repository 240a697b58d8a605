//! The objects that a run must not lose by accident, each with what would take it along.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures::future::try_join_all;

use crate::cause::Cause;
use crate::engine::Fault;
use crate::k8s::balancers::BalancerSource;
use crate::k8s::{Controller, Kind, Listed, Meta, Ref, karpenter, kind};
use crate::leftovers::{Readiness, Resource, balancing, sources};
use crate::run::read::context::PassContext;
use crate::run::read::owners::{Lineage, Parents};
use crate::run::write::Write;

/// Why an object matters.
#[derive(Clone)]
pub enum Protection {
    /// A claim. The data of this PersistentVolume goes with it.
    Data(Meta),
    /// Its controller deletes its balancer with it, whoever else may need that.
    Balancer(BalancerSource),
    /// A GitOps object that applies to this other cluster.
    Remote(String),
    Controller(Controller),
    Runner,
    /// Deleting it would hand its machines to Karpenter's own, laxer termination.
    Pool,
}

pub struct ProtectedObject {
    pub object: Ref,
    pub protection: Protection,
    pub has_owner: bool,
    pub lineage: Lineage,
}

#[derive(Default)]
pub struct ProtectedObjects {
    pub all: Vec<ProtectedObject>,
    /// What could not be read, so that nothing shows what a delete would take along.
    pub gaps: Vec<(Gap, Fault)>,
    /// A kind of the objects that stand for balancers could not be listed.
    pub unlisted_sources: Option<Fault>,
    /// By the UID of an object, the places in `all` of itself and of what it would take along.
    below: BTreeMap<String, Vec<usize>>,
}

/// Which stakes are missing.
#[derive(Clone, Copy, Debug)]
pub enum Gap {
    Data,
    /// And AWS has a balancer that is to stay, and that was made for an object of the unlisted kind.
    Balancers,
    /// Controllers, pools and namespaces.
    Needed,
}

impl ProtectedObject {
    pub fn source(&self) -> Option<&BalancerSource> {
        if let Protection::Balancer(source) = &self.protection { Some(source) } else { None }
    }
}

/// How far the deletes of one pass can reach.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CascadeScope {
    /// Pods and the records of machines, which a drain must remove whatever runs in them.
    Machines,
    Namespaced,
    /// GitOps objects and cluster-scoped ones, which can take a whole namespace along.
    Anything,
}

impl ProtectedObjects {
    pub async fn read(ctx: &PassContext<'_>, scope: CascadeScope) -> Result<Self, Fault> {
        let gaps = RefCell::new(Vec::new());
        let needed = async {
            if scope > CascadeScope::Machines { needed(ctx, &gaps).await } else { Ok(Vec::new()) }
        };
        let (volumes, sources, reconcilers, mut objects) = futures::try_join!(
            async { or_gap(ctx.volumes().await, Gap::Data, &gaps) },
            ctx.sources(),
            ctx.reconcilers(),
            needed,
        )?;
        if let Some(fault) = guarded_but_unlisted(ctx, sources).await? {
            gaps.borrow_mut().push((Gap::Balancers, fault));
        }
        for (volume, claim) in volumes.iter().filter(|(it, _)| it.goes_with_claim()) {
            // A claim that is already being deleted is somebody's own decision.
            let claim = claim.as_ref().filter(|claim| !claim.is_deleting());
            objects.extend(claim.map(|it| {
                (kind::VOLUME_CLAIM.of(it), it.clone(), Protection::Data(volume.meta.clone()))
            }));
        }
        for source in &sources.items {
            objects.push((
                source.kind.of(&source.meta),
                source.meta.clone(),
                Protection::Balancer(source.clone()),
            ));
        }
        for it in reconcilers {
            let meta = &it.object.meta;
            objects.extend(
                it.elsewhere
                    .clone()
                    .map(|place| (it.kind.of(meta), meta.clone(), Protection::Remote(place))),
            );
        }

        let mut parents = Parents {
            pruning: reconcilers.iter().filter(|it| it.prunes()).collect(),
            ..Parents::default()
        };
        if scope == CascadeScope::Anything && !objects.is_empty() {
            let namespaces = ctx.target.kube()?.list_metadata(&kind::NAMESPACE).await;
            parents.namespaces = or_gap(namespaces, Gap::Needed, &gaps)?;
        }
        let protected = objects.into_iter().map(async |(object, meta, protection)| {
            let lineage = ctx.lineage_among(&meta, &parents).await?;
            Ok::<_, Fault>(ProtectedObject {
                object,
                protection,
                has_owner: !meta.owner_references.is_empty(),
                lineage,
            })
        });
        let unlisted_sources = sources.denied.first().map(|(_, fault)| fault.clone());
        let all = try_join_all(protected).await?;
        Ok(Self { gaps: gaps.into_inner(), unlisted_sources, ..Self::of(all) })
    }

    pub fn of(all: Vec<ProtectedObject>) -> Self {
        let mut below = BTreeMap::<_, Vec<_>>::new();
        for (at, guarded) in all.iter().enumerate() {
            for uid in guarded.lineage.above.iter().chain([&guarded.object.uid]) {
                below.entry(uid.clone()).or_default().push(at);
            }
        }
        Self { all, below, ..Self::default() }
    }

    /// The objects that stand for a balancer, and that would go with this write.
    pub fn sources_reached_by<'a>(
        &'a self,
        write: &'a Write,
    ) -> impl Iterator<Item = &'a BalancerSource> {
        write
            .deleted_uids()
            .flat_map(|uid| self.at_or_below(uid))
            .filter_map(ProtectedObject::source)
    }

    /// The object with this UID, and all that would go with it.
    pub fn at_or_below<'a>(
        &'a self,
        uid: &str,
    ) -> impl Iterator<Item = &'a ProtectedObject> + use<'a> {
        self.below.get(uid).into_iter().flatten().filter_map(|at| self.all.get(*at))
    }
}

type Gaps = RefCell<Vec<(Gap, Fault)>>;

/// A denied read is no empty list: its gap blocks the deletes that rest on it.
fn or_gap<T: Default>(read: Result<T, Fault>, gap: Gap, gaps: &Gaps) -> Result<T, Fault> {
    read.or_else(|fault| {
        if fault.cause != Cause::Denied {
            return Err(fault);
        }
        gaps.borrow_mut().push((gap, fault));
        Ok(T::default())
    })
}

/// The fault of an unlisted kind, if an object of it may stand for a balancer that has to stay.
async fn guarded_but_unlisted(
    ctx: &PassContext<'_>,
    objects: &Listed<BalancerSource>,
) -> Result<Option<Fault>, Fault> {
    if objects.denied.is_empty() {
        return Ok(None);
    }
    let inventory = ctx.inventory(&[balancing::FAMILY]).await?;
    let stays = |it: &&Resource| match inventory.find_proven(&it.id) {
        Some(it) => !matches!(inventory.readiness(it), Readiness::Free { .. }),
        None => it.vpc == ctx.target.scope.cluster.vpc,
    };
    let guarded = inventory.all().filter(|it| sources::address(it).is_some()).filter(stays);
    let kinds: Vec<_> = guarded.filter_map(sources::made_for).collect();
    let matters = |kind: &Kind| {
        !inventory.unknown.is_empty() || kinds.iter().any(|it| kind.name.eq_ignore_ascii_case(it))
    };
    Ok(objects.denied.iter().find(|(kind, _)| matters(kind)).map(|(_, fault)| fault.clone()))
}

/// What the teardown itself still leans on.
async fn needed(ctx: &PassContext<'_>, gaps: &Gaps) -> Result<Vec<(Ref, Meta, Protection)>, Fault> {
    let Some(api) = ctx.target.api() else { return Ok(Vec::new()) };
    let pools =
        async { or_gap(karpenter::pools(&api.kube, &api.karpenter).await, Gap::Needed, gaps) };
    let (workloads, pools) = futures::try_join!(ctx.workloads(), pools)?;
    gaps.borrow_mut()
        .extend(workloads.denied.iter().map(|(_, fault)| (Gap::Needed, fault.clone())));
    let workloads = workloads.items.iter().filter_map(|it| {
        let runner = ctx.target.runner.may_belong_to(&it.meta).then_some(Protection::Runner);
        Some((
            it.kind.of(&it.meta),
            it.meta.clone(),
            runner.or(it.controller.map(Protection::Controller))?,
        ))
    });
    let pools =
        pools.into_iter().map(|it| (it.kind.of(&it.pool.meta), it.pool.meta, Protection::Pool));
    Ok(workloads.chain(pools).collect())
}
