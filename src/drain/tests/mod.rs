//! Tests of a machine's next move: one situation at a time, on either side of each limit.

mod brakes;
mod choices;
mod decisions;
mod deleted_pools;
mod scene;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::machine::{BoundPod, Machine, Tier};
use super::moves::Next;
use super::next::{self, next_for_all};
use super::policy::DrainPolicy;
use crate::aws::{Instance, InstanceState};
use crate::item::Veto;
use crate::k8s::karpenter::{NodeClaim, TERMINATION_FINALIZER};
use crate::k8s::storage::Attachment;
use crate::k8s::{Kind, Mark, Node, kind};
use crate::needs::Needs;
use crate::plan;
use crate::run::{Act, Presence};
use crate::testing::{at, instance, scope};

fn object<T: DeserializeOwned>(name: &str, mut fields: Value) -> Arc<T> {
    let meta = json!({"name": name, "uid": name, "creationTimestamp": at(-3600)});
    json_patch::merge(&mut fields, &json!({"metadata": meta}));
    Arc::new(serde_json::from_value(fields).unwrap())
}

fn ready(status: &str, since: Timestamp) -> Value {
    json!({"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": since}]})
}

fn owned(id: &str, state: InstanceState) -> Presence {
    Presence::Owned(Rc::new(scope().own_instance(&Instance { state, ..instance(id) }).unwrap()))
}

const OPT_OUT: &str = "karpenter.sh/do-not-disrupt";
const TURN: &str = "hosts a controller that others need, so it goes last";
const EVIDENCE: &str = "EC2 does not list its instance, which does not yet prove it gone";

fn teardown() -> DrainPolicy {
    DrainPolicy::default_for(plan::PlanKind::Teardown)
}

fn live(force_after: Option<u64>) -> DrainPolicy {
    DrainPolicy {
        force_after: force_after.map(Duration::from_secs),
        ..DrainPolicy::default_for(plan::PlanKind::Live)
    }
}

fn node(mark: &Value, more: &Value) -> Arc<Node> {
    let mut fields = Node::default().mark_patch(&serde_json::from_value(mark.clone()).unwrap());
    json_patch::merge(&mut fields, &json!({"status": ready("True", at(-99))}));
    json_patch::merge(&mut fields, more);
    object("n", fields)
}

/// A machine that is running and Ready, marked at second 0, and empty.
fn marked() -> Machine {
    let node = Some(node(&json!({"at": at(0)}), &json!({})));
    Machine { node, ..Machine::new("i-1", owned("i-1", InstanceState::Running)) }
}

fn with_node(more: &Value) -> Machine {
    Machine { node: Some(node(&json!({"at": at(0)}), more)), ..marked() }
}

fn bound(name: &str, tier: Tier, fields: Value) -> BoundPod {
    BoundPod { pod: object(name, fields), tier, has_returned: false, was_asked: false }
}

fn hosting(tier: Tier, fields: Value) -> Machine {
    Machine { pods: vec![bound("p", tier, fields)], ..marked() }
}

fn stopping(deadline: i64, grace: u64) -> Value {
    json!({"metadata": {"deletionTimestamp": at(deadline), "deletionGracePeriodSeconds": grace}})
}

fn node_claim(fields: Value) -> Vec<(Rc<Kind>, Arc<NodeClaim>)> {
    vec![(Rc::new(kind::JOB), object("c", fields))]
}

fn attachment(driver: &str) -> Vec<Arc<Attachment>> {
    vec![object(
        "a",
        json!({"spec": {"attacher": driver, "source": {"persistentVolumeName": "pv"}}}),
    )]
}

fn say(next: &Next) -> String {
    match next {
        Next::Do(act) => act.to_string(),
        Next::Wait(wait) => wait.to_string(),
        Next::Blocked(_) => "blocked".into(),
        Next::Kept(reason) => format!("kept: {reason}"),
        Next::Retired => "retired".into(),
    }
}

fn move_of(machine: &Machine, policy: DrainPolicy, second: i64) -> String {
    say(&next_for_all(std::slice::from_ref(machine), &policy, &BTreeSet::new(), at(second))
        .remove(0)
        .next)
}

#[test]
fn late_bindings_get_a_second() {
    assert!(move_of(&marked(), teardown(), 0).starts_with("waiting a moment"));
    assert_eq!(move_of(&marked(), teardown(), 1), "terminate");
}

#[test]
fn a_kubelet_is_dead_after_a_minute_of_silence_or_with_its_instance_stopped() {
    let busy = hosting(Tier::Ordinary, json!({}));
    let silent = Machine {
        node: with_node(&json!({"status": ready("Unknown", at(0))})).node,
        ..busy.clone()
    };
    assert_eq!(
        [59, 60].map(|second| move_of(&silent, teardown(), second)),
        ["stop p", "terminate"]
    );
    assert_eq!(
        move_of(&Machine { instance: owned("i-1", InstanceState::Stopped), ..busy }, teardown(), 1),
        "terminate"
    );
}

#[test]
fn a_pod_is_asked_once_and_awaited_until_a_minute_past_its_deadline() {
    let leaving = hosting(Tier::Ordinary, stopping(30, 30));
    assert_eq!(
        [89, 90].map(|second| move_of(&leaving, teardown(), second)),
        ["waiting for p to stop", "terminate"]
    );
    let mut asked = hosting(Tier::Ordinary, json!({}));
    asked.pods[0].was_asked = true;
    assert_eq!(move_of(&asked, teardown(), 1), "waiting for p to stop");
    asked.pods[0].has_returned = true;
    assert_eq!(move_of(&asked, teardown(), 1), "terminate");
    assert_eq!(
        move_of(&hosting(Tier::Ordinary, json!({"status": {"phase": "Succeeded"}})), teardown(), 1),
        "terminate"
    );
}

#[test]
fn only_a_grace_longer_than_max_grace_is_cut() {
    let moves = [120, 121]
        .map(|grace| move_of(&hosting(Tier::Ordinary, stopping(30, grace)), teardown(), 1));
    assert_eq!(moves, ["waiting for p to stop", "stop p"]);
}

#[test]
fn budgets_and_opt_outs_count_until_force_after() {
    let annotated = json!({"metadata": {"annotations": {OPT_OUT: "true"}}});
    let (plain, shy_pod, shy_node) = (
        hosting(Tier::Ordinary, json!({})),
        hosting(Tier::Ordinary, annotated.clone()),
        with_node(&annotated),
    );
    assert_eq!(
        [9, 10].map(|second| move_of(&plain, live(Some(10)), second)),
        ["evict p", "stop p"]
    );
    assert!(move_of(&shy_pod, live(None), 9999).contains(OPT_OUT));
    assert_eq!(move_of(&shy_pod, live(Some(10)), 10), "stop p");
    assert!(move_of(&shy_node, live(Some(10)), 9).contains("waiting for `force_after`"));
    assert_eq!(
        [live(None), live(Some(10)), teardown()].map(|it| move_of(&shy_node, it, 10)),
        ["blocked", "terminate", "terminate"]
    );
    // With no Node there is no mark for `force_after` to count from.
    assert_eq!(
        move_of(
            &Machine { node: None, node_claims: node_claim(annotated), ..marked() },
            live(Some(10)),
            99
        ),
        "blocked"
    );
}

#[test]
fn the_first_lost_pod_is_noted_only_on_a_mark_that_could_be_undone() {
    let moves = |mark: Value, has_lost_pods| {
        move_of(
            &Machine { node: Some(node(&mark, &json!({}))), has_lost_pods, ..marked() },
            live(None),
            1,
        )
    };
    assert!(moves(json!({"at": at(0), "by": "dead"}), true).starts_with("note on its mark"));
    assert_eq!(moves(json!({"at": at(0), "by": "dead"}), false), "terminate");
    assert_eq!(moves(json!({"at": at(0), "by": "dead", "has_lost_pods": true}), true), "terminate");
    assert_eq!(moves(json!({"at": at(0)}), true), "terminate");
}

#[test]
fn volumes_are_awaited_from_the_end_of_the_drain_with_their_plugin_running() {
    let mut machine =
        Machine { attachments: attachment("x"), ..hosting(Tier::StoragePlugin, json!({})) };
    assert!(move_of(&machine, teardown(), 1).starts_with("start the clock"));
    machine.node = Some(node(&json!({"at": at(0), "drained_at": at(100)}), &json!({})));
    assert_eq!(
        [219, 220].map(|second| move_of(&machine, teardown(), second)),
        ["waiting for pv (attachment a) to detach", "stop p"]
    );
    assert_eq!(move_of(&machine, live(None), 700), "blocked");
    machine.pods.push(bound("d", Tier::Daemon, json!({})));
    assert_eq!(move_of(&machine, teardown(), 101), "stop d");
}

#[test]
fn a_controllers_host_waits_only_for_machines_that_still_need_it() {
    let hosts_move = |host: &Machine, other: Machine, given_up: &[&str]| {
        let (machines, given_up) = (
            [host.clone(), Machine { id: "i-2".into(), ..other }],
            given_up.iter().map(|it| (*it).to_owned()),
        );
        say(&next_for_all(&machines, &teardown(), &given_up.collect(), at(9)).remove(0).next)
    };
    let (host, busy) = (hosting(Tier::Controller, json!({})), hosting(Tier::Ordinary, json!({})));
    assert_eq!(hosts_move(&host, busy.clone(), &[]), TURN);
    assert_eq!(hosts_move(&host, busy.clone(), &["i-2"]), "stop p");
    assert_eq!(hosts_move(&host, host.clone(), &[]), "stop p");
    assert_eq!(hosts_move(&host, Machine { node: None, ..marked() }, &[]), "stop p");
    assert_eq!(
        hosts_move(&hosting(Tier::Controller, stopping(30, 30)), busy.clone(), &[]),
        "waiting for p to stop"
    );
    assert_eq!(
        hosts_move(
            &hosting(Tier::Controller, json!({"status": {"phase": "Failed"}})),
            busy.clone(),
            &[]
        ),
        "terminate"
    );
    assert_eq!(hosts_move(&hosting(Tier::Ordinary, stopping(-99, 30)), busy, &[]), "terminate");
}

#[test]
fn an_absent_instance_needs_a_node_that_is_not_ready_or_an_old_node_claim() {
    let absent = |is_settled| Presence::Missing { lasted: Duration::ZERO, is_settled };
    let contradicted = Machine { instance: absent(true), ..marked() };
    let after = |seconds| Machine {
        instance: Presence::Missing { lasted: Duration::from_secs(seconds), is_settled: true },
        ..marked()
    };
    assert_eq!(
        [59, 60].map(|seconds| move_of(&after(seconds), teardown(), 0)),
        [EVIDENCE, "blocked"]
    );
    let silent = Machine {
        node: with_node(&json!({"status": ready("Unknown", at(0))})).node,
        ..contradicted.clone()
    };
    assert_eq!(
        [-3599, 60].map(|second| move_of(&silent, teardown(), second)),
        ["remove node/n"; 2]
    );
    assert_eq!(
        move_of(&Machine { instance: absent(false), ..silent.clone() }, teardown(), 60),
        EVIDENCE
    );
    assert_eq!(
        move_of(&Machine { instance: Presence::Unlaunched, ..silent }, teardown(), 1),
        "remove node/n"
    );
    assert_eq!(
        move_of(&Machine { instance: Presence::Unlaunched, ..marked() }, teardown(), 1),
        "blocked"
    );

    // The NodeClaim was made at second -3600.
    let claimed = Machine { node: None, node_claims: node_claim(json!({})), ..contradicted };
    assert_eq!(
        [-3301, -3300].map(|second| move_of(&claimed, teardown(), second)),
        [EVIDENCE, "remove job/c"]
    );
    assert_eq!(move_of(&Machine { had_node: true, ..claimed }, teardown(), -3599), "remove job/c");
}

#[test]
fn any_sign_of_auto_mode_keeps_a_machine() {
    for machine in [
        Machine {
            instance: Presence::Foreign(Rc::new(instance("i-1")), Veto::Managed),
            ..marked()
        },
        with_node(&json!({"metadata": {"labels": {"eks.amazonaws.com/compute-type": "auto"}}})),
        Machine {
            node_claims: node_claim(
                json!({"spec": {"nodeClassRef": {"group": "eks.amazonaws.com"}}}),
            ),
            ..marked()
        },
    ] {
        assert!(move_of(&machine, teardown(), 1).starts_with("kept: EKS Auto Mode"));
    }
}

#[test]
fn the_node_claim_goes_last_and_what_others_hold_is_named() {
    let deleted = |finalizer: &str| json!({"metadata": {"deletionTimestamp": at(0), "deletionGracePeriodSeconds": 0, "finalizers": [finalizer]}});
    let gone = Machine {
        instance: Presence::Terminated,
        node: None,
        node_claims: node_claim(deleted(TERMINATION_FINALIZER)),
        ..marked()
    };
    let returned = BoundPod { has_returned: true, ..bound("p", Tier::Daemon, json!({})) };
    let held_node = with_node(&deleted("x/hold")).node;
    for (machine, expected) in [
        (
            Machine { node: marked().node, pods: vec![returned.clone()], ..gone.clone() },
            "remove node/n, pod/p",
        ),
        (Machine { pods: hosting(Tier::Daemon, json!({})).pods, ..gone.clone() }, "remove pod/p"),
        // Its first delete has failed halfway.
        (
            Machine { pods: hosting(Tier::Daemon, stopping(0, 0)).pods, ..gone.clone() },
            "remove pod/p",
        ),
        (Machine { pods: vec![returned.clone()], ..gone.clone() }, "remove job/c"),
        (
            Machine { attachments: attachment("ebs.csi.aws.com"), ..gone.clone() },
            "remove volumeattachment/a",
        ),
        (Machine { attachments: attachment("other"), ..gone.clone() }, "remove job/c"),
        (Machine { node: held_node.clone(), pods: vec![returned], ..gone.clone() }, "remove job/c"),
        (
            Machine {
                node: held_node.clone(),
                pods: hosting(Tier::Daemon, json!({})).pods,
                ..gone.clone()
            },
            "remove pod/p",
        ),
        (Machine { node_claims: Vec::new(), ..gone.clone() }, "retired"),
        (
            Machine { node_claims: node_claim(deleted("foregroundDeletion")), ..gone.clone() },
            "retired",
        ),
    ] {
        assert_eq!(move_of(&machine, teardown(), 1), expected);
    }
    let pods = vec![bound("p", Tier::Ordinary, deleted("y/hold"))];
    let kept =
        move_of(&Machine { node: held_node, pods, node_claims: Vec::new(), ..gone }, teardown(), 1);
    assert!(
        kept.contains("node/n is held by the finalizer x/hold")
            && kept.contains("pod/p is held by the finalizer y/hold")
    );
}

#[test]
fn a_node_claim_without_an_instance_goes_only_if_it_still_has_none() {
    for (instance, must_be_unchanged) in
        [(Presence::Unlaunched, true), (Presence::Terminated, false)]
    {
        let machine =
            Machine { instance, node: None, node_claims: node_claim(json!({})), ..marked() };
        let Next::Do(Act::RemoveRecords(stale)) =
            next::next(&machine, &teardown(), Tier::Admission, at(0)).next
        else {
            panic!()
        };
        assert_eq!(stale.records[0].unchanged_since.is_some(), must_be_unchanged);
    }
}

#[test]
fn pods_are_sorted_into_tiers() {
    let pod = |owner: &str, class: &str, volumes: Value| json!({"metadata": {"ownerReferences": [{"kind": owner}]}, "spec": {"priorityClassName": class, "volumes": volumes}});
    for (name, fields, tier) in [
        ("web", pod("ReplicaSet", "", json!([])), Tier::Ordinary),
        ("web", pod("ReplicaSet", "system-node-critical", json!([])), Tier::Critical),
        ("logs", pod("DaemonSet", "", json!([])), Tier::Daemon),
        (
            "disks",
            pod("DaemonSet", "", json!([{"hostPath": {"path": "/var/lib/kubelet/plugins"}}])),
            Tier::StoragePlugin,
        ),
        ("cni", pod("DaemonSet", "system-node-critical", json!([])), Tier::Resident),
        ("static", pod("Node", "", json!([])), Tier::Resident),
        ("coredns", pod("ReplicaSet", "", json!([])), Tier::Controller),
        ("coredns", pod("ReplicaSet", "", json!([{"persistentVolumeClaim": {}}])), Tier::Critical),
    ] {
        assert_eq!(Tier::of(&object(name, fields), Some(&Needs::default())), tier, "{name}");
    }
}

#[test]
fn a_mark_of_the_first_release_opens() {
    let written = r#"{"at":"2027-01-15T08:00:00Z","was_cordoned":true,"drained_at":"2027-01-15T08:00:05Z","by":"dead","has_lost_pods":true}"#;
    let expected = Mark {
        at: at(0),
        was_cordoned: true,
        drained_at: Some(at(5)),
        by: Some("dead".into()),
        selection: None,
        has_lost_pods: true,
    };
    assert_eq!(
        with_node(&json!({"metadata": {"annotations": {"lastout.sh/mark": written}}})).mark(),
        Some(expected)
    );
}

#[test]
fn a_node_claim_of_another_provider_is_not_taken_for_one_that_has_yet_to_launch() {
    let node_claims = node_claim(json!({"status": {"providerID": "other://a/1"}}));
    let machine = Machine { node_claims, ..Machine::new("c", Presence::Unlaunched) };
    assert_eq!(move_of(&machine, teardown(), 0), "blocked");
}

#[test]
fn a_device_is_missing_only_if_the_node_itself_lacks_it() {
    let stale =
        json!({"type": "Initialized", "status": "Unknown", "reason": "ResourceNotRegistered"});
    let requests = json!({"cpu": "2", "nvidia.com/gpu": "1"});
    let node_claims = node_claim(
        json!({"spec": {"resources": {"requests": requests}}, "status": {"conditions": [stale]}}),
    );
    let is_stalled = |allocatable: Value| {
        let machine = with_node(&json!({"status": {"allocatable": allocatable}}));
        Machine { node_claims: node_claims.clone(), ..machine }.stall().is_some()
    };
    let offers = [json!({}), json!({"nvidia.com/gpu": "0"}), json!({"nvidia.com/gpu": "1"})];
    assert_eq!(offers.map(is_stalled), [true, true, false]);
}

#[test]
fn a_node_that_has_once_initialised_has_not_stalled_nor_has_a_bare_instance() {
    let failed = |initialized: &str| {
        let labels = json!({"karpenter.sh/initialized": initialized});
        with_node(&json!({"metadata": {"labels": labels}, "status": ready("False", at(0))}))
    };
    let machines = [failed("false"), failed("true"), Machine { node: None, ..marked() }];
    assert_eq!(machines.map(|it| it.stall().is_some()), [true, false, false]);
}

#[test]
fn a_machine_with_an_unreadable_record_is_blocked() {
    let mut node = Node::default();
    node.meta.unreadable = Some("no such field".into());
    assert_eq!(move_of(&Machine { node: Some(node.into()), ..marked() }, teardown(), 1), "blocked");
}

#[test]
fn pods_that_outlive_their_node_are_evicted_only_where_budgets_count() {
    let nodeless = Machine { node: None, ..hosting(Tier::Ordinary, json!({})) };
    let moves = [live(None), teardown()].map(|policy| move_of(&nodeless, policy, 1));
    assert_eq!(moves, ["evict p", "terminate"]);
}

#[test]
fn a_mark_from_the_future_is_brought_back_to_now() {
    let rewritten = |ahead| {
        let node = Some(node(&json!({"at": at(ahead), "drained_at": at(ahead)}), &json!({})));
        match next::next(&Machine { node, ..marked() }, &teardown(), Tier::Admission, at(0)).next {
            Next::Do(Act::Mark(_, mark)) => Some((mark.at, mark.drained_at)),
            _ => None,
        }
    };
    assert_eq!([3, 4].map(rewritten), [None, Some((at(0), Some(at(0))))]);
}

#[test]
fn no_volume_is_awaited_from_a_failed_node_that_cannot_stop_its_pod() {
    let machine = Machine {
        node: with_node(&json!({"status": ready("False", at(-600))})).node,
        attachments: attachment("x"),
        ..hosting(Tier::Ordinary, stopping(-99, 30))
    };
    assert_eq!(move_of(&machine, live(None), 1), "terminate");
}
