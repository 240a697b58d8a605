//! Scenarios for saved plans, whose runs delete nothing beyond the approved set.

use super::*;

impl Scenario {
    fn reviewed(&self, plan: &str) -> Command {
        self.review(&Command::new(Verb::Apply, plan)).unwrap()
    }
}

#[test]
fn churn_is_covered() {
    let (it, machine) = given(|world| {
        let machine = world.machine();
        world.pool("empty");
        world.node_group("system");
        world.workload("Deployment", "app/web", &machine, &[]);
        world.with_volume("StatefulSet", "app/db", &machine, "Delete");
        machine
    });
    let saved = it.reviewed("ephemeral");
    let new = {
        let world = &mut *it.world();
        world.workload("Job", "app/migrate", &machine, &[]);
        world.set_owner(("Job", "app/migrate"), ("Deployment", "app/web"));
        world.make(Sort::LaunchTemplate, "karpenter", &[("karpenter.k8s.aws/cluster", "c1")]);
        let new = [world.machine(), world.machine_in("empty"), world.orphan()];
        new.map(|it| [world.interface(&it.instance), it.instance])
    };
    it.run(saved.clone()).exits(0);
    assert!(!new.as_flattened().iter().any(|id| it.exists(id)) && !it.exists(CLUSTER));
    it.run(saved).exits(0).writes_nothing();
}

#[test]
fn anything_else_is_refused_by_name_before_any_write() {
    let changes: [fn(&mut World, &Machine) -> String; 8] = [
        |world, machine| world.with_volume("StatefulSet", "app/new", machine, "Delete"),
        |world, _| world.volume("app/db-1", "Delete"),
        |world, _| world.pool_instance("unheard-of", HOUR),
        |world, _| world.leaked_interface("c1"),
        |world, _| world.balancer("Service", "app/new", "c1")[0].clone(),
        |world, machine| {
            world.erase("Deployment", "app/web");
            world.workload("Deployment", "app/web", machine, &[]);
            "deployment/app/web (the saved plan has an earlier one".to_owned()
        },
        |world, _| {
            world.patch(
                "PersistentVolume",
                "pv-kept",
                &json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}),
            );
            "(the saved plan has it as kept)".to_owned()
        },
        |world, _| {
            world.thing(CLUSTER).created = EPOCH;
            "is a namesake".to_owned()
        },
    ];
    for change in changes {
        let (it, machine) = given(|world| {
            let machine = world.machine();
            world.workload("Deployment", "app/web", &machine, &[]);
            world.volume("app/kept", "Retain");
            machine
        });
        let saved = it.reviewed("ephemeral");
        let name = change(&mut it.world(), &machine);
        let run = it.run(saved);
        assert!(
            run.exits(3).writes_nothing().culprits().contains(&name),
            "{name}: {}",
            run.culprits()
        );
    }
}

#[test]
fn a_database_that_turns_up_later_keeps_its_machine_and_its_cluster() {
    let (it, [host, other]) = given(World::machines);
    let (saved, on) = (it.reviewed("ephemeral"), host.clone());
    it.world().before("PATCH nodepools", move |world| {
        world.with_volume("StatefulSet", "app/new", &on, "Delete");
    });
    let run = it.run(saved);
    assert!(run.exits(1).lists("statefulset/app/new", Blocked) && run.lists(&other.instance, Done));
    assert!(run.reason(&host.instance).contains("statefulset/app/new would go with it"));
    assert!(it.world().runs("new") && it.exists(CLUSTER));
}

#[test]
fn a_machine_of_another_pool_that_turns_up_later_is_blocked() {
    let (it, machine) = given(World::machine);
    let saved = it.reviewed("full");
    it.world().before("ec2:TerminateInstances", |world| drop(world.pool_instance("other", 0)));
    let run = it.run(saved);
    assert!(run.exits(1).lists(&machine.instance, Done) && it.exists(CLUSTER));
    assert_eq!(run.reason(run.ids(Blocked)[0]), "it is not in the saved plan");
}

#[test]
fn what_was_reviewed_as_blocked_stays_even_once_it_could_go() {
    let (it, [protected, other]) = given(World::machines);
    it.world().thing(&protected.instance).is_protected = true;
    let saved = it.reviewed("full");
    let run = it.run(saved.clone());
    assert!(run.exits(1).lists(&other.instance, Done) && !it.world().is_cordoned(&protected));
    it.world().thing(&protected.instance).is_protected = false;
    assert!(it.run(saved).exits(3).says("has it as blocked"));
}

#[test]
fn a_rerun_after_the_cluster_has_gone_still_knows_what_the_review_knew() {
    let (it, [retained, disposable]) = given(|world| {
        let kept = world.volume("app/kept", "Retain");
        world.thing(&kept).tags.insert("CSIVolumeName".to_owned(), "pv-kept".to_owned());
        [kept, world.tagged_volume("c1")]
    });
    let more = "step.leftovers.also = ['volumes', 'snapshots']\ncluster.require_tags.env = 'ci'";
    let saved = it.reviewed(&extending("full", more));
    it.world().on("eks:DeleteCluster", 1, |world, call| {
        world.kill(call.run);
        Wire::ReplyLost
    });
    assert_eq!(it.run(saved.clone()).code(), None);
    let backup = it.world().snapshot("c1");
    let now = it.world().aws_time();
    it.world().thing(&backup).created = now;
    it.world().disown(&backup);
    it.pass_time(seconds(60));
    let rerun = it.run(saved);
    assert!(
        rerun.exits(0).lists(&retained, Kept)
            && rerun.lists(&backup, Kept)
            && !it.exists(&disposable)
    );
}
