//! The options of `drain-nodes`.

use std::time::Duration;

use super::problem::{Code, Problem};
use super::table::Table;
use super::value::{NonEmpty, Raw, Value, choice};
use super::{Kind, LabelSelector};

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
}

/// Which machines a drain takes. Keys are `ANDed`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Select {
    /// Any one of them; empty if the key is absent.
    pub pools: Vec<String>,
    pub labels: Option<LabelSelector>,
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
        Self { budgets, force_after: None, max_grace, detach_timeout, outwaits_volumes }
    }

    pub(super) fn read(table: &mut Table<'_>, kind: Kind) -> Self {
        let default = Self::default_for(kind);
        let force_after = table.get("force_after");
        Self {
            budgets: table.get("budgets").unwrap_or(default.budgets),
            force_after,
            max_grace: table.get("max_grace").or(default.max_grace),
            detach_timeout: table.get("detach_timeout").unwrap_or(default.detach_timeout),
            outwaits_volumes: default.outwaits_volumes || force_after.is_some(),
        }
    }
}

impl Select {
    pub(super) fn read(step: &mut Table<'_>) -> Option<Self> {
        // A broken `select` still makes the drain a selected one, for the rules that follow.
        let Some(mut table) = step.table("select") else {
            return step.has("select").then(Self::default);
        };
        if table.is_empty() {
            let help = "name pools or labels; to drain every machine, remove `select`";
            let problem = Problem::new(Code::EmptySelect, "`select` is empty", help);
            table.problems.add(problem.at(table.span.clone()));
        }
        let select = Self {
            pools: table.get("pools").map(|NonEmpty(pools)| pools).unwrap_or_default(),
            labels: table.get("labels"),
        };
        table.finish();
        Some(select)
    }
}

impl Value for Budgets {
    fn read(raw: &Raw<'_>) -> Result<Self, Problem> {
        choice(raw, "budgets setting", &[("respect", Self::Respect), ("ignore", Self::Ignore)])
    }
}
