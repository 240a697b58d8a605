//! The options of a drain.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::plan::PlanKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budgets {
    /// Evict, and honour opt-out annotations.
    Respect,
    /// Delete gracefully. Frozen pools never let a budget recover.
    Ignore,
}

/// How a machine's pods and volumes are treated on its way out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DrainPolicy {
    pub budgets: Budgets,
    /// From the mark until budgets and opt-outs stop counting.
    pub force_after: Option<Duration>,
    /// `None` leaves each pod its own grace period.
    pub max_grace: Option<Duration>,
    pub detach_timeout: Duration,
    /// Whether a machine is terminated when `detach_timeout` runs out, or blocked.
    pub outwaits_volumes: bool,
    /// How many machines may be on their way out at once.
    pub max_parallel: Option<NonZeroU32>,
}

impl DrainPolicy {
    pub fn default_for(kind: PlanKind) -> Self {
        let (budgets, max_grace, detach_timeout) = match kind {
            PlanKind::Live => (Budgets::Respect, None, Duration::from_mins(10)),
            PlanKind::Teardown => {
                (Budgets::Ignore, Some(Duration::from_mins(2)), Duration::from_mins(2))
            }
        };
        let outwaits_volumes = kind == PlanKind::Teardown;
        Self {
            budgets,
            force_after: None,
            max_grace,
            detach_timeout,
            outwaits_volumes,
            max_parallel: None,
        }
    }
}
