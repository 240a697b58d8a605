//! Scenarios for "gone means seen gone". What a run has taken on is followed until it is seen gone,
//! and a teardown ends by observing everything again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

fn strip_tags(world: &mut World, id: &str) {
    world.thing(id).tags.clear();
    world.disown(id);
}

#[test]
fn a_machine_whose_records_are_erased_is_still_drained_and_terminated() {
    let (it, (sick, _)) = given(|world| (world.machine(), world.bystander()));
    let budget = it.world().guard(&sick);
    it.world().sicken(&sick);
    let running = it.begin(&drain(DEADLOCK, ""));
    it.until_cordoned(&sick);
    it.world().erase("Node", &sick.node);
    it.world().erase("NodeClaim", &sick.claim);
    it.pass_time(seconds(20));
    assert_eq!(it.world().processes.len(), 1);
    it.world().delete("PodDisruptionBudget", &budget);
    assert_eq!(it.wait(running).exits(0).ids(Done), instances([&sick]));
    assert!(it.stopped_at("app/guarded") < it.went_at(&sick.instance));
}

#[test]
fn a_group_member_whose_node_is_deleted_is_still_drained_and_terminated() {
    let (it, members) = given(|world| {
        let ids = world.scaling_group("c1", 3);
        let (members, other) = (
            [world.member("a", &ids[1]), world.member("b", &ids[2])],
            world.foreign_node("c", &ids[3]),
        );
        world.spare([&other]);
        for member in &members {
            world.label(member, "batch", "yes");
        }
        world.pod("app/web", &members[0], &[stops_in(10)]);
        members
    });
    let running = it.begin(&drain("labels = 'batch=yes', owner = 'any'", ""));
    it.until_cordoned(&members[0]);
    it.world().delete("Node", "a");
    let run = it.wait(running);
    assert_eq!(
        (run.exits(0).ids(Done), run.sent("autoscaling:Terminate").len()),
        (instances(&members), 2)
    );
}

#[test]
fn machines_whose_claims_become_unreadable_are_left_and_not_done() {
    let (it, machines) = given(World::machines::<2>);
    for machine in &machines {
        it.world().pod(&format!("app/slow-{}", machine.node), machine, &[stops_in(30)]);
    }
    let running = it.begin(&drain("pools = ['default']", "timeout = '20s'"));
    it.pass_time(seconds(5));
    it.world().store.end_watches();
    it.world().on("LIST nodeclaims|WATCH nodeclaims", ALWAYS, |_, _| {
        Wire::Instead(KubeRequest::refusal(500, "", "conversion webhook for karpenter.sh/v1beta1, Kind=NodeClaim failed: connection refused"))
    });
    let run = it.wait(running);
    assert_eq!(run.exits(1).terminated(), 0);
    assert!(machines.iter().all(|machine| run.leaves(&machine.instance)));
}

#[test]
fn an_orphan_that_loses_its_tags_after_the_preview_is_left_and_named() {
    let (it, [disowned, other]) = given(|world| [world.orphan(), world.orphan()]);
    let run = it.midway(&retire("", ""), |world| strip_tags(world, &disowned.instance));
    assert!(run.exits(1).leaves(&disowned.instance) && run.lists(&other.instance, Done));
}

#[test]
fn an_orphan_that_loses_its_tags_while_its_termination_is_throttled_is_left_and_named() {
    let (it, [disowned, other]) = given(|world| [world.orphan(), world.orphan()]);
    let id = disowned.instance.clone();
    it.world().on("ec2:TerminateInstances", 1, move |world, call| {
        strip_tags(world, &id);
        call.refuse(503, "RequestLimitExceeded")
    });
    let run = it.apply(&retire("", ""));
    assert!(
        run.exits(1).leaves(&disowned.instance)
            && it.exists(&disowned.instance)
            && run.lists(&other.instance, Done)
    );
}

#[test]
fn groups_that_lose_their_tags_while_their_deletes_are_refused_are_left_and_named() {
    let (it, ids) = given(|world| world.balancer("Service", "app/web", "c1"));
    for (call, id) in ["elasticloadbalancing:DeleteTargetGroup", "ec2:DeleteSecurityGroup"]
        .into_iter()
        .zip(ids[1..].to_vec())
    {
        it.world().on(call, 1, move |world, call| {
            strip_tags(world, &id);
            call.refuse(400, "DependencyViolation")
        });
    }
    let run = it.apply(&steps("", &["delete-load-balancers", "drain-nodes", "terminate-orphans"]));
    run.exits(1);
    assert_eq!(
        ids.map(|id| (it.exists(&id), run.leaves(&id))),
        [(false, false), (true, true), (true, true)]
    );
}

#[test]
fn a_service_that_is_put_back_during_the_drain_goes_again_with_its_balancer() {
    let (it, ()) = given(|world| {
        world.settings.balancer_controller_runs = true;
        world.balancer("Service", "app/web", "c2");
    });
    let run = it.midway("terraform", |world| drop(world.exposed("Service", "app/web")));
    assert!(run.exits(0).lists("service/app/web", Done));
    it.pass_time(seconds(60));
    assert_eq!(it.world().alive().filter(|it| it.sort == Sort::Balancer).count(), 1);
}

#[test]
fn a_pool_that_is_thawed_during_the_drain_is_frozen_again_and_its_writer_named() {
    let (it, ()) = given(|world| world.install_karpenter(&base(), true));
    let run = it.midway("terraform", |world| {
        let writer = json!({"metadata": {"managedFields": [{"manager": "fleet-hub"}]}});
        world.patch("NodePool", "default", &merged(V1.limit("100"), &writer));
    });
    assert!(run.exits(0).warns(&["default", "fleet-hub"]));
    assert!(run.sent("PATCH nodepools")[1] < run.sent("ec2:TerminateInstances")[0]);
}

#[test]
fn an_interface_that_leaks_during_the_closing_check_is_removed() {
    let (it, _) = given(|world| world.leaked_interface("c2"));
    let running = it.begin("terraform");
    it.until(|world| world.journal.iter().any(|line| line.contains(r#""step":"closing-check""#)));
    let leaked = it.world().leaked_interface("c1");
    assert!(it.wait(running).exits(0).lists(&leaked, Done));
}

#[test]
fn a_machine_that_turns_up_late_is_retired_by_the_closing_check() {
    let (it, _) = given(World::machine);
    let running = it.begin(&bare("", ""));
    it.until(|world| world.journal.iter().any(|line| line.contains(r#""step":"closing-check""#)));
    let late = it.world().machine();
    it.world().pod("app/web", &late, &[stops_in(5)]);
    assert!(it.wait(running).exits(0).lists(&late.instance, Done));
}

#[test]
fn what_the_plan_has_no_step_for_is_named_with_the_action_that_would_remove_it() {
    let (it, [ours, theirs]) =
        given(|world| ["c1", "c2"].map(|cluster| world.balancer("Service", "app/web", cluster)));
    let run = it.apply(&retire("", ""));
    assert!(
        run.exits(0).warns(&[&ours[0], "delete-load-balancers"])
            && it.exists(&ours[0])
            && !run.says(&theirs[0])
    );
}

#[test]
fn a_closing_read_that_no_step_needs_may_be_denied_and_is_named() {
    let (it, orphan) = given(World::orphan);
    it.world().refuse("elasticloadbalancing:", 403, "AccessDenied");
    let run = it.apply(&retire("", ""));
    assert!(
        run.exits(0).lists(&orphan.instance, Done) && run.warns(&["elasticloadbalancing:Describe"])
    );
}

#[test]
fn a_claim_whose_node_is_gone_is_retired_after_an_hour() {
    let (it, (bereft, _)) = given(|world| (world.machine(), world.bystander()));
    it.world().erase("Node", &bereft.node);
    it.watch("janitor", || it.until_retired([&bereft]));
    assert!(it.went_at(&bereft.instance) > seconds(3600));
}

#[test]
fn a_claim_that_never_had_a_node_goes_even_if_its_instance_outlasts_the_pass() {
    for is_restarted in [false, true] {
        let (it, (stillborn, _)) =
            given(|world| (world.unjoined("default", HOUR), world.bystander()));
        it.world().settings.shutdown_takes = seconds(120);
        if is_restarted {
            it.watch("janitor", || ());
            it.until(|world| !world.exists(&stillborn.instance));
        }
        it.watch("janitor", || it.until_retired([&stillborn]));
    }
}

#[test]
fn a_group_that_is_marked_shared_midway_is_handed_back_with_its_members() {
    let (it, ids) = given(|world| world.scaling_group("c1", 1));
    let run = it.midway(
        &steps("", &["drain-nodes", "terminate-orphans", "delete-node-groups"]),
        |world| {
            world.share(&ids[0]);
            world.disown(&ids[1]);
        },
    );
    assert!(run.exits(0).lists(&ids[1], Kept));
}

#[test]
fn a_volume_that_one_step_deletes_is_not_called_kept_for_a_step_beside_it() {
    let (it, volume) = given(|world| world.volume("app/data", "Delete"));
    let beside = "[step.sweep]\naction = 'sweep-leftovers'\nafter = ['terminate-orphans']";
    let plan = steps("", &["drain-nodes", "terminate-orphans", "delete-volumes"]) + beside;
    it.world().on("ec2:DeleteVolume", 1, |_, _| Wire::Slow(seconds(5)));
    let run = it.apply(&plan);
    assert!(run.exits(0).lists(&volume, Done) && !run.lists(&volume, Kept));
}

#[test]
fn records_that_await_word_of_their_volume_are_not_called_done() {
    let (it, volume) = given(|world| world.volume("app/data", "Delete"));
    let running = it.begin(&steps("", &["drain-nodes", "terminate-orphans", "delete-volumes"]));
    it.until(|world| !world.exists(&volume));
    it.pass_time(Duration::from_millis(1500));
    assert!(it.interrupt(running).leaves("persistentvolume/pv-data"));
}

#[test]
fn what_is_handed_back_is_not_called_done_at_a_later_pass() {
    let (it, ()) = given(|world| {
        world.settings.operator_runs = false;
        for path in ["app/held", "app/changed"] {
            world.widget(path, "");
            world.patch("Widget", path, &json!({"metadata": {"labels": {"go": "yes"}}}));
        }
        world.on("DELETE widgets/app/changed", 1, |world, call| {
            world.patch("Widget", "app/changed", &json!({"metadata": {"labels": {"go": "no"}}}));
            call.refuse(409, "Conflict")
        });
    });
    let widgets = "delete-resources\nkinds = ['widgets.example.com']\nlabels = 'go=yes'\n\
                   force_finalizers = ['example.com/hold']\nforce_after = '20s'";
    let run = it.apply(&steps("", &[widgets, "drain-nodes", "terminate-orphans"]));
    assert!(run.exits(0).lists("widget/app/changed", Kept) && run.lists("widget/app/held", Done));
}

#[test]
fn a_member_that_leaves_its_group_as_that_is_deleted_is_left_and_named() {
    let (it, ids) = given(|world| world.scaling_group("c1", 2));
    let detached = ids[1].clone();
    it.world().before("autoscaling:DeleteAutoScalingGroup", move |world| {
        world.thing(&detached).host = None;
        strip_tags(world, &detached);
    });
    let run = it.apply(&steps("", &["drain-nodes", "terminate-orphans", "delete-node-groups"]));
    assert!(run.exits(1).leaves(&ids[1]) && it.exists(&ids[1]) && run.lists(&ids[2], Done));
}

#[test]
fn an_interface_that_is_attached_elsewhere_as_it_is_deleted_is_not_called_done() {
    let (it, (leaked, stranger)) = given(|world| {
        let stranger = world.make(Sort::Instance, "", &[]).id.clone();
        world.disown(&stranger);
        (world.leaked_interface("c1"), stranger)
    });
    let id = leaked.clone();
    it.world().on("ec2:DeleteNetworkInterface", 1, move |world, call| {
        world.thing(&id).host = Some(stranger.clone());
        strip_tags(world, &id);
        call.refuse(400, "InvalidNetworkInterface.InUse")
    });
    let run = it.apply("terraform");
    assert!(it.exists(&leaked) && !run.lists(&leaked, Done) && run.says(&leaked));
}

#[test]
fn an_instance_that_is_launched_at_any_read_of_a_last_closing_check_is_retired() {
    let launching_at = |read: usize| {
        let (it, _) = given(World::machine);
        let reads = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&reads);
        it.world().on("ec2:DescribeInstances", ALWAYS, move |world, _| {
            if counted.fetch_add(1, Ordering::Relaxed) == read {
                world.pool_instance("default", 0);
            }
            Wire::Served
        });
        let terminated = it.apply(&retire("", "")).exits(0).terminated();
        (terminated, reads.load(Ordering::Relaxed))
    };
    let (_, reads) = launching_at(usize::MAX);
    for read in reads - 4..reads {
        assert_eq!(launching_at(read).0, 2);
    }
}

#[test]
fn an_interface_that_could_not_be_tagged_is_awaited_while_ec2_shows_it_attached() {
    let (it, (machine, leaked)) = given(|world| {
        world.refuse("ec2:CreateTags", 403, "UnauthorizedOperation");
        let machine = world.machine();
        let leaked = world.interface(&machine.instance);
        (machine, leaked)
    });
    let id = leaked.clone();
    it.world().on("ec2:DescribeNetworkInterfaces", ALWAYS, move |world, _| {
        world.thing(&id).host = (world.now < seconds(60)).then(|| machine.instance.clone());
        Wire::Served
    });
    assert!(it.apply("terraform").exits(0).lists(&leaked, Done));
}
