//! What can keep a pod from stopping: PodDisruptionBudgets, opt-outs, grace and finalizers. Pure.
//!
//! It only orders a drain and warns. The API server has the last word on each eviction.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::machine::Machine;
use super::policy::{Budgets, DrainPolicy};
use crate::clock::has_lasted;
use crate::k8s::{Budget, Pod, karpenter};
use crate::labels::Labels;
use crate::words::span;

pub struct Coverage<'a> {
    all: &'a [Budget],
    policy: &'a DrainPolicy,
    now: Timestamp,
    /// Siblings are under the same budgets, so those are found once.
    found: BTreeMap<(Option<&'a str>, &'a Labels), Vec<&'a Budget>>,
}

impl<'a> Coverage<'a> {
    pub fn new(all: &'a [Budget], policy: &'a DrainPolicy, now: Timestamp) -> Self {
        Self { all, policy, now, found: BTreeMap::new() }
    }

    /// For its pods that are not among `examined`, by UID.
    pub fn warnings(
        &mut self,
        machine: &'a Machine,
        examined: &mut BTreeSet<Arc<str>>,
    ) -> Vec<String> {
        let (policy, now) = (self.policy, self.now);
        let new = awaited(machine).filter(|pod| examined.insert(Arc::clone(&pod.uid)));
        // Nothing is evicted from a silent node, so only an opt-out holds it.
        let is_silent = machine.is_silent(now);
        let new = new.filter(|pod| {
            !is_silent || machine.opted_out_pods(now).any(|(it, _)| it.uid == pod.uid)
        });
        new.flat_map(|pod| {
            warnings_for(pod, if is_silent { &[] } else { self.of(pod) }, policy, now)
        })
        .collect()
    }

    /// Whether a budget or an opt-out stops its drain, or would at once.
    pub fn refuses_eviction(&mut self, machine: &'a Machine) -> bool {
        let Self { policy, now, .. } = *self;
        let is_forced = machine
            .mark()
            .zip(policy.force_after)
            .is_some_and(|(mark, after)| has_lasted(mark.at, after, now));
        if policy.budgets == Budgets::Ignore || is_forced {
            return false;
        }
        if machine.is_silent(now) {
            return machine.opted_out_pods(now).next().is_some();
        }
        let refuses = |pod: &'a Pod| {
            let is_refused = match self.of(pod) {
                [] => false,
                [only] => only.status.disruptions_allowed < 1,
                _ => true,
            };
            !pod.is_deleting() && (is_refused || pod.opt_out(now).is_some())
        };
        machine.records().any(|it| karpenter::opt_out(it).is_some())
            || awaited(machine).any(refuses)
    }

    fn of(&mut self, pod: &'a Pod) -> &[&'a Budget] {
        let find = || self.all.iter().filter(|budget| budget.covers(pod)).collect();
        self.found.entry((pod.namespace(), &pod.labels)).or_insert_with(find)
    }
}

fn awaited(machine: &Machine) -> impl Iterator<Item = &Pod> {
    let pods =
        machine.pods.iter().filter(|it| machine.instance.seen().is_some() && it.is_awaited());
    pods.map(|bound| &*bound.pod)
}

fn warnings_for(
    pod: &Pod,
    covering: &[&Budget],
    policy: &DrainPolicy,
    now: Timestamp,
) -> Vec<String> {
    let outcome = match (policy.budgets, policy.force_after) {
        (Budgets::Ignore, _) => "it is stopped all the same".to_owned(),
        (Budgets::Respect, Some(after)) => {
            format!("it may hold its node for `force_after` ({})", span(after))
        }
        (Budgets::Respect, None) => "it holds its node while that lasts".to_owned(),
    };
    let mut found = Vec::new();
    if !pod.is_deleting() {
        found.extend(pod.opt_out(now).map(|key| format!("is annotated {key}; {outcome}")));
        match covering {
            [only] if only.status.disruptions_allowed < 1 => {
                found.push(format!(
                    "is under the budget {}, which allows no disruption; {outcome}",
                    only.meta.name
                ));
            }
            [] | [_] => {}
            several => {
                let names: Vec<_> =
                    several.iter().map(|budget| budget.meta.name.as_str()).collect();
                found.push(format!(
                    "is under several budgets ({}), so it cannot be evicted; {outcome}",
                    names.join(", ")
                ));
            }
        }
    }
    if let Some(cap) = policy.max_grace.filter(|cap| *cap < pod.traits.grace) {
        found.push(format!(
            "asks for {} to stop, and gets `max_grace` ({})",
            span(pod.traits.grace),
            span(cap)
        ));
    }
    let finalizers = pod.traits.meta.lasting_finalizers().into_iter();
    found.extend(finalizers.map(|name| {
        format!("has the finalizer {name}, which may keep its record after it has stopped")
    }));
    found.into_iter().map(|it| format!("pod {} {it}", pod.path)).collect()
}
