//! How records are joined into machines, and what a whole decision asks for.

use super::scene::Scene;
use super::*;
use crate::drain::Selection;
use crate::plan::PlanKind::{Live, Teardown};

const PROVIDER_ID: &str = "aws:///eu-west-1a/i-0123456789abcdef0";
const ID: &str = "i-0123456789abcdef0";

fn draining(state: InstanceState) -> Scene {
    let private_dns = Some("ip-1.ec2.internal".into());
    let it = Instance { state, private_dns, ..instance(ID) };
    Scene::new(Teardown, Selection::Recorded).with(&[it])
}

fn registered(name: &str, status: &str) -> Arc<Node> {
    object(name, json!({"spec": {"providerID": PROVIDER_ID}, "status": ready(status, at(0))}))
}

fn naming(node: &str) -> Vec<(Rc<Kind>, Arc<NodeClaim>)> {
    node_claim(json!({"status": {"providerID": PROVIDER_ID, "nodeName": node}}))
}

fn pod_on(node: &str, phase: &str) -> Arc<crate::k8s::Pod> {
    let status = json!({"phase": phase});
    object(
        "p",
        json!({"metadata": {"namespace": "a"}, "spec": {"nodeName": node}, "status": status}),
    )
}

/// The name of the instance's Node.
fn joined(scene: &mut Scene) -> Option<String> {
    let machine = scene.join().into_iter().find(|it| it.id == ID).unwrap();
    machine.node.map(|node| node.meta.name.clone())
}

#[test]
fn a_node_without_a_provider_id_finds_its_instance_by_name() {
    for (name, is_its) in [(ID, true), ("ip-1.example", true), ("claimed", true), ("ip-2", false)] {
        let mut scene = draining(InstanceState::Running);
        (scene.nodes, scene.node_claims) = (vec![object(name, json!({}))], naming("claimed"));
        assert_eq!(joined(&mut scene).is_some(), is_its, "{name}");
    }
}

#[test]
fn a_guess_by_name_never_displaces_a_node_with_a_provider_id() {
    let mut scene = draining(InstanceState::Running);
    scene.nodes =
        vec![object("ip-1", json!({"status": ready("True", at(0))})), registered("n", "False")];
    assert_eq!(joined(&mut scene).unwrap(), "n");
}

#[test]
fn an_instance_that_registered_twice_is_drained_through_its_ready_node() {
    for order in [["True", "Unknown"], ["Unknown", "True"]] {
        let mut scene = draining(InstanceState::Running);
        scene.nodes = order.map(|status| registered(status, status)).into();
        assert_eq!(joined(&mut scene).unwrap(), "True");
    }
}

#[test]
fn karpenters_node_is_a_machine_even_with_no_instance() {
    let mut scene = Scene::new(Teardown, Selection::Recorded);
    let labels = json!({"metadata": {"labels": {"karpenter.sh/nodepool": "default"}}});
    scene.nodes = vec![object("ours", labels), object("theirs", json!({}))];
    assert_eq!(scene.join().iter().map(|it| &it.id).collect::<Vec<_>>(), ["node/ours"]);
}

#[test]
fn a_former_name_brings_no_pods_once_another_node_has_it() {
    let mut scene = draining(InstanceState::Running);
    (scene.node_claims, scene.pods) = (naming("n"), vec![pod_on("n", "Running")]);
    assert_eq!(scene.join()[0].pods.len(), 1);
    scene.nodes = vec![object("n", json!({"spec": {"providerID": "other://1"}}))];
    assert_eq!(scene.join()[0].pods.len(), 0);
}

#[test]
fn a_finished_namesake_of_lastouts_pod_does_not_make_a_machine_its_host() {
    let is_host = ["Running", "Succeeded"].map(|phase| {
        let mut scene = draining(InstanceState::Running);
        (scene.nodes, scene.pods) = (vec![registered("n", "True")], vec![pod_on("n", phase)]);
        (scene.runner.names, scene.runner.namespace) = (vec!["p".into()], Some("a".into()));
        scene.runner.is_in_a_pod = true;
        scene.join()[0].is_own_host
    });
    assert_eq!(is_host, [true, false]);
}

#[test]
fn a_move_that_rests_on_an_absence_asks_for_a_read_that_is_recent_enough() {
    let mut empty = draining(InstanceState::Running);
    let provider = json!({"spec": {"providerID": PROVIDER_ID}});
    empty.nodes = vec![node(&json!({"at": at(-9)}), &provider)];
    assert_eq!(empty.decide().needs_read_since, Some(at(-8)));

    let mut nodeless = draining(InstanceState::Running);
    nodeless.node_claims = naming("n");
    assert_eq!(nodeless.decide().needs_read_since, Some(at(-1)));

    let mut gone = draining(InstanceState::Terminated);
    gone.node_claims = naming("n");
    assert_eq!(gone.decide().needs_read_since, None);
    let mut gone = draining(InstanceState::Terminated);
    (gone.node_claims, gone.pods) = (naming("n"), vec![pod_on("n", "Running")]);
    assert_eq!(gone.decide().needs_read_since, Some(at(-1)));
}

#[test]
fn the_closing_check_believes_the_fourth_scan() {
    let mut scene = Scene::new(Teardown, Selection::Latecomers);
    let waits = [3, 4].map(|scans| {
        scene.instances.scans = scans;
        scene.decide().awaits_scans
    });
    assert_eq!(waits, [true, false]);
}

fn reason(scene: &mut Scene) -> String {
    scene.decide().findings.items().next().unwrap().reason.to_string()
}

#[test]
fn a_preview_names_the_whole_retirement_and_a_run_its_next_move() {
    let is_whole = [true, false].map(|preview| {
        let mut scene = draining(InstanceState::Running);
        (scene.nodes, scene.pass.preview) = (vec![registered("n", "True")], preview);
        reason(&mut scene) == "drain and terminate"
    });
    assert_eq!(is_whole, [true, false]);
}

#[test]
fn a_block_that_force_after_would_lift_names_the_steps_key() {
    let mut scene = Scene::new(Live, Selection::Recorded).with(&[instance(ID)]);
    let meta = json!({"annotations": {OPT_OUT: "true"}});
    scene.nodes = vec![object("n", json!({"metadata": meta, "spec": {"providerID": PROVIDER_ID}}))];
    assert!(reason(&mut scene).contains("step.this.force_after"));
}
