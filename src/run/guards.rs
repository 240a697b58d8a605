//! Guards hold to the end. What they say is in `target::guards`; here is when they are asked.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::time::Instant;

use super::{Act, Run, Write};
use crate::aws::{ClusterState, Instance, InstanceId, Owned, Veto};
use crate::cause::Cause;
use crate::engine::{Fault, Findings, Status, Task};
use crate::plan::ClusterSpec;
use crate::target::guards::{self, Reach};

/// A large drain stops pods in many quick rounds, and EKS allows few calls a second.
const READING_LASTS_FOR_STOPS: Duration = Duration::from_millis(500);

/// The reason for which a step lists the machine that this process runs on.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("lastout is running on it")]
pub struct RunningHere;

pub(super) struct Guards {
    spec: ClusterSpec,
    reach: RefCell<Reach>,
    read_at: Cell<Option<Instant>>,

    has_written: Cell<bool>,
    /// A guard that has tripped before the first write.
    refusal: RefCell<Option<Fault>>,
}

impl Guards {
    pub fn new(spec: ClusterSpec) -> Self {
        Self {
            spec,
            reach: RefCell::default(),
            read_at: Cell::default(),

            has_written: Cell::default(),
            refusal: RefCell::default(),
        }
    }

    pub fn start_anew(&self) {
        self.reach.take();
        self.refusal.take();
    }

    pub fn count(&self, instances: impl Iterator<Item = String>) {
        self.reach.borrow_mut().instances.extend(instances);
    }

    /// It fails if another step has meanwhile been refused, on the word that nothing was changed.
    pub fn begin_writing(&self) -> Result<(), Fault> {
        let refusal = self.refusal.borrow().clone();
        self.has_written.set(refusal.is_none());
        refusal.map_or(Ok(()), Err)
    }

    /// Adds what a pass has found to all that the run would do.
    pub fn note(&self, findings: &Findings<Write>) {
        let mut reach = self.reach.borrow_mut();
        for item in findings.items() {
            let id = &item.subject.id;
            reach.changes_anything |= item.status != Status::Kept;
            if item.status.goes()
                && item.subject.handle::<InstanceId>().is_some()
                && !reach.instances.contains(id)
            {
                reach.instances.insert(id.clone());
            }
            if item.reason.get::<RunningHere>().is_some() {
                reach.own_machine = Some(id.clone());
            }
            if let Some(Veto::Alive { vpc, sign }) = item.reason.get() {
                reach.alive = Some((vpc.clone(), sign.clone()));
            }
        }
    }
}

impl Run {
    /// The guards that go by what the steps have found. It reads nothing.
    pub fn check_reach(&self) -> Result<(), Fault> {
        let mut reach = self.guards.reach.borrow_mut();
        reach.has_unchecked_tags = self.target.has_unchecked_tags;
        // A watcher leaves its own machine blocked, and goes on with the others.
        if self.is_watching {
            reach.own_machine = None;
        }
        guards::reach(&reach, &self.guards.spec)
    }

    /// Reads again who the caller is, as after a prompt, and then the cluster.
    pub async fn check_identity(&self) -> Result<(), Fault> {
        guards::account(Some(&self.target.identity.account), &self.target.aws.account().await?)?;

        self.check_cluster().await
    }

    /// The guard that stopped the run, if it did so before the first write.
    pub fn refusal(&self) -> Option<Fault> {
        self.guards.refusal.borrow().clone()
    }

    /// To be called after the reads that `tasks` rest on.
    pub(super) async fn check_before(
        &self,
        tasks: &[Task<Write>],
        losing: &[&Owned<Instance>],
    ) -> Result<(), Fault> {
        let check = async {
            self.guards.count(losing.iter().map(|it| it.id.clone()));
            if let Some(own) = losing.iter().find(|it| self.target.myself.is_instance(it)) {
                return Err(guards::own_machine(&own.id));
            }
            self.check_reach()?;
            let is_recent =
                self.guards.read_at.get().is_some_and(|at| at.elapsed() < READING_LASTS_FOR_STOPS);
            let can_skip = |task: &Task<Write>| match &task.work {
                Write::Retire(it) if matches!(it.act, Act::Stop(_)) => is_recent,
                write => write.is_reversible() && self.guards.has_written.get(),
            };
            if tasks.iter().all(can_skip) { Ok(()) } else { self.check_cluster().await }
        };
        check.await.map_err(|fault| {
            let Cause::Guard { advice } = &fault.cause else { return fault };
            if !self.guards.has_written.get() {
                self.guards.refusal.replace(Some(fault.clone()));
            }
            let advice = advice.clone();
            fault.worded(|fault| format!("{fault}; {advice}"))
        })
    }

    async fn check_cluster(&self) -> Result<(), Fault> {
        let asked_at = Instant::now();
        match self.target.cluster_now().await? {
            None if self.target.scope.created.is_none() => self.target.check_for_life().await?,
            // Once it is deleting or gone, its tags and VPC stand as they were last read.
            Some(cluster) if cluster.state != ClusterState::Deleting => {
                guards::cluster(&cluster, &self.guards.spec, self.kind)?;
            }
            _ => {}
        }
        self.guards.read_at.set(Some(asked_at));
        Ok(())
    }
}
