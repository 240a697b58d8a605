//! Turns a compiled plan and its cluster into steps that can run.

use std::rc::Rc;
use std::time::Duration;

use petgraph::graph::NodeIndex;
use petgraph::visit::{Dfs, Reversed, Walker};

use super::shared::action::{Action, Plan};
use super::shared::stage;
use crate::aws::PlanOptions;
use crate::cluster::Target;
use crate::drain::{DrainPolicy, Drains};
use crate::engine::{Job, Policy};
use crate::needs::Loss;
use crate::plan::{PlanKind, PlanStep};
use crate::run::{Place, PlanSummary, Run, StepLoop, Steps};

/// The state that all steps of a run share. Under `watch`, it lasts from pass to pass.
pub struct Context {
    pub run: Run,
    pub drains: Rc<Drains>,
    /// The time between two passes, under `watch`.
    interval: Option<Duration>,
}

impl Context {
    pub fn new(mut target: Target, plan: &Plan, interval: Option<Duration>) -> Self {
        let steps = || plan.graph.node_weights();
        let summary = PlanSummary {
            actions: steps().map(|step| step.action_name).collect(),
            removals: steps().filter_map(|step| step.action.removes.clone()).collect(),
            settlings: steps().filter_map(|step| step.action.settling.clone()).collect(),
            loss: match plan.kind {
                PlanKind::Live | PlanKind::Partial => Loss::Nothing,
                _ if steps().all(|step| step.stage.ends.is_none()) => Loss::Pools,
                PlanKind::Sleep => Loss::Groups,
                PlanKind::Teardown => Loss::Everything,
            },
            freezes: steps().any(|step| step.action_name == stage::FREEZE),
            ends_in_the_closing_check: plan.kind.takes_every_machine()
                && steps().all(|step| step.stage.ends.is_none()),
            policy: plan.defaults,
            uninstalled: None,
        };
        let sweep = steps().filter(|step| step.action_name == stage::SWEEP_LEFTOVERS).last();
        target.scope.options = PlanOptions {
            also: steps().flat_map(|step| &step.action.also).copied().collect(),
            sweep: sweep.map_or(PlanOptions::default().sweep, |step| step.name.clone()),
            deletes_cluster: summary.has(stage::DELETE_CLUSTER),
            hands_over: summary.has(stage::HANDOVER) && plan.kind == PlanKind::Teardown,
        };
        let run = Run::new(target, plan.cluster.clone(), plan.kind, summary, interval.is_some());
        for (at, step) in plan.graph.node_indices().zip(steps()) {
            if step.action.program.is_some() {
                run.programs.add(&step.name, place_of(plan, at));
            }
        }

        let drains = || steps().filter_map(|step| Some((&step.name, step.action.drain.as_ref()?)));
        let full = drains().find(|(_, (select, _))| select.is_none());
        let policy = full.map_or(DrainPolicy::default_for(plan.kind), |(_, (_, policy))| *policy);
        let selects = drains().filter_map(|(step, (select, _))| Some((step, select.as_ref()?)));
        Self { drains: Rc::new(Drains::new(&run, policy, selects)), run, interval }
    }

    /// Forgets what is over. `watch` calls this between two passes, once it has dropped the steps.
    pub fn tidy(&mut self) {
        self.run.tidy();
        if let Some(drains) = Rc::get_mut(&mut self.drains) {
            drains.tidy(&mut self.run);
        }
    }

    /// Builds a fresh, runnable step for each step of the plan.
    pub fn steps(&self, plan: &Plan) -> Steps {
        let finished = Rc::default();
        let job = |_, planned: &PlanStep<Action>| {
            let PlanStep { name, policy, on_failure, action, action_name, .. } = planned;
            let step = (action.build)(&self.drains);
            Job {
                name: name.clone(),
                policy: Policy { yields_after: self.interval, ..*policy },
                on_failure: *on_failure,
                step: StepLoop::new(name, step, action.dead_webhooks.clone(), &finished)
                    .of_action(action_name),
            }
        };
        Steps { dag: plan.graph.map(job, |_, ()| ()), finished }
    }
}

/// Where a `run` step stands in relation to the deletion of the cluster.
fn place_of(Plan { graph, .. }: &Plan, program: NodeIndex) -> Place {
    let deletes =
        |at: NodeIndex| [stage::DELETE_CLUSTER, stage::HANDOVER].contains(&graph[at].action_name);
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
