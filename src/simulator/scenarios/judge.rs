//! The judge can fail: each of its rulings, for a misdeed that is played here in lastout's name.

use super::*;
use crate::simulator::judge::Promise::{self, *};

/// After a real preview of `plan`, so that there is a run to blame.
#[track_caller]
fn catches(
    promise: Promise,
    plan: &str,
    misdeed: impl FnOnce(&mut World, &Machine, &mut crate::report::Report),
) {
    let (it, machine) = given(World::machine);
    let mut report = it.preview(plan).report.unwrap();
    it.world().pod("app/web", &machine, &[]);
    it.pass_time(seconds(60));
    let mut world = it.world();
    (world.judge.runs[0].terms.only_reads, world.judge.runs[0].started) =
        (false, world.now + seconds(60));
    let lastout = Actor::Lastout { run: 0, at: world.now };
    world.acting_for(lastout, |world| misdeed(world, &machine, &mut report));
    let broken: Vec<_> =
        std::mem::take(&mut world.judge.broken).into_iter().map(|(promise, _)| promise).collect();
    drop(world);
    assert!(broken.contains(&promise), "{broken:?}");
}

fn send(world: &mut World, method: &str, path: &str, body: &Value) {
    let (head, ()) =
        http::Request::builder().method(method).uri(path).body(()).unwrap().into_parts();
    assert_eq!(
        world.answer_kube(&KubeRequest::parse(&head, body.to_string().as_bytes())).status,
        200
    );
}

#[test]
fn wrong_deletes() {
    catches(OnlyWhatIsProved, "full", |world, _, _| world.destroy("cluster/c2"));
    catches(KeptMeansKept, "full", |world, _, _| {
        let volume = world.volume("app/data", "Delete");
        world.destroy(&volume);
    });
    catches(KeptMeansKept, "full", |world, _, _| world.delete("Namespace", "app"));
    catches(PodsAndVolumesFirst, "full", |world, machine, _| world.destroy(&machine.instance));
    catches(PodsAndVolumesFirst, "full", |world, _, _| {
        send(world, "DELETE", "/api/v1/namespaces/app/pods/web", &json!({"gracePeriodSeconds": 0}));
    });
}

#[test]
fn false_cleans() {
    catches(GoneMeansSeenGone, "full", |world, machine, _| {
        send(world, "DELETE", &format!("/api/v1/nodes/{}", machine.node), &json!({}));
    });
    catches(GoneMeansSeenGone, "full", |world, _, _| world.destroy(CLUSTER));
    catches(GoneMeansSeenGone, "full", |world, _, report| world.judge_report(0, report));
    catches(GoneMeansSeenGone, &drain("pools = ['default']", ""), |world, _, report| {
        report.steps[0].items[0].status = Done;
        world.judge_report(0, report);
    });
}

#[test]
fn guards_and_brakes_that_do_not_hold() {
    catches(GuardsHold, "full", |world, machine, _| {
        world.protect(CLUSTER);
        world.destroy(&machine.instance);
    });
    catches(GuardsHold, &retire("[cluster]\nmax_instances = 1", ""), |world, _, _| {
        for orphan in [world.orphan(), world.orphan()] {
            world.destroy(&orphan.instance);
        }
    });
    catches(BrakesCountHarm, &retire("", "max_parallel = 1"), |world, machine, _| {
        for Machine { node, .. } in [&world.machine(), machine] {
            send(
                world,
                "PATCH",
                &format!("/api/v1/nodes/{node}"),
                &json!({"spec": {"taints": [{"key": "lastout.sh/retiring"}]}}),
            );
        }
    });
    catches(BrakesCountHarm, "janitor", |world, _, _| {
        world.budget("app/web", "web", 1);
        send(world, "DELETE", "/api/v1/namespaces/app/pods/web", &json!({}));
    });
}
