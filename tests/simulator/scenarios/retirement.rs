//! Scenarios for how a machine leaves: its pods, its volumes, its instance and its records.

use super::*;

fn live(keys: &str) -> String {
    drain("pools = ['default']", keys)
}

fn resident() -> [Value; 1] {
    [priority("system-node-critical")]
}

#[test]
fn leaked_pods() {
    for generation in GENERATIONS {
        let (it, machine) = given_for(generation, World::machine);
        {
            let mut world = it.world();
            world.workload("Deployment", "kube-system/sticky", &machine, &[tolerant()]);
            world.daemon_set("kube-system/logs", &[]);
            world.daemon_set("kube-system/aws-node", &resident());
            world.install_karpenter(&base(), true);
        }
        it.apply(&retire("", "")).exits(0);
        let world = it.world();
        // Each once, though they came back.
        assert_eq!(
            world.judge.stopped.iter().map(|(pod, _)| &pod[12..16]).collect::<Vec<_>>(),
            ["stic", "logs"]
        );
        assert!(world.list("Pod").iter().all(|pod| pod.node_name() != machine.node));
    }
}

#[test]
fn a_workload_that_names_its_node_is_chased_neither_before_nor_after_the_end() {
    let (it, machine) = given(World::machine);
    it.world().workload("Deployment", "kube-system/pinned", &machine, &[pinned_to(&machine)]);
    // Long enough for each deleted pod to be put back.
    it.world().on("DELETE pods", ALWAYS, |_, _| Wire::Slow(seconds(1)));
    assert!(it.apply(&retire("", "")).exits(0).warns(&["a workload names node", &machine.node]));
    assert!(it.names("NodeClaim").is_empty());
}

#[test]
fn a_rerun_does_not_chase_a_workload_that_names_a_node_which_somebody_holds() {
    let (it, machine) = given(World::machine);
    it.world().workload("Deployment", "app/pinned", &machine, &[pinned_to(&machine)]);
    let hold = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    it.world().patch("Node", &machine.node, &hold);
    let plan = &retire("", "");
    assert_eq!(it.apply(plan).exits(0).terminated(), 1);
    assert!(it.world().list("Pod").iter().any(|pod| pod.node_name() == machine.node));
    assert_eq!(it.apply(plan).exits(0).writes.len(), 0);
}

#[test]
fn an_instance_that_a_failed_step_has_held_up_is_not_called_late() {
    let (it, machine) = given(World::machine);
    let [balancer, ..] = it.world().balancer("Service", "app/web", "c1");
    it.world().thing(&balancer).is_protected = true;
    it.world().destroy(CLUSTER);
    it.world().finish(CLUSTER);
    let run = it.apply(&steps("", &["delete-load-balancers", "drain-nodes", "terminate-orphans"]));
    assert_eq!(run.exits(1).reason(&machine.instance), "its step did not get to it");
    assert!(!run.text().contains("nothing of its work is left"), "{}", run.text());
}

#[test]
fn stuck_volumes() {
    let (it, machine) = given(World::machine);
    it.world().settings.detach_takes = seconds(30);
    it.world().daemon_set("kube-system/ebs-csi-node", &[]);
    it.world().with_volume("StatefulSet", "app/db", &machine, "Retain");
    it.apply(&bare("", "")).exits(0);
    assert!(it.stopped_at("kube-system/ebs-csi-node") > it.stopped_at("app/db") + seconds(30));
}

#[test]
fn dead_kubelet() {
    for generation in GENERATIONS {
        let (it, machine) = given_for(generation, World::machine);
        it.world().with_volume("StatefulSet", "kube-system/db", &machine, "Retain");
        it.world().silence(&machine, 90);
        let run = it.apply(&retire("", "timeout = '30s'"));
        assert!(
            run.exits(0).sent("DELETE pods/kube-system/db-0")[0]
                > it.world().judge.ended[&machine.instance]
        );
        assert!(it.names("VolumeAttachment").is_empty());
    }
}

#[test]
fn a_kubelet_that_has_only_just_fallen_silent_is_waited_for() {
    let (it, machine) = given(World::machine);
    it.world().pod("kube-system/web", &machine, &[]);
    it.world().silence(&machine, 0);
    assert!(
        it.apply(&retire("", "timeout = '50s'"))
            .exits(1)
            .reason(&machine.instance)
            .contains("kube-system/web")
    );
    assert_eq!(it.apply(&retire("", "")).exits(0).terminated(), 1);
}

fn with_a_dead_csi_driver(world: &mut World) -> (Machine, String) {
    let machine = world.machine();
    let volume = world.with_volume("StatefulSet", "app/db", &machine, "Delete");
    world.settings.csi_runs = false;
    (machine, volume)
}

#[test]
fn a_dead_csi_driver_is_outwaited_in_a_teardown_and_the_data_kept() {
    let (it, (_, volume)) = given(with_a_dead_csi_driver);
    let run = it.apply(&bare("", ""));
    assert!(
        run.exits(0).warns(&["pv-db", "did not detach"])
            && run.lists(&volume, Kept)
            && it.names("VolumeAttachment").is_empty()
    );
}

#[test]
fn a_volume_that_does_not_detach_blocks_a_live_drain() {
    let (it, (machine, _)) = given(with_a_dead_csi_driver);
    let run = it.apply(&live("detach_timeout = '1m'"));
    assert!(
        run.exits(1).lists(&machine.instance, Blocked)
            && run.reason(&machine.instance).contains("pv-db")
    );
}

#[test]
fn pods_leave_in_tiers() {
    let (it, machine) = given(World::machine);
    it.world().pod("kube-system/ordinary", &machine, &[stops_in(9)]);
    it.world().pod(
        "kube-system/critical",
        &machine,
        &[stops_in(9), priority("system-cluster-critical")],
    );
    it.world().daemon_set("kube-system/daemon", &[]);
    let run = it.apply(&retire("", ""));
    assert!(
        it.stopped_at("kube-system/ordinary")
            < run.exits(0).sent("DELETE pods/kube-system/critical")[0]
    );
    assert!(it.stopped_at("kube-system/critical") < run.sent("DELETE pods/kube-system/daemon")[0]);
}

#[test]
fn the_host_of_the_controllers_goes_last() {
    let (it, [host, other]) = given(|world| {
        let [host, other] = world.machines();
        world.workload("Deployment", "kube-system/coredns", &host, &[]);
        world.install_karpenter(&host, true);
        (world.settings.balancer_controller_runs, world.settings.detach_takes) =
            (true, seconds(20));
        world.exposed("Ingress", "app/web");
        world.with_volume("StatefulSet", "app/db", &other, "Delete");
        [host, other]
    });
    assert!(it.apply("full").exits(0).sent("elasticloadbalancing:").is_empty());
    assert!(
        it.went_at(&other.instance) < it.stopped_at("kube-system/coredns")
            && it.went_at(&other.instance) < it.went_at(&host.instance)
    );
}

#[test]
fn a_budget_that_can_never_be_met_is_named_and_does_not_hold_a_teardown() {
    let (it, machine) = given(World::machine);
    it.world().guard(&machine);
    assert!(it.preview(&retire("", "")).warns(&["budget guarded", "allows no disruption"]));
    assert!(
        it.apply(&retire("", "")).exits(0).writes.iter().all(|it| !it.name.starts_with("EVICT"))
    );
}

#[test]
fn a_live_drain_respects_a_budget_until_force_after() {
    let (it, machine) = given(World::machine);
    it.world().guard(&machine);
    assert!(
        it.apply(&live("timeout = '1m'"))
            .exits(1)
            .reason(&machine.instance)
            .contains("needs 1 healthy pod")
    );
    // From the first run's mark.
    assert_eq!(
        it.apply(&live("force_after = '3m'")).exits(0).sent("DELETE pods")[0].as_secs() / 10,
        18
    );
}

#[test]
fn two_budgets_on_one_pod_are_not_waited_on() {
    let (it, machine) = given(World::machine);
    it.world().workload("Deployment", "app/web", &machine, &[]);
    for name in ["app/one", "app/other"] {
        it.world().budget(name, "web", 0);
    }
    let run = it.apply(&live(""));
    assert!(
        run.exits(1).reason(&machine.instance).contains("more than one PodDisruptionBudget")
            && run.warns(&["several budgets (one, other)"])
    );
    assert_eq!(run.writes.iter().filter(|it| it.name.starts_with("EVICT")).count(), 1);
}

#[test]
fn an_opt_out_holds_a_live_drain_and_not_a_teardown() {
    for generation in GENERATIONS {
        let (it, machine) = given_for(generation, World::machine);
        let patient = json!({"spec": {"terminationGracePeriodSeconds": 21600}});
        it.world().pod(
            "app/worker",
            &machine,
            &[annotated(generation.pod_opt_out), stops_in(21600), patient],
        );
        it.world().daemon_set("kube-system/kube-proxy", &resident());
        it.world().pod("kube-system/static", &machine, &[annotated("kubernetes.io/config.mirror")]);
        assert!(
            it.apply(&live("timeout = '20s'"))
                .exits(1)
                .reason(&machine.instance)
                .contains(generation.pod_opt_out)
        );
        let preview = it.preview(&bare("", ""));
        assert!(
            preview.warns(&["app/worker is annotated", generation.pod_opt_out])
                && preview.warns(&["asks for 6h to stop"])
        );
        it.apply(&bare("", "")).exits(0);
        assert_eq!(it.world().judge.stopped.len(), 1);
    }
}

#[test]
fn a_node_that_opts_out_blocks_a_live_drain_untouched() {
    let (it, machine) = given(World::bystander);
    it.world().patch("Node", &machine.node, &annotated("karpenter.sh/do-not-disrupt"));
    assert!(
        it.apply(&live(""))
            .exits(1)
            .writes_nothing()
            .reason(&machine.instance)
            .contains("do-not-disrupt")
    );
}

#[test]
fn a_pods_finalizer_is_named_and_holds_no_instance() {
    let (it, machine) = given(World::machine);
    it.world().pod(
        "kube-system/held",
        &machine,
        &[json!({"metadata": {"finalizers": ["example.com/hold"]}})],
    );
    assert!(
        it.apply(&retire("", ""))
            .exits(0)
            .reason(&format!("records/{}", machine.instance))
            .contains("example.com/hold")
    );
}

#[test]
fn daemons_are_not_chased_on_a_dead_node_that_somebody_holds() {
    let (it, machine) = given(|world| {
        let machine = world.machine();
        world.daemon_set("kube-system/agent", &[]);
        let finalizers = json!({"metadata": {"finalizers": [FINALIZER, "example.com/hold"]}});
        world.patch("Node", &machine.node, &finalizers);
        world.destroy(&machine.instance);
        world.finish(&machine.instance);
        machine
    });
    let run = it.apply(&retire("", ""));
    let records = format!("records/{}", machine.instance);
    assert!(run.exits(0).reason(&records).contains("example.com/hold"));
}

#[test]
fn an_instance_that_cannot_be_terminated_holds_up_no_other() {
    let (it, [protected, ..]) = given(World::machines::<5>);
    it.world().thing(&protected.instance).is_protected = true;
    let run = it.apply(&bare("", ""));
    assert!(
        run.exits(1).reason(&protected.instance).contains("--no-disable-api-termination")
            && run.terminated() == 4
            && it.exists(CLUSTER)
    );
    assert_eq!(
        (it.names("Node"), it.names("NodeClaim")),
        (vec!["base".to_owned(), protected.node], vec![protected.claim])
    );
    it.world().thing(&protected.instance).is_protected = false;
    it.apply(&bare("", "")).exits(0);
}

#[test]
fn machines_with_a_part_missing() {
    for generation in [&V1, &BETA, &ALPHA] {
        let (it, ()) = given_for(generation, |world| {
            let forgotten = world.machine();
            world.pod("kube-system/ghost", &forgotten, &[]);
            world.destroy(&forgotten.instance);
            world.finish(&forgotten.instance);
            world.thing(&forgotten.instance).is_hidden = true;
            world.silence(&forgotten, 600);
            world.unjoined("default", HOUR);
            world.pool_instance("default", 0);
            world.create(
                generation.claim,
                "never-launched",
                &json!({"metadata": {"finalizers": [FINALIZER]}}),
            );
        });
        assert_eq!(it.apply(&retire("", "")).exits(0).terminated(), 2);
        assert_eq!(["Node", generation.claim, "Pod"].map(|kind| it.names(kind).len()), [1, 0, 0]);
    }
}

#[test]
fn a_ready_node_or_a_young_claim_outweighs_a_silent_ec2() {
    for has_node in [true, false] {
        let (it, machine) =
            given(|world| if has_node { world.machine() } else { world.unjoined("default", 0) });
        it.world().thing(&machine.instance).is_hidden = true;
        it.world().spare([&machine]);
        assert!(it.apply(&bare("", "timeout = '2m'")).exits(1).leaves(&machine.instance));
    }
}

#[test]
fn a_controllers_own_volume_is_not_waited_for_while_it_runs() {
    let (it, machine) = given(World::machine);
    it.world().with_volume("StatefulSet", "app/coredns", &machine, "Delete");
    it.apply(&live("timeout = '1m'")).exits(0);
}

#[test]
fn all_machines_are_in_flight_at_once_and_terminated_in_a_batch() {
    let (it, machines) = given(World::machines::<8>);
    for machine in &machines {
        it.world().pod(&format!("app/web-{}", machine.node), machine, &[stops_in(20)]);
    }
    let terminations = it.apply(&retire("", "")).exits(0).sent("ec2:TerminateInstances");
    assert!(terminations.len() <= 2 && terminations.iter().all(|at| *at < seconds(25)));
}

#[test]
fn karpenter_stays_until_slow_machines_are_gone() {
    let (it, machine) = given(World::machine);
    it.world().install_karpenter(&base(), true);
    it.world().settings.shutdown_takes = seconds(90);
    it.apply(&bare("", "")).exits(0);
    let ended = it.world().judge.ended[&machine.instance];
    assert!(it.went_at("deployment/kube-system/karpenter") > ended);
}

#[test]
fn a_kill_and_relaunch_loop_is_broken_off() {
    let (it, _) = given(World::machine);
    it.world().on("ec2:TerminateInstances", ALWAYS, |world, _| {
        world.machine();
        Wire::Served
    });
    let run = it.apply(&bare("", ""));
    assert!(
        run.exits(1).culprits().contains("something launches a new machine for each that goes")
            && run.terminated() < 10
    );
}
