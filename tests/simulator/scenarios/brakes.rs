//! Scenarios for `max_parallel` and `max_unhealthy`, which bound the harm that is done, and hold up
//! nothing that does none.

use super::*;

const POOL: &str = "pools = ['default']";

fn sick() -> String {
    drain(
        "conditions = ['KernelDeadlock', 'Ready=Unknown,3m']",
        "max_parallel = 1\nmax_unhealthy = 2",
    )
}

#[test]
fn a_machine_that_is_emptied_and_cannot_be_terminated_keeps_its_place() {
    let (it, machines) = given(|world| {
        world.refuse("ec2:TerminateInstances", 403, "UnauthorizedOperation");
        world.machines::<4>().map(|machine| {
            world.pod(&format!("app/web-{}", machine.node), &machine, &[]);
            machine
        })
    });
    let run = it.apply(&drain(POOL, "max_parallel = 1"));
    assert_eq!(run.exits(1).sent("EVICT").len(), 1);
    assert!(machines.iter().all(|machine| run.leaves(&machine.instance)));
    assert!(it.world().now < seconds(60), "it must see for itself that the others can never start");
}

#[test]
fn dead_machines_that_cannot_be_terminated_do_not_starve_the_next() {
    let (it, [protected, dead]) = given(World::machines);
    it.world().thing(&protected.instance).is_protected = true;
    for machine in [&protected, &dead] {
        it.world().silence(machine, DAY);
    }
    let run = it.apply(&sick());
    assert_eq!(
        (run.exits(1).ids(Blocked), run.ids(Done)),
        (instances([&protected]), instances([&dead]))
    );
}

#[test]
fn a_halt_that_lifts_does_not_let_the_queue_go_at_once() {
    let (it, flapping) = given(|world| {
        for machine in world.machines::<4>() {
            world.pod(&format!("app/web-{}", machine.node), &machine, &[stops_in(10)]);
            world.sicken(&machine);
        }
        world.bystander()
    });
    let running = it.begin(&drain(
        "conditions = ['KernelDeadlock', 'Ready=False,1h']",
        "max_parallel = 1\nmax_unhealthy = 4",
    ));
    it.until(|world| world.list("Pod").iter().any(|pod| pod.is_deleting()));
    it.world().set_condition(&flapping.node, "Ready", "False", 0);
    it.until(|world| world.judge.reached.contains("brake: max_unhealthy"));
    it.world().set_condition(&flapping.node, "Ready", "True", 0);
    assert_eq!(it.wait(running).exits(0).terminated(), 4);
}

#[test]
fn a_free_machine_does_not_queue_behind_those_that_budgets_hold() {
    let (it, [one, other, free]) = given(World::machines);
    let budgets = [&one, &other].map(|machine| it.world().guard(machine));
    it.world().pod("app/web", &free, &[]);
    let running = it.begin(&drain(POOL, "max_parallel = 2"));
    it.until_retired([&free]);
    assert_eq!(it.world().processes.len(), 2);
    for budget in budgets {
        it.world().delete("PodDisruptionBudget", &budget);
    }
    it.wait(running).exits(0);
}

#[test]
fn a_hung_deletion_does_not_queue_behind_those_whose_pods_opt_out() {
    let (it, free) = given(|world| {
        let machines = world.machines::<3>();
        for held in &machines[..2] {
            world.pod(&format!("app/job-{}", held.node), held, &[annotated(V1.pod_opt_out)]);
            world.disown(&held.instance);
        }
        for machine in &machines {
            world.delete("NodeClaim", &machine.claim);
        }
        machines[2].clone()
    });
    it.pass_time(seconds(3601));
    it.watch("janitor", || it.until_retired([&free]));
    assert_eq!(it.world().processes.len(), 2);
}

#[test]
fn the_host_of_a_controller_does_not_wait_for_a_machine_that_a_budget_holds() {
    let (it, host) = given(|world| {
        let ([held, host], healthy) = (world.machines(), world.bystander());
        world.guard(&held);
        world.disown(&held.instance);
        world.pod("kube-system/coredns-1", &host, &[]);
        world.pod("kube-system/coredns-2", &healthy, &[]);
        for machine in [&held, &host] {
            world.set_condition(&machine.node, "Ready", "False", HOUR);
        }
        host
    });
    it.watch(&drain("conditions = ['Ready=False,30m']", "max_unhealthy = 2"), || {
        it.until_retired([&host]);
    });
    assert_eq!(it.world().processes.len(), 2);
}

fn one_held_and_one_well(world: &mut World) -> [Machine; 2] {
    let [held, other] = world.machines();
    world.guard(&held);
    world.disown(&held.instance);
    world.sicken(&held);
    world.pod("app/web", &other, &[]);
    [held, other]
}

#[test]
fn a_dead_machine_does_not_wait_for_the_place_of_a_held_one() {
    let (it, [held, dead]) = given(one_held_and_one_well);
    it.watch(&sick(), || {
        it.until_cordoned(&held);
        it.world().silence(&dead, 600);
        it.until_retired([&dead]);
    });
    assert_eq!(it.world().processes.len(), 1);
}

#[test]
fn a_held_machine_that_has_lost_nothing_hands_its_place_to_one_that_can_go() {
    let (it, [held, later]) = given(one_held_and_one_well);
    it.watch(&sick(), || {
        it.until_cordoned(&held);
        it.world().sicken(&later);
        it.until_cordoned(&later);
        assert!(!it.world().is_cordoned(&held));
        it.until_retired([&later]);
    });
}

#[test]
fn the_janitor_retires_a_node_that_has_long_been_not_ready_though_its_volume_stays_attached() {
    for pod_stops in [false, true] {
        let (it, machine) = given(|world| {
            let machine = world.machine();
            world.bystander();
            world.with_volume("StatefulSet", "app/db", &machine, "Retain");
            world.set_condition(&machine.node, "Ready", "False", DAY);
            world.set_kubelet(&machine, pod_stops);
            world.settings.csi_runs = false;
            machine
        });
        let run = it.apply("janitor");
        assert_eq!(run.exits(0).ids(Done), instances([&machine]));
        assert!(
            run.sent("EVICT pods/app/db-0")[0] + seconds(if pod_stops { 600 } else { 89 })
                < it.went_at(&machine.instance)
        );
    }
}

#[test]
fn a_budget_still_holds_a_node_that_has_long_been_not_ready() {
    let (it, machine) = given(World::machine);
    let budget = it.world().guard(&machine);
    it.world().set_condition(&machine.node, "Ready", "False", DAY);
    it.world().set_kubelet(&machine, false);
    it.watch("janitor", || {
        // Well past `detach_timeout`, which must not run while a budget holds.
        it.pass_time(seconds(700));
        assert!(it.exists(&machine.instance));
        it.world().delete("PodDisruptionBudget", &budget);
        it.until_retired([&machine]);
    });
}

#[test]
fn claims_that_have_no_node_do_not_water_down_an_outage() {
    let (it, machines) = given(|world| {
        let machines = world.machines::<5>();
        let claims = [(); 12].map(|()| world.unjoined("default", 0));
        world.spare(machines.iter().chain(&claims));
        for machine in &machines[..3] {
            world.silence(machine, HOUR);
        }
        machines
    });
    assert_eq!(
        it.apply("janitor").exits(1).writes_nothing().ids(Blocked),
        instances(&machines[..3])
    );
}

#[test]
fn an_outage_across_pools_of_one_node_halts_the_janitor_until_it_is_over() {
    let (it, machines) = given(|world| {
        ["a", "b", "c", "d", "e", "f", "g", "h"].map(|pool| {
            world.pool(pool);
            let machine = world.machine_in(pool);
            world.silence(&machine, HOUR);
            machine
        })
    });
    assert_eq!(it.apply("janitor").exits(1).writes_nothing().ids(Blocked), instances(&machines));
    for machine in &machines[1..] {
        it.world().set_kubelet(machine, true);
        it.world().set_condition(&machine.node, "Ready", "True", 0);
    }
    assert_eq!(it.apply("janitor").exits(0).ids(Done), instances(&machines[..1]));
}

#[test]
fn silent_nodes_that_are_not_karpenters_show_an_outage_too() {
    let (it, machine) = given(|world| {
        let machine = world.bystander();
        world.label(&machine, "karpenter.sh/initialized", "true");
        for node in
            ["a", "b", "c", "d"].map(|name| world.foreign_node(name, "")).iter().chain([&machine])
        {
            world.silence(node, HOUR);
        }
        machine
    });
    assert_eq!(it.apply("janitor").exits(1).writes_nothing().ids(Blocked), instances([&machine]));
}

#[test]
fn max_parallel_holds_and_the_others_go_past_a_blocked_machine() {
    let (it, machines) = given(World::machines::<5>);
    for (machine, seconds) in machines.iter().zip(0..) {
        it.world().pod(&format!("app/web-{seconds}"), machine, &[stops_in(seconds)]);
    }
    it.world().thing(&machines[0].instance).is_protected = true;
    let run = it.apply(&drain(POOL, "max_parallel = 2"));
    assert_eq!((run.ids(Blocked), run.terminated()), (instances(&machines[..1]), 4));
    // It has been emptied, so it keeps its place to the end, and the last three go one by one.
    let marked_at = |at: usize| it.world().judge.marked_at[&machines[at].node];
    assert!(
        marked_at(1) < it.went_at(&machines[1].instance)
            && it.went_at(&machines[3].instance) < marked_at(4)
    );
}

#[test]
fn an_emptied_machine_keeps_its_place_from_one_run_to_the_next() {
    let (it, machines) = given(World::machines::<3>);
    for machine in &machines {
        it.world().pod(&format!("app/web-{}", machine.node), machine, &[]);
    }
    it.world().refuse("ec2:TerminateInstances", 403, "UnauthorizedOperation");
    let evictions =
        [(); 3].map(|()| it.apply(&drain(POOL, "max_parallel = 1")).exits(1).sent("EVICT").len());
    assert_eq!(evictions, [1, 0, 0]);
}

#[test]
fn an_outage_that_begins_during_a_drain_halts_the_machines_in_its_queue() {
    let (it, (sick, others)) = given(|world| {
        let sick = world.machines::<2>();
        for machine in &sick {
            world.pod(&format!("app/web-{}", machine.node), machine, &[stops_in(20)]);
            world.sicken(machine);
        }
        (sick, [(); 3].map(|()| world.bystander()))
    });
    let running = it.begin(&self::sick());
    it.until(|world| world.list("Pod").iter().any(|pod| pod.is_deleting()));
    for machine in &others {
        it.world().silence(machine, 0);
    }
    let run = it.wait(running);
    assert!(run.exits(1).lists(&sick[0].instance, Done) && run.lists(&sick[1].instance, Blocked));
    assert!(!it.world().is_cordoned(&sick[1]));
}
