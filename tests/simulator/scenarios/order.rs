//! Scenarios for the order of the steps: nothing deadlocks, or waits for what AWS will never allow.

use super::*;

#[test]
fn a_node_group_that_fails_on_a_leaked_interface_is_freed_and_deleted_in_the_same_run() {
    let (it, member) = given(|world| world.node_group("system"));
    // Too late to be given the cluster's name.
    it.world()
        .before("eks:DeleteNodegroup", move |world| drop(world.leak_at_death(&member, "system")));
    assert_eq!(it.apply("full").exits(0).sent("eks:DeleteNodegroup").len(), 2);
}

#[test]
fn a_node_group_whose_earlier_deletion_fails_during_the_run_gets_a_try_of_its_own() {
    let (it, (group, holder)) = given(|world| {
        world.node_group("system");
        let group = world.alive().find(|it| it.sort == Sort::NodeGroup).unwrap().id.clone();
        let holder = world.leaked_interface("c2");
        world.thing(&holder).uses.push(group.clone());
        (group, holder)
    });
    it.world().settings.eks_takes = seconds(40);
    it.world().destroy(&group);
    it.world().before("eks:DeleteNodegroup", move |world| world.finish(&holder));
    assert_eq!(it.apply("full").exits(0).sent("eks:DeleteNodegroup").len(), 1);
}

#[test]
fn a_node_group_that_fails_on_a_strangers_interface_is_blocked_with_it() {
    let (it, stranger) = given(|world| {
        world.node_group("system");
        world.leak_at_death("i-0stranger", "system")
    });
    it.world().thing(&stranger).host = None;
    it.world().disown(&stranger);
    assert!(it.apply("full").exits(1).reason("node-group/system").contains(&stranger));
}

#[test]
fn a_volume_that_a_node_group_holds_goes_after_that_and_before_the_cluster() {
    let (it, volume) = given(|world| {
        let member = world.node_group("system");
        let host = world.foreign_node("system", &member);
        world.with_volume("StatefulSet", "kube-system/db", &host, "Delete")
    });
    assert!(it.apply("ephemeral").exits(0).lists(&volume, Done));
    assert!((it.went_at("node-group/system")..it.went_at(CLUSTER)).contains(&it.went_at(&volume)));
}

#[test]
fn a_capability_goes_just_before_the_cluster_and_only_if_that_can_go() {
    let (it, _) = given(|world| {
        (world.make(Sort::Capability, "argo", &[]).id.clone(), world.node_group("system"))
    });
    assert!(
        it.apply(&bare("", "")).exits(1).leaves("capability/argo") && it.exists("capability/argo")
    );
    assert!(it.apply("full").exits(0).lists("capability/argo", Done));
}

#[test]
fn a_balancer_behind_an_endpoint_service_is_blocked_at_once() {
    for can_see_it in [true, false] {
        let (it, [balancer, ..]) = given(|world| world.balancer("Service", "app/web", "c1"));
        let service = it.world().make(Sort::EndpointService, "", &[]).id.clone();
        it.world().thing(&service).uses.push(balancer.clone());
        if !can_see_it {
            it.world().refuse("ec2:DescribeVpcEndpointService", 403, "UnauthorizedOperation");
        }
        let run = it.apply("terraform");
        assert!(run.exits(1).reason(&balancer).contains(if can_see_it {
            &service
        } else {
            "ec2:DescribeVpcEndpointService"
        }));
        assert!(it.world().now < seconds(60));
    }
}
