//! PodDisruptionBudgets. They order a drain and explain its waits; the API server enforces them.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

use super::node::Condition;
use super::object::Object;
use super::pod::Pod;

pub type Budget = Object<BudgetSpec, BudgetStatus>;

#[derive(Default, Deserialize)]
pub struct BudgetSpec {
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    pub disruptions_allowed: i32,
    conditions: Vec<Condition>,
}

impl Budget {
    /// Since when it has allowed disruptions, or allowed none.
    pub fn since(&self) -> Option<Timestamp> {
        self.status.conditions.first()?.last_transition_time
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        let selector = || Selector::try_from(self.spec.selector.clone()?).ok();
        self.meta.namespace.as_deref() == pod.namespace()
            && selector().is_some_and(|it| it.matches(&pod.labels.to_map()))
    }
}
