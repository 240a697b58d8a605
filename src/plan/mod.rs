//! TOML in, a checked DAG out. It knows neither Kubernetes nor AWS.

mod action;
mod compile;
mod drain;
mod names;
mod order;
mod problem;
mod resources;
mod select;
mod selector;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;

use petgraph::graph::DiGraph;

pub use action::{Action, DeadWebhooks};
pub use compile::compile;
pub use drain::{Budgets, DrainPolicy};
pub use names::{Account, ClusterName, ClusterRef, Region, nearest};
pub use problem::Invalid;
pub use resources::Resources;
pub use select::{Condition, Owner, Select};
pub use selector::LabelSelector;
pub use source::{Source, SourceError};
pub use value::duration;

use crate::engine::{OnFailure, Policy, order};

/// For editors. A test holds it to the keys that the compiler reads.
pub const SCHEMA: &str = include_str!("schema.json");

#[derive(Debug)]
pub struct Plan {
    /// The file's path, or the shipped plan's name.
    pub name: String,
    pub kind: Kind,
    pub cluster: ClusterSpec,
    /// For the reads before the first step.
    pub defaults: Policy,
    /// An edge points from a step to one that comes after it.
    pub graph: DiGraph<PlanStep, ()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The cluster goes on working afterwards.
    Live,
    Teardown,
}

/// The `[cluster]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterSpec {
    pub name: Option<ClusterRef>,
    pub region: Option<Region>,
    pub account: Option<Account>,
    pub profile: Option<String>,
    pub require_tags: BTreeMap<String, String>,
    pub max_instances: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanStep {
    pub name: String,
    pub action: Action,
    pub policy: Policy,
    pub on_failure: OnFailure,
    pub dead_webhooks: DeadWebhooks,
    /// Put there by the compiler, not by the author.
    pub added: bool,
}

impl Plan {
    pub fn thaw() -> Self {
        let (action, policy, mut graph) = (Action::Thaw, Policy::default(), DiGraph::new());
        let name = action.name().to_owned();
        let (on_failure, dead_webhooks) = (OnFailure::Block, DeadWebhooks::Report);
        graph.add_node(PlanStep {
            name: name.clone(),
            action,
            policy,
            on_failure,
            dead_webhooks,
            added: false,
        });
        Self { name, kind: Kind::Live, cluster: ClusterSpec::default(), defaults: policy, graph }
    }

    /// The steps in running order, each with the names of those directly before it.
    pub fn steps(&self) -> impl Iterator<Item = (&PlanStep, Vec<&str>)> {
        order(&self.graph).into_iter().map(|at| {
            let mut before: Vec<_> =
                self.graph.neighbors_directed(at, petgraph::Incoming).collect();
            before.sort_unstable();
            (&self.graph[at], before.into_iter().map(|at| self.graph[at].name.as_str()).collect())
        })
    }

    /// How machines that turn up after the drain are treated: as in the drain.
    pub fn drain_policy(&self) -> DrainPolicy {
        let mut policies = self.graph.node_weights().filter_map(|step| step.action.full_drain());
        policies.next().unwrap_or(DrainPolicy::default_for(self.kind))
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Teardown => "teardown",
        }
    }
}
