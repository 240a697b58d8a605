//! The settle timer, which waits for a launch that the freeze came too late for.
//!
//! It counts from the last hint of a launch, and so runs while the steps work.

use std::cell::Cell;
use std::time::Duration;

use jiff::Timestamp;

use super::instance_states::InstanceStates;
use crate::clock::has_lasted;

/// The times from which `settle` counts. They are on the steady clock.
#[derive(Default)]
pub struct SettleTimer {
    /// When all pools were first seen frozen, or `None` while one can launch.
    frozen_since: Cell<Option<Timestamp>>,
    launch_seen_at: Cell<Timestamp>,
}

impl SettleTimer {
    pub fn note_pools(&self, are_frozen: bool, now: Timestamp) {
        self.frozen_since.update(|since| are_frozen.then(|| since.unwrap_or(now)));
    }

    /// Restarts the timer because a NodeClaim has no instance, so `CreateFleet` may be on its way.
    pub fn note_launch(&self, now: Timestamp) {
        self.launch_seen_at.set(now);
    }

    /// Whether nothing has hinted at a launch for this long.
    pub(in crate::run) fn has_lasted(
        &self,
        settle: Duration,
        instances: &InstanceStates,
        has_frozen: bool,
        now: Timestamp,
    ) -> bool {
        // A Karpenter that nobody has frozen replaces each instance as it goes.
        let instance = if has_frozen { instances.arrived_at } else { instances.alive_at };
        let hint = self.launch_seen_at.get().max(instance);
        self.frozen_since.get().is_some_and(|frozen| has_lasted(frozen.max(hint), settle, now))
    }
}
