//! Scenarios in which use outranks tags, and deleting a container is deleting its contents.

use super::*;

#[test]
fn whatever_a_neighbour_uses_stays_and_is_named_in_every_kind_of_plan() {
    for (plan, is_gone) in
        [("full", false), ("terraform", false), ("full", true), ("orphans", true)]
    {
        let (it, ids) = given(|world| {
            let classic = vec![world.misnamed_classic_balancer()];
            [
                world.misnamed_balancer().to_vec(),
                classic,
                world.borrowed_launch_resources().to_vec(),
            ]
            .concat()
        });
        if is_gone {
            it.world().finish(CLUSTER);
        }
        for run in [it.preview(plan), it.apply(plan)] {
            for id in &ids {
                assert!(
                    run.exits(0).lists(id, Kept)
                        && run.reason(id).contains("it is used by")
                        && it.exists(id),
                    "{id}"
                );
            }
        }
    }
}

#[test]
fn a_target_is_traced_from_its_address_to_its_instance() {
    for is_the_neighbours in [true, false] {
        let (it, ids) = given(|world| {
            let node = if is_the_neighbours {
                world.neighbours_node()
            } else {
                world.node_group("system")
            };
            let (interface, ids) =
                (world.interface(&node), world.balancer("Service", "app/web", "c1"));
            world.thing(&interface).tags.insert("model/address".to_owned(), "10.0.0.7".to_owned());
            world.thing(&ids[1]).targets.push("10.0.0.7".to_owned());
            for id in ids.iter().filter(|_| is_the_neighbours) {
                world.disown(id);
            }
            ids
        });
        let run = it.apply("terraform");
        assert!(
            ids.iter()
                .all(|id| run.exits(0).lists(id, if is_the_neighbours { Kept } else { Done }))
        );
    }
}

#[test]
fn a_healthy_target_that_nothing_explains_is_waited_on_unless_the_clusters_object_vouches_for_it() {
    for has_an_object in [true, false] {
        let (it, [balancer, group, _]) = given(|world| {
            if has_an_object {
                world.exposed("Service", "app/web")
            } else {
                world.balancer("Service", "app/web", "c1")
            }
        });
        let machine = it.world().machine();
        it.world().thing(&group).targets.push("10.0.9.9".to_owned());
        let run = it.apply(&extending("terraform", "defaults.timeout = '1m'"));
        assert!(
            run.exits((!has_an_object).into()).lists(&machine.instance, Done)
                && it.exists(&balancer) != has_an_object
        );
    }
}

#[test]
fn a_service_stays_if_its_balancer_serves_a_neighbour_too() {
    let (it, ids) = given(|world| {
        world.settings.balancer_controller_runs = true;
        world.exposed("Service", "app/web")
    });
    let group = ids[1].clone();
    let run = it.at_the_prompt("terraform", move |world| {
        let node = world.neighbours_node();
        world.thing(&group).targets.push(node);
        world.judge.untouchable.insert("service/app/web".to_owned());
        for id in world
            .alive()
            .filter(|it| it.tag("service.k8s.aws/stack") == "app/web")
            .map(|it| it.id.clone())
            .collect::<Vec<_>>()
        {
            world.disown(&id);
        }
    });
    assert!(run.exits(0).lists("service/app/web", Kept) && ids.iter().all(|id| it.exists(id)));
}

#[test]
fn a_node_without_any_tag_is_no_stranger() {
    let (it, [balancer, group, _]) = given(|world| world.balancer("Service", "app/web", "c1"));
    let instance = it.world().make(Sort::Instance, "", &[]).id.clone();
    it.world().disown(&instance);
    it.world().foreign_node("by-hand", &instance);
    it.world().thing(&group).targets.push(instance);
    assert!(it.apply("terraform").exits(0).lists(&balancer, Done));
}

#[test]
fn a_volume_that_a_neighbour_has_had_attached_stays_when_it_detaches() {
    let (it, volume) = given(World::migrated_volume);
    let id = volume.clone();
    it.world().before("PATCH nodepools", move |world| world.thing(&id).host = None);
    let run = it.apply(&asking_for("ephemeral", &["volumes"]));
    assert!(run.exits(0).reason(&volume).contains("of cluster c2") && it.exists(&volume));
}

#[test]
fn a_rerun_knows_that_a_neighbour_has_had_a_volume_attached() {
    for last_call in ["ec2:TerminateInstances", "eks:DeleteCluster"] {
        let (it, volume) = given(World::migrated_volume);
        it.world().machine();
        it.world().kill_at(last_call);
        let plan = asking_for("ephemeral", &["volumes", "retained"]);
        assert_eq!(it.apply(&plan).code(), None);
        it.world().thing(&volume).host = None;
        it.pass_time(seconds(10));
        it.apply(&plan).exits(0);
        assert!(it.exists(&volume));
    }
}

#[test]
fn a_node_class_stays_if_karpenter_would_delete_a_neighbours_profile_with_it() {
    for (plan, iam_fails) in [("terraform", false), ("full", false), ("terraform", true)] {
        let (it, [profile, _]) = given(World::borrowed_launch_resources);
        it.world().settings.karpenter_runs = true;
        let run = it.at_the_prompt(plan, move |world| {
            if iam_fails {
                world.refuse("iam:", 403, "AccessDenied");
            }
        });
        assert!(run.exits(iam_fails.into()).reason("ec2nodeclass/default").contains(&profile));
        it.pass_time(seconds(30));
        assert!(it.exists(&profile));
    }
}

#[test]
fn a_living_karpenter_gets_no_node_class_to_delete_while_its_profiles_users_are_unknown() {
    for (plan, denied) in
        [("terraform", "iam:"), ("full", "iam:ListInstanceProfiles"), ("full", "iam:GetInstance")]
    {
        let (it, [profile, _]) = given(World::borrowed_launch_resources);
        it.world().settings.karpenter_runs = true;
        it.world().refuse(denied, 403, "AccessDenied");
        it.apply(plan).exits(1);
        it.pass_time(seconds(30));
        assert!(it.exists(&profile) && it.exists(CLUSTER) == (plan != "full"), "{plan} {denied}");
    }
}

#[test]
fn a_provider_stays_if_a_living_cluster_has_its_issuer() {
    let (it, [.., provider]) = given(|world| world.remains("c2"));
    it.world()
        .thing(&provider)
        .tags
        .insert("alpha.eksctl.io/cluster-name".to_owned(), "c1".to_owned());
    it.world().finish(CLUSTER);
    assert!(
        it.apply(&asking_for("orphans", &["oidc-provider"]))
            .exits(0)
            .reason(&provider)
            .contains("cluster c2")
    );
}

#[test]
fn a_group_stays_if_one_of_its_members_must() {
    let holds: [fn(&mut World, &str); 3] = [
        World::protect,
        |world, member| {
            world.protect(member);
            world.thing(member).tags.insert(STOP_PROTECTION.to_owned(), String::new());
        },
        World::share,
    ];
    for (hold, is_managed) in holds.into_iter().flat_map(|hold| [(hold, true), (hold, false)]) {
        let (it, (group, member)) = given(|world| {
            let ids = if is_managed {
                vec!["node-group/system".to_owned(), world.node_group("system")]
            } else {
                world.scaling_group("c1", 1)
            };
            hold(world, &ids[1]);
            (ids[0].clone(), ids[1].clone())
        });
        let other = it.world().scaling_group("c1", 1).remove(1);
        for run in [it.preview("full"), it.apply("full")] {
            assert!(run.lists(&group, Blocked) && run.reason(&group).contains(&member));
        }
        assert!(it.exists(&member) && !it.exists(&other));
    }
}

#[test]
fn a_protected_member_is_not_terminated_through_its_group() {
    let (it, member) = given(|world| {
        let instance = world.scaling_group("c1", 1).remove(1);
        let member = world.member("worker", &instance);
        world.sicken(&member);
        world.protect(&instance);
        member
    });
    let run = it.apply(&drain(&format!("{DEADLOCK}, owner = 'any'"), "max_unhealthy = 9"));
    assert!(run.exits(1).reason(&member.instance).contains("termination protection"));
    assert!(run.writes.iter().all(|it| !it.name.starts_with("autoscaling:")));
}

#[test]
fn an_instance_stays_if_ec2_would_delete_a_kept_volume_with_it() {
    let (it, ([host, other], volume)) =
        given(|world| (world.machines(), world.volume("app/data", "Retain")));
    it.world().thing(&volume).host = Some(host.instance.clone());
    it.world().thing(&volume).tags.insert(DELETE_ON_TERMINATION.to_owned(), String::new());
    for run in [it.preview("full"), it.apply("full")] {
        assert!(run.lists(&host.instance, Blocked) && run.reason(&host.instance).contains(&volume));
    }
    assert!(it.exists(&volume) && !it.exists(&other.instance));
}

#[test]
fn data_on_a_nodes_own_disk_is_listed_as_destroyed() {
    for plan in [shipped("full"), drain("pools = ['default']", "")] {
        let (it, machine) = given(World::machine);
        it.world().label(&machine, "kubernetes.io/hostname", "host-1");
        let pin = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["host-1"]});
        let spec = json!({"persistentVolumeReclaimPolicy": "Retain", "local": {"path": "/mnt"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [pin]}]}}});
        it.world().settings.csi_runs = false;
        it.world().create("PersistentVolume", "scratch", &json!({"spec": spec}));
        let preview = it.preview(&plan);
        assert!(preview.items().any(|item| item.id == "persistentvolume/scratch"
            && item.data
            && item.status == Remaining));
        assert!(!it.apply(&plan).exits(0).lists("persistentvolume/scratch", Kept));
    }
}

#[test]
fn an_opt_out_holds_a_silent_node_until_it_is_forced_or_its_instance_has_stopped() {
    for (keys, is_deleted, stays) in
        [("", false, true), ("", true, true), ("force_after = '30s'", false, false)]
    {
        let (it, machine) = given(World::machine);
        it.world().pod("app/job", &machine, &[annotated(V1.pod_opt_out)]);
        it.world().silence(&machine, 2400);
        if is_deleted {
            it.world().delete("Pod", "app/job");
        }
        let run = it.apply(&drain(
            "conditions = ['Ready=Unknown,30m']",
            &format!("max_unhealthy = 9\ntimeout = '5m'\n{keys}"),
        ));
        assert_eq!((it.exists(&machine.instance), run.code()), (stays, Some(stays.into())));
    }
}

#[test]
fn a_live_plan_never_takes_a_failed_clusters_machines_for_orphans() {
    for answers in [true, false] {
        let (it, machine) = given(World::bystander);
        it.world().thing(CLUSTER).tags.insert(FAILURE.to_owned(), String::new());
        if !answers {
            it.world().refuse("LIST", 503, "ServiceUnavailable");
        }
        it.apply("janitor").exits((!answers).into()).writes_nothing();
        assert!(it.exists(&machine.instance));
    }
}

#[test]
fn stop_protection_shows_in_the_preview() {
    let (it, machine) = given(World::machine);
    it.world().protect(&machine.instance);
    it.world().thing(&machine.instance).tags.insert(STOP_PROTECTION.to_owned(), String::new());
    assert!(it.preview("full").reason(&machine.instance).contains("--no-disable-api-stop"));
}

#[test]
fn watch_writes_nothing_once_the_cluster_has_lost_a_required_tag() {
    let (it, [first, second]) = given(World::machines);
    let plan = drain(DEADLOCK, "max_unhealthy = 9\n[cluster]\nrequire_tags = { env = 'ci' }");
    it.watch(&plan, || {
        it.world().sicken(&first);
        it.until_retired([&first]);
        it.world().thing(CLUSTER).tags.clear();
        it.world().sicken(&second);
    });
    assert!(!it.world().is_cordoned(&second));
}
