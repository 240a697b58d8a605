//! In what order a machine's pods stop, and how each one is asked to.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::Tenant;
use crate::k8s::{Controllers, Pod};
use crate::plan::DrainPolicy;
use crate::run::Stop;

/// A pod this far past its deletion time is no longer awaited.
const OVERDUE: SignedDuration = SignedDuration::from_mins(1);

/// In the order of leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Ordinary,
    Critical,
    /// Stops while the volumes detach.
    Daemon,
    /// Stops once they have: it is what unmounts them.
    StoragePlugin,
    /// Other machines need it, so it stops when they no longer do.
    Controller,
    /// Static pods and node-critical daemons run to the end.
    Resident,
}

pub(super) enum PodMove {
    Stop(Stop),
    /// It asks not to be disrupted, by this annotation.
    OptedOut(&'static str),
    Stopping,
    Overdue,
    Nothing,
}

impl Tier {
    pub fn of(pod: &Pod, controllers: Option<&Controllers>) -> Self {
        let class = pod.traits.priority_class.as_str();
        let is_controller = |known: &Controllers| known.of_pod(pod).is_some();
        if pod.traits.is_static || (pod.traits.is_daemon && class == "system-node-critical") {
            Self::Resident
        } else if controllers.is_some_and(is_controller) {
            // Controllers stop after the volumes have detached, which its own never would.
            if pod.traits.has_claim { Self::Critical } else { Self::Controller }
        } else if pod.traits.is_daemon {
            if pod.traits.may_be_storage_plugin { Self::StoragePlugin } else { Self::Daemon }
        } else if matches!(class, "system-node-critical" | "system-cluster-critical") {
            Self::Critical
        } else {
            Self::Ordinary
        }
    }
}

impl Tenant {
    pub fn is_awaited(&self) -> bool {
        self.tier != Tier::Resident && !self.has_returned && !self.pod.has_finished()
    }

    /// `is_polite` while budgets and opt-outs still count.
    pub(super) fn next(&self, policy: &DrainPolicy, is_polite: bool, now: Timestamp) -> PodMove {
        let pod = &self.pod;
        let granted = pod.granted.unwrap_or(pod.traits.grace);
        // Zero would remove the record of a pod that still runs.
        let cap = policy.max_grace.map(|cap| Duration::from_secs(cap.as_secs().max(1)));
        let grace = cap.filter(|cap| *cap < granted);
        let stop = |evict| {
            PodMove::Stop(Stop {
                pod: Arc::clone(pod),
                evict,
                grace,
                will_be_forced: policy.force_after.is_some(),
            })
        };
        match pod.killed_at() {
            _ if !self.is_awaited() => PodMove::Nothing,
            Some(deadline) if now.duration_since(deadline) >= OVERDUE => PodMove::Overdue,
            _ if self.was_asked => PodMove::Stopping,
            Some(_) if grace.is_some() => stop(false),
            Some(_) => PodMove::Stopping,
            None => pod
                .opt_out(now)
                .filter(|_| is_polite)
                .map_or_else(|| stop(is_polite), PodMove::OptedOut),
        }
    }
}
