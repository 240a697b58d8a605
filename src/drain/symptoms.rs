//! What is wrong with a machine, as far as a `select` asks. Pure.

use std::time::Duration;

use jiff::Timestamp;

use super::machine::Machine;
use super::select::{Condition, Select};
use super::snapshot::Snapshot;
use crate::clock::has_lasted;
use crate::k8s::karpenter::{ListedPool, TERMINATION_FINALIZER};
use crate::k8s::{Node, NodeCondition, opt_in};
use crate::words::span;

/// An instance with no records may be joining for this long.
pub const JOINING_TAKES: Duration = Duration::from_mins(15);
/// To finish a disruption of its own.
const KARPENTERS_TURN: Duration = Duration::from_mins(15);

/// Every symptom that `select` asks for, unless the machine lacks one.
///
/// `nodeless_since` is when its claim was left without its Node, if it was.
pub fn symptoms(
    machine: &Machine,
    select: &Select,
    snapshot: &Snapshot<'_>,
    nodeless_since: Option<Timestamp>,
) -> Option<String> {
    let now = snapshot.parts.taken_at.kubernetes;
    let has_lasted = |since: Option<_>, wait| since.is_some_and(|at| has_lasted(at, wait, now));
    let condition = |wanted: &Condition| {
        let since = condition_of(machine.node.as_ref()?, wanted)?.last_transition_time;
        (wanted.lasting.is_zero() || has_lasted(since, wanted.lasting))
            .then(|| format!("{}={}", wanted.name, wanted.status))
    };
    let stall = |wait| {
        let stall = machine.stall()?;
        has_lasted(machine.stalled_since(), wait).then(|| format!("not initialised: {stall}"))
    };
    let stuck = |wait| {
        let mut held = machine.records().filter(|it| it.has_finalizer(TERMINATION_FINALIZER));
        if held.any(|record| has_lasted(record.deletion_timestamp, wait)) {
            return Some(format!("being deleted for over {}", span(wait)));
        }
        // Its deletion has stopped halfway, and Karpenter does not take it up again.
        has_lasted(nodeless_since, wait).then(|| "its Node is gone, and its claim remains".into())
    };
    let asked = [
        (!select.conditions.is_empty()).then(|| select.conditions.iter().find_map(condition)),
        select.uninitialized_for.map(stall),
        select.deleting_for.map(stuck),
        select.pool_deleted.then(|| abandonment(machine, snapshot).map(str::to_owned)),
    ];
    Some(asked.into_iter().flatten().collect::<Option<Vec<_>>>()?.join(", "))
}

pub fn condition_of<'a>(node: &'a Node, wanted: &Condition) -> Option<&'a NodeCondition> {
    node.condition(&wanted.name).filter(|found| *found.status == wanted.status)
}

fn abandonment(machine: &Machine, snapshot: &Snapshot<'_>) -> Option<&'static str> {
    let id = machine.pool_id()?;
    let now = snapshot.parts.taken_at;
    let Some(ListedPool { pool, .. }) = snapshot.pools.iter().find(|it| it.id() == id) else {
        let is_flagged = opt_in::is_flagged(&machine.node.as_ref()?.meta, snapshot.cluster_uid);
        return is_flagged.then_some("its pool is gone");
    };
    if !opt_in::has_opted_in(&pool.meta) || pool.meta.is_deleting() {
        return opt_in::has_opted_in(&pool.meta).then_some("its pool is deleted");
    }
    let launched = machine.instance.seen().and_then(|instance| instance.launched);
    let has_no_live_node = match &machine.node {
        Some(node) => node.meta.is_deleting(),
        None if machine.has_records() => {
            machine.node_claims().any(|it| !it.status.node_name.is_empty())
        }
        None => {
            machine.had_node || launched.is_some_and(|at| has_lasted(at, JOINING_TAKES, now.aws))
        }
    };
    // Expiry, drift and consolidation delete the claim, and Karpenter then deletes the Node.
    let node_deleted = machine.node.as_ref().and_then(|node| node.meta.deletion_timestamp);
    let is_routine = machine.node_claims().filter_map(|it| it.meta.deletion_timestamp).any(|at| {
        node_deleted.is_none_or(|node| at <= node)
            && !has_lasted(at, KARPENTERS_TURN, now.kubernetes)
    });
    (has_no_live_node && !is_routine).then_some("its Node is deleted")
}
