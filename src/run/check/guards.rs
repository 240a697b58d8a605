//! When the guards are checked: before the first write, and again before each round of writes.
//!
//! What each guard demands is in `cluster::guards`.

use std::time::Duration;

use tokio::time::Instant;

use crate::aws::{ClusterState, Instance, Owned};
use crate::cause::Cause;
use crate::cluster::guards;
use crate::engine::{Fault, Task};
use crate::run::state::Run;
use crate::run::write::Write;
use crate::run::write::retirement::Act;

/// How long one read of the cluster serves for stopping pods. A large drain does that in many quick
/// rounds, and EKS allows few calls a second.
const READING_LASTS_FOR_STOPS: Duration = Duration::from_millis(500);
/// How long one read of the cluster serves for writes that `thaw` could undo.
const READING_LASTS_FOR_MARKS: Duration = Duration::from_secs(2);

impl Run {
    /// Checks the guards that go by what the steps have found. It reads nothing.
    pub fn check_blast_radius(&self) -> Result<(), Fault> {
        let mut blast_radius = self.guards.blast_radius.borrow_mut();
        blast_radius.has_unchecked_tags = self.target.has_unchecked_tags;
        // A watcher leaves its own machine blocked, and goes on with the others.
        if self.is_watching {
            blast_radius.own_machine = None;
        }
        guards::blast_radius(&blast_radius, &self.guards.spec)
    }

    /// Reads again who the caller is, as after a prompt, and then the cluster.
    pub async fn check_identity(&self) -> Result<(), Fault> {
        guards::account(Some(&self.target.identity.account), &self.target.aws.account().await?)?;
        self.check_cluster().await
    }

    pub fn has_max_instances(&self) -> bool {
        self.guards.spec.max_instances.is_some()
    }

    /// The guard that stopped the run, if it did so before the first write.
    pub fn refusal(&self) -> Option<Fault> {
        self.guards.refusal.borrow().clone()
    }

    /// Checks the guards for one round of writes, which ends the instances in `losing`. Call it
    /// after the reads that `tasks` rest on.
    pub(in crate::run) async fn check_before(
        &self,
        tasks: &[Task<Write>],
        losing: &[&Owned<Instance>],
    ) -> Result<(), Fault> {
        let check = async {
            self.guards.count(losing.iter().map(|it| it.id.clone()));
            if let Some(own) = losing.iter().find(|it| self.target.runner.is_instance(it)) {
                return Err(guards::own_machine(&own.id));
            }
            self.check_blast_radius()?;
            let is_newer_than =
                |age| self.guards.read_at.get().is_some_and(|at| at.elapsed() < age);
            let can_skip = |Task { work, .. }: &Task<Write>| match work.act() {
                Some(Act::Stop(_)) => is_newer_than(READING_LASTS_FOR_STOPS),
                _ => work.is_reversible() && is_newer_than(READING_LASTS_FOR_MARKS),
            };
            if tasks.iter().all(can_skip) { Ok(()) } else { self.check_cluster().await }
        };
        check.await.map_err(|fault| {
            let Cause::Guard { advice } = fault.cause.clone() else { return fault };
            if !self.guards.has_written.get() {
                self.guards.refusal.replace(Some(fault.clone()));
            }
            fault.worded(|fault| format!("{fault}; {advice}"))
        })
    }

    async fn check_cluster(&self) -> Result<(), Fault> {
        let asked_at = Instant::now();
        match self.target.cluster_for_certain().await? {
            None if self.target.scope.cluster.created.is_none() => {
                self.target.check_for_life().await?;
            }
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
