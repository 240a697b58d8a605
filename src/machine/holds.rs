//! Names whatever could hold a pod, before anything has been waited for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::Machine;
use crate::engine::Fault;
use crate::k8s::{Budget, Kube, Pod, kind};
use crate::plan::{Budgets, DrainPolicy};
use crate::words::span;

#[derive(Default)]
pub struct Holds {
    /// Read once. The API server has the last word on each eviction.
    budgets: Option<Vec<Budget>>,
    /// Pods' UIDs.
    examined: HashSet<Arc<str>>,
}

impl Holds {
    /// A line for each hold on each pod that an earlier call has not examined.
    pub async fn name(
        &mut self,
        kube: &Kube,
        machines: &[Machine],
        policy: &DrainPolicy,
    ) -> Result<Vec<String>, Fault> {
        let is_new = |pod: &&Pod| !self.examined.contains(&pod.uid);
        let alive = machines.iter().filter(|machine| machine.instance.seen().is_some());
        let tenants = alive.flat_map(|machine| &machine.pods).filter(|tenant| tenant.is_awaited());
        let pods: Vec<_> = tenants.map(|tenant| &*tenant.pod).filter(is_new).collect();
        if self.budgets.is_none() && !pods.is_empty() {
            self.budgets = Some(kube.list(&kind::BUDGET).await?);
        }
        self.examined.extend(pods.iter().map(|pod| Arc::clone(&pod.uid)));
        let budgets = self.budgets.as_deref().unwrap_or_default();
        // Siblings are under the same budgets.
        let (mut covering, mut lines) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for pod in pods {
            let find = || budgets.iter().filter(|budget| budget.covers(pod)).collect();
            let budgets = covering.entry((pod.namespace(), &pod.labels)).or_insert_with(find);
            lines.extend(holds(pod, budgets, policy));
        }
        Ok(lines)
    }

    /// After a preview, so that the run names them again.
    pub fn forget(&mut self) {
        self.examined = HashSet::new();
    }
}

fn holds(pod: &Pod, covering: &[&Budget], policy: &DrainPolicy) -> Vec<String> {
    let outcome = match (policy.budgets, policy.force_after) {
        (Budgets::Ignore, _) => "it is stopped all the same".to_owned(),
        (Budgets::Respect, Some(after)) => {
            format!("it may hold its node for `force_after` ({})", span(after))
        }
        (Budgets::Respect, None) => "it holds its node while that lasts".to_owned(),
    };
    let mut holds = Vec::new();
    if !pod.is_deleting() {
        holds.extend(
            pod.opt_out(Timestamp::now()).map(|key| format!("is annotated {key}; {outcome}")),
        );
        match covering {
            [only] if only.status.disruptions_allowed < 1 => {
                holds.push(format!(
                    "is under the budget {}, which allows no disruption; {outcome}",
                    only.meta.name
                ));
            }
            [] | [_] => {}
            several => {
                let names: Vec<_> =
                    several.iter().map(|budget| budget.meta.name.as_str()).collect();
                holds.push(format!(
                    "is under several budgets ({}), so it cannot be evicted; {outcome}",
                    names.join(", ")
                ));
            }
        }
    }
    if let Some(cap) = policy.max_grace.filter(|cap| *cap < pod.traits.grace) {
        holds.push(format!(
            "asks for {} to stop, and gets `max_grace` ({})",
            span(pod.traits.grace),
            span(cap)
        ));
    }
    let finalizers = pod.traits.lineage.lasting_finalizers().into_iter();
    holds.extend(finalizers.map(|name| {
        format!("has the finalizer {name}, which may keep its record after it has stopped")
    }));
    holds.into_iter().map(|hold| format!("pod {} {hold}", pod.path)).collect()
}
