//! From a plan and its cluster to a graph that the engine can run.

use std::rc::Rc;
use std::time::Duration;

use super::shared::action::{Action, Plan};
use super::shared::stage;
use crate::cluster::Target;
use crate::drain::{DrainPolicy, Drains};
use crate::engine::{Dag, Job, Policy};
use crate::plan::PlanStep;
use crate::run::{Ceiling, Outline, Run};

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
        ceiling: Option<Ceiling>,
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
        let mut outline = Outline::default();
        for PlanStep { name, action_name, action, .. } in plan.graph.node_weights() {
            outline.actions.insert(action_name);
            outline.removals.extend(action.removes.clone());
            target.scope.also.extend(&action.also);
            if *action_name == stage::SWEEP_LEFTOVERS {
                target.scope.sweep.clone_from(name);
            }
        }
        target.scope.is_to_be_deleted = outline.has(stage::DELETE_CLUSTER);
        let mut run =
            Run::new(target, plan.cluster.clone(), plan.kind, outline, interval.is_some());
        run.ceiling = ceiling;
        Self { drains: Rc::new(Drains::new(run, policy, selects)), interval }
    }

    pub fn run(&self) -> &Run {
        &self.drains.run
    }

    /// Between two passes of `watch`, once its graph is dropped.
    pub fn tidy(&mut self) {
        Rc::get_mut(&mut self.drains).into_iter().for_each(Drains::tidy);
    }

    pub fn dag(&self, plan: &Plan) -> Dag {
        let peers = Rc::default();
        let job = |_, PlanStep { name, policy, on_failure, action, .. }: &PlanStep<Action>| Job {
            name: name.clone(),
            policy: Policy { yields_after: self.interval, ..*policy },
            on_failure: *on_failure,
            step: (action.build)(&self.drains, &peers, action.dead_webhooks.clone()),
        };
        plan.graph.map(job, |_, ()| ())
    }
}
