//! What is wrong with a machine, as far as a `select` asks, and how long a replacement is given.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::clock::{Now, has_lasted};
use crate::k8s::karpenter::{PoolId, TERMINATION_FINALIZER};
use crate::k8s::{Node, NodeCondition, opt_in};
use crate::machine::Machine;
use crate::plan::{Condition, Select};
use crate::words::span;

/// An instance with no records may be joining for this long.
pub const JOINING_TAKES: Duration = Duration::from_mins(15);
/// To finish a disruption of its own.
const KARPENTERS_TURN: Duration = Duration::from_mins(15);
const MOST_DOUBLINGS: u32 = 5;

#[derive(Default)]
pub struct Pools {
    pub cluster_uid: String,
    pub existing: BTreeSet<PoolId>,
    pub opted_in: BTreeSet<PoolId>,
    /// Of those that have opted in.
    pub deleted: BTreeSet<PoolId>,
}

/// Every symptom that `select` asks for, unless the machine lacks one.
///
/// `nodeless_since` is when its claim was left without its Node, if it was.
pub fn symptoms(
    machine: &Machine,
    select: &Select,
    pools: &Pools,
    nodeless_since: Option<Timestamp>,
    now: Now,
) -> Option<String> {
    let has_lasted = |since: Option<Timestamp>, wait| {
        since.is_some_and(|since| has_lasted(since, wait, now.kubernetes))
    };
    let condition = |wanted: &Condition| {
        let since = condition_of(machine.node.as_ref()?, wanted)?.last_transition_time;
        (wanted.lasting.is_zero() || has_lasted(since, wanted.lasting))
            .then(|| format!("{}={}", wanted.name, wanted.status))
    };
    let stall = |wait| {
        machine
            .stall()
            .filter(|_| has_lasted(machine.stalled_since(), wait))
            .map(|it| format!("not initialised: {it}"))
    };
    let stuck = |wait| {
        let mut held =
            machine.records().filter(|record| record.has_finalizer(TERMINATION_FINALIZER));
        held.any(|record| has_lasted(record.deletion_timestamp, wait))
            .then(|| format!("being deleted for over {}", span(wait)))
            // Its deletion has stopped halfway, and Karpenter does not take it up again.
            .or_else(|| {
                has_lasted(nodeless_since, wait)
                    .then(|| "its Node is gone, and its claim remains".to_owned())
            })
    };
    let asked = [
        (!select.conditions.is_empty()).then(|| select.conditions.iter().find_map(condition)),
        select.uninitialized_for.map(stall),
        select.deleting_for.map(stuck),
        select.pool_deleted.then(|| abandonment(machine, pools, now).map(str::to_owned)),
    ];
    Some(asked.into_iter().flatten().collect::<Option<Vec<_>>>()?.join(", "))
}

pub fn condition_of<'a>(node: &'a Node, wanted: &Condition) -> Option<&'a NodeCondition> {
    node.condition(&wanted.name).filter(|found| found.status == wanted.status)
}

fn abandonment(machine: &Machine, pools: &Pools, now: Now) -> Option<&'static str> {
    let pool = &machine.pool_id()?;
    if pools.deleted.contains(pool) {
        return Some("its pool is deleted");
    }
    if !pools.existing.contains(pool) {
        return opt_in::is_flagged(&machine.node.as_ref()?.meta, &pools.cluster_uid)
            .then_some("its pool is gone");
    }
    let launched = machine.instance.seen().and_then(|instance| instance.launched);
    let has_lost_its_node = match &machine.node {
        Some(node) => node.meta.is_deleting(),
        None if machine.has_records() => {
            machine.claims.iter().any(|(_, claim)| !claim.status.node_name.is_empty())
        }
        None => {
            machine.had_node || launched.is_some_and(|at| has_lasted(at, JOINING_TAKES, now.aws))
        }
    };
    // Expiry, drift and consolidation delete the claim, and Karpenter then deletes the Node.
    let node_deleted = machine.node.as_ref().and_then(|node| node.meta.deletion_timestamp);
    let is_routine =
        machine.claims.iter().filter_map(|(_, claim)| claim.meta.deletion_timestamp).any(|at| {
            node_deleted.is_none_or(|node| at <= node)
                && !has_lasted(at, KARPENTERS_TURN, now.kubernetes)
        });
    (pools.opted_in.contains(pool) && has_lost_its_node && !is_routine)
        .then_some("its Node is deleted")
}

/// By pool, how many generations in a row were retired for not initialising, and when the last was.
#[derive(Default)]
pub struct Strikes(BTreeMap<String, (u32, Timestamp)>);

impl Strikes {
    pub fn note_retired(&mut self, pool: &str, started_at: Option<Timestamp>, now: Timestamp) {
        let (count, last) = self.0.entry(pool.to_owned()).or_insert((1, now));
        // Its siblings fail with it. Only a replacement shows that retiring has not helped.
        if started_at.is_some_and(|started| is_after(started, *last)) {
            (*count, *last) = (*count + 1, now);
        }
    }

    /// Forgives each pool that has since got a machine that initialised, or that has none left.
    pub fn review(&mut self, machines: &[Machine], now: Timestamp) {
        self.0.retain(|pool, (_, last)| {
            let mut members =
                machines.iter().filter(|machine| machine.pool() == Some(pool)).peekable();
            let is_abandoned = members.peek().is_none() && has_lasted(*last, JOINING_TAKES, now);
            !is_abandoned
                && !members.any(|it| {
                    it.is_initialized() && it.started_at().is_some_and(|at| is_after(at, *last))
                })
        });
    }

    /// Why a replacement that has failed like the machines before it is given longer.
    pub fn reprieve(&self, machine: &Machine, wait: Duration, now: Timestamp) -> Option<String> {
        let (pool, started) = (machine.pool()?, machine.started_at()?);
        let (count, _) = self.0.get(pool).filter(|(_, last)| is_after(started, *last))?;
        let longer = wait * 2_u32.pow((*count).min(MOST_DOUBLINGS));
        let stall = machine.stall().filter(|_| !has_lasted(started, longer, now))?;
        Some(format!(
            "backing off: the replacements in pool {pool} fail too ({stall}), so this one gets {}",
            span(longer)
        ))
    }
}

/// The API server counts whole seconds.
fn is_after(created: Timestamp, moment: Timestamp) -> bool {
    created.as_second() >= moment.as_second()
}
