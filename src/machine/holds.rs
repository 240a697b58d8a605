//! Names whatever could hold a pod, before anything has been waited for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::Machine;
use crate::clock::has_lasted;
use crate::engine::Fault;
use crate::k8s::{Budget, Kube, Pod, karpenter, kind};
use crate::labels::Labels;
use crate::plan::{Budgets, DrainPolicy};
use crate::words::span;

/// Budgets decide the order of a drain, and they change as it goes.
const BUDGETS_LAST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Holds {
    /// The API server has the last word on each eviction.
    budgets: Vec<Budget>,
    read_at: Option<Instant>,
    /// Pods' UIDs.
    examined: BTreeSet<Arc<str>>,
}

impl Holds {
    /// Reads the budgets if there is a pod to lose: once, unless they are respected.
    pub async fn read(
        &mut self,
        kube: &Kube,
        machines: &[Machine],
        policy: &DrainPolicy,
    ) -> Result<(), Fault> {
        let is_stale =
            |at: Instant| policy.budgets == Budgets::Respect && at.elapsed() >= BUDGETS_LAST;
        if self.read_at.is_none_or(is_stale) && machines.iter().flat_map(awaited).next().is_some() {
            (self.budgets, self.read_at) = (kube.list(&kind::BUDGET).await?, Some(Instant::now()));
        }
        Ok(())
    }

    /// A line for each hold on each pod that an earlier call has not examined.
    pub fn name(
        &mut self,
        machines: &[Machine],
        policy: &DrainPolicy,
        now: Timestamp,
    ) -> Vec<String> {
        let (mut covering, mut lines) = (Covering::default(), Vec::new());
        for pod in machines.iter().flat_map(awaited) {
            if !self.examined.contains(&pod.uid) {
                self.examined.insert(Arc::clone(&pod.uid));
                lines.extend(holds(pod, covering.of(pod, &self.budgets), policy, now));
            }
        }
        lines
    }

    /// The ids of the machines that a budget or an opt-out holds, or would hold at once.
    pub fn held(
        &self,
        machines: &[Machine],
        policy: &DrainPolicy,
        now: Timestamp,
    ) -> BTreeSet<String> {
        let mut covering = Covering::default();
        let can_be_held = |machine: &&Machine| {
            let is_forced = machine
                .mark()
                .zip(policy.force_after)
                .is_some_and(|(mark, after)| has_lasted(mark.at, after, now));
            policy.budgets == Budgets::Respect && !is_forced && !machine.is_silent(now)
        };
        let mut is_held = |pod| {
            let is_refused = match covering.of(pod, &self.budgets) {
                [] => false,
                [only] => only.status.disruptions_allowed < 1,
                _ => true,
            };
            !pod.is_deleting() && (is_refused || pod.opt_out(now).is_some())
        };
        let held = machines.iter().filter(can_be_held).filter(|machine| {
            machine.records().any(|it| karpenter::opt_out(it).is_some())
                || awaited(machine).any(&mut is_held)
        });
        held.map(|machine| machine.id.clone()).collect()
    }

    /// After a preview, so that the run names them again.
    pub fn forget(&mut self) {
        self.examined = BTreeSet::new();
    }
}

fn awaited(machine: &Machine) -> impl Iterator<Item = &Pod> {
    let tenants =
        machine.pods.iter().filter(|it| machine.instance.seen().is_some() && it.is_awaited());
    tenants.map(|tenant| &*tenant.pod)
}

/// Siblings are under the same budgets, so those are found once.
#[derive(Default)]
struct Covering<'a>(BTreeMap<(Option<&'a str>, &'a Labels), Vec<&'a Budget>>);

impl<'a> Covering<'a> {
    fn of(&mut self, pod: &'a Pod, budgets: &'a [Budget]) -> &[&'a Budget] {
        let find = || budgets.iter().filter(|budget| budget.covers(pod)).collect();
        self.0.entry((pod.namespace(), &pod.labels)).or_insert_with(find)
    }
}

fn holds(pod: &Pod, covering: &[&Budget], policy: &DrainPolicy, now: Timestamp) -> Vec<String> {
    let outcome = match (policy.budgets, policy.force_after) {
        (Budgets::Ignore, _) => "it is stopped all the same".to_owned(),
        (Budgets::Respect, Some(after)) => {
            format!("it may hold its node for `force_after` ({})", span(after))
        }
        (Budgets::Respect, None) => "it holds its node while that lasts".to_owned(),
    };
    let mut holds = Vec::new();
    if !pod.is_deleting() {
        holds.extend(pod.opt_out(now).map(|key| format!("is annotated {key}; {outcome}")));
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
