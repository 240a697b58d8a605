//! A compiled plan.

use std::collections::BTreeMap;

use petgraph::graph::DiGraph;

use super::action::Stage;
use super::kind::PlanKind;
use super::names::{Account, ClusterRef, Region, Vpc};
use crate::engine::{OnFailure, Policy, order};

/// `A` is what each step does.
#[derive(Debug)]
pub struct Plan<A> {
    /// The file's path, or the shipped plan's name.
    pub name: String,
    /// Its layers as one text, without their comments. That compiles to the same plan.
    pub text: String,
    pub kind: PlanKind,
    pub cluster: ClusterSpec,
    /// For the reads before the first step.
    pub defaults: Policy,
    /// An edge points from a step to one that comes after it.
    pub graph: DiGraph<PlanStep<A>, ()>,
}

/// The `[cluster]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterSpec {
    pub name: Option<ClusterRef>,
    pub region: Option<Region>,
    pub account: Option<Account>,
    pub vpc: Option<Vpc>,
    pub profile: Option<String>,
    pub require_tags: BTreeMap<String, String>,
    pub max_instances: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct PlanStep<A> {
    pub name: String,
    pub action_name: &'static str,
    pub stage: Stage,
    pub action: A,
    pub policy: Policy,
    pub on_failure: OnFailure,
    /// Put there by the compiler, not by the author.
    pub added: bool,
}

impl<A> Plan<A> {
    /// A live plan of one step, for a command that takes no plan file.
    pub fn single(name: &'static str, action: A) -> Self {
        let (defaults, mut graph) = (Policy::default(), DiGraph::new());
        graph.add_node(PlanStep { added: false, ..PlanStep::added(name, action, defaults) });
        Self {
            name: name.to_owned(),
            text: String::new(),
            kind: PlanKind::Live,
            cluster: ClusterSpec::default(),
            defaults,
            graph,
        }
    }

    /// The steps in running order, each with the names of those directly before it.
    pub fn steps(&self) -> impl Iterator<Item = (&PlanStep<A>, Vec<&str>)> {
        order(&self.graph).into_iter().map(|at| {
            let mut before: Vec<_> =
                self.graph.neighbors_directed(at, petgraph::Incoming).collect();
            before.sort_unstable();
            (&self.graph[at], before.into_iter().map(|at| self.graph[at].name.as_str()).collect())
        })
    }
}

impl<A> PlanStep<A> {
    pub(super) fn added(action_name: &'static str, action: A, policy: Policy) -> Self {
        let (name, stage, on_failure) =
            (action_name.to_owned(), Stage::default(), OnFailure::Block);
        Self { name, action_name, stage, action, policy, on_failure, added: true }
    }
}
