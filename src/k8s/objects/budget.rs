//! PodDisruptionBudgets. They order a drain and explain its waits; the API server enforces them.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use super::node::Condition;
use super::object::Object;
use super::pod::Pod;

/// A PodDisruptionBudget.
pub type Budget = Object<BudgetSpec, BudgetStatus>;

/// The selector of the pods that a budget covers.
#[derive(Default, Deserialize)]
pub struct BudgetSpec {
    selector: Option<LabelSelector>,
}

/// How many evictions a budget allows now, and since when.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub disruptions_allowed: i32,
    conditions: Vec<Condition>,
}

impl Budget {
    /// When the budget last changed between allowing disruptions and allowing none.
    pub fn since(&self) -> Option<Timestamp> {
        self.status.conditions.first()?.last_transition_time
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        let selector = || Selector::try_from(self.spec.selector.clone()?).ok();
        self.meta.namespace.as_deref() == pod.namespace()
            && selector().is_some_and(|it| it.matches(&pod.labels.to_map()))
    }
}
