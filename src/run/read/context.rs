//! The reads of one pass. Each is made once, so that an action and the rules that judge its writes
//! see the same world. The steps of a preview all share theirs.
//!
//! What must be remembered once the cluster cannot be asked any more is noted here, as it is read.

use std::rc::Rc;

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::cache::{Owners, Read, Reads};
use crate::cause::Cause;
use crate::cluster::{Api, Target};
use crate::engine::{Class, Fault, Pass, Patience, Unread};
use crate::k8s::balancers::Front;
use crate::k8s::gitops::Reconciler;
use crate::k8s::storage::Volume;
use crate::k8s::workloads::Workload;
use crate::k8s::{
    ExternalDns, Listed, Meta, balancers, frozen, gitops, karpenter, snapshots, storage, workloads,
};
use crate::leftovers::{Examiner, Family, Inventory, Listing, balancing, snapshot};
use crate::run::state::Run;

/// AWS gives its clock and a snapshot's start in whole seconds, so a backup can seem older than its run.
const CLOCK_STEPS: SignedDuration = SignedDuration::from_secs(2);

pub struct Look<'a> {
    pub run: &'a Run,
    pub target: &'a Target,
    pub pass: &'a Pass,
    /// The informational reads of this pass.
    pub unread: Unread,
    /// Before its first read.
    pub began: Instant,
    reads: Rc<Reads>,
}

impl<'a> Look<'a> {
    pub(in crate::run) fn new(run: &'a Run, pass: &'a Pass) -> Self {
        let reads = run.shared_reads.borrow().clone().unwrap_or_default();
        Self {
            run,
            target: &run.target,
            pass,
            unread: Unread::default(),
            began: Instant::now(),
            reads,
        }
    }

    /// The PersistentVolumes, each with its claim.
    pub async fn volumes(&self) -> Result<&[(Volume, Option<Meta>)], Fault> {
        let read = async |api: &Api| {
            let (volumes, known) = (storage::volumes(&api.kube).await?, &self.target.scope.known);
            for (volume, claim) in &volumes {
                let (Some(id), known) = (volume.ebs_id(), &mut *known.borrow_mut()) else {
                    continue;
                };
                known.claims.extend(claim.as_ref().map(|it| (id.to_owned(), it.path())));
                let seen = if volume.is_disposable() {
                    &mut known.disposable
                } else {
                    &mut known.retained
                };
                seen.insert(id.to_owned());
            }
            let going = volumes.iter().filter(|(it, claim)| it.is_being_reclaimed(claim.as_ref()));
            known.borrow_mut().reclaimed = going.map(|(it, _)| it.data_id()).collect();
            Ok(volumes)
        };
        self.once(&self.reads.volumes, read).await.map(Vec::as_slice)
    }

    /// Makes the reads that show which volumes and snapshots are to outlive the cluster.
    pub async fn read_policies(&self) -> Result<(), Fault> {
        let scope = &self.target.scope;
        let snapshots = async |api: &Api| {
            let retained = snapshots::retained(&api.kube).await?;
            scope.known.borrow_mut().retained.extend(retained);
            if snapshot::KIND.is_requested(&scope.also) {
                let pools = karpenter::pools(&api.kube, &api.karpenter).await?;
                let marks = pools
                    .iter()
                    .filter_map(|it| it.pool.meta.annotation(frozen::SINCE)?.parse().ok())
                    .filter_map(|since: Timestamp| since.checked_sub(CLOCK_STEPS).ok());
                let known = &mut *scope.known.borrow_mut();
                known.run_began = marks.chain(known.run_began).min();
            }
            Ok(())
        };
        futures::try_join!(self.volumes(), self.once(&self.reads.snapshots, snapshots)).map(drop)
    }

    pub async fn workloads(&self) -> Result<&Listed<Workload>, Fault> {
        let read = async |api: &Api| {
            let all = workloads::list(&api.kube, self.run.controllers(&api.kube).await?).await?;
            let known = &mut *self.target.scope.known.borrow_mut();
            known.queues.extend(
                all.items.iter().filter_map(Workload::interruption_queue).map(str::to_owned),
            );
            known
                .registries
                .get_or_insert_default()
                .extend(all.items.iter().filter_map(ExternalDns::of).map(|it| it.registry));
            Ok(all)
        };
        self.once(&self.reads.workloads, read).await
    }

    /// The objects that stand for a balancer.
    pub async fn fronts(&self) -> Result<&Listed<Front>, Fault> {
        let read = async |api: &Api| {
            let fronts = balancers::fronts(&api.kube).await?;
            let keys = fronts.items.iter().flat_map(|it| it.keys.clone());
            self.target.scope.known.borrow_mut().front_keys.extend(keys);
            let before = self
                .run
                .fronts
                .replace(fronts.items.iter().map(|it| it.meta.uid.clone()).collect());
            if !before.is_subset(&self.run.fronts.borrow()) {
                self.run.front_went_at.set(Some(Instant::now()));
            }
            Ok(fronts)
        };
        self.once(&self.reads.fronts, read).await
    }

    /// Argo CD's and Flux's objects.
    pub async fn reconcilers(&self) -> Result<&[Reconciler], Fault> {
        let read = async |api: &Api| gitops::reconcilers(&api.kube, &api.addresses).await;
        self.once(&self.reads.reconcilers, read).await.map(Vec::as_slice)
    }

    /// A family that cannot be listed is left out, and named in [`Inventory::unknown`].
    pub async fn inventory(&self, families: &[Family]) -> Result<Inventory, Fault> {
        let Target { aws, scope, .. } = self.target;
        // Objects first: a balancer made after the second read would otherwise seem to have none.
        if families.contains(&balancing::FAMILY) && !self.target.is_going() {
            self.fronts().await?;
        }
        let listed = join_all(families.iter().map(|family| self.list(*family))).await;
        let (mut known, mut unknown) = (Vec::new(), Vec::new());
        for (family, listed) in families.iter().zip(listed) {
            match listed {
                Ok(()) => known.push(*family),
                Err(fault) if fault.class == Class::Fatal => return Err(fault),
                Err(fault) => unknown.push((*family, fault)),
            }
        }
        let listed = self.listing().of(&known, aws, Some(scope)).await?;
        let mut inventory =
            self.patience(false).over(Inventory::read(listed, self.examiner())).await?;
        inventory.unknown = unknown;
        Ok(inventory)
    }

    pub fn examiner(&self) -> Examiner<'_> {
        let Target { aws, scope, .. } = self.target;
        Examiner {
            aws,
            scope,
            kube: self.target.api().filter(|_| !self.target.is_going()).map(|api| &api.kube),
        }
    }

    pub(in crate::run) fn listing(&self) -> &Listing {
        &self.reads.listing
    }

    /// Fills [`Self::listing`] with one family.
    pub(in crate::run) async fn list(&self, family: Family) -> Result<(), Fault> {
        let (Target { aws, scope, .. }, silent) = (self.target, &self.run.silent);
        let patience = self.patience(silent.borrow().contains_key(&family));
        let list = async {
            let listed = patience.over(self.listing().of(&[family], aws, Some(scope))).await;
            match &listed {
                Err(fault) if fault.cause == Cause::Unreachable => {
                    silent.borrow_mut().insert(family, fault.clone())
                }
                _ => silent.borrow_mut().remove(&family),
            };
            listed.map(drop)
        };
        self.reads.families.get(family, list).await
    }

    /// One service must not hold up a whole preview, nor be waited for in full a second time.
    fn patience(&self, was_silent: bool) -> Patience {
        match Patience::current() {
            _ if was_silent => Patience::Brief,
            Patience::Full if self.pass.preview => Patience::Bounded,
            patience => patience,
        }
    }

    /// The objects among which an owner reference must be. `None`, with a warning, if their kind
    /// is not served, or cannot be listed by this role: none can be asked to allow every kind.
    pub(in crate::run) async fn owners(
        &self,
        api_version: &str,
        name: &str,
        namespace: Option<&str>,
    ) -> Result<Option<Owners>, Fault> {
        let kube = self.target.kube()?;
        let unknown = |fault: Fault| {
            self.unread.note(&format!("what owns a {name}"), &fault);
            if fault.class == Class::Fatal { Err(fault) } else { Ok(None) }
        };
        let discover = Patience::Bounded.over(kube.discover(api_version, name));
        let (kind, is_namespaced) =
            match self.reads.kinds.get((api_version.to_owned(), name.to_owned()), discover).await {
                Ok(served) => served,
                Err(fault) => return unknown(fault),
            };
        let namespace = namespace.filter(|_| is_namespaced);
        let list = async {
            let objects = kube.metadata_in(&kind, namespace).await?;
            Ok(Rc::new(objects.into_iter().map(|it| (it.uid.clone(), it)).collect()))
        };
        match self.reads.objects.get((kind.clone(), namespace.map(str::to_owned)), list).await {
            Err(fault)
                if matches!(fault.cause, Cause::Denied | Cause::Webhook(_))
                    || fault.class == Class::Gone =>
            {
                unknown(fault)
            }
            read => read.map(Some),
        }
    }

    /// Nothing, when the run goes by AWS alone.
    async fn once<'b, T: Default>(
        &self,
        cell: &'b Read<T>,
        read: impl AsyncFnOnce(&Api) -> Result<T, Fault>,
    ) -> Result<&'b T, Fault> {
        let read = || async {
            match self.target.api() {
                Some(api) => Box::pin(read(api)).await,
                None => Ok(T::default()),
            }
        };
        cell.get_or_init(read).await.as_ref().map_err(Fault::clone)
    }
}
