//! An action with its options: how to make its step, and what that needs to be allowed.

use std::collections::BTreeSet;
use std::rc::Rc;

use tokio::sync::Mutex;

use super::permissions::{Iam, Permissions, Rule};
use crate::drain::{DrainPolicy, Drains, Select};
use crate::leftovers::Family;
use crate::plan;
use crate::run::{DeadWebhooks, Program, Selects, SharedStep, Step};

pub type Definition = plan::Definition<Action>;
pub type Plan = plan::Plan<Action>;

type Build = dyn Fn(&Rc<Drains>) -> SharedStep;

#[derive(Clone)]
pub struct Action {
    pub build: Rc<Build>,
    pub needs: Permissions,
    pub dead_webhooks: DeadWebhooks,
    /// Set by `drain-nodes`, whose options concern the whole run.
    pub drain: Option<(Option<Select>, DrainPolicy)>,
    /// Likewise by `sweep-leftovers`.
    pub also: BTreeSet<&'static str>,
    /// Likewise by `delete-resources`.
    pub removes: Option<Selects>,
    /// By `run`, for a report to show.
    pub program: Option<Rc<Program>>,
}

impl Action {
    /// `step` is called once for each run, and for each pass of `watch`.
    pub fn new<S: Step + 'static>(step: impl Fn(&Rc<Drains>) -> S + 'static) -> Self {
        Self {
            build: Rc::new(move |drains| Rc::new(Mutex::new(step(drains)))),
            needs: Permissions::default(),
            dead_webhooks: DeadWebhooks::Report,
            drain: None,
            also: BTreeSet::new(),
            removes: None,
            program: None,
        }
    }

    pub fn needing_iam(mut self, actions: &[Iam]) -> Self {
        self.needs.add_iam(actions);
        self
    }

    pub fn needing_rbac(mut self, rules: &[Rule<'_>]) -> Self {
        self.needs.add_rbac(rules);
        self
    }

    /// With what listing these leftovers takes.
    pub fn listing(mut self, families: &[Family]) -> Self {
        self.needs.add_leftovers(families, |_| false);
        self
    }

    /// With what listing and deleting these leftovers takes.
    pub fn removing(mut self, families: &[Family]) -> Self {
        self.needs.add_leftovers(families, |_| true);
        self
    }
}

impl Permissions {
    pub fn for_plan(plan: &Plan) -> Self {
        Self::for_steps(plan.kind, plan.graph.node_weights().map(|step| &step.action.needs))
    }
}
