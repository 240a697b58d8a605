//! Which machines a step takes.

use super::super::memory::PassMemory;
use super::scene::{Scene, step};
use super::*;
use crate::cluster::ClusterAccess;
use crate::drain::{Select, Selection, Share};
use crate::plan::PlanKind::{Live, Teardown};

const UNSELECTED: &str = "keep: not selected";

fn running(id: &str) -> Machine {
    Machine::new(id, owned(id, InstanceState::Running))
}

fn unmarked(fields: Value) -> Machine {
    Machine { node: Some(object("n", fields)), ..running("i-1") }
}

fn sick() -> Machine {
    unmarked(json!({"status": ready("False", at(-3600))}))
}

fn marked_by(step: &str, more: &Value) -> Machine {
    let mark = json!({"at": at(0), "by": step, "selection": step});
    Machine { node: Some(node(&mark, more)), ..marked() }
}

fn not_ready() -> Select {
    let conditions = vec!["Ready=False".parse().unwrap()];
    Select { conditions, max_unhealthy: Share::Count(9), ..Select::default() }
}

fn pool(name: &str) -> Select {
    Select { pools: vec![name.into()], ..Select::default() }
}

fn selecting(select: Select) -> Scene {
    Scene::new(Live, Selection::Selected(select))
}

#[test]
fn late_machines_are_refused_after_six_rounds_and_once_they_outnumber_the_first() {
    let late_ones_taken = |first: usize, is_watching| {
        let mut scene = Scene::new(Teardown, Selection::Latecomers);
        scene.rules.is_watching = is_watching;
        let all: Vec<_> = (0..first + 20).map(|at| running(&format!("i-{at}"))).collect();
        for count in first..all.len() {
            // A pass that finds nothing new is no round.
            scene.choose(&all[..count]);
            scene.choose(&all[..count]);
        }
        scene.choose(&all).iter().filter(|it| *it == "take").count() - first
    };
    assert_eq!([1, 6, 9].map(|first| late_ones_taken(first, false)), [6, 7, 10]);
    assert_eq!(late_ones_taken(1, true), 20);
}

#[test]
fn a_live_drain_does_not_take_what_falls_sick_after_its_first_pass() {
    let mut scene = selecting(not_ready());
    scene.choose(&[]);
    assert_eq!(scene.choose_one(&sick()), "keep: it was not in the preview");
}

#[test]
fn the_next_pass_goes_on_with_a_machine_that_has_lost_its_node() {
    let claimed = Machine { node_claims: node_claim(json!({})), ..running("i-1") };
    for (machine, choice) in [
        (running("i-1"), "take"),
        (Machine { had_node: true, ..claimed.clone() }, "take"),
        (claimed, UNSELECTED),
    ] {
        let mut scene = selecting(not_ready());
        assert_eq!(scene.choose_one(&sick()), "take");
        scene.step_memory().pass = PassMemory::default();
        assert_eq!(scene.choose_one(&machine), choice);
    }
}

#[test]
fn a_named_machine_stays_taken_when_its_label_changes() {
    let of = |pool| unmarked(json!({"metadata": {"labels": {"karpenter.sh/nodepool": pool}}}));
    let mut scene = selecting(pool("old"));
    assert_eq!(["old", "new"].map(|pool| scene.choose_one(&of(pool))), ["take"; 2]);
}

#[test]
fn backing_off_does_not_spare_a_machine_that_is_already_marked() {
    let begun = marked_by("this", &json!({"status": ready("False", at(-3600))}));
    let choices = [sick(), begun].map(|machine| {
        let uninitialized_for = Some(Duration::from_mins(50));
        let mut scene = selecting(Select { uninitialized_for, ..not_ready() });
        scene.step_memory().backoff.note_retired(&running("i-0"), at(-4000));
        scene.choose_one(&machine)
    });
    assert_eq!(choices, ["spare", "take"]);
}

#[test]
fn a_mark_is_called_stray_only_if_no_step_of_the_plan_would_go_on_with_it() {
    let choice = |kind, other| {
        let mut scene = Scene::new(kind, Selection::Selected(pool("old")));
        scene.rules.selects = [step("this", pool("old")), other].into();
        scene.choose_one(&marked_by("sick", &json!({})))
    };
    assert_eq!(choice(Live, step("other", not_ready())), "spare");
    assert_eq!(choice(Teardown, step("other", not_ready())), UNSELECTED);
    assert_eq!(choice(Live, step("sick", not_ready())), UNSELECTED);
    assert_eq!(choice(Live, step("other", pool("default"))), UNSELECTED);
}

#[test]
fn an_unreadable_node_is_never_called_unselected_nor_is_a_bare_instance() {
    let mut node = Node::default();
    node.meta.unreadable = Some("no such field".into());
    let unreadable = Machine { node: Some(node.into()), ..running("i-1") };
    let machines = [unreadable, running("i-2"), marked_by("this", &json!({})), unmarked(json!({}))];
    assert_eq!(selecting(not_ready()).choose(&machines), ["refuse", "pass", "unmark", UNSELECTED]);
}

#[test]
fn a_young_orphan_is_kept_only_while_it_could_join() {
    let is_taken = |kind, cluster_access| {
        let mut scene = Scene::new(kind, Selection::Orphans { min_age: None });
        scene.cluster_access = cluster_access;
        scene.choose_one(&running("i-1")) == "take"
    };
    assert!(!is_taken(Live, ClusterAccess::Active));
    assert!(is_taken(Live, ClusterAccess::Gone) && is_taken(Teardown, ClusterAccess::Active));
}

#[test]
fn an_orphan_that_gets_a_node_is_kept_unless_it_is_already_terminating() {
    let going = owned("i-1", InstanceState::ShuttingDown);
    for (machine, choice) in [
        (sick(), "keep: it has a Node or a claim"),
        (Machine { instance: going.clone(), ..sick() }, "pass"),
        (Machine::new("i-1", going), "take"),
    ] {
        let mut scene = Scene::new(Teardown, Selection::Orphans { min_age: None });
        assert_eq!(scene.choose_one(&running("i-1")), "take");
        assert_eq!(scene.choose_one(&machine), choice);
    }
}
