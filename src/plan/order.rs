//! The rules that make a teardown plan safe, and the two steps that the compiler adds to it.

use std::collections::BTreeSet;
use std::time::Duration;

use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Bfs, Dfs, Reversed, Walker};

use super::action::{Catalogue, Requirement};
use super::graph::PlanStep;
use super::problem::{Code, Problem, Problems, Span};
use crate::engine::{OnFailure, Policy};

/// A step, and where its name stands in the file.
#[derive(Clone, Debug)]
pub struct Draft<A> {
    pub step: PlanStep<A>,
    pub span: Span,
    /// Whether a live plan could hold it.
    pub is_live: bool,
    /// It does too little to meet a requirement.
    pub is_partial: bool,
}

type Drafts<A> = DiGraph<Draft<A>, ()>;
type Steps<A> = DiGraph<PlanStep<A>, ()>;

impl<A> Draft<A> {
    fn does(&self, action: &str) -> bool {
        self.step.action_name == action && !self.is_partial
    }
}

/// The author must ask for each required action, so that the closing step does nothing new.
pub fn check_steps<A: Catalogue>(graph: &Drafts<A>, problems: &Problems) {
    let cause = graph.node_weights().find(|draft| !draft.is_live);
    for (action, Requirement { leaves, unless }) in
        A::ACTIONS.iter().filter_map(|it| Some((it.name, it.required?)))
    {
        let steps: Vec<_> = graph.node_weights().filter(|draft| draft.does(action)).collect();
        if let (Some(cause), []) = (cause, steps.as_slice()) {
            let bare = unless.map(|key| format!(" and no `{key}`")).unwrap_or_default();
            let message =
                format!("a teardown plan needs a `{action}` step, or it would strand {leaves}");
            let help = format!("add a step with `action = \"{action}\"`{bare}");
            let problem = Problem::new(Code::MissingStep, message, help);
            problems.add(problem.labelled(cause.span.clone(), "this makes it a teardown plan"));
        }
        for draft in steps.iter().filter(|draft| draft.step.on_failure == OnFailure::Continue) {
            let message = format!("nothing may go on after step `{}` has failed", draft.step.name);
            let help =
                format!("remove `on_failure = \"continue\"`: a failed `{action}` leaves {leaves}");
            problems.add(Problem::new(Code::UnsafeOrder, message, help).at(draft.span.clone()));
        }
    }
}

pub fn check_order<A>(graph: &Drafts<A>, problems: &Problems) {
    for at in graph.node_indices() {
        let Draft { step, span, .. } = &graph[at];
        let before = ancestors(graph, at);
        let refuse = |message: String, help: String| {
            // The nearest step before it that the user has changed.
            let earlier = Bfs::new(Reversed(graph), at).iter(Reversed(graph));
            let suspects = earlier.map(|it| graph[it].span.clone()).collect();
            let problem = Problem::new(Code::UnsafeOrder, message, help).at(span.clone());
            problems.add(Problem { suspects, ..problem });
        };
        let (name, stage) = (&step.name, step.stage);
        for action in stage.after {
            let found: Vec<_> = graph.node_indices().filter(|&it| graph[it].does(action)).collect();
            if let Some(&first) =
                found.first().filter(|_| !found.iter().any(|it| before.contains(it)))
            {
                refuse(
                    format!(
                        "step `{name}` (`{}`) could run before `{action}` has ended",
                        step.action_name
                    ),
                    format!("add \"{}\" to its `after`", graph[first].step.name),
                );
            }
        }
        let earlier =
            graph.node_indices().filter(|it| before.contains(it)).map(|it| &graph[it].step);
        let mut enders = earlier.filter(|earlier| earlier.stage.ends == stage.needs);
        if let Some((needed, last)) = stage.needs.zip(enders.next()) {
            refuse(
                format!(
                    "step `{name}` needs {needed}, which `{}` has taken away by then",
                    last.action_name
                ),
                format!("move it before step `{}`", last.name),
            );
        }
    }
}

/// Puts the opening step first, unless the author did, and the closing one before the point of no return.
pub fn complete<A: Catalogue>(
    graph: &mut Steps<A>,
    policy: Policy,
    common: &A::Common,
    settle: Duration,
) {
    let add = |graph: &mut Steps<A>, name, action: A, policy| {
        let mut step = PlanStep::added(name, action.with_common(common), policy);
        while graph.node_weights().any(|other| other.name == step.name) {
            step.name.push('_');
        }
        graph.add_node(step)
    };

    let comes_first = |at: NodeIndex| {
        let reached = Dfs::new(&*graph, at).iter(&*graph).count();
        graph[at].action_name == A::OPENING
            && graph[at].on_failure == OnFailure::Block
            && reached == graph.node_count()
    };
    if !graph.node_indices().any(comes_first) {
        let roots: Vec<_> = graph.externals(petgraph::Incoming).collect();
        let opening = add(graph, A::OPENING, A::opening(), policy);
        connect(graph, &[opening], &roots);
    }

    let is_final = |at: NodeIndex| graph[at].stage.ends.is_some();
    let late: BTreeSet<_> = (graph.node_indices())
        .filter(|&at| is_final(at) || ancestors(graph, at).into_iter().any(is_final))
        .collect();
    let (late_ones, early_ones): (Vec<_>, Vec<_>) =
        graph.node_indices().partition(|at| late.contains(at));
    let is_last_early = |&at: &NodeIndex| graph.neighbors(at).all(|next| late.contains(&next));
    let is_first_late = |&at: &NodeIndex| {
        !graph.neighbors_directed(at, petgraph::Incoming).any(|it| late.contains(&it))
    };
    let before: Vec<_> = early_ones.into_iter().filter(is_last_early).collect();
    let after: Vec<_> = late_ones.into_iter().filter(is_first_late).collect();
    // The quiet period is no part of the time that the author allowed for work.
    let policy = Policy { timeout: policy.timeout + settle, ..policy };
    let check = add(graph, A::CLOSING, A::closing(settle), policy);
    // The check stands in for every edge that crosses it.
    graph.retain_edges(|graph, edge| {
        graph
            .edge_endpoints(edge)
            .is_some_and(|(from, to)| late.contains(&from) == late.contains(&to))
    });
    connect(graph, &before, &[check]);
    connect(graph, &[check], &after);
}

fn connect<A>(graph: &mut Steps<A>, earlier: &[NodeIndex], later: &[NodeIndex]) {
    for &from in earlier {
        for &to in later {
            graph.add_edge(from, to, ());
        }
    }
}

fn ancestors<N>(graph: &DiGraph<N, ()>, of: NodeIndex) -> BTreeSet<NodeIndex> {
    Dfs::new(Reversed(graph), of).iter(Reversed(graph)).filter(|&at| at != of).collect()
}
