//! Scenarios for waits, which pass side by side, and are never shorter than what they wait for.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::*;

const SETTLE: Duration = seconds(10);

impl Scenario {
    fn now(&self) -> Duration {
        self.world().now
    }

    /// Launches an orphan just before `settle` will have passed, and returns whether the run retires it.
    fn catches_a_last_moment_launch(&self, running: Running) -> bool {
        self.pass_time(SETTLE.mul_f64(0.95));
        assert!(!self.world().judge.runs[running.run].is_over);
        let late = self.world().orphan();
        self.wait(running).exits(0).lists(&late.instance, Done)
    }

    /// Starts a teardown, and returns when its drain of 30 s is about to end.
    fn near_the_end_of_a_drain(&self) -> Running {
        let machine = self.world().machine();
        self.world().pod("app/slow", &machine, &[stops_in(30)]);
        let running = self.begin(&retire("", ""));
        self.until(|world| world.things[&machine.instance].state == State::Going);
        running
    }
}

#[test]
fn settle_passes_during_the_drain() {
    let (it, ()) = given(|_| ());
    it.wait(it.near_the_end_of_a_drain()).exits(0);
    assert!(it.now() < seconds(30) + SETTLE);
}

#[test]
fn settle_counts_from_the_freeze_however_long_that_takes() {
    let (it, ()) = given(|world| world.on("PATCH nodepools", 1, |_, _| Wire::Unanswered));
    let running = it.begin(&retire("", ""));
    it.until(|world| !world.get("NodePool", "default").unwrap().can_launch());
    assert!(it.now() > SETTLE && it.catches_a_last_moment_launch(running));
}

#[test]
fn settle_starts_again_when_a_pool_is_thawed() {
    let (it, ()) = given(|_| ());
    let running = it.near_the_end_of_a_drain();
    it.world().patch("NodePool", "default", &V1.limit("100"));
    assert!(it.catches_a_last_moment_launch(running));
}

#[test]
fn settle_starts_again_at_a_new_instance() {
    let (it, ()) = given(|_| ());
    let running = it.near_the_end_of_a_drain();
    it.world().orphan();
    assert!(it.catches_a_last_moment_launch(running));
}

#[test]
fn settle_counts_from_the_last_sight_of_a_claim_without_an_instance() {
    let (it, ()) = given(|world| {
        let meta = json!({"labels": {V1.pool_label: "default"}, "finalizers": [FINALIZER]});
        world.create("NodeClaim", "launching", &json!({"metadata": meta}));
    });
    let running = it.begin(&retire("", ""));
    it.until(|world| world.get("NodeClaim", "launching").is_none());
    assert!(it.now() > SETTLE && it.catches_a_last_moment_launch(running));
}

#[test]
fn a_claim_that_a_stranger_holds_does_not_put_off_the_end() {
    let (it, ()) = given(|world| {
        let meta =
            json!({"labels": {V1.pool_label: "default"}, "finalizers": ["example.com/hold"]});
        world.create("NodeClaim", "held", &json!({"metadata": meta}));
    });
    it.apply(&retire("", "")).exits(0);
    assert!(it.now() < SETTLE * 2);
}

#[test]
fn with_no_freeze_settle_counts_from_the_last_termination() {
    let (it, orphan) = given(World::orphan);
    it.world().settings.shutdown_takes = seconds(60);
    let running =
        it.start(Command { is_aws_only: true, ..Command::new(Verb::Apply, &retire("", "")) });
    it.until(|world| !world.exists(&orphan.instance));
    assert!(it.catches_a_last_moment_launch(running));
}

#[test]
fn the_shipped_plans_terminate_orphans_beside_the_drain_but_after_the_balancers() {
    for plan in ["full", "ephemeral", "terraform", "terraform-node-groups"] {
        let (it, (orphan, machine, [balancer, ..])) =
            given(|world| (world.orphan(), world.machine(), world.exposed("Service", "app/web")));
        it.world().pod("app/slow", &machine, &[stops_in(30)]);
        it.apply(plan).exits(0);
        assert!(
            (it.went_at(&balancer)..it.stopped_at("app/slow"))
                .contains(&it.went_at(&orphan.instance))
        );
    }
}

#[test]
fn a_pool_that_an_unknown_tool_puts_back_is_not_left_in_a_cluster_that_stays() {
    let (it, machine) = given(World::machine);
    it.world().pod("app/slow", &machine, &[stops_in(30)]);
    let running = it.begin("terraform");
    it.until(|world| world.get("NodePool", "default").is_none());
    it.pass_time(Duration::from_millis(2800));
    it.world().pool("default");
    it.wait(running).exits(0);
    assert_eq!(it.names("NodePool"), [""; 0]);
}

/// Starts a scenario that seems to have more pods than any world of the model: the first list of
/// pods gets a long page, which promises more.
fn seemingly_large() -> (Scenario, Machine) {
    given(|world| {
        let machine = world.machine();
        world.pod("app/web", &machine, &[stops_in(5)]);
        let pod = |at| json!({"metadata": {"name": format!("p{at}"), "namespace": "kube-system", "uid": format!("p{at}")}});
        let meta = json!({"resourceVersion": "1", "continue": "more"});
        let body =
            json!({"metadata": meta, "items": (0..10_000).map(pod).collect::<Value>()}).to_string();
        world.on("LIST pods", 1, move |_, _| {
            Wire::Instead(Reply { status: 200, body: body.clone() })
        });
        machine
    })
}

#[test]
fn an_unattended_teardown_freezes_before_it_has_read_many_pods_and_stops_them_all_the_same() {
    let (it, machine) = seemingly_large();
    it.world().on("LIST pods", 1, |_, _| Wire::Slow(seconds(15)));
    let run = it.apply("full");
    assert!(run.exits(0).sent("PATCH nodepools")[0] < seconds(5) && run.lists("pod/app/web", Done));
    assert!(it.stopped_at("app/web") < it.went_at(&machine.instance));
}

#[test]
fn a_preview_for_a_reviewer_reads_every_pod() {
    let (it, _) = seemingly_large();
    it.world().on("LIST pods", 1, |_, call| call.refuse(410, "Expired"));
    assert!(it.preview("full").exits(0).lists("pod/app/web", Remaining));
}

/// `tests/bench/run` shows what this prints.
#[test]
fn a_full_teardown_takes_little_longer_than_its_critical_path() {
    let [interface, stop, detach, shutdown, eks] = [60, 30, 10, 60, 180].map(seconds);
    let (it, ()) = given(|world| {
        let settings = &mut world.settings;
        (settings.interface_lingers, settings.detach_takes) = (interface, detach);
        (settings.shutdown_takes, settings.eks_takes) = (shutdown, eks);
        settings.balancer_controller_runs = true;
        let member = world.node_group("system");
        let system = world.foreign_node("system", &member);
        world.install_karpenter(&system, true);
        for (at, machine) in world.machines::<10>().iter().enumerate() {
            world.with_volume("StatefulSet", &format!("app/db-{at}"), machine, "Delete");
            world.interface(&machine.instance);
            world.patch("Pod", &format!("app/db-{at}-0"), &stops_in(stop.as_secs()));
        }
        world.orphan();
        world.exposed("Service", "app/web");
        world.launch_resources("c1");
    });
    assert_eq!(it.apply("full").exits(0).terminated(), 12);
    // The balancer, a machine, the node group's instance, the group, the cluster.
    let path = interface + (stop + detach + shutdown) + shutdown + eks + eks;
    let (took, ratio) = (it.now().as_secs_f64(), it.now().div_duration_f64(path));
    println!("| simulator | {} | {took:.0} | {ratio:.3} |", path.as_secs());
    assert!((1.0..=1.05).contains(&ratio));
}

#[test]
fn a_machine_that_loses_its_records_is_left_to_its_drain_by_the_orphans_step_beside_it() {
    let (it, (machine, _)) = given(|world| (world.machine(), world.orphan()));
    it.world().settings.shutdown_takes = seconds(60);
    it.world().pod("kube-system/slow", &machine, &[stops_in(20)]);
    let running = it.begin(&extending("terraform", "step.drain.budgets = 'respect'"));
    it.until(|world| world.get("Pod", "kube-system/slow").unwrap().is_deleting());
    it.world().erase("Node", &machine.node);
    it.world().erase("NodeClaim", &machine.claim);
    it.wait(running).exits(0);
    assert!(it.stopped_at("kube-system/slow") < it.went_at(&machine.instance));
}

#[test]
fn a_machine_that_ends_by_itself_after_the_orphans_step_is_not_called_kept() {
    let (it, machine) = given(World::machine);
    it.world().workload("Deployment", "app/web", &base(), &[]);
    it.world().on("DELETE deployments", 1, |_, _| Wire::Slow(seconds(15)));
    let running = it.begin("terraform");
    it.pass_time(seconds(10));
    it.world().finish(&machine.instance);
    it.world().erase("Node", &machine.node);
    it.world().erase("NodeClaim", &machine.claim);
    assert!(!it.wait(running).exits(0).lists(&machine.instance, Kept));
}

#[test]
fn pods_that_keep_coming_under_new_names_do_not_put_off_the_end() {
    fn make_pods(world: &mut World) {
        let path = format!("app/task-{}", world.next_number());
        world.pod(&path, &base(), &[]);
        world.later(seconds(2), make_pods);
    }
    let (it, ()) = given(make_pods);
    it.apply("terraform").exits(0);
    assert!(it.now() < seconds(60));
}

#[test]
fn a_long_wait_asks_aws_less_and_less_often() {
    for (call, most) in [("eks:DescribeCluster", 140), ("ec2:DescribeInstances", 900)] {
        let (it, _) = given(World::machine);
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&calls);
        it.world().on(call, ALWAYS, move |_, _| {
            counter.fetch_add(1, Relaxed);
            Wire::Served
        });
        it.world().settings.shutdown_takes = seconds(600);
        it.world().settings.eks_takes = seconds(600);
        it.apply(&bare("", "")).exits(0);
        // At the steps' usual paces, the two waits would take 300 and 3,000 calls.
        assert!(calls.load(Relaxed) < most, "{call}: {calls:?}");
        assert!(it.now() < seconds(1240));
    }
}
