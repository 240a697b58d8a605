//! Budgets, backing off, and what `max_parallel` makes of a machine.

use super::super::backoff::Backoff;
use super::super::budgets::Coverage;
use super::super::max_parallel::{Candidate, MachineRole, Stage};
use super::scene::step;
use super::*;
use crate::drain::Select;
use crate::k8s::Budget;

fn allowing(disruptions: i32) -> [Budget; 1] {
    let fields = json!({"spec": {"selector": {}}, "status": {"disruptionsAllowed": disruptions}});
    [Arc::into_inner(object("b", fields)).unwrap()]
}

fn refuses(machine: &Machine, disruptions: i32, policy: DrainPolicy) -> bool {
    Coverage::new(&allowing(disruptions), &policy, at(10)).refuses_eviction(machine)
}

#[test]
fn only_a_spent_budget_that_still_counts_holds_a_machine() {
    let busy = hosting(Tier::Ordinary, json!({}));
    assert!(refuses(&busy, 0, live(None)) && refuses(&busy, 0, live(Some(11))));
    assert!(!refuses(&busy, 1, live(None)));
    assert!(!refuses(&busy, 0, live(Some(10))) && !refuses(&busy, 0, teardown()));
    for unasked in [
        hosting(Tier::Resident, json!({})),
        Machine { instance: owned("i-1", InstanceState::Stopped), ..busy.clone() },
        Machine { instance: Presence::Terminated, ..busy },
    ] {
        assert!(!refuses(&unasked, 0, live(None)));
    }
}

#[test]
fn only_a_spent_budget_and_a_grace_beyond_max_grace_are_warned_of() {
    let warnings = [(1, 120), (0, 120), (1, 121)].map(|(disruptions, grace)| {
        let machine =
            hosting(Tier::Ordinary, json!({"spec": {"terminationGracePeriodSeconds": grace}}));
        let (budgets, policy) = (allowing(disruptions), teardown());
        Coverage::new(&budgets, &policy, at(0)).warnings(&machine, &mut BTreeSet::new()).len()
    });
    assert_eq!(warnings, [0, 1, 1]);
}

#[test]
fn a_pool_is_forgiven_by_a_newer_machine_that_initialises_or_by_having_none() {
    let stalled = with_node(&json!({"status": ready("False", at(0))}));
    let working = with_node(&json!({"metadata": {"labels": {"karpenter.sh/initialized": "true"}}}));
    // Those two were made at second -3600.
    let backs_off = |machines: &[Machine], second| {
        let mut backoff = Backoff::default();
        backoff.note_retired(&Machine { node: None, ..marked() }, at(-3601));
        backoff.review(machines, at(second));
        backoff.reprieve(&stalled, Duration::from_hours(1), at(second)).is_some()
    };
    assert!(
        backs_off(std::slice::from_ref(&stalled), 0) && !backs_off(&[stalled.clone(), working], 0)
    );
    assert_eq!([-2702, -2701].map(|second| backs_off(&[], second)), [true, false]);
}

#[test]
fn only_a_living_machine_that_has_lost_no_pod_to_its_own_mark_can_be_given_back() {
    let under = |mark: Value| Machine {
        node: Some(node(&mark, &json!({}))),
        maker: Some(step("this", Select::default()).0),
        ..marked()
    };
    let mine = under(json!({"at": at(0), "selection": "this"}));
    let untouched = Machine { node: None, ..marked() };
    for (machine, stage) in [
        (untouched.clone(), Stage::Untouched),
        (Machine { has_lost_pods: true, ..untouched.clone() }, Stage::Moving),
        (Machine { instance: Presence::Terminated, ..untouched }, Stage::Moving),
        (mine.clone(), Stage::OnlyMarked),
        (Machine { has_lost_pods: true, ..mine.clone() }, Stage::Moving),
        (Machine { instance: Presence::Terminated, ..mine }, Stage::Moving),
        (under(json!({"at": at(0), "selection": "this", "has_lost_pods": true})), Stage::Moving),
        (under(json!({"at": at(0), "selection": "other"})), Stage::Moving),
    ] {
        let next = Next::Do(Act::Stop(Vec::new()));
        assert_eq!(Candidate::new(&machine, &next, false, false).stage, stage, "{machine:?}");
        assert_eq!(Candidate::new(&machine, &Next::Retired, false, false).stage, Stage::Aside);
    }
}

#[test]
fn a_controllers_host_queues_behind_the_workers() {
    let roles = [Tier::Ordinary, Tier::Controller]
        .map(|tier| Candidate::new(&hosting(tier, json!({})), &Next::Retired, false, false).role);
    assert_eq!(roles, [MachineRole::Worker, MachineRole::ControllerHost]);
}
