//! An action with its options: how to make its step, and what that needs to be allowed.

use std::rc::Rc;

use super::Context;
use super::obstacles::Clearing;
use super::permissions::{Iam, Permissions, Rule};
use crate::engine::{Runnable, Step};
use crate::plan::{self, DeadWebhooks, DrainPolicy, Select};

pub type Definition = plan::Definition<Action>;
pub type Plan = plan::Plan<Action>;
type Build = dyn Fn(&Rc<Context>, DeadWebhooks) -> Runnable;

#[derive(Clone)]
pub struct Action {
    pub(super) build: Rc<Build>,
    pub(super) needs: Permissions,
    /// Set by `drain-nodes`, whose options concern the whole run.
    pub drain: Option<(Option<Select>, DrainPolicy)>,
}

impl Action {
    /// `step` is called once for each run, and for each pass of `watch`.
    pub(super) fn new<S: Step + 'static>(step: impl Fn(Rc<Context>) -> S + 'static) -> Self {
        let build = move |context: &Rc<Context>, dead_webhooks| {
            Runnable::new(Clearing::new(
                Rc::clone(context),
                step(Rc::clone(context)),
                dead_webhooks,
            ))
        };
        Self { build: Rc::new(build), needs: Permissions::default(), drain: None }
    }

    pub(super) fn needing_iam(mut self, actions: &[Iam]) -> Self {
        self.needs.add_iam(actions);
        self
    }

    pub(super) fn needing_rbac(mut self, rules: &[Rule<'_>]) -> Self {
        self.needs.add_rbac(rules);
        self
    }
}
