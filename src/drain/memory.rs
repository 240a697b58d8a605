//! The drain's memory, which holds what no snapshot can show.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::backoff::Backoff;
use super::batch::Terminations;
use super::join::NodeNames;
use super::machine::Machine;
use super::max_parallel::MaxParallel;
use super::pod_history::PodHistory;
use super::select::MachineOwner;
use super::snapshot::Rules;
use crate::clock::Now;
use crate::engine::Class;
use crate::run::{InstanceStates, Receipt};

/// What the drains of a run remember. All steps share it, and so do all passes of `watch`.
#[derive(Default)]
pub struct Memory {
    /// The names that Nodes have had. They are kept apart by owner, so that a group's member is no
    /// machine to a step that has not asked for those.
    pub node_names: BTreeMap<MachineOwner, NodeNames>,
    pub terminations: Terminations,
    /// Each step's own memory, by the step's name.
    pub steps: BTreeMap<String, StepMemory>,
}

/// What one step remembers. All but `pass` lasts from one pass of `watch` to the next.
#[derive(Default)]
pub struct StepMemory {
    pub pods: PodHistory,
    pub backoff: Backoff,
    /// The ids of the machines that the last observation took. A mark is lost with its Node, but
    /// this is not.
    pub last_taken: BTreeSet<String>,
    /// Since when each NodeClaim has been seen without its Node, by machine id.
    pub nodeless: BTreeMap<String, Timestamp>,
    /// The scan of EC2 since which each deleted pool has had no machine, by the pool's UID.
    pub empty_pools: BTreeMap<String, u64>,
    pub pass: PassMemory,
}

/// What a step remembers for one `apply`, or for one pass of `watch`.
#[derive(Default)]
pub struct PassMemory {
    /// The identities of every machine taken so far.
    pub taken: BTreeSet<String>,
    /// How many new machines the first observation took, and each later one that took any.
    pub arrivals: Vec<usize>,
    /// The names in `select.pools` that a pool or a machine has been seen to have.
    pub pools_seen: BTreeSet<String>,
    /// The UIDs of the pods that have been examined for warnings, so that none is warned of twice.
    pub examined: BTreeSet<Arc<str>>,
    pub max_parallel: MaxParallel,
    /// Under `watch`, the machines that are about to be terminated or to lose their records.
    pub ending: BTreeMap<String, Machine>,
}

impl Memory {
    /// Takes in how a step's moves have fared. Under `watch`, it returns the machines that have
    /// ended.
    pub fn note_sent(&mut self, rules: &Rules, receipt: &Receipt, now: Now) -> Vec<Machine> {
        let step = self.steps.entry(rules.step.clone()).or_default();
        for pod in &receipt.stopped {
            step.pods.note_asked(pod, now.steady);
        }
        let failed: BTreeMap<_, _> =
            receipt.failures.iter().map(|(id, fault)| (id, fault.class)).collect();
        if !receipt.terminating.is_empty() {
            // A throttled call takes nothing from EC2's bucket, so its retry can go whole.
            let counted =
                receipt.terminating.iter().filter(|id| failed.get(id) != Some(&Class::Waiting));
            self.terminations.note_sent(counted.count(), now.steady);
        }
        let sent = receipt.terminating.iter().chain(&receipt.removing_records);
        let accepted = sent.filter(|id| !failed.contains_key(id));
        let ended: Vec<_> = accepted.filter_map(|id| step.pass.ending.remove(id)).collect();
        let is_for_a_stall = rules.select().is_some_and(|it| it.uninitialized_for.is_some());
        for machine in ended.iter().filter(|it| is_for_a_stall && it.is_alive()) {
            step.backoff.note_retired(machine, now.kubernetes);
        }
        ended
    }

    /// Forgets what is over, between two passes of `watch`.
    pub fn tidy(&mut self, instances: &InstanceStates, now: Now) {
        for names in self.node_names.values_mut() {
            names.retain(|id, _| instances.presence(id).is_some());
        }
        for step in self.steps.values_mut() {
            step.pods.tidy(now.steady);
            step.pass = PassMemory::default();
        }
    }
}
