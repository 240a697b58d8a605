//! Adds up what a run would do, for the guards, and knows whether it has written yet.

use std::cell::{Cell, RefCell};

use tokio::time::Instant;

use crate::aws::{InstanceId, Scope, Veto};
use crate::cluster::guards::BlastRadius;
use crate::engine::{Fault, Findings};
use crate::leftovers::Resource;
use crate::plan::ClusterSpec;
use crate::run::write::Write;

/// The reason for which a step lists the machine that this process runs on.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("lastout is running on it")]
pub struct RunningHere;

pub(in crate::run) struct Guards {
    pub spec: ClusterSpec,
    pub blast_radius: RefCell<BlastRadius>,
    pub read_at: Cell<Option<Instant>>,
    pub has_written: Cell<bool>,
    /// A guard that has tripped before the first write.
    pub refusal: RefCell<Option<Fault>>,
}

impl Guards {
    pub fn new(spec: ClusterSpec) -> Self {
        Self {
            spec,
            blast_radius: RefCell::default(),
            read_at: Cell::default(),
            has_written: Cell::default(),
            refusal: RefCell::default(),
        }
    }

    pub fn start_anew(&self) {
        self.blast_radius.take();
        self.refusal.take();
        self.has_written.set(false);
        self.read_at.take();
    }

    pub fn count(&self, instances: impl Iterator<Item = String>) {
        self.blast_radius.borrow_mut().instances.extend(instances);
    }

    /// It fails if another step has meanwhile been refused, on the word that nothing was changed.
    pub fn begin_writing(&self) -> Result<(), Fault> {
        let refusal = self.refusal.borrow().clone();
        self.has_written.set(refusal.is_none());
        refusal.map_or(Ok(()), Err)
    }

    /// Adds what a pass has found to all that the run would do.
    pub fn note(&self, findings: &Findings<Write>, scope: &Scope) {
        let mut blast_radius = self.blast_radius.borrow_mut();
        for item in findings.items() {
            let id = &item.subject.id;
            // An earlier run has checked the tags for it, or EKS would have taken it along with the cluster.
            let is_cleared = |it: &Resource| {
                it.is_tagged_deletable(scope)
                    || (it.kind().request.is_none() && it.detail.awaits_cluster(it))
            };
            blast_radius.changes_anything |=
                item.status.is_outstanding() && !item.subject.handle().is_some_and(is_cleared);
            if item.status.is_planned()
                && item.subject.handle::<InstanceId>().is_some()
                && !blast_radius.instances.contains(id)
            {
                blast_radius.instances.insert(id.clone());
            }
            if item.reason.get::<RunningHere>().is_some() {
                blast_radius.own_machine = Some(id.clone());
            }
            if let Some(Veto::Alive { vpc, sign }) = item.reason.get() {
                blast_radius.alive = Some((vpc.clone(), sign.clone()));
            }
        }
    }
}
