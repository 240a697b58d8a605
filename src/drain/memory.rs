//! The drain's one memory: what no snapshot can show. All steps share it, and all passes of `watch`.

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

#[derive(Default)]
pub struct Memory {
    /// By owner, so that a group's member is no machine to a step that has not asked for those.
    pub node_names: BTreeMap<MachineOwner, NodeNames>,
    pub terminations: Terminations,
    /// By name.
    pub steps: BTreeMap<String, StepMemory>,
}

#[derive(Default)]
pub struct StepMemory {
    pub pods: PodHistory,
    pub backoff: Backoff,
    /// The ids of the machines that the last look took. A mark goes with its Node; this does not.
    pub last_taken: BTreeSet<String>,
    /// By machine, since when its claim has been seen without its Node.
    pub nodeless: BTreeMap<String, Timestamp>,
    /// By a deleted pool's UID, the scan of EC2 from which on it has had no machine.
    pub empty_pools: BTreeMap<String, u64>,
    pub pass: PassMemory,
}

/// What lasts for one `apply`, or one pass of `watch`.
#[derive(Default)]
pub struct PassMemory {
    /// The identities of every machine taken so far.
    pub taken: BTreeSet<String>,
    /// How many new machines the first look took, and each later one that took any.
    pub arrivals: Vec<usize>,
    pub pools_seen: BTreeSet<String>,
    /// By UID, the pods that have been warned of.
    pub examined: BTreeSet<Arc<str>>,
    pub max_parallel: MaxParallel,
    /// Under `watch`, the machines that are about to be terminated or released.
    pub ending: BTreeMap<String, Machine>,
}

impl Memory {
    /// Takes in how a step's moves have fared. Under `watch`, it returns the machines that have ended.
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
        let accepted = receipt
            .terminating
            .iter()
            .chain(&receipt.removing_records)
            .filter(|id| !failed.contains_key(id));
        let ended: Vec<_> = accepted.filter_map(|id| step.pass.ending.remove(id)).collect();
        let is_for_a_stall = rules.select().is_some_and(|it| it.uninitialized_for.is_some());
        for machine in ended.iter().filter(|it| is_for_a_stall && it.is_alive()) {
            step.backoff.note_retired(machine, now.kubernetes);
        }
        ended
    }

    /// Between two passes of `watch`: forgets what is over.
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
