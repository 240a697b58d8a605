//! From a plan and its cluster to a graph that the engine can run.

use std::rc::Rc;
use std::time::Duration;

use petgraph::graph::NodeIndex;
use petgraph::visit::{Dfs, Reversed, Walker};

use super::shared::action::{Action, Plan};
use super::shared::stage;
use crate::cluster::Target;
use crate::drain::{DrainPolicy, Drains};
use crate::engine::{Job, Policy};
use crate::plan::{PlanKind, PlanStep};
use crate::run::{ApprovedSet, Place, PlanSummary, Run, StepOptions, Steps};

/// What all steps of a run share, and under `watch` all of its passes.
pub struct Context {
    pub drains: Rc<Drains>,
    /// That of `watch`.
    interval: Option<Duration>,
}

impl Context {
    pub fn new(
        mut target: Target,
        plan: &Plan,
        approved: Option<ApprovedSet>,
        interval: Option<Duration>,
    ) -> Self {
        let drains = plan
            .graph
            .node_weights()
            .filter_map(|step| Some((&step.name, step.action.drain.as_ref()?)));
        let drains: Vec<_> = drains.collect();
        let full = drains.iter().find(|(_, (select, _))| select.is_none());
        let policy = full.map_or(DrainPolicy::default_for(plan.kind), |(_, (_, policy))| *policy);
        let selects =
            drains.iter().filter_map(|(step, (select, _))| Some((*step, select.as_ref()?)));
        let ends_in_the_closing_check = plan.kind == PlanKind::Teardown
            && plan.graph.node_weights().all(|step| step.stage.ends.is_none());
        let mut summary = PlanSummary {
            ends_in_the_closing_check,
            policy: plan.defaults,
            ..PlanSummary::default()
        };
        for PlanStep { name, action_name, action, .. } in plan.graph.node_weights() {
            summary.actions.insert(action_name);
            summary.removals.extend(action.removes.clone());
            target.scope.also.extend(&action.also);
            if *action_name == stage::SWEEP_LEFTOVERS {
                target.scope.sweep.clone_from(name);
            }
        }
        target.scope.is_to_be_deleted = summary.has(stage::DELETE_CLUSTER);
        let mut run =
            Run::new(target, plan.cluster.clone(), plan.kind, summary, interval.is_some());
        run.approved = approved;
        for (at, step) in plan.graph.node_indices().zip(plan.graph.node_weights()) {
            if step.action.program.is_some() {
                run.programs.add(&step.name, place_of(plan, at));
            }
        }
        Self { drains: Rc::new(Drains::new(run, policy, selects)), interval }
    }

    pub fn run(&self) -> &Rc<Run> {
        &self.drains.run
    }

    /// Between two passes of `watch`, once its graph is dropped.
    pub fn tidy(&mut self) {
        Rc::get_mut(&mut self.drains).into_iter().for_each(Drains::tidy);
    }

    pub fn steps(&self, plan: &Plan) -> Steps {
        let finished = Rc::default();
        let job = |_, PlanStep { name, policy, on_failure, action, .. }: &PlanStep<Action>| {
            let role = StepOptions {
                step: name.clone(),
                on_failure: *on_failure,
                dead_webhooks: action.dead_webhooks.clone(),
            };
            Job {
                name: name.clone(),
                policy: Policy { yields_after: self.interval, ..*policy },
                on_failure: *on_failure,
                step: (action.build)(&self.drains, &finished, role),
            }
        };
        Steps { dag: plan.graph.map(job, |_, ()| ()), finished }
    }
}

fn place_of(Plan { graph, .. }: &Plan, program: NodeIndex) -> Place {
    let deletes = |at: NodeIndex| graph[at].action_name == stage::DELETE_CLUSTER;
    let later = || Dfs::new(graph, program).iter(graph);
    let follows_the_deletion =
        Dfs::new(Reversed(graph), program).iter(Reversed(graph)).any(deletes);
    if later().any(deletes) {
        Place::BeforeDeletion
    } else if follows_the_deletion && later().all(|at| graph[at].action.program.is_some()) {
        Place::AfterFinish
    } else {
        Place::Elsewhere
    }
}
