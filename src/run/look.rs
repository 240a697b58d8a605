//! The reads of one pass. Each is made once, so that an action and the rules that judge its writes
//! see the same world. The steps of a preview all share theirs.
//!
//! What must be remembered once the cluster cannot be asked any more is noted here, as it is read.

use std::rc::Rc;

use futures::future::join_all;
use tokio::time::Instant;

use super::reads::{Owners, Read, Reads};
use super::state::Run;
use crate::cause::Cause;
use crate::cluster::{Api, Target};
use crate::engine::{Class, Fault, Pass, Patience, Unread};
use crate::k8s::balancers::{self, Front};
use crate::k8s::gitops::{self, Reconciler};
use crate::k8s::storage::{self, Volume};
use crate::k8s::workloads::{self, Workload};
use crate::k8s::{ExternalDns, Meta};
use crate::leftovers::{Family, Inventory, Listing, is_optional};

pub struct Look<'a> {
    pub run: &'a Run,
    pub target: &'a Target,
    pub pass: &'a Pass,
    /// What this pass had to do without.
    pub unread: Unread,
    /// Before its first read.
    pub began: Instant,
    reads: Rc<Reads>,
}

impl<'a> Look<'a> {
    pub(super) fn new(run: &'a Run, pass: &'a Pass) -> Self {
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
        self.once(&self.reads.volumes, read).await
    }

    pub async fn workloads(&self) -> Result<&[Workload], Fault> {
        let read = async |api: &Api| {
            let all = workloads::list(&api.kube, self.run.controllers(&api.kube).await?).await?;
            let known = &mut *self.target.scope.known.borrow_mut();
            known
                .queues
                .extend(all.iter().filter_map(Workload::interruption_queue).map(str::to_owned));
            known
                .registries
                .get_or_insert_default()
                .extend(all.iter().filter_map(ExternalDns::of).map(|it| it.registry));
            Ok(all)
        };
        self.once(&self.reads.workloads, read).await
    }

    /// The objects that stand for a balancer.
    pub async fn fronts(&self) -> Result<&[Front], Fault> {
        let read = async |api: &Api| {
            let fronts = balancers::fronts(&api.kube).await?;
            let before =
                self.run.fronts.replace(fronts.iter().map(|it| it.meta.uid.clone()).collect());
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
        self.once(&self.reads.reconcilers, read).await
    }

    /// A family whose service does not answer is left out, and named in [`Inventory::unknown`].
    pub async fn inventory(&self, families: &[Family]) -> Result<Inventory, Fault> {
        let (Target { aws, scope, .. }, mut known, mut unknown) =
            (self.target, Vec::new(), Vec::new());
        let list = async |family: &Family| {
            if !is_optional(*family, &scope.also) {
                return self.list(*family, Patience::Full).await.map(Some);
            }
            Ok(self
                .unread
                .attempt(family.0, self.listing().of(&[*family], aws, Some(scope)))
                .await?
                .map(drop))
        };
        let listed = join_all(families.iter().map(list)).await;
        for (family, listed) in families.iter().zip(listed) {
            match listed {
                Ok(read) => known.extend(read.map(|()| *family)),
                Err(fault) if fault.cause == Cause::Unreachable => unknown.push((*family, fault)),
                Err(fault) => return Err(fault),
            }
        }
        let mut inventory =
            Inventory::read(self.listing(), aws, scope, &known, &self.unread).await?;
        inventory.unknown = unknown;
        Ok(inventory)
    }

    pub(super) fn listing(&self) -> &Listing {
        &self.reads.listing
    }

    /// Fills [`Self::listing`] with one family.
    pub(super) async fn list(&self, family: Family, patience: Patience) -> Result<(), Fault> {
        let (Target { aws, scope, .. }, unreachable) = (self.target, &self.run.unreachable);
        let patience = match patience {
            _ if unreachable.borrow().contains_key(&family) => Patience::Brief,
            Patience::Full if self.pass.preview => Patience::Bounded,
            patience => patience,
        };
        let list = async {
            let listed = patience.over(self.listing().of(&[family], aws, Some(scope))).await;
            match &listed {
                Err(fault) if fault.cause == Cause::Unreachable => {
                    unreachable.borrow_mut().insert(family, fault.clone())
                }
                _ => unreachable.borrow_mut().remove(&family),
            };
            listed.map(drop)
        };
        self.reads.families.get(family, list).await
    }

    /// The objects among which an owner reference must be. `None`, with a warning, if their kind
    /// is not served, or cannot be listed by this role: none can be asked to allow every kind.
    pub(super) async fn owners(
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

    /// For a read that a role may be too old to allow.
    pub fn if_allowed<T>(&self, what: &str, read: Result<T, Fault>) -> Result<Option<T>, Fault> {
        match read {
            Err(fault) if fault.cause == Cause::Denied => {
                self.unread.note(what, &fault);
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    /// Nothing, when the run goes by AWS alone.
    async fn once<'b, T>(
        &self,
        cell: &'b Read<T>,
        read: impl AsyncFnOnce(&Api) -> Result<Vec<T>, Fault>,
    ) -> Result<&'b [T], Fault> {
        let Some(api) = self.target.api() else { return Ok(&[]) };
        cell.get_or_init(|| Box::pin(read(api))).await.as_deref().map_err(Fault::clone)
    }
}
