//! Scenarios in which a run ends at any write, and running it again is the whole recovery.
//!
//! Only writes change the world, so a kill on either side of each one reaches every state that a
//! crash can leave.

use super::*;
use crate::plans::WIDGETS;
use crate::seeds::in_parallel;

fn plan() -> String {
    let before = [
        "delete-load-balancers\ntakeover_after = '2s'",
        WIDGETS,
        "delete-workloads",
        "drain-nodes",
        "terminate-orphans",
    ];
    let after = [
        "delete-volumes",
        "remove-provisioners",
        "delete-karpenter",
        "delete-node-groups",
        "sweep-leftovers",
        "delete-cluster",
    ];
    steps("[defaults]\ntimeout = '20s'\nsettle = '2s'", &[before.as_slice(), &after].concat())
}

/// A small cluster whose teardown uses every action, and with no controller to help.
fn cluster() -> Scenario {
    let (it, ()) = given(|world| {
        let machine = world.machine();
        world.orphan();
        world.pod("kube-system/addon", &machine, &[]);
        world.pod("kube-system/cni", &machine, &[annotated("kubernetes.io/config.mirror")]);
        world.with_volume("StatefulSet", "app/db", &machine, "Delete");
        world.settings.detach_takes = seconds(6);
        world.volume("app/kept", "Retain");
        world.interface(&machine.instance);
        let [_, _, group] = world.exposed("Ingress", "app/web");
        let nodes = world.make(Sort::SecurityGroup, "nodes", &[]);
        (nodes.is_ours, nodes.rules) = (false, vec![group]);
        world.launch_resources("c1");
        world.node_group("system");
        world.scaling_group("c1", 1);
        world.make(Sort::FargateProfile, "pods", &[]);
        world.flux(&[]);
        world.widget("app/held", "");
        world.install_karpenter(&base(), false);
        world.dead_webhook();
        world.before("ec2:DeleteVolume", |world| world.settings.csi_runs = false);
    });
    it
}

fn end_state(it: &Scenario) -> Vec<String> {
    let world = it.world();
    world.alive().map(|it| it.id.clone()).chain(world.objects().map(|it| it.id())).collect()
}

/// Tries each write of a clean run in a new world: `strike` decides its fate, and `check` sees the
/// result.
fn at_each_write(strike: fn(&mut World, &Call) -> Wire, check: impl Fn(&Ended, &str) + Sync) {
    let clean = cluster();
    let writes = clean.apply(&plan()).exits(0).writes.clone();
    let (expected, actions) = (
        end_state(&clean),
        clean.world().judge.reached.iter().filter(|it| it.starts_with("action")).count(),
    );
    assert_eq!(
        actions,
        plan().matches("action =").count() + 1,
        "every step writes, and so does `freeze`"
    );
    println!("{} writes", writes.len());
    in_parallel(writes.iter().enumerate(), |(at, write)| {
        let (it, mut seen) = (cluster(), 0);
        it.world().on("", ALWAYS, move |world, call| {
            seen += usize::from(call.is_write());
            if call.is_write() && seen == at + 1 { strike(world, call) } else { Wire::Served }
        });
        let first = it.apply(&plan());
        check(&first, &write.name);
        it.world().hooks.clear();
        it.apply(&plan()).exits(0);
        assert_eq!(end_state(&it), expected, "at write {at}, {}", write.name);
        if first.code().is_none() {
            it.apply(&plan()).exits(0).writes_nothing();
        }
    });
}

#[test]
fn a_crash_just_before_any_write() {
    at_each_write(
        |world, call| {
            world.kill(call.run);
            Wire::Reset
        },
        |run, _| assert_eq!(run.code(), None),
    );
}

#[test]
fn a_crash_just_after_any_write() {
    at_each_write(
        |world, call| {
            world.kill(call.run);
            Wire::ReplyLost
        },
        |run, _| assert_eq!(run.code(), None),
    );
}

#[test]
fn a_signal_during_any_write_that_is_never_answered() {
    at_each_write(
        |world, call| {
            world.signal(call.run);
            Wire::Unanswered
        },
        |run, _| assert!(run.exits(130).says(r#""stopped""#)),
    );
}

#[test]
fn any_write_that_is_refused_for_good_fails_the_run_and_is_named() {
    let refuse: fn(&mut World, &Call) -> Wire = |world, call| {
        world.refuse(&call.name, 403, "AccessDenied");
        call.refuse(403, "AccessDenied")
    };
    at_each_write(refuse, |run, write| {
        // Tagging interfaces is not worth a stranded instance.
        let is_optional = write == "ec2:CreateTags";
        // A lagging watch can show a Node that has gone, and a second delete of it does nothing.
        let is_a_repeat = write.starts_with("DELETE nodes/")
            && run.writes.iter().any(|it| it.was_accepted && it.name == write);
        assert!(is_optional || is_a_repeat || run.exits(1).says("refused by the model"), "{write}");
    });
}

#[test]
fn two_copies_started_together_both_finish_cleanly() {
    let (alone, it) = (cluster(), cluster());
    alone.apply(&plan()).exits(0);
    for running in [it.begin(&plan()), it.begin(&plan())] {
        it.wait(running).exits(0);
    }
    assert_eq!(end_state(&it), end_state(&alone));
}
