//! The last move: removing the records of a machine whose instance is gone.

use std::time::Duration;

use jiff::Timestamp;

use super::machine::{BoundPod, Machine};
use super::moves::{Next, Wait};
use crate::clock::has_lasted;
use crate::k8s::karpenter::TERMINATION_FINALIZER;
use crate::k8s::storage::{EBS_ATTACHER_FINALIZER, EBS_DRIVER};
use crate::k8s::{Kind, Meta, Pod, Ref, kind};
use crate::run::{Act, Presence, Record, StaleRecords};

/// Karpenter gives up on a NodeClaim that it has not launched within this time.
const LAUNCHES_END_AFTER: Duration = Duration::from_mins(5);
/// How long a deleted NodeClaim keeps its finalizer, for a launch in flight to finish.
const LAUNCH_TAKES: Duration = Duration::from_secs(30);

/// Removes a machine's attachments, pod records and Node, and its NodeClaims after those.
/// What another controller's finalizer holds is kept, and named.
pub fn remove_records(machine: &Machine, warnings: &mut Vec<String>) -> Next {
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
            let found = record(&kind::ATTACHMENT, &attachment.meta, EBS_ATTACHER_FINALIZER);
            stale.attachments.extend(found);
        } else {
            let (volume, driver) = (attachment.describe(), &attachment.spec.attacher);
            warnings
                .push(format!("{volume} is left for {driver} to release: EC2 cannot vouch for it"));
        }
    }
    if let Some(node) = &machine.node {
        stale.records.extend(record(&kind::NODE, &node.meta, TERMINATION_FINALIZER));
    }
    let is_node_held = machine.node.is_some() && stale.records.is_empty();
    let node_claims = machine.node_claims.iter();
    let node_claims = node_claims
        .filter_map(|(kind, it)| record(kind, &it.meta, TERMINATION_FINALIZER))
        .collect();

    // While somebody holds the Node, its daemons keep coming back, as do pods that name it.
    let comes_back = |bound: &BoundPod| bound.has_returned || was_put_back(&bound.pod, machine);
    for bound in machine.pods.iter().filter(|bound| !(is_node_held && comes_back(bound))) {
        let pod = bound.pod.reference();
        if machine.node.is_none() && bound.has_returned {
            let (id, node) = (&machine.id, &*bound.pod.node_name);
            warnings.push(format!(
                "{id}: a workload names node {node}, which is gone; its new pods are left"
            ));
        } else if bound.pod.is_held_by_a_finalizer() {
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

/// Whether a controller has made this pod after the Node was both deleted and closed to the
/// scheduler. Unlike the drain's memory, that also holds for another step and for a later run.
fn was_put_back(pod: &Pod, machine: &Machine) -> bool {
    let Some(node) = &machine.node else { return false };
    let closed = node.mark().map(|mark| mark.at).or(node.silent_since());
    let since =
        closed.zip(node.meta.deletion_timestamp).map(|(closed, deleted)| closed.max(deleted));
    since.is_some() && pod.created >= since && pod.traits.owner.is_some() && !pod.is_deleting()
}

/// The move for a young NodeClaim that names no instance, whose `CreateFleet` may be in flight. It
/// is deleted with its finalizer in place, so Karpenter starts no other launch for it, and
/// terminates what this one brings.
pub fn await_launch(machine: &Machine, now: Timestamp) -> Option<Next> {
    let is_within = |since: Option<_>, wait| since.is_none_or(|at| !has_lasted(at, wait, now));
    let may_be_launching = |node_claim: &Meta| {
        machine.node.is_none()
            && node_claim.has_finalizer(TERMINATION_FINALIZER)
            && is_within(node_claim.creation_timestamp, LAUNCHES_END_AFTER)
            && is_within(node_claim.deletion_timestamp, LAUNCH_TAKES)
    };
    let (kind, node_claim) =
        machine.node_claims.iter().find(|(_, it)| may_be_launching(&it.meta))?;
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
