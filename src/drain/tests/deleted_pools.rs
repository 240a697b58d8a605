//! `pool_deleted`: which machines have been abandoned, and when their pool may go.

use super::super::pools::{finalizers, freezes, warnings};
use super::scene::Scene;
use super::*;
use crate::drain::{Select, Selection};
use crate::item::Status;
use crate::k8s::karpenter::{GENERATIONS, ListedPool};
use crate::k8s::opt_in::FINALIZER;

fn select() -> Select {
    Select { pool_deleted: true, pools: vec!["default".into()], ..Select::default() }
}

/// A static pool that has opted in.
fn pool(name: &str, more: &Value) -> ListedPool {
    let annotations = json!({"lastout.sh/delete-nodes-on-deletion": "true"});
    let meta = json!({"annotations": annotations, "finalizers": [FINALIZER]});
    let mut fields = json!({"metadata": meta, "spec": {"replicas": 1}});
    json_patch::merge(&mut fields, more);
    ListedPool {
        generation: &GENERATIONS[0],
        kind: kind::JOB,
        pool: Arc::into_inner(object(name, fields)).unwrap(),
        freezing: vec![("/spec/limits/nodes", json!("0"))],
    }
}

fn deleted(second: i64) -> Value {
    json!({"metadata": {"deletionTimestamp": at(second)}})
}

fn scene(pool: ListedPool) -> Scene {
    let mut scene = Scene::new(plan::PlanKind::Live, Selection::Selected(select()));
    scene.pools = vec![pool];
    scene
}

#[test]
fn only_a_selected_pool_that_has_opted_in_and_is_deleted_is_frozen() {
    let opted_out = json!({"metadata": {"deletionTimestamp": at(0), "annotations": null}});
    let pools = [
        pool("default", &deleted(0)),
        pool("default", &json!({})),
        pool("default", &opted_out),
        pool("other", &deleted(0)),
    ];
    assert_eq!(pools.map(|it| freezes(&[it], &select()).writes().count()), [1, 0, 0, 0]);
}

#[test]
fn a_deleted_pool_loses_its_finalizer_after_four_scans_with_no_instance() {
    let statuses = |fields: &Value, instance: Presence| {
        let labels = json!({"metadata": {"labels": {"karpenter.sh/nodepool": "default"}}});
        let members = [Machine { instance, ..with_node(&labels) }];
        let mut scene = scene(pool("default", fields));
        [5, 7, 8].map(|scans| {
            scene.instances.scans = scans;
            scene.with_snapshot(|snapshot, _, memory| {
                let empty = &mut memory.steps.entry("this".into()).or_default().empty_pools;
                let found = finalizers(snapshot, &members, &select(), false, empty);
                found.items().next().map(|it| it.status)
            })
        })
    };
    let released = [Status::Waiting, Status::Waiting, Status::Ready].map(Some);
    assert_eq!(statuses(&deleted(0), Presence::Terminated), released);
    assert_eq!(statuses(&deleted(0), marked().instance), [Some(Status::Queued); 3]);
    assert_eq!(statuses(&json!({}), Presence::Terminated), [None; 3]);
}

#[test]
fn a_limit_is_warned_of_only_where_a_drain_has_stalled() {
    let pools = [pool("default", &json!({})), pool("other", &json!({}))];
    let [only] = &warnings(&pools, &[], &[pools[0].id()].into())[..] else { panic!() };
    assert!(only.starts_with("pool default has a limit"));
}

#[test]
fn a_deleted_node_is_left_to_karpenter_for_a_while_if_its_node_claim_went_first() {
    let is_taken =
        |machine: Machine| scene(pool("default", &json!({}))).choose_one(&machine) == "take";
    let both = |claim_at| Machine {
        node_claims: node_claim(deleted(claim_at)),
        ..with_node(&deleted(-10))
    };
    assert_eq!([-5, -899, -900].map(|claim_at| is_taken(both(claim_at))), [true, false, true]);
    let node_claims = node_claim(json!({"status": {"nodeName": "n"}}));
    assert!(is_taken(Machine { node: None, node_claims, ..marked() }));
}
