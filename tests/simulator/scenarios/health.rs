//! Scenarios that retire the machines of a live cluster for what is wrong with them.

use super::*;

/// Starts a scenario with four healthy machines that must see no write. None has the label
/// `initialized`, as while Karpenter is down.
fn among_healthy<T>(furnish: impl FnOnce(&mut World) -> T) -> (Scenario, T) {
    given(|world| {
        let healthy = world.machines::<4>();
        world.spare(&healthy);
        furnish(world)
    })
}

#[test]
fn a_node_that_never_initialises_is_retired_and_its_failing_replacements_are_given_longer() {
    let (it, ()) = among_healthy(|_| ());
    let mut minutes = Vec::new();
    let run = it.watch(&drain("uninitialized_for = '5m'", ""), || {
        for _ in 0..3 {
            let (machine, born) = {
                let mut world = it.world();
                let (machine, meta) =
                    (world.machine(), json!({"metadata": {"creationTimestamp": world.stamp(0)}}));
                world.patch("Node", &machine.node, &meta);
                world.taint(&machine, 0);
                (machine, world.now)
            };
            it.until_retired([&machine]);
            minutes.push((it.went_at(&machine.instance).as_secs() - born.as_secs()) / 60);
        }
    });
    assert_eq!(minutes, [5, 10, 20]);
    assert!(
        run.says(
            "backing off: the replacements in pool default fail too (the startup taint efs.csi"
        ) && run.says("gets 20m")
    );
}

#[test]
fn conditions_count_only_once_they_have_lasted() {
    let (it, [dead, deadlocked, _]) = among_healthy(|world| {
        let [dead, deadlocked, blinking] = world.machines();
        world.pod("app/db", &dead, &[]);
        world.pod("app/web", &deadlocked, &[]);
        world.silence(&dead, 200);
        world.sicken(&deadlocked);
        world.silence(&blinking, 60);
        world.spare([&blinking]);
        [dead, deadlocked, blinking]
    });
    let plan = drain("conditions = ['Ready=Unknown,3m', 'KernelDeadlock']", "max_unhealthy = 3");
    let run = it.watch(&plan, || it.until_retired([&dead, &deadlocked]));
    assert_eq!((run.sent("EVICT").len(), run.sent("EVICT pods/app/web").len()), (1, 1));
    let messages: Vec<_> =
        it.world().list("Event").iter().map(|event| text(&event["message"]).to_owned()).collect();
    assert_eq!(
        messages,
        [
            format!("lastout retired {}: Ready=Unknown", dead.instance),
            format!("lastout retired {}: KernelDeadlock=True", deadlocked.instance)
        ]
    );
}

#[test]
fn a_node_that_recovers_is_unmarked_unless_a_pod_was_stopped() {
    for has_lost_a_pod in [false, true] {
        let (it, machine) = among_healthy(World::machine);
        let budget = it.world().guard(&machine);
        if has_lost_a_pod {
            it.world().pod("app/free", &machine, &[]);
        }
        it.world().sicken(&machine);
        it.watch(&drain(DEADLOCK, ""), || it.until_cordoned(&machine));
        it.world().recover(&machine);
        it.watch(&drain(DEADLOCK, ""), || {
            it.pass_time(INTERVAL);
            assert_eq!(it.world().is_cordoned(&machine), has_lost_a_pod);
            it.world().delete("PodDisruptionBudget", &budget);
        });
        assert_eq!(it.exists(&machine.instance), !has_lost_a_pod);
    }
}

#[test]
fn a_drain_that_a_budget_holds_delays_no_other() {
    let (it, [held, later]) = among_healthy(World::machines);
    it.world().guard(&held);
    it.world().sicken(&held);
    let run = it.watch(&drain(DEADLOCK, "max_unhealthy = '50%'"), || {
        it.until_cordoned(&held);
        it.world().sicken(&later);
        it.until_retired([&later]);
    });
    assert!(
        it.exists(&held.instance)
            && it.went_at(&later.instance) < INTERVAL * 2
            && run.says("budget guarded")
    );
}

#[test]
fn pods_that_move_onto_a_marked_node_keep_their_budget() {
    for watch_is_up in [true, false] {
        let (it, machine) = among_healthy(World::machine);
        it.world().pod("app/holder", &machine, &[annotated(V1.pod_opt_out)]);
        it.world().sicken(&machine);
        let move_in = || {
            it.pass_time(seconds(5));
            let mut world = it.world();
            world.budget("app/guarded", "guarded", 1);
            world.workload("Deployment", "app/guarded", &machine, &[tolerant()]);
            world.delete("Pod", "app/holder");
        };
        if !watch_is_up {
            it.watch(&drain(DEADLOCK, ""), || ());
            move_in();
        }
        let run = it.watch(&drain(DEADLOCK, ""), || {
            if watch_is_up {
                move_in();
            }
        });
        assert!(
            it.world().is_cordoned(&machine)
                && it.world().runs("guarded")
                && run.says("budget guarded")
        );
    }
}

#[test]
fn a_pod_that_is_put_back_by_name_is_not_chased_from_pass_to_pass() {
    let (it, machine) = among_healthy(World::machine);
    let patient = json!({"spec": {"terminationGracePeriodSeconds": 60}});
    it.world().workload(
        "Deployment",
        "app/pinned",
        &machine,
        &[pinned_to(&machine), stops_in(45), patient],
    );
    it.world().sicken(&machine);
    assert_eq!(
        it.watch(&drain(DEADLOCK, ""), || it.until_retired([&machine])).sent("EVICT").len(),
        2
    );
}

#[test]
fn a_member_whose_node_goes_first_is_still_seen_gone() {
    let (it, member) = among_healthy(|world| {
        let instance = world.scaling_group("c1", 1).remove(1);
        let member = world.member("member", &instance);
        world.sicken(&member);
        world.settings.shutdown_takes = seconds(40);
        world.before("autoscaling:Terminate", |world| world.delete("Node", "member"));
        member
    });
    assert_eq!(
        it.apply(&drain(&format!("{DEADLOCK}, owner = 'any'"), "")).exits(0).ids(Done),
        instances([&member])
    );
}

#[test]
fn group_members_are_covered_only_by_owner_any_and_go_through_their_group() {
    let (it, members) = among_healthy(|world| {
        let ids = [
            world.scaling_group("c1", 1).remove(1),
            world.node_group("system"),
            world.scaling_group("c2", 1).remove(1),
        ];
        let members = [world.member("a", &ids[0]), world.member("b", &ids[1])];
        for node in [world.foreign_node("c", &ids[2]), world.foreign_node("fargate", "")]
            .iter()
            .chain(&members)
        {
            world.sicken(node);
        }
        members
    });
    it.apply(&drain(DEADLOCK, "")).writes_nothing();
    let run =
        it.watch(&drain(&format!("{DEADLOCK}, owner = 'any'"), ""), || it.until_retired(&members));
    assert_eq!((run.sent("autoscaling:Terminate").len(), run.sent("ec2:").len()), (2, 0));
    assert!(run.says("is not this cluster's"));
}

#[test]
fn deletions_that_hang_on_karpenters_finalizer() {
    for generation in [&V1, &ALPHA] {
        let (it, [by_node, by_claim]) = given_for(generation, World::machines);
        it.world().pod("app/web", &by_claim, &[]);
        it.world().delete("Node", &by_node.node);
        it.world().delete(generation.claim, &by_claim.claim);
        let run = it
            .watch(&drain("deleting_for = '10m'", ""), || it.until_retired([&by_node, &by_claim]));
        assert!(run.writes[0].at >= seconds(600));
    }
}

#[test]
fn an_outage_halts_the_selector_which_says_so_on_every_pass() {
    let (it, [overdue, one, other]) = among_healthy(World::machines);
    for (machine, ago) in [(&overdue, 1200), (&one, 10), (&other, 10)] {
        it.world().set_condition(&machine.node, "Ready", "False", ago);
    }
    it.world().spare([&one, &other]);
    let run = it.watch(&drain("conditions = ['Ready=False,10m']", ""), || {
        it.pass_time(INTERVAL * 4);
        it.world().set_condition(&one.node, "Ready", "True", 0);
        it.until_retired([&overdue]);
    });
    let halt =
        "halted: 3 of the 7 machines of pool default are unhealthy, and `max_unhealthy` allows 2";
    assert!(
        run.passes[..4].iter().all(|pass| pass.json_line().contains(halt))
            && run.writes[0].at > INTERVAL * 4
    );
}

#[test]
fn a_node_that_has_worked_without_the_label_is_not_retired_for_a_blip() {
    let (it, machine) = among_healthy(World::bystander);
    it.world().set_condition(&machine.node, "Ready", "False", 60);
    it.apply(&drain("uninitialized_for = '5m'", "")).exits(0).writes_nothing();
}

#[test]
fn without_yes_it_only_reports() {
    let (it, dead) = among_healthy(World::machine);
    it.world().silence(&dead, DAY);
    let running = it.start(Command { asks: true, ..Command::new(Verb::Watch, "janitor") });
    it.pass_time(INTERVAL * 3);
    assert!(it.interrupt(running).writes_nothing().says(&dead.instance));
}

#[test]
fn watch_stops_when_its_cluster_is_deleted_or_replaced() {
    let changes: [fn(&mut World); 2] =
        [|world| world.destroy(CLUSTER), |world| world.thing(CLUSTER).created = EPOCH];
    for (change, words) in changes.into_iter().zip(["has been deleted", "a new cluster named c1"]) {
        let (it, ()) = among_healthy(|_| ());
        let running = it.start(Command::new(Verb::Watch, "janitor"));
        it.pass_time(seconds(40));
        change(&mut it.world());
        assert!(it.wait(running).exits(1).writes_nothing().says(words));
    }
}
