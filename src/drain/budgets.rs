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

/// The cluster's PodDisruptionBudgets, with a cache of which of them cover a pod.
pub struct Coverage<'a> {
    all: &'a [Budget],
    policy: &'a DrainPolicy,
    now: Timestamp,
    /// The covering budgets by namespace and labels, which the replicas of a workload share.
    found: BTreeMap<(Option<&'a str>, &'a Labels), Vec<&'a Budget>>,
}

impl<'a> Coverage<'a> {
    pub fn new(all: &'a [Budget], policy: &'a DrainPolicy, now: Timestamp) -> Self {
        Self { all, policy, now, found: BTreeMap::new() }
    }

    /// Warns of what may slow the stop of the machine's pods. It skips the pods whose UIDs are in
    /// `examined`, and adds the others to it.
    pub fn warnings(
        &mut self,
        machine: &'a Machine,
        examined: &mut BTreeSet<Arc<str>>,
    ) -> Vec<String> {
        let Self { policy, now, .. } = *self;
        let new = awaited(machine).filter(|pod| examined.insert(Arc::clone(&pod.uid)));
        // Nothing is evicted from a silent node, so only an opt-out holds it.
        let is_silent = machine.is_silent(now);
        let opts_out = |pod: &Pod| machine.opted_out_pods(now).any(|(it, _)| it.uid == pod.uid);
        let warn = |pod| warnings_for(pod, if is_silent { &[] } else { self.of(pod) }, policy, now);
        new.filter(|pod| !is_silent || opts_out(pod)).flat_map(warn).collect()
    }

    /// Whether a budget or an opt-out holds the machine's drain, or would as soon as it began.
    pub fn refuses_eviction(&mut self, machine: &'a Machine) -> bool {
        let Self { policy, now, .. } = *self;
        let is_forced = |after| machine.mark().is_some_and(|mark| has_lasted(mark.at, after, now));
        if policy.budgets == Budgets::Ignore || policy.force_after.is_some_and(is_forced) {
            return false;
        }
        if machine.is_silent(now) {
            return machine.opted_out_pods(now).next().is_some();
        }
        let refuses = |pod: &'a Pod| {
            !pod.is_deleting() && (refusal(self.of(pod)).is_some() || pod.opt_out(now).is_some())
        };
        machine.records().any(|it| karpenter::opt_out(it).is_some())
            || awaited(machine).any(refuses)
    }

    /// The budgets that cover the pod.
    fn of(&mut self, pod: &'a Pod) -> &[&'a Budget] {
        let find = || self.all.iter().filter(|budget| budget.covers(pod)).collect();
        self.found.entry((pod.namespace(), &pod.labels)).or_insert_with(find)
    }
}

fn awaited(machine: &Machine) -> impl Iterator<Item = &Pod> {
    let has_instance = machine.instance.seen().is_some();
    machine.pods.iter().filter(move |it| has_instance && it.is_awaited()).map(|it| &*it.pod)
}

/// Why the API server would refuse to evict a pod that these budgets cover.
fn refusal(covering: &[&Budget]) -> Option<String> {
    let names = || covering.iter().map(|it| it.meta.name.as_str()).collect::<Vec<_>>().join(", ");
    match covering {
        [] => None,
        [only] if only.status.disruptions_allowed >= 1 => None,
        [_] => Some(format!("is under the budget {}, which allows no disruption", names())),
        _ => Some(format!("is under several budgets ({}), so it cannot be evicted", names())),
    }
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
        found.extend(refusal(covering).map(|why| format!("{why}; {outcome}")));
    }
    if let Some(cap) = policy.max_grace.filter(|cap| *cap < pod.traits.grace) {
        let (asked, cap) = (span(pod.traits.grace), span(cap));
        found.push(format!("asks for {asked} to stop, and gets `max_grace` ({cap})"));
    }
    let finalizers = pod.traits.meta.lasting_finalizers().into_iter();
    found.extend(finalizers.map(|name| {
        format!("has the finalizer {name}, which may keep its record after it has stopped")
    }));
    found.into_iter().map(|it| format!("pod {} {it}", pod.path)).collect()
}
