//! What one step may know of the others: enough for a preview to say what will have gone by then.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::engine::Policy;
use crate::k8s::{Kind, Meta};

pub type Selects = Rc<dyn Fn(&Kind, &Meta) -> bool>;

#[derive(Default)]
pub struct PlanSummary {
    pub actions: BTreeSet<&'static str>,
    /// One for each step that deletes custom resources.
    pub removals: Vec<Selects>,
    /// No step after the closing check takes node groups or the cluster away.
    pub ends_in_the_closing_check: bool,
    /// For `finish`: the plan's defaults.
    pub policy: Policy,
}

impl PlanSummary {
    pub fn has(&self, action: &str) -> bool {
        self.actions.contains(action)
    }

    pub fn removes(&self, kind: &Kind, object: &Meta) -> bool {
        self.removals.iter().any(|selects| selects(kind, object))
    }
}
