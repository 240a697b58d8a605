//! What all steps of a run share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::retire::Memory;
use super::{Action, Plan};
use crate::engine::{self, Dag, Fault, Job, Policy, Status, StepPreview};
use crate::inventory::{Family, Inventory, Listing};
use crate::machine::{Fleet, INSTANCE, RUNNING_HERE};
use crate::plan::{DrainPolicy, Kind, PlanStep};
use crate::target::Target;
use crate::target::guards::Reach;

pub struct Context {
    pub target: Target,
    pub(super) fleet: Fleet,
    pub(super) kind: Kind,
    /// For machines that are retired outside a `drain-nodes` step.
    pub(super) drain_policy: DrainPolicy,
    /// A dead webhook kept the preview from seeing everything.
    pub(super) is_half_blind: Cell<bool>,
    step_names: Vec<String>,
    /// Set during a preview, whose steps all look at the same moment.
    listing: RefCell<Option<Rc<Listing>>>,
    /// Set under `watch`, whose passes share one context.
    interval: Option<Duration>,
    pub(super) memory: Memory,
    /// Under `watch`, the instances terminated since this was last taken.
    pub terminated: Cell<u64>,
}

impl Context {
    /// `interval` is that of `watch`.
    pub fn new(target: Target, plan: &Plan, interval: Option<Duration>) -> Rc<Self> {
        let drains = plan.graph.node_weights().filter_map(|step| step.action.drain.as_ref());
        let mut full_drains =
            drains.filter(|(select, _)| select.is_none()).map(|(_, policy)| *policy);
        Rc::new(Self {
            fleet: Fleet::new(&target),
            target,
            kind: plan.kind,
            drain_policy: full_drains.next().unwrap_or(DrainPolicy::default_for(plan.kind)),
            is_half_blind: Cell::new(false),
            step_names: plan.graph.node_weights().map(|step| step.name.clone()).collect(),
            listing: RefCell::default(),
            interval,
            memory: Memory::default(),
            terminated: Cell::new(0),
        })
    }

    /// Between two passes of `watch`.
    pub fn tidy(&mut self) {
        self.fleet.tidy();
        self.memory.tidy();
    }

    pub(super) fn is_watching(&self) -> bool {
        self.interval.is_some()
    }

    pub(super) fn has_step(&self, name: &str) -> bool {
        self.step_names.iter().any(|it| it == name)
    }

    pub fn dag(self: &Rc<Self>, plan: &Plan) -> Dag {
        let job = |_, step: &PlanStep<Action>| Job {
            name: step.name.clone(),
            policy: Policy { yields_after: self.interval, ..step.policy },
            on_failure: step.on_failure,
            step: (step.action.build)(self, step.dead_webhooks.clone()),
        };
        plan.graph.map(job, |_, ()| ())
    }

    pub(super) async fn inventory(&self, families: &[Family]) -> Result<Inventory, Fault> {
        let listing = self.listing.borrow().clone().unwrap_or_default();
        Inventory::read(&listing, &self.target.aws, &self.target.scope, families).await
    }

    /// What each step would do, and what the guards need to know of that.
    pub async fn preview(&self, dag: &mut Dag) -> Result<(Vec<StepPreview>, Reach), Fault> {
        self.is_half_blind.set(false);
        self.listing.replace(Some(Rc::default()));
        let previews = engine::preview(dag).await;
        self.listing.take();
        let previews = previews?;
        let reach = self.reach(&previews).await?;
        Ok((previews, reach))
    }

    async fn reach(&self, previews: &[StepPreview]) -> Result<Reach, Fault> {
        let items = || {
            previews.iter().flat_map(|step| &step.items).filter(|item| item.status != Status::Kept)
        };
        let mut instances =
            items().filter(|item| item.subject.kind == INSTANCE && item.status.goes()).count();
        if self.is_half_blind.get() {
            instances += self.target.owned_instances().await?.len();
        }
        Ok(Reach {
            changes_anything: items().next().is_some(),
            has_unchecked_tags: self.target.has_unchecked_tags,
            instances,
            own_machine: items()
                .find(|item| item.reason == RUNNING_HERE)
                .map(|item| item.subject.id.clone()),
        })
    }
}
