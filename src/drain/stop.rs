//! How each pod of a machine is asked to stop. Pure.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::machine::BoundPod;
use super::policy::DrainPolicy;
use crate::run::Stop;

/// A pod this far past its deletion time is no longer awaited.
const OVERDUE: SignedDuration = SignedDuration::from_mins(1);

/// One pod's next move in a drain.
pub enum PodMove {
    Stop(Stop),
    /// It asks not to be disrupted, by this annotation.
    OptedOut(&'static str),
    Stopping,
    Overdue,
    Nothing,
}

impl BoundPod {
    /// Decides the pod's next move. `is_polite` is true while budgets and opt-outs still count.
    pub fn next(&self, policy: &DrainPolicy, is_polite: bool, now: Timestamp) -> PodMove {
        let pod = &self.pod;
        let granted = pod.granted().unwrap_or(pod.traits.grace);
        // Zero would remove the record of a pod that still runs.
        let cap = policy.max_grace.map(|cap| Duration::from_secs(cap.as_secs().max(1)));
        let grace = cap.filter(|cap| *cap < granted);
        let will_be_forced = policy.force_after.is_some();
        let stop =
            |evict| PodMove::Stop(Stop { pod: Arc::clone(pod), evict, grace, will_be_forced });
        match pod.killed_at() {
            _ if !self.is_awaited() => PodMove::Nothing,
            Some(deadline) if now.duration_since(deadline) >= OVERDUE => PodMove::Overdue,
            _ if self.was_asked => PodMove::Stopping,
            Some(_) if grace.is_some() => stop(false),
            Some(_) => PodMove::Stopping,
            None if is_polite => pod.opt_out(now).map_or_else(|| stop(true), PodMove::OptedOut),
            None => stop(false),
        }
    }
}
