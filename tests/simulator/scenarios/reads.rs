//! Scenarios in which a read fails. A read is required or informational, and a required one that
//! fails blocks what rests on it, and only that.

use super::*;

#[test]
fn a_kind_that_cannot_be_listed_fails_the_run_and_holds_up_nothing_else() {
    let reads = [
        "iam:ListInstanceProfiles",
        "iam:GetInstanceProfile",
        "ec2:DescribeLaunchTemplates",
        "elasticloadbalancing:DescribeLoadBalancers",
        "autoscaling:DescribeAutoScalingGroups",
        "ec2:DescribeVolumes",
    ];
    for read in reads {
        let (it, machine) = given(World::machine);
        it.world().launch_resources("c1");
        it.world().node_group("system");
        it.world().refuse(read, 403, "AccessDenied");
        assert_eq!(
            it.preview("full").code(),
            Some((read != "ec2:DescribeVolumes").into()),
            "{read}"
        );
        let run = it.apply("full");
        assert!(run.exits(1).culprits().contains(read) && run.says("lastout iam-policy"), "{read}");
        assert!(!it.exists(&machine.instance) && !it.exists(CLUSTER), "{read}");
    }
}

#[test]
fn objects_that_cannot_be_listed_are_gone_once_their_cluster_is() {
    for (read, plan, code) in [
        ("LIST cronjobs", "full", 0),
        ("LIST configmaps", "full", 0),
        ("LIST cronjobs", "terraform", 1),
    ] {
        let (it, machine) = given(World::machine);
        it.world().workload("Deployment", "app/web", &machine, &[]);
        it.world().refuse(read, 403, "Forbidden");
        let run = it.apply(plan);
        assert!(
            run.exits(code).lists("deployment/app/web", Done) && run.lists(&machine.instance, Done),
            "{read}"
        );
    }
}

#[test]
fn the_guards_and_the_join_of_machines_still_stop_a_run_before_its_first_write() {
    let counted = extending("full", "cluster.max_instances = 9");
    for (read, plan) in [
        ("ec2:DescribeInstances", "full"),
        ("LIST nodeclaims", "full"),
        ("eks:ListNodegroups", &counted),
    ] {
        let (it, _) = given(World::machine);
        it.world().refuse(read, 403, "AccessDenied");
        it.apply(plan).exits(1).writes_nothing();
    }
}

#[test]
fn a_delete_is_blocked_if_an_unlisted_kind_may_tie_it_to_a_protected_balancer() {
    for owned in ["Service", "Gateway"] {
        let (it, (machine, balancer)) = given(|world| {
            let (machine, [balancer, ..]) = (world.machine(), world.exposed("Service", "app/web"));
            world.define("Gateway", "v1");
            world.workload("Deployment", "app/owner", &machine, &[]);
            if owned == "Gateway" {
                world.erase("Service", "app/web");
                world.create("Gateway", "app/web", &json!({}));
                let tags = &mut world.thing(&balancer).tags;
                tags.retain(|key, _| !key.ends_with("/stack"));
                tags.insert("gateway.k8s.aws.nlb/stack".to_owned(), "app/web".to_owned());
            }
            world.set_owner((owned, "app/web"), ("Deployment", "app/owner"));
            world.protect(&balancer);
            world.refuse("LIST gateways", 403, "Forbidden");
            (machine, balancer)
        });
        let run = it.apply("terraform");
        assert!(
            run.exits(1).lists("deployment/app/owner", Blocked)
                && run.lists(&machine.instance, Done)
        );
        assert!(it.names(owned) == ["app/web"] && it.exists(&balancer));
    }
}

#[test]
fn a_delete_is_blocked_if_an_unlisted_owner_may_tie_it_to_a_protected_balancer() {
    let (it, ()) = given(|world| {
        let [balancer, ..] = world.exposed("Service", "app/web");
        world.protect(&balancer);
        world.widget("app/between", "");
        world.workload("Deployment", "app/owner", &base(), &[]);
        world.set_owner(("Service", "app/web"), ("Widget", "app/between"));
        world.set_owner(("Widget", "app/between"), ("Deployment", "app/owner"));
        world.refuse("LIST widgets", 403, "Forbidden");
    });
    assert!(
        it.apply("terraform").exits(1).lists("deployment/app/owner", Blocked)
            && it.names("Widget").len() == 1
    );
}

#[test]
fn unlisted_volumes_keep_what_may_take_data_along_and_no_other_machine() {
    let (it, [database, plain]) = given(World::machines);
    it.world().with_volume("StatefulSet", "app/db", &database, "Delete");
    it.world().refuse("LIST persistentvolumes", 403, "Forbidden");
    let run = it.apply("full");
    assert!(
        run.exits(1).lists("statefulset/app/db", Blocked) && run.lists(&database.instance, Blocked)
    );
    assert!(run.lists(&plain.instance, Done) && it.world().runs("db"));
}

#[test]
fn thaw_leaves_a_volume_saved_if_it_cannot_list_a_custom_kind() {
    let (it, _) = given(|world| {
        world.define("Widget", "v1");
        world.with_volume("StatefulSet", "app/db", &base(), "Retain")
    });
    it.world().patch(
        "PersistentVolume",
        "pv-db",
        &json!({"metadata": {"annotations": {"lastout.sh/reclaim-policy": "Delete"}}}),
    );
    it.world().refuse("LIST widgets", 403, "Forbidden");
    it.thaw().exits(0).writes_nothing();
    it.world().hooks.clear();
    assert_eq!(it.thaw().exits(0).sent("PATCH persistentvolumes").len(), 1);
}

#[test]
fn a_slow_or_denied_read_of_endpoint_services_is_not_taken_for_none() {
    for is_slow in [true, false] {
        let (it, [balancer, ..]) = given(|world| world.exposed("Service", "app/web"));
        let service = it.world().make(Sort::EndpointService, "", &[]).id.clone();
        it.world().thing(&service).uses.push(balancer);
        it.world().on("ec2:DescribeVpcEndpointService", ALWAYS, move |_, call| {
            if is_slow {
                Wire::Slow(seconds(12))
            } else {
                call.refuse(403, "UnauthorizedOperation")
            }
        });
        assert!(it.apply("terraform").exits(1).sent("DELETE services").is_empty());
    }
}

#[test]
fn a_service_that_only_informs_delays_no_write() {
    let (it, _) = given(World::machine);
    it.world().on("cloudformation:", ALWAYS, |_, _| Wire::Unanswered);
    let run = it.apply("full");
    assert!(
        run.exits(0).writes[0].at < seconds(3)
            && run.summary().contains("Not looked at: CloudFormation stacks")
    );
}

#[test]
fn a_denied_termination_takes_a_few_calls_and_a_partly_denied_one_spares_no_other() {
    let (it, _) = given(|world| (0..500).map(|_| world.orphan()).count());
    it.world().refuse("ec2:TerminateInstances", 403, "UnauthorizedOperation");
    let run = it.apply("orphans");
    assert!(
        run.exits(1).ids(Blocked).len() == 500 && run.writes.len() < 20,
        "{}",
        run.writes.len()
    );

    let (it, machines) = given(World::machines::<8>);
    let denied = machines[7].instance.clone();
    it.world().on("ec2:TerminateInstances", ALWAYS, move |_, call| match &call.request {
        Request::Aws(request) if request.values("InstanceId").any(|id| id == denied) => {
            call.refuse(403, "UnauthorizedOperation")
        }
        _ => Wire::Served,
    });
    assert_eq!(it.apply("full").exits(1).terminated(), 7);
}
