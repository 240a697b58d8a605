//! The last move: removing the records of a machine whose instance is gone.

use std::time::Duration;

use jiff::Timestamp;

use super::machine::Machine;
use super::moves::{Next, Wait};
use crate::clock::has_lasted;
use crate::k8s::karpenter::TERMINATION_FINALIZER;
use crate::k8s::storage::{EBS_ATTACHER_FINALIZER, EBS_DRIVER};
use crate::k8s::{Kind, Meta, Ref, kind};
use crate::run::{Act, Presence, Record, StaleRecords};

/// Karpenter gives up on a claim that it has not launched by then.
const LAUNCHES_END_AFTER: Duration = Duration::from_mins(5);
const LAUNCH_TAKES: Duration = Duration::from_secs(30);

pub(super) fn remove_records(machine: &Machine, warnings: &mut Vec<String>) -> Next {
    let must_be_unchanged = machine.instance == Presence::Unlaunched;
    let mut held = Vec::new();
    let mut record = |kind: &Kind, seen: &Meta, finalizer| {
        let object = kind.of(seen);
        if !seen.is_deleting() || seen.has_finalizer(finalizer) {
            let unchanged_since = must_be_unchanged.then(|| seen.resource_version.clone());
            return Some(Record { object, finalizer: Some(finalizer), unchanged_since });
        }
        held.extend(held_by(&object, seen));
        None
    };

    let mut stale = StaleRecords::default();
    for attachment in &machine.attachments {
        if attachment.spec.attacher == EBS_DRIVER {
            stale.attachments.extend(record(
                &kind::ATTACHMENT,
                &attachment.meta,
                EBS_ATTACHER_FINALIZER,
            ));
        } else {
            let (volume, driver) = (attachment.describe(), &attachment.spec.attacher);
            warnings
                .push(format!("{volume} is left for {driver} to release: EC2 cannot vouch for it"));
        }
    }
    stale.records.extend(
        machine.node.as_ref().and_then(|it| record(&kind::NODE, &it.meta, TERMINATION_FINALIZER)),
    );
    let is_node_held = machine.node.is_some() && stale.records.is_empty();
    let node_claims: Vec<_> = machine
        .node_claims
        .iter()
        .filter_map(|(kind, it)| record(kind, &it.meta, TERMINATION_FINALIZER))
        .collect();

    // While somebody holds the Node, its daemons keep coming back.
    for bound in machine.pods.iter().filter(|bound| !(is_node_held && bound.has_returned)) {
        let pod = bound.pod.reference();
        if machine.node.is_none() && bound.has_returned {
            let (id, node) = (&machine.id, &*bound.pod.node_name);
            warnings.push(format!(
                "{id}: a workload names node {node}, which is gone; its new pods are left"
            ));
        } else if bound.pod.is_past_deletion() {
            held.extend(held_by(&pod, &bound.pod.traits.meta));
        } else {
            stale.pods.push(pod);
        }
    }
    if stale.is_empty() {
        stale.records = node_claims;
    }
    match (stale.is_empty(), held.is_empty()) {
        (false, _) => Next::Do(Act::RemoveRecords(stale)),
        (true, true) => Next::Retired,
        (true, false) => Next::Kept(format!("its instance is gone, but {}", held.join("; "))),
    }
}

/// For a claim that names no instance: `CreateFleet` may be on its way. Deleted with its finalizer
/// in place, Karpenter starts no other launch for it, and terminates what this one brings.
pub(super) fn await_launch(machine: &Machine, now: Timestamp) -> Option<Next> {
    let may_be_launching = |node_claim: &Meta| {
        node_claim.has_finalizer(TERMINATION_FINALIZER)
            && node_claim
                .creation_timestamp
                .is_none_or(|at| !has_lasted(at, LAUNCHES_END_AFTER, now))
            && node_claim.deletion_timestamp.is_none_or(|at| !has_lasted(at, LAUNCH_TAKES, now))
    };
    let (kind, node_claim) = machine
        .node_claims
        .iter()
        .find(|(_, it)| machine.node.is_none() && may_be_launching(&it.meta))?;
    if node_claim.meta.is_deleting() {
        return Some(Next::Wait(Wait::Launch));
    }
    let unchanged_since = Some(node_claim.meta.resource_version.clone());
    let records =
        vec![Record { object: kind.of(&node_claim.meta), finalizer: None, unchanged_since }];
    Some(Next::Do(Act::RemoveRecords(StaleRecords { records, ..StaleRecords::default() })))
}

fn held_by(object: &Ref, seen: &Meta) -> Option<String> {
    let finalizers = seen.lasting_finalizers().join(", ");
    (!finalizers.is_empty()).then(|| {
        format!("{object} is held by the finalizer {finalizers}, which is not lastout's to remove")
    })
}
