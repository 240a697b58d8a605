//! Scenarios for what outlives a cluster, which is removed afterwards, removed on request, or
//! named.

use super::*;

const EVERYTHING: [&str; 5] =
    ["volumes", "snapshots", "log-groups", "dns-records", "oidc-provider"];

fn asking(plan: &str) -> String {
    with_also(&shipped(plan), &EVERYTHING)
}

/// Adds a thing of each kind that `also` can ask for, and returns their ids. The neighbours get
/// twins, which the judge watches.
fn furnish(world: &mut World) -> Vec<String> {
    let of = |cluster| {
        let [balancer, ..] = world.balancer("Service", "app/gone", cluster);
        let record = world.dns_record("app/gone", &balancer, "default");
        [world.remains(cluster).to_vec(), vec![world.tagged_volume(cluster), record]].concat()
    };
    let [ours, ..] = ["c1", "c2", "c1-2"].map(of);
    // Its interval is so long that external-dns never removes a record.
    world.external_dns("kube-system", &base(), 100_000);
    ours
}

#[test]
fn without_also_each_kind_is_named_with_its_command_in_the_preview_and_the_result() {
    let (it, mut ids) = given(furnish);
    ids.extend(it.world().eksctl_stacks("c1"));
    let [_, stranger] = it.world().eksctl_stacks("c1-2");
    for run in [it.preview("full"), it.apply("full")] {
        assert!(!run.exits(0).says(&stranger) && !run.says("/aws/eks/c1-2"));
        for id in &ids {
            assert!(
                run.lists(id, Kept) && run.reason(id).contains("`aws ") && it.exists(id),
                "{id}"
            );
        }
    }
}

#[test]
fn with_also_each_kind_is_previewed_and_all_but_the_records_go_after_the_cluster() {
    let (it, ids) = given(furnish);
    let (preview, run) = (it.preview(&asking("full")), it.apply(&asking("full")));
    let gone_at = it.world().judge.ended[CLUSTER];
    for id in &ids {
        assert!(
            preview.lists(id, Remaining)
                && run.exits(0).lists(id, Done)
                && (it.went_at(id) > gone_at) != id.starts_with("dns/"),
            "{id}"
        );
    }
}

#[test]
fn also_works_long_after_the_cluster_and_warns_that_no_tag_shows_retain() {
    let (it, ids) = given(furnish);
    it.world().finish(CLUSTER);
    assert!(it.preview(&asking("orphans")).warns(&["no tag shows", "Retain"]));
    let run = it.apply(&asking("orphans"));
    assert!(ids.iter().all(|id| run.exits(0).lists(id, Done)));
}

#[test]
fn also_takes_only_the_balancers_records_from_a_cluster_that_the_plan_leaves_standing() {
    let (it, ids) = given(furnish);
    let run = it.apply(&asking("terraform"));
    assert!(
        ids.iter()
            .all(|id| run.exits(0).lists(id, if id.starts_with("dns/") { Done } else { Kept }))
    );
}

#[test]
fn each_word_takes_its_own_kind_and_no_other() {
    for word in EVERYTHING {
        let (it, mut ids) = given(furnish);
        it.apply(&with_also(&shipped("full"), &[word])).exits(0);
        ids.retain(|id| !it.exists(id));
        assert_eq!(
            ids.iter().map(|id| it.world().things[id].sort.request()).collect::<Vec<_>>(),
            [Some(word)]
        );
    }
}

#[test]
fn also_never_takes_a_retained_or_attached_volume_or_a_new_snapshot() {
    let (it, [retained, attached, saved]) = given(|world| {
        let (retained, attached) = (world.volume("app/kept", "Retain"), world.tagged_volume("c1"));
        world.thing(&retained).tags.insert("CSIVolumeName".to_owned(), "v".to_owned());
        let host = world.make(Sort::Instance, "", &[]).id.clone();
        world.thing(&attached).host = Some(host.clone());
        for id in [&host, &attached] {
            world.disown(id);
        }
        // lastout's own `Retain` does not count, and a PersistentVolume is proof without a tag.
        let saved = world.with_volume("StatefulSet", "app/db", &base(), "Delete");
        world.set_owner(("PersistentVolumeClaim", "app/db"), ("StatefulSet", "app/db"));
        world.thing(&saved).tags.clear();
        [retained, attached, saved]
    });
    let mut backup = String::new();
    let run = it.midway(&asking("full"), |world| {
        backup = world.snapshot("c1");
        world.disown(&backup);
        world.erase("PersistentVolume", "pv-kept");
    });
    assert!(
        [retained, attached, backup].iter().all(|id| run.exits(0).lists(id, Kept))
            && run.lists(&saved, Done)
    );
}

#[test]
fn a_record_stays_if_its_balancer_does_or_another_external_dns_owns_it() {
    let (it, records) = given(|world| {
        world.external_dns("kube-system", &base(), 100_000);
        let [[shared, ..], [own, ..]] =
            ["app/a", "app/b"].map(|stack| world.balancer("Service", stack, "c1"));
        let records =
            [world.dns_record("app/a", &shared, "default"), world.dns_record("app/b", &own, "hub")];
        world.at_prompt = Some(Box::new(move |world| {
            for id in [world.things[&shared].uses.clone(), vec![shared]].concat() {
                world.share(&id);
            }
        }));
        records
    });
    for id in &records {
        it.world().disown(id);
    }
    let run = it.run(Command { asks: true, ..Command::new(Verb::Apply, &asking("full")) });
    assert!(records.iter().all(|id| run.exits(0).lists(id, Kept) && it.exists(id)));
}

#[test]
fn an_informational_read_that_fails_is_said_and_fails_only_a_plan_that_asks_for_its_kind() {
    let reads = "logs:|route53:|cloudformation:|iam:ListOpenID|ec2:DescribeSnapshots|ec2:DescribeVpcEndpoints|eks:ListCapabilities";
    for is_denied in [true, false] {
        let cluster = || {
            given(|world| {
                furnish(world);
                world
                    .thing(CLUSTER)
                    .tags
                    .insert("aws:cloudformation:stack-name".to_owned(), "cdk".to_owned());
                world.on(reads, ALWAYS, move |_, call| {
                    if is_denied { call.refuse(403, "AccessDenied") } else { Wire::Reset }
                });
            })
            .0
        };
        let run = cluster().apply("full");
        assert!(
            run.exits(0).warns(&["did not look at log groups"]) && run.lists("stack/cdk", Kept)
        );
        assert!(run.says("did not look at the VPC's endpoints"));
        assert_ne!(cluster().apply(&asking("full")).code(), Some(0));
    }
}

#[test]
fn a_protected_log_group_fails_the_plan_that_asks_for_it() {
    let (it, [group, snapshot, _]) = given(|world| world.remains("c1"));
    it.world().protect(&group);
    let run = it.apply(&asking("full"));
    assert!(
        run.exits(1).reason(&group).contains("deletion protection") && run.lists(&snapshot, Done)
    );
}

#[test]
fn what_eks_and_cilium_leave_goes_unasked() {
    let (it, ids) = given(|world| {
        let of = |cluster| {
            [world.auto_mode_balancer(cluster).to_vec(), vec![world.cilium_interface(cluster)]]
                .concat()
        };
        let [ours, _] = ["c1", "c2"].map(of);
        ours
    });
    let run = it.apply("full");
    assert!(ids.iter().all(|id| run.exits(0).lists(id, Done)));
}

#[test]
fn ekss_group_is_named_with_the_stranger_that_holds_it_and_goes_once_that_has() {
    let (it, [group, stranger]) = given(|world| world.ekss_group("c1"));
    it.world().thing(&stranger).tags.clear();
    it.world().disown(&stranger);
    assert!(it.apply("full").exits(1).reason(&group).contains(&stranger) && !it.exists(CLUSTER));
    it.world().destroy(&stranger);
    assert_eq!(it.apply("full").exits(0).ids(Done), [group]);
}

#[test]
fn ekss_group_goes_after_the_orphans_that_use_it() {
    let (it, [group, interface]) = given(|world| world.ekss_group("c1"));
    let orphan = it.world().orphan();
    it.world().thing(&interface).host = Some(orphan.instance);
    it.world().finish(CLUSTER);
    assert!(
        it.preview("full").lists(&group, Remaining)
            && it.apply("full").exits(0).lists(&group, Done)
    );
}

#[test]
fn what_others_keep_in_the_vpc_is_listed_by_maker_and_fails_nothing() {
    let (it, ids) = given(|world| {
        let others = [
            (Sort::Endpoint, "com.amazonaws.eu-west-1.guardduty-data"),
            (Sort::SecurityGroup, "GuardDutyManagedSecurityGroup-vpc-1"),
            (Sort::Interface, "RDSNetworkInterface"),
            (Sort::SecurityGroup, "default"),
        ];
        let ids = others.map(|(sort, name)| world.make(sort, name, &[]).id.clone());
        for id in &ids {
            world.disown(id);
        }
        world.leaked_interface("c1");
        let elsewhere = world.leaked_interface("c2");
        world.thing(&elsewhere).vpc = "vpc-2";
        ids
    });
    let run = it.apply("full");
    let holders = &run.exits(0).report.as_ref().unwrap().vpc.as_ref().unwrap().holders;
    let listed = holders
        .iter()
        .flat_map(|holder| holder.items.iter().map(|it| (holder.maker.as_str(), &it.id)));
    assert_eq!(
        listed.collect::<Vec<_>>(),
        [("GuardDuty", &ids[0]), ("GuardDuty", &ids[1]), ("RDS", &ids[2])]
    );
}

#[test]
fn karpenters_queue_and_the_storage_behind_any_volume_are_named() {
    let (it, ()) = given(|world| {
        let container = json!({"image": "karpenter/controller", "env": [{"name": "INTERRUPTION_QUEUE", "value": "Karpenter-c1"}]});
        world.workload(
            "Deployment",
            "kube-system/karpenter",
            &base(),
            &[json!({"spec": {"containers": [container]}})],
        );
        world.volume("app/files", "Retain");
        world.settings.csi_runs = false;
        world.patch("PersistentVolume", "pv-files", &json!({"spec": {"csi": {"driver": "efs.csi.aws.com", "volumeHandle": "fs-1::fsap-2"}}}));
    });
    let run = it.apply("full");
    assert!(run.exits(0).reason("queue/Karpenter-c1").contains("aws sqs delete-queue"));
    assert!(run.reason("persistentvolume/pv-files").contains("--access-point-id fsap-2"));
}

#[test]
fn what_the_preview_has_kept_stays_though_somebody_else_deletes_the_cluster() {
    let (it, ids) = given(|world| world.remains("c1"));
    let run = it.midway(&asking("terraform"), |world| world.destroy(CLUSTER));
    assert!(
        ids.iter().all(|id| run.exits(0).lists(id, Kept) && it.exists(id))
            && !run.warns(&["no step for it"])
    );
}

#[test]
fn a_plan_that_ends_before_the_cluster_advises_another_for_what_it_keeps() {
    let (it, _) = given(|world| {
        let machine = world.machine();
        world.with_volume("StatefulSet", "app/db", &machine, "Delete");
        world.remains("c1")
    });
    let run = it.apply("terraform");
    let says = |words| run.items().any(|it| it.reason.contains(words));
    run.exits(0);
    assert!(says("only until Terraform or anybody deletes its claim"), "{}", run.text());
    assert!(says("`lastout apply orphans --cluster arn:aws:eks:"), "{}", run.text());
}
