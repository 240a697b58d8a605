//! An action with its options: how to make its step, and what that needs to be allowed.

use std::rc::Rc;

use super::Context;
use super::permissions::{Iam, Permissions, Rule};
use crate::engine::Runnable;
use crate::plan::{self, DeadWebhooks, DrainPolicy, Select};
use crate::run::{Observer, Peers, Supervised};

pub type Definition = plan::Definition<Action>;
pub type Plan = plan::Plan<Action>;
type Build = dyn Fn(&Rc<Context>, &Rc<Peers>, DeadWebhooks) -> Runnable;

#[derive(Clone)]
pub struct Action {
    pub(super) build: Rc<Build>,
    pub(super) needs: Permissions,
    /// Set by `drain-nodes`, whose options concern the whole run.
    pub drain: Option<(Option<Select>, DrainPolicy)>,
}

impl Action {
    /// `observer` is called once for each run, and for each pass of `watch`.
    pub(super) fn new<O: Observer + 'static>(
        observer: impl Fn(Rc<Context>) -> O + 'static,
    ) -> Self {
        let build = move |context: &Rc<Context>, peers: &Rc<Peers>, dead_webhooks| {
            Runnable::new(Supervised::new(
                &context.run,
                peers,
                observer(Rc::clone(context)),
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
