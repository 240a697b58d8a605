//! Scenarios for the opt-in by which nodes are deleted with their pool.

use super::*;

const OURS: &str = "lastout.sh/delete-nodes";

fn plan() -> String {
    drain("pool_deleted = true", "")
}

fn annotate(world: &mut World, kind: &str, pool: &str, value: Option<&str>) {
    world.patch(
        kind,
        pool,
        &json!({"metadata": {"annotations": {"lastout.sh/delete-nodes-on-deletion": value}}}),
    );
}

fn is_tied(it: &Scenario) -> bool {
    let world = it.world();
    world.get(world.generation.pool, "tied").is_some_and(|pool| pool.has_finalizer(OURS))
}

fn flagged(it: &Scenario) -> usize {
    it.world()
        .list("Node")
        .iter()
        .filter(|node| node.label("lastout.sh/delete-with-pool") == "true")
        .count()
}

/// Two machines of an opted-in pool that `watch` has seen, beside a pool that has not opted in.
fn tied(generation: &'static Generation) -> (Scenario, [Machine; 2]) {
    let (it, machines) = given_for(generation, |world| {
        world.bystander();
        world.pool("tied");
        annotate(world, generation.pool, "tied", Some("true"));
        let machines = ["tied"; 2].map(|pool| world.machine_in(pool));
        world.pod("app/web", &machines[0], &[stops_in(5)]);
        machines
    });
    assert!(it.watch(&plan(), || ()).sent("ec2:").is_empty());
    assert_eq!((is_tied(&it), flagged(&it)), (true, 2));
    (it, machines)
}

/// Takes the owner off each NodeClaim, as a delete of its pool with the policy `Orphan` would.
fn disown_claims(world: &mut World) {
    for claim in world.names("NodeClaim") {
        world.patch("NodeClaim", &claim, &json!({"metadata": {"ownerReferences": null}}));
    }
}

#[test]
fn a_pools_machines_are_retired_before_it_goes() {
    for generation in GENERATIONS {
        for (karpenter_runs, watch_is_up) in
            [(true, true), (true, false), (false, true), (false, false)]
        {
            let (it, machines) = tied(generation);
            let launching = it.world().pool_instance("tied", 0);
            it.world().install_karpenter(&base(), karpenter_runs);
            let run = it.watch(&plan(), || {
                it.pass_time(INTERVAL * u32::from(watch_is_up));
                it.world().delete(generation.pool, "tied");
                it.until(|world| world.get(generation.pool, "tied").is_none());
                it.until_retired(&machines);
            });
            let released_at =
                run.sent(&format!("PATCH {}s", generation.pool.to_lowercase())).pop().unwrap();
            assert!(
                instances(&machines).into_iter().chain([&*launching]).all(|id| it
                    .world()
                    .judge
                    .ended[id]
                    < released_at)
            );
        }
    }
}

#[test]
fn a_deleted_pool_goes_only_after_four_empty_scans_even_if_each_outlasts_a_pass() {
    let (it, _) = tied(&V1);
    it.world().on("ec2:DescribeInstances", ALWAYS, |_, _| Wire::Slow(seconds(16)));
    it.world().delete("NodePool", "tied");
    it.watch(&plan(), || {
        it.until(|world| world.judge.ended.len() == 2);
        it.pass_time(seconds(48));
        assert!(is_tied(&it));
        it.until(|world| world.get("NodePool", "tied").is_none());
    });
}

#[test]
fn the_finalizer_stays_while_an_instance_does() {
    let (it, [protected, other]) = tied(&V1);
    it.world().thing(&protected.instance).is_protected = true;
    it.world().delete("NodePool", "tied");
    it.watch(&plan(), || it.until_retired([&other]));
    assert!(is_tied(&it));
}

#[test]
fn flagged_nodes_whose_pool_is_gone_are_retired_if_the_flag_is_this_clusters() {
    let (it, machines) = tied(&V1);
    {
        let mut world = it.world();
        let others = ["elsewhere"; 2].map(|pool| world.machine_in(pool));
        world.label(&others[0], "lastout.sh/delete-with-pool", "true");
        world.label(&others[0], "lastout.sh/cluster-uid", "another");
        world.spare(&others);
        disown_claims(&mut world);
        world.erase("NodePool", "tied");
    }
    it.watch(&plan(), || it.until_retired(&machines));
}

#[test]
fn instances_whose_node_was_deleted_while_karpenter_was_down() {
    for generation in [&V1, &ALPHA_WITHOUT_CLAIMS] {
        let (it, machines) = tied(generation);
        let (untied, joining) = {
            let mut world = it.world();
            (world.machine(), world.pool_instance("tied", 0))
        };
        it.world().delete("Node", &untied.node);
        it.world().spare([&untied]);
        it.world().disown(&joining);
        it.world().delete("Node", &machines[0].node);
        it.world().erase("Node", &machines[1].node);
        it.watch(&plan(), || it.until_retired(&machines));
        assert!(is_tied(&it));
    }
}

#[test]
fn opting_out_removes_finalizer_and_labels() {
    let (it, _) = tied(&V1);
    annotate(&mut it.world(), "NodePool", "tied", None);
    assert!(it.watch(&plan(), || ()).sent("ec2:").is_empty());
    assert_eq!((is_tied(&it), flagged(&it)), (false, 0));
}

#[test]
fn a_pool_that_opts_out_while_it_is_being_deleted_keeps_its_machines() {
    let (it, _) = tied(&V1);
    disown_claims(&mut it.world());
    it.world().delete("NodePool", "tied");
    annotate(&mut it.world(), "NodePool", "tied", None);
    assert_eq!(it.apply(&plan()).exits(0).terminated(), 0);
    assert_eq!((it.names("NodePool"), flagged(&it)), (vec!["default".to_owned()], 0));
}

#[test]
fn thaw_releases_the_finalizer() {
    let (it, _) = tied(&V1);
    it.thaw().exits(0);
    assert!(!is_tied(&it));
}

#[test]
fn a_teardown_releases_the_finalizer() {
    let (it, ()) = given(|world| {
        world.patch("NodePool", "default", &json!({"metadata": {"finalizers": [OURS]}}));
    });
    it.apply(&bare("", "")).exits(0);
    assert!(it.names("NodePool").is_empty());
}

#[test]
fn a_provisioners_opt_in_does_not_cover_the_node_pool_of_its_name() {
    let (it, old) = given(|world| {
        world.bystander();
        world.generation = &ALPHA;
        world.install(&ALPHA);
        annotate(world, "Provisioner", "default", Some("true"));
        world.judge.untouchable.insert("nodepool/default".to_owned());
        world.machine()
    });
    it.watch(&plan(), || {
        it.pass_time(INTERVAL);
        it.world().delete("Provisioner", "default");
        it.until_retired([&old]);
    });
}
