//! The drain's work on pools: the freeze, finalizer and labels of `pool_deleted`, and warnings.
//! Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::machine::Machine;
use super::select::Select;
use super::snapshot::Snapshot;
use crate::engine::Findings;
use crate::k8s::karpenter::{ListedPool, PoolId};
use crate::k8s::opt_in::{self, CLUSTER_LABEL, FINALIZER, FLAG_LABEL};
use crate::k8s::{Kind, Meta, kind};
use crate::run::{Presence, Write};

/// How many empty scans show that there is no instance. One does not, since EC2's listings lag.
pub const SCANS_TO_BELIEVE: u64 = 4;

/// Freezes the deleted pools that would otherwise replace each machine that is retired.
pub fn freezes(pools: &[ListedPool], select: &Select) -> Findings<Write> {
    let mut findings = Findings::default();
    for ListedPool { kind, pool, freezing, .. } in covered(pools, select) {
        let meta = &pool.meta;
        let subject = kind.subject(meta).changing();
        match pool.freeze_patch(freezing) {
            _ if !(meta.is_deleting() && opt_in::has_opted_in(meta) && pool.may_launch()) => {}
            Ok(Some(freeze)) => findings.ready(subject, "stop launches", patch(kind, meta, freeze)),
            Ok(None) => {}
            Err(unreadable) => findings.blocked(subject, unreadable.to_string()),
        }
    }
    findings
}

/// Ties nodes to their pools, and removes a deleted pool's finalizer once it is empty.
pub fn finalizers(
    snapshot: &Snapshot<'_>,
    machines: &[Machine],
    select: &Select,
    is_watching: bool,
    empty_since: &mut BTreeMap<String, u64>,
) -> Findings<Write> {
    let mut findings = Findings::default();
    let scans = snapshot.parts.instances.scans;
    let before = std::mem::take(empty_since);
    for listed in covered(snapshot.pools, select) {
        let (kind, pool, id) = (&listed.kind, &listed.pool.meta, Some(listed.id()));
        let members: Vec<_> = machines.iter().filter(|machine| machine.pool_id() == id).collect();
        // Only `watch` may add the finalizer, since only it will be there to remove it.
        if !opt_in::has_opted_in(pool) || (is_watching && !pool.is_deleting()) {
            list_marks(&mut findings, kind, pool, &members, snapshot.cluster_uid);
        } else if pool.is_deleting() && pool.has_finalizer(FINALIZER) {
            let subject = kind.subject(pool);
            let since = *before.get(&pool.uid).unwrap_or(&scans);
            if members.into_iter().any(may_have_instance) {
                findings.queued(subject, "release, once its last instance is gone");
                continue;
            }
            empty_since.insert(pool.uid.clone(), since);
            if scans + 1 >= since + SCANS_TO_BELIEVE {
                let write = remove_finalizer(kind, pool);
                findings.ready(subject, "release: its last instance is gone", write);
            } else {
                findings
                    .waiting(subject, "release, once EC2 has shown again that it has no instance");
            }
        }
    }
    findings
}

/// Warns of pools that do not exist, and of limits that may hold up a drain.
///
/// `unseen` are the pools that the `select` names and no machine does. `stalled` are those with a
/// drain that is stuck halfway.
pub fn warnings(
    pools: &[ListedPool],
    unseen: &[&String],
    stalled: &BTreeSet<PoolId>,
) -> Vec<String> {
    let unknown = unseen.iter().filter(|name| !pools.iter().any(|it| it.pool.meta.name == ***name));
    let unknown = unknown.map(|name| {
        format!("`select.pools` names {name}, and no pool or machine by that name was found")
    });
    // Karpenter leaves a machine out of its pool's limit only while it is deleting that itself.
    let full = pools.iter().filter(|it| stalled.contains(&it.id()) && it.pool.has_a_limit());
    // A frozen pool's limit is lastout's own.
    let full = full.filter(|it| !it.pool.is_frozen()).map(|listed| {
        format!(
            "pool {} has a limit, and a cordoned machine counts against it; \
             if the evicted pods stay pending, raise the limit or `replicas`",
            listed.pool.meta.name
        )
    });
    unknown.chain(full).collect()
}

fn covered<'a>(pools: &'a [ListedPool], select: &Select) -> impl Iterator<Item = &'a ListedPool> {
    pools
        .iter()
        .filter(|it| !it.pool.is_auto_mode() && select.covers_pool(Some(&it.pool.meta.name)))
}

fn may_have_instance(machine: &Machine) -> bool {
    !matches!(machine.instance, Presence::Terminated | Presence::Missing { is_settled: true, .. })
}

fn patch(kind: &Kind, seen: &Meta, body: Value) -> Write {
    Write::Patch(kind.of(seen), seen.resource_version.clone(), body)
}

fn remove_finalizer(kind: &Kind, pool: &Meta) -> Write {
    Write::RemoveFinalizers(kind.of(pool), Box::new(pool.clone()), vec![FINALIZER.to_owned()])
}

/// Makes the pool's finalizer and its nodes' labels follow its opt-in annotation.
fn list_marks(
    findings: &mut Findings<Write>,
    kind: &Kind,
    pool: &Meta,
    members: &[&Machine],
    cluster_uid: &str,
) {
    let has_opted_in = opt_in::has_opted_in(pool);
    let mut labels = Findings::default();
    let nodes = members.iter().filter_map(|machine| machine.node.as_ref()).map(|node| &node.meta);
    for node in nodes.filter(|node| opt_in::is_flagged(node, cluster_uid) != has_opted_in) {
        let body = json!({"metadata": {"labels": {
            FLAG_LABEL: has_opted_in.then_some("true"),
            CLUSTER_LABEL: has_opted_in.then_some(cluster_uid),
        }}});
        let reason = if has_opted_in {
            "label: it goes with its pool"
        } else {
            "unlabel: its pool has opted out"
        };
        let subject = kind::NODE.subject(node).changing();
        labels.ready(subject, reason, patch(&kind::NODE, node, body));
    }
    let subject = kind.subject(pool).changing();
    let mut finalizer = Findings::default();
    match (has_opted_in, pool.has_finalizer(FINALIZER)) {
        (true, false) => {
            let finalizers = [pool.finalizers.as_slice(), &[FINALIZER.to_owned()]].concat();
            let body = json!({"metadata": {"finalizers": finalizers}});
            labels.ready(subject, "add the finalizer", patch(kind, pool, body));
        }
        // The labels go first: without the pool, they would condemn its nodes.
        (false, true) => {
            let write = remove_finalizer(kind, pool);
            finalizer.ready(subject, "remove the finalizer: it has opted out", write);
        }
        _ => {}
    }
    labels.then(finalizer, "remove the finalizer, after its nodes' labels");
    findings.include(labels);
}
