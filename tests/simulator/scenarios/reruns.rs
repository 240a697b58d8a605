//! Scenarios in which a rerun must know what the first run knew.

use super::*;

const BACKUP: &str =
    "step.backup = { action = 'run', before = ['balancers'], command = ['backup'] }";

impl Scenario {
    /// Kills a run at this call, and runs it again a minute later.
    fn cut_at(&self, call: &str, plan: &str) -> Ended {
        self.world().kill_at(call);
        assert_eq!(self.apply(plan).code(), None);
        self.pass_time(seconds(60));
        self.apply(plan)
    }
}

fn with_retained() -> (Scenario, [String; 2], [String; 2]) {
    let (it, [retained, disposable]) = given(|world| {
        world.machine();
        ["Retain", "Delete"].map(|policy| {
            [
                world.volume(&format!("app/{}", policy.to_lowercase()), policy),
                world.snapshot_under(policy),
            ]
        })
    });
    (it, retained, disposable)
}

#[test]
fn what_was_under_retain_outlives_a_rerun_until_also_asks_for_that_too() {
    let (it, retained, disposable) = with_retained();
    let rerun = it.cut_at("eks:DeleteCluster", &asking_for("full", &["volumes", "snapshots"]));
    assert!(
        retained
            .iter()
            .all(|id| rerun.exits(0).reason(id).contains("lastout.sh/keep") && it.exists(id))
    );
    assert!(disposable.iter().all(|id| !it.exists(id)));

    it.apply(&asking_for("orphans", &["retained"])).exits(0).writes_nothing();
    let asked = it.apply(&asking_for("orphans", &["volumes", "snapshots", "retained"]));
    assert!(retained.iter().all(|id| asked.exits(0).lists(id, Done)));
}

#[test]
fn any_teardown_passes_retain_on_however_early_it_ends() {
    for is_cut_off in [false, true] {
        let (it, retained, _) = with_retained();
        if is_cut_off {
            it.world().kill_at("PATCH nodes");
        }
        it.apply("terraform");
        it.world().finish(CLUSTER);
        let later = it.apply(&asking_for("orphans", &["volumes", "snapshots"]));
        assert!(retained.iter().all(|id| later.exits(0).lists(id, Kept) && it.exists(id)));
    }
}

#[test]
fn a_tag_that_cannot_be_written_keeps_the_cluster_and_nothing_else() {
    let (it, [volume, _], _) = with_retained();
    it.world().node_group("system");
    it.world().refuse("ec2:CreateTags", 403, "UnauthorizedOperation");
    let run = it.apply("full");
    assert!(
        run.exits(1).culprits().contains(&format!("tag/{volume}"))
            && run.says("lastout iam-policy")
    );
    assert!(it.exists(CLUSTER) && run.terminated() == 2);
}

#[test]
fn a_users_own_tag_keeps_any_kind() {
    let (it, ids) = given(|world| {
        let [logs, snapshot, provider] = world.remains("c1");
        let ids = [
            logs,
            snapshot,
            provider,
            world.volume("app/data", "Delete"),
            world.leaked_interface("c1"),
        ];
        for id in &ids {
            world.thing(id).tags.insert("lastout.sh/keep".to_owned(), String::new());
            world.disown(id);
        }
        ids
    });
    let run = it
        .apply(&asking_for("ephemeral", &["volumes", "snapshots", "log-groups", "oidc-provider"]));
    assert!(ids.iter().all(|id| run.exits(0).lists(id, Kept) && it.exists(id)));
}

#[test]
fn a_proof_that_goes_with_the_cluster_is_written_on_the_thing_first() {
    let (it, ids) = given(|world| {
        let ids = [world.volume("app/data", "Delete"), world.remains("c1")[2].clone()];
        for id in &ids {
            world.thing(id).tags.clear();
        }
        ids
    });
    let rerun = it.cut_at("eks:DeleteCluster", &asking_for("full", &["volumes", "oidc-provider"]));
    assert!(ids.iter().all(|id| rerun.exits(0).lists(id, Done)));
}

#[test]
fn a_rerun_takes_what_the_first_run_had_checked_the_required_tags_for() {
    let (it, [logs, ..]) = given(|world| world.remains("c1"));
    let plan =
        extending("full", "step.leftovers.also = ['log-groups']\ncluster.require_tags.env = 'ci'");
    assert!(it.cut_at("eks:DeleteCluster", &plan).exits(0).lists(&logs, Done));
}

fn with_a_record(controller_runs: bool) -> (Scenario, String) {
    given(|world| {
        world.machine();
        world.settings.balancer_controller_runs = controller_runs;
        world.external_dns("kube-system", &base(), 100_000);
        let [balancer, ..] = world.exposed("Service", "app/web");
        world.dns_record("app/web", &balancer, "default")
    })
}

#[test]
fn a_dns_record_goes_before_its_balancer_whoever_deletes_that() {
    for (plan, controller_runs) in [("full", true), ("full", false), ("terraform", true)] {
        let (it, record) = with_a_record(controller_runs);
        it.cut_at("PATCH nodes", &asking_for(plan, &["dns-records"])).exits(0);
        assert!(!it.exists(&record));
    }
}

#[test]
fn a_balancer_stays_while_its_records_cannot_be_read_or_deleted() {
    for denied in ["route53:List", "route53:Change"] {
        let (it, record) = with_a_record(true);
        it.world().refuse(denied, 403, "AccessDenied");
        let run = it.apply(&asking_for("full", &["dns-records"]));
        assert!(run.exits(1).terminated() == 1 && it.names("Service") == ["app/web"]);
        it.world().hooks.clear();
        assert!(it.apply(&asking_for("full", &["dns-records"])).exits(0).lists(&record, Done));
    }
}

#[test]
fn a_rerun_beside_a_living_namesake_takes_what_the_first_run_has_released() {
    let (it, (volume, theirs)) = given(|world| {
        let control_plane =
            world.make(Sort::Instance, "", &[(CLUSTER_TAG, "owned"), ("k8s.io/role/master", "1")]);
        (control_plane.vpc, control_plane.is_ours) = ("vpc-2", false);
        let theirs = control_plane.id.clone();
        let volume = world.volume("app/data", "Delete");
        world.thing(&volume).tags.clear();
        (volume, theirs)
    });
    let plan = asking_for("full", &["volumes"]);
    it.world().kill_at("eks:DeleteCluster");
    assert_eq!(it.apply(&plan).code(), None);
    it.until(|world| !world.exists(CLUSTER));
    it.run(Command { is_pinned: true, ..Command::new(Verb::Apply, &plan) }).exits(0);
    assert!(!it.exists(&volume) && it.exists(&theirs));
}

#[test]
fn data_that_may_be_a_namesakes_or_the_clusters_is_not_called_clean() {
    let (it, snapshot) = given(|world| {
        let control_plane =
            world.make(Sort::Instance, "", &[(CLUSTER_TAG, "owned"), ("k8s.io/role/master", "1")]);
        (control_plane.vpc, control_plane.is_ours) = ("vpc-2", false);
        world.snapshot("c1")
    });
    let plan = asking_for("full", &["snapshots"]);
    it.world().kill_at("eks:DeleteCluster");
    assert_eq!(it.apply(&plan).code(), None);
    it.until(|world| !world.exists(CLUSTER));
    let run = it.run(Command { is_pinned: true, ..Command::new(Verb::Apply, &plan) });
    let summary = run.exits(0).summary();
    assert!(!summary.contains("Clean") && summary.contains(&snapshot), "{summary}");
}

#[test]
fn a_backup_made_within_a_second_of_the_start_outlives_a_rerun() {
    let plan = asking_for("full", &["snapshots"]);
    for delay in (0..1000).step_by(200).map(Duration::from_millis) {
        let (it, _) = given(World::machine);
        it.pass_time(seconds(10) + delay);
        it.world().before("PATCH nodepools", World::back_up);
        it.cut_at("ec2:TerminateInstances", &plan).exits(0);
        assert!(it.world().alive().any(|it| it.sort == Sort::Snapshot));
    }
}

#[test]
fn also_is_advised_for_a_record_only_while_it_can_still_work() {
    let (it, record) = with_a_record(true);
    assert!(it.preview("full").reason(&record).contains("dns-records"));
    let run = it.apply("full");
    assert!(
        !run.exits(0).reason(&record).contains("also") && run.reason(&record).contains("DELETE")
    );
}

#[test]
fn the_cluster_stays_while_only_its_service_leads_to_a_balancer() {
    let (it, balancer) = given(|world| world.exposed_under_another_name("app/web"));
    for run in [it.apply("full"), it.apply("full")] {
        assert!(run.exits(1).reason(CLUSTER).contains(&balancer) && it.exists(CLUSTER));
    }
    it.world().destroy(&balancer);
    it.apply("full").exits(0);
}

#[test]
fn the_cluster_stays_while_only_its_records_show_that_a_volume_may_go() {
    let (it, volume) = given(|world| world.volume("app/data", "Delete"));
    it.world().refuse("ec2:DeleteVolume", 403, "UnauthorizedOperation");
    let run = it.apply(&extending("ephemeral", "step.volumes.on_failure = 'continue'"));
    assert!(run.exits(1).reason(CLUSTER).contains(&volume) && it.exists(CLUSTER));
}

#[test]
fn a_backup_is_skipped_once_the_cluster_is_going_and_its_data_goes_if_it_was_made() {
    let plan =
        extending("full", &format!("{BACKUP}\nstep.leftovers.also = ['volumes', 'log-groups']"));
    let furnish = |world: &mut World| [world.tagged_volume("c1"), world.remains("c1")[0].clone()];

    let (it, data) = given(furnish);
    let rerun = it.cut_at("eks:DeleteCluster", &plan);
    assert!(data.iter().all(|id| rerun.exits(0).lists(id, Done)) && it.world().programs.len() == 1);

    let (it, data) = given(furnish);
    it.world().finish(CLUSTER);
    for run in [it.preview(&plan), it.apply(&plan)] {
        assert!(
            data.iter().all(|id| run.exits(0).lists(id, Kept) && it.exists(id))
                && run.warns(&["skipped"])
        );
    }
}

#[test]
fn a_teardowns_own_backup_outlives_its_reruns() {
    let plan =
        extending("full", &format!("{BACKUP}\nstep.leftovers.also = ['snapshots', 'retained']"));
    for call in ["PATCH nodes", "DELETE nodepools", "eks:DeleteCluster"] {
        let (it, old) = given(|world| (world.machine(), world.snapshot("c1")).1);
        it.pass_time(seconds(5));
        assert!(it.cut_at(call, &plan).exits(0).lists(&old, Done));
        let backups = it.world().alive().filter(|it| it.sort == Sort::Snapshot).count();
        assert_eq!(backups, it.world().programs.len(), "{call}");
    }
}

#[test]
fn a_saved_plan_covers_the_last_records_of_a_new_machine() {
    let (it, _) = given(World::machine);
    let saved = it.review(&Command::new(Verb::Apply, "terraform")).unwrap();
    let new = it.world().machine();
    it.world().on("DELETE nodes", ALWAYS, move |world, call| {
        if call.name.ends_with(&new.node) && world.get("Pod", "kube-system/late").is_none() {
            world.pod("kube-system/late", &new, &[tolerant()]);
        }
        Wire::Served
    });
    it.run(saved).exits(0);
    assert_eq!(it.names("Pod"), [""; 0]);
}

#[test]
fn a_saved_plan_covers_new_jobs_of_an_owner_that_was_there_at_the_review() {
    for is_old in [true, false] {
        let (it, _) = given(World::machine);
        let scaler = |world: &mut World| {
            world.define("Widget", "v1");
            world.create("Widget", "app/scaler", &json!({}));
        };
        if is_old {
            scaler(&mut it.world());
        }
        it.pass_time(seconds(5));
        let saved = it.review(&Command::new(Verb::Apply, "terraform")).unwrap();
        it.pass_time(seconds(5));
        if !is_old {
            scaler(&mut it.world());
        }
        it.world().workload("Job", "app/next", &base(), &[]);
        it.world().set_owner(("Job", "app/next"), ("Widget", "app/scaler"));
        it.run(saved).exits(if is_old { 0 } else { 3 });
    }
}

#[test]
fn a_saved_plan_without_a_sweep_shows_the_interfaces_that_a_node_group_may_fail_on() {
    let (it, leaked) = given(|world| {
        let member = world.node_group("system");
        world.leak_at_death(&member, "system");
        world.leaked_interface("c1")
    });
    let plan = steps("", &["drain-nodes", "terminate-orphans", "delete-node-groups"]);
    let saved = it.review(&Command::new(Verb::Apply, &plan)).unwrap();
    assert!(it.run(saved).exits(0).lists(&leaked, Done));
}
