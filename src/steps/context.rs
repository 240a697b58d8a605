//! What all steps of a run share, beside the [`Run`] itself.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::retire::Memory;
use super::{Action, Plan};
use crate::engine::{Dag, Job, Policy};
use crate::k8s::Maker;
use crate::machine::Fleet;
use crate::plan::{DrainPolicy, PlanStep, Select};
use crate::run::Run;
use crate::target::Target;

pub struct Context {
    pub run: Rc<Run>,
    pub(super) fleet: Fleet,
    /// For machines that are retired outside a `drain-nodes` step.
    pub(super) drain_policy: DrainPolicy,
    /// Those of the plan, each with what its marks say of it.
    pub(super) selections: Vec<(Maker, Select)>,
    /// Set under `watch`, whose passes share one context.
    interval: Option<Duration>,
    pub(super) memory: Memory,
    /// Under `watch`, the instances terminated since this was last taken.
    pub terminated: Cell<u64>,
}

impl Context {
    /// `interval` is that of `watch`.
    pub fn new(target: Target, plan: &Plan, interval: Option<Duration>) -> Rc<Self> {
        let drains = || {
            plan.graph
                .node_weights()
                .filter_map(|step| Some((&step.name, step.action.drain.as_ref()?)))
        };
        let full_drain = drains().find(|(_, (select, _))| select.is_none());
        let selections = drains()
            .filter_map(|(step, (select, _))| select.clone().map(|it| (maker(step, &it), it)));
        let run = Run::new(target, plan.cluster.clone(), plan.kind, interval.is_some());
        Rc::new(Self {
            fleet: Fleet::new(&run),
            run: Rc::new(run),
            drain_policy: full_drain
                .map_or(DrainPolicy::default_for(plan.kind), |(_, (_, policy))| *policy),
            selections: selections.collect(),
            interval,
            memory: Memory::default(),
            terminated: Cell::new(0),
        })
    }

    /// Between two passes of `watch`, when no step is left to share the run.
    pub fn tidy(&mut self) {
        if let Some(run) = Rc::get_mut(&mut self.run) {
            run.tidy();
            self.memory.tidy(run.target.clock.now().steady);
            self.fleet.tidy(run);
        }
    }

    pub fn dag(self: &Rc<Self>, plan: &Plan) -> Dag {
        let peers = Rc::default();
        let job = |_, step: &PlanStep<Action>| Job {
            name: step.name.clone(),
            policy: Policy { yields_after: self.interval, ..step.policy },
            on_failure: step.on_failure,
            step: (step.action.build)(self, &peers, step.dead_webhooks.clone()),
        };
        plan.graph.map(job, |_, ()| ())
    }
}

pub(super) fn maker(step: &str, select: &Select) -> Maker {
    Maker { step: step.to_owned(), selection: select.fingerprint() }
}
