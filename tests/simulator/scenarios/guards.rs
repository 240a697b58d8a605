//! Scenarios for the guards, which hold from the preview to the last delete, whatever changes.

use super::*;

const AT_MOST_THREE: &str = "[cluster]\nmax_instances = 3";
const ONLY_CI: &str = "[cluster]\nrequire_tags = { env = 'ci' }";

#[test]
fn protection_that_is_switched_on_at_the_prompt_refuses_the_run() {
    let (it, _) = given(World::machine);
    it.at_the_prompt("full", |world| world.protect(CLUSTER)).exits(3).writes_nothing();
}

#[test]
fn a_guard_that_trips_while_pods_are_stopping_saves_every_instance() {
    let changes: [fn(&mut World); 3] = [
        |world| world.protect(CLUSTER),
        |world| world.thing(CLUSTER).tags.clear(),
        |world| world.thing(CLUSTER).created = EPOCH,
    ];
    for (change, words) in
        changes.into_iter().zip(["deletion protection", "require_tags", "a new cluster named c1"])
    {
        let (it, _) = given(World::orphan);
        let run = it.midway(&bare(ONLY_CI, ""), change);
        assert!(run.exits(1).says(words) && run.sent("ec2:").is_empty());
    }
}

#[test]
fn protection_that_is_switched_on_between_two_steps_saves_the_workloads() {
    let (it, ()) = given(|world| {
        let machine = world.machine();
        world.workload("Deployment", "app/web", &machine, &[]);
        world.balancer("Service", "app/gone", "c1");
        world.before("ec2:DeleteSecurityGroup", |world| world.protect(CLUSTER));
    });
    assert_eq!(it.apply("terraform").exits(1).terminated(), 0);
    assert_eq!(it.names("Deployment"), ["app/web"]);
}

#[test]
fn required_tags_stand_as_last_read_once_somebody_else_deletes_the_cluster() {
    let (it, _) = given(World::orphan);
    let run = it.midway(&bare(ONLY_CI, ""), |world| world.destroy(CLUSTER));
    assert_eq!(run.exits(0).terminated(), 2);
    assert!(run.warns(&["going on by AWS alone"]));
}

#[test]
fn machines_that_arrive_at_the_prompt_count_towards_max_instances() {
    let (it, _) = given(World::machines::<2>);
    it.at_the_prompt(&retire(AT_MOST_THREE, ""), |world| drop(world.machines::<6>()))
        .exits(3)
        .writes_nothing();
}

#[test]
fn orphans_that_arrive_during_the_drain_count_towards_max_instances() {
    let (it, _) = given(World::machine);
    let run = it.midway(&retire(AT_MOST_THREE, ""), |world| drop([(); 6].map(|()| world.orphan())));
    assert!(run.exits(1).terminated() <= 2 && run.says("max_instances"));
}

#[test]
fn its_own_machine_refuses_the_run_wherever_that_stands_in_the_queue() {
    let (it, machines) = given(World::machines::<3>);
    for Machine { node, instance, .. } in machines {
        let run = it.run(Command {
            own_node: Some(node),
            ..Command::new(Verb::Apply, &retire("", "max_parallel = 1"))
        });
        assert!(run.exits(3).writes_nothing().culprits().contains(&instance));
    }
}

#[test]
fn its_own_instance_refuses_the_run_once_the_cluster_is_gone() {
    let (it, [own, _]) = given(World::machines);
    it.world().finish(CLUSTER);
    let asset_tag = Some(own.instance.clone());
    let run = it.run(Command { asset_tag, ..Command::new(Verb::Apply, &retire("", "")) });
    assert!(run.exits(3).writes_nothing().culprits().contains(&own.instance));
}

#[test]
fn required_tags_that_cannot_be_checked_refuse_only_if_something_would_go() {
    let (it, ()) = given(|world| world.finish(CLUSTER));
    let by_arn =
        || it.run(Command { is_pinned: true, ..Command::new(Verb::Apply, &retire(ONLY_CI, "")) });
    by_arn().exits(0);
    it.world().orphan();
    assert!(by_arn().exits(3).writes_nothing().says("require_tags"));
}

fn sign_of_life(world: &mut World) {
    world.make(Sort::Instance, "", &[(CLUSTER_TAG, "owned")]).is_ours = false;
}

#[test]
fn a_sign_of_life_that_appears_at_the_prompt_stops_the_run() {
    let (it, _) = given(|world| (world.orphan(), world.finish(CLUSTER)));
    it.at_the_prompt("orphans", sign_of_life).exits(3).writes_nothing();
}

#[test]
fn a_sign_of_life_that_appears_between_two_steps_stops_the_second() {
    let (it, leaked) = given(|world| {
        world.orphan();
        world.finish(CLUSTER);
        world.before("ec2:TerminateInstances", sign_of_life);
        world.leaked_interface("c1")
    });
    it.apply("orphans").exits(1);
    assert!(it.exists(&leaked));
}

#[test]
fn a_second_teardown_does_not_turn_on_a_namesake_in_another_vpc() {
    let (it, ()) = given(|world| {
        world.machine();
        for key in ["Name", V1.pool_label] {
            let namesake =
                world.make(Sort::Instance, "", &[(CLUSTER_TAG, "owned"), (key, "default")]);
            (namesake.vpc, namesake.is_ours) = ("vpc-2", false);
        }
    });
    assert_eq!(it.apply("full").exits(0).terminated(), 1);
    it.apply("full").exits(3).writes_nothing();
}

#[test]
fn a_guard_that_trips_while_a_delete_is_throttled_stops_its_retry() {
    for call in ["ec2:TerminateInstances", "eks:DeleteNodegroup"] {
        let (it, _) = given(|world| (world.machine(), world.node_group("system")));
        it.world().on(call, 1, |world, call| {
            world.protect(CLUSTER);
            call.refuse(503, "RequestLimitExceeded")
        });
        let run = it.apply("full");
        assert!(run.exits(1).says("deletion protection") && run.sent(call).is_empty());
    }
}

#[test]
fn a_group_that_grows_during_the_drain_counts_towards_max_instances() {
    let (it, ids) = given(|world| world.scaling_group("c1", 1));
    let plan = steps(AT_MOST_THREE, &["drain-nodes", "terminate-orphans", "delete-node-groups"]);
    let run = it.midway(&plan, |world| {
        let tags = world.thing(&ids[1]).tags.clone();
        for _ in 0..3 {
            let member = world.make(Sort::Instance, "", &[]);
            (member.tags, member.host) = (tags.clone(), Some(ids[0].clone()));
        }
    });
    assert!(run.exits(1).says("max_instances") && it.exists(&ids[1]));
}

#[test]
fn evidence_for_another_name_or_in_another_vpc_explains_no_sign_of_life() {
    for (name, vpc) in [("c11", "vpc-1"), ("C1", "vpc-1"), ("c1", "vpc-2")] {
        let (it, _) = given(|world| (world.orphan(), world.finish(CLUSTER), sign_of_life(world)));
        let mut world = it.world();
        let group = world.make(Sort::SecurityGroup, "other", &[("aws:eks:cluster-name", name)]);
        (group.vpc, group.is_ours) = (vpc, false);
        world.settings.ignores_filters = true;
        drop(world);
        it.apply("orphans").exits(3).writes_nothing();
    }
}

#[test]
fn a_sign_of_life_that_cannot_be_looked_for_is_not_taken_for_absent() {
    let (it, orphan) = given(|world| {
        world.finish(CLUSTER);
        world.orphan()
    });
    it.world().on("ec2:TerminateInstances", 1, |world, call| {
        sign_of_life(world);
        world.on("ec2:DescribeInstances", 2, |_, _| Wire::Reset);
        call.refuse(503, "RequestLimitExceeded")
    });
    it.apply("orphans").exits(1);
    assert!(it.exists(&orphan.instance));
}
