//! The options of `drain-nodes`.

use std::num::NonZeroU32;
use std::time::Duration;

use super::Kind;
use super::problem::Problem;
use super::table::Table;
use super::value::{Raw, Value, choice};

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
    pub fn default_for(kind: Kind) -> Self {
        let (budgets, max_grace, detach_timeout) = match kind {
            Kind::Live => (Budgets::Respect, None, Duration::from_mins(10)),
            Kind::Teardown => {
                (Budgets::Ignore, Some(Duration::from_mins(2)), Duration::from_mins(2))
            }
        };
        let outwaits_volumes = kind == Kind::Teardown;
        Self {
            budgets,
            force_after: None,
            max_grace,
            detach_timeout,
            outwaits_volumes,
            max_parallel: None,
        }
    }

    pub fn read(table: &mut Table<'_>, kind: Kind) -> Self {
        let default = Self::default_for(kind);
        let force_after = table.get("force_after");
        Self {
            budgets: table.get("budgets").unwrap_or(default.budgets),
            force_after,
            max_grace: table.get("max_grace").or(default.max_grace),
            detach_timeout: table.get("detach_timeout").unwrap_or(default.detach_timeout),
            outwaits_volumes: default.outwaits_volumes || force_after.is_some(),
            max_parallel: table.get("max_parallel"),
        }
    }
}

impl Value for Budgets {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        choice(raw, "budgets setting", &[("respect", Self::Respect), ("ignore", Self::Ignore)])
    }
}
