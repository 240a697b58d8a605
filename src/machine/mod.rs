//! A machine is the join of instance, claim and Node. This module finds them and retires them.
//!
//! [`Fleet`] takes snapshots, the pure [`next`] decides each machine's move, and [`carry_out`]
//! batches the writes.

mod act;
mod census;
mod diagnosis;
mod fleet;
mod ghosts;
mod holds;
mod join;
mod next;
mod release;
mod roll_call;
mod roster;
mod startup;
mod stop;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::sync::Arc;

pub use act::carry_out;
pub use census::Presence;
pub use diagnosis::{Diagnosis, diagnose};
pub use fleet::{Depth, Fleet};
pub use holds::Holds;
pub use next::{Act, Decision, LATE_BINDINGS, Next, RUNNING_HERE, Wait, decide};
pub use roster::Roster;
use stop::Tier;

use crate::aws::{Instance, InstanceState};
use crate::engine::Subject;
use crate::k8s::karpenter::{self, Claim};
use crate::k8s::storage::Attachment;
use crate::k8s::{Kind, Mark, Meta, Node, Pod};
use crate::words::counted;

/// The kind of every subject whose removal terminates an instance.
pub const INSTANCE: &str = "instance";

#[derive(Clone, Debug)]
pub struct Machine {
    /// The instance id, or failing that, the Node or claim.
    pub id: String,
    pub instance: Presence,
    pub node: Option<Arc<Node>>,
    /// It had a Node earlier in this run.
    pub had_node: bool,
    /// More than one only while a cluster changes API generation.
    pub claims: Vec<(Rc<Kind>, Arc<Claim>)>,
    pub pods: Vec<Tenant>,
    pub attachments: Vec<Arc<Attachment>>,
    /// This very process runs on it.
    pub is_own_host: bool,
    /// This run has stopped a pod on it.
    pub has_lost_pods: bool,
    /// Set by a step that takes it for a symptom.
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug)]
pub struct Cause {
    pub step: String,
    pub symptom: String,
}

/// A pod bound to a machine.
#[derive(Clone, Debug)]
pub struct Tenant {
    pub pod: Arc<Pod>,
    pub tier: Tier,
    /// Its controller put it back after the mark, so it is not chased.
    pub has_returned: bool,
    /// A stop was accepted moments ago, though the pod does not show it yet.
    pub was_asked: bool,
}

impl Machine {
    pub fn new(id: &str, instance: Presence) -> Self {
        Self {
            id: id.to_owned(),
            instance,
            node: None,
            had_node: false,
            claims: Vec::new(),
            pods: Vec::new(),
            attachments: Vec::new(),
            is_own_host: false,
            has_lost_pods: false,
            cause: None,
        }
    }

    /// The Node's and the claims' metadata.
    pub fn records(&self) -> impl Iterator<Item = &Meta> {
        self.node
            .iter()
            .map(|node| &node.meta)
            .chain(self.claims.iter().map(|(_, claim)| &claim.meta))
    }

    pub fn has_records(&self) -> bool {
        self.records().next().is_some()
    }

    pub fn mark(&self) -> Option<Mark> {
        self.node.as_ref()?.mark()
    }

    /// Its instance runs, or could again.
    pub fn is_alive(&self) -> bool {
        self.instance.seen().is_some_and(|instance| !instance.is_going())
    }

    /// For a group's member, the group.
    pub fn pool(&self) -> Option<&str> {
        let by_tag = || {
            self.instance.seen().and_then(|it| it.pool().or(it.node_group()).or(it.scaling_group()))
        };
        self.records().find_map(karpenter::pool_of).or_else(by_tag)
    }

    /// Its id and its records' UIDs. The id changes when a claim gets its instance; those do not.
    pub fn identities(&self) -> impl Iterator<Item = &String> {
        self.records().map(|record| &record.uid).chain([&self.id])
    }

    pub fn subject(&self) -> Subject {
        let mut about: Vec<_> = self.instance.seen().map(describe).into_iter().collect();
        about
            .extend(self.pool().filter(|pool| !pool.is_empty()).map(|pool| format!("pool {pool}")));
        about.extend(self.node.iter().map(|node| format!("node {}", node.meta.name)));
        about.extend(self.claims.iter().map(|(_, claim)| format!("claim {}", claim.meta.name)));
        about.extend((!self.pods.is_empty()).then(|| counted(self.pods.len(), "pod")));
        about.extend(self.cause.iter().map(|cause| cause.symptom.clone()));
        let kind = if self.instance.seen().is_some() { INSTANCE } else { "stale record" };
        Subject::new(kind, &self.id)
            .about(about.join(", "))
            .created(self.instance.seen().and_then(|it| it.launched))
    }

    fn state(&self) -> Option<InstanceState> {
        self.instance.seen().map(|instance| instance.state)
    }
}

pub fn instance_subject(instance: &Instance) -> Subject {
    Subject::new(INSTANCE, &instance.id).about(describe(instance)).created(instance.launched)
}

fn describe(instance: &Instance) -> String {
    format!("{} {}", instance.state.name(), instance.size).trim_end().to_owned()
}
