//! Whether a machine has failed to initialise.
//!
//! A missing `initialized` label is not enough: while Karpenter is down, healthy nodes lack it too.

use jiff::Timestamp;

use super::machine::Machine;
use crate::k8s::karpenter::{INITIALIZED_LABEL, NodeClaim};
use crate::run::Presence;

/// The reason why a machine has not initialised.
#[derive(Debug, PartialEq, Eq)]
pub enum Stall {
    Taint(String),
    NotReady,
    /// A device plugin has not advertised its resource.
    Resource,
    NoNode,
}

impl Machine {
    pub fn is_initialized(&self) -> bool {
        self.records().any(|record| record.label(INITIALIZED_LABEL) == Some("true"))
            || self
                .node_claims()
                .filter_map(NodeClaim::initialization)
                .any(|it| *it.status == "True")
    }

    /// When its Node registered, or failing that, when its NodeClaim was created.
    pub fn started_at(&self) -> Option<Timestamp> {
        self.records().next()?.creation_timestamp
    }

    /// Since when it has been stalled. A node that has worked without the label and now falters has
    /// stalled only since it faltered.
    pub fn stalled_since(&self) -> Option<Timestamp> {
        let faltered = match (self.stall()?, &self.node) {
            (Stall::NotReady, Some(node)) => {
                node.condition("Ready").and_then(|it| it.last_transition_time)
            }
            (Stall::Taint(key), Some(node)) => node.tainted_at(&key),
            _ => None,
        };
        faltered.max(self.started_at())
    }

    /// What keeps it from initialising, if anything does.
    pub fn stall(&self) -> Option<Stall> {
        let is_member = self.instance.seen().is_some_and(|it| it.scaling_group().is_some());
        if self.is_initialized() || is_member || !self.has_records() {
            return None;
        }
        let Some(node) = &self.node else {
            // This holds after its instance is gone too, or nothing would remove the NodeClaim
            // after a restart.
            let was_launched = self.instance != Presence::Unlaunched;
            let never_joined = self.node_claims().all(|it| it.status.node_name.is_empty());
            return (was_launched && never_joined).then_some(Stall::NoNode);
        };
        // The condition alone would not do: while Karpenter is down, nothing brings it up to date.
        let lacks_a_device = self.node_claims().any(|node_claim| {
            node_claim.initialization().is_some_and(|it| *it.reason == "ResourceNotRegistered")
                && node_claim.misses_a_device_on(node)
        });
        let is_startup = |key: &&str| {
            self.node_claims().any(|node_claim| node_claim.has_startup_taint(key))
                || (!key.starts_with("node.kubernetes.io/")
                    && (key.ends_with("not-ready") || key.ends_with("/uninitialized")))
        };
        match node.taint_keys().find(is_startup) {
            Some(key) => Some(Stall::Taint(key.to_owned())),
            None if !node.is_ready() => Some(Stall::NotReady),
            None => lacks_a_device.then_some(Stall::Resource),
        }
    }
}

impl std::fmt::Display for Stall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Taint(key) => write!(f, "the startup taint {key} has not been cleared"),
            Self::NotReady => f.write_str("its Node is not Ready"),
            Self::Resource => f.write_str("a resource that it was launched for is not registered"),
            Self::NoNode => f.write_str("no Node has joined"),
        }
    }
}
