//! Scenarios in which `finalize-resources` settles custom resources, by what deleting them would do
//! and by what becomes of their operators.

use super::*;

/// Starts a scenario with a database whose operator runs on a machine of Karpenter's, or beside that.
/// Returns the object's id and the database's ARN too.
fn with_a_database(is_on_karpenters: bool) -> (Scenario, (String, String)) {
    given(|world| {
        let machine = world.machine();
        world.operator_of("DBInstance", &if is_on_karpenters { machine } else { base() });
        world.database("app/orders")
    })
}

impl Scenario {
    fn has_database(&self, arn: &str) -> bool {
        self.world().databases.contains(arn)
    }

    /// Deletes an object as a destroy would, and returns whether it has gone a few minutes later.
    fn can_delete(&self, kind: &str, path: &str) -> bool {
        self.world().delete(kind, path);
        self.pass_time(seconds(300));
        self.world().get(kind, path).is_none()
    }
}

impl World {
    /// Records the release `app/shop`, whose hook has this node selector.
    fn release_with_a_delete_hook(&mut self, selector: &str) {
        let manifest = format!("spec:\n  template:\n    spec:\n      nodeSelector: {selector}");
        let hook =
            json!({"name": "bye", "kind": "Job", "events": ["pre-delete"], "manifest": manifest});
        self.record_release("app/shop", &json!({"hooks": [hook]}));
    }
}

impl Ended {
    fn names_outside(&self, arn: &str) -> bool {
        let json: Value = serde_json::from_str(&self.report.as_ref().unwrap().json_line()).unwrap();
        self.summary().contains(arn) && each(&json["outside"]).any(|it| it["name"] == arn)
    }
}

#[test]
fn a_harmless_resource_goes_before_its_operator() {
    let (it, (scaler, keda)) = given(|world| {
        let machine = world.machine();
        (world.finalized("ScaledObject", "app/web"), world.operator_of("ScaledObject", &machine))
    });
    let preview = it.preview("terraform");
    assert!(preview.exits(0).lists(&scaler, Remaining) && preview.lists(&keda, Remaining));
    let run = it.apply("terraform");
    assert!(run.exits(0).lists(&scaler, Done) && run.sent("PATCH scaledobjects").is_empty());
    assert!(it.went_at(&scaler) < it.went_at(&keda));
}

#[test]
fn a_harmless_resource_is_forced_at_once_if_its_operator_is_dead_or_gone() {
    for is_installed in [true, false] {
        let (it, scaler) = given(|world| world.finalized("ScaledObject", "app/web"));
        if is_installed {
            it.world().operator_of("ScaledObject", &base());
            it.world().crash("keda", 600);
        }
        let run = it.apply("terraform");
        assert!(
            run.exits(0).lists(&scaler, Done) && run.sent("PATCH scaledobjects")[0] < seconds(10)
        );
    }
}

#[test]
fn an_operator_that_has_only_just_failed_gets_its_chance() {
    let (it, (_, arn)) = with_a_database(false);
    it.world().crash("ack", 0);
    it.world().later(seconds(40), |world| world.mend("ack"));
    assert!(it.apply("terraform").exits(0).sent("PATCH dbinstances").is_empty());
    assert!(it.can_delete("DBInstance", "app/orders") && !it.has_database(&arn));
}

#[test]
fn a_database_is_left_working_if_its_operator_keeps_a_node() {
    let (it, (id, arn)) = with_a_database(false);
    let run = it.apply("terraform");
    assert!(run.exits(0).reason(&id).starts_with("left working") && run.names_outside(&arn));
    assert!(it.can_delete("DBInstance", "app/orders") && !it.has_database(&arn));
}

#[test]
fn a_plan_that_would_strand_a_database_is_refused_with_both_choices() {
    let without_the_step = steps("", &["delete-workloads", "drain-nodes", "terminate-orphans"]);
    for (plan, is_on_karpenters) in
        [("terraform", true), ("terraform-node-groups", false), (&without_the_step, true)]
    {
        let (it, (id, arn)) = with_a_database(is_on_karpenters);
        for run in [it.preview(plan), it.apply(plan)] {
            assert!(run.exits(3).writes_nothing().says(&id) && run.says(&arn));
            assert!(run.says("To keep it") && run.says("To have it deleted"));
        }
    }
}

#[test]
fn a_database_that_is_to_be_kept_outlives_its_object_wherever_its_operator_runs() {
    for is_on_karpenters in [true, false] {
        let (it, (_, arn)) = with_a_database(is_on_karpenters);
        let plan = choosing("terraform", "keep");
        assert!(it.apply(&plan).exits(0).names_outside(&arn));
        assert!(it.apply(&plan).exits(0).writes_nothing().names_outside(&arn));
        assert!(it.can_delete("DBInstance", "app/orders") && it.has_database(&arn));
    }
}

#[test]
fn a_database_that_is_to_be_deleted_goes_while_its_operator_runs() {
    let (it, (id, arn)) = with_a_database(true);
    it.world().settings.database_takes = seconds(400);
    let run = it.apply(&choosing("terraform", "delete"));
    assert!(run.exits(0).lists(&id, Done) && run.sent("PATCH dbinstances").is_empty());
    assert!(!it.has_database(&arn) && !run.says("outside the cluster"));
}

#[test]
fn a_database_that_is_to_be_deleted_is_never_forced() {
    let (it, (id, _)) = with_a_database(true);
    it.world().crash("ack", 600);
    let run = it.apply(&choosing("terraform", "delete"));
    assert!(run.exits(1).lists(&id, Blocked) && run.reason(&id).contains("force_finalizers"));
    assert!(run.sent("PATCH dbinstances").is_empty() && run.terminated() == 1);
}

#[test]
fn a_database_is_abandoned_and_named_if_its_operator_is_dead_or_the_cluster_goes() {
    for plan in ["terraform", "full"] {
        let (it, (_, arn)) = with_a_database(true);
        if plan == "terraform" {
            it.world().crash("ack", 600);
        }
        assert!(it.apply(plan).exits(0).names_outside(&arn));
        assert!(
            (plan == "full" || it.can_delete("DBInstance", "app/orders")) && it.has_database(&arn)
        );
    }
}

#[test]
fn a_run_that_fails_at_once_still_names_what_an_earlier_one_has_abandoned() {
    let (it, (_, arn)) = with_a_database(false);
    it.world().crash("ack", 600);
    it.apply("prepare").exits(0);
    it.world().refuse("PATCH nodepools", 403, "Forbidden");
    assert!(it.apply("terraform").exits(1).names_outside(&arn));
}

#[test]
fn thaw_gives_an_abandoned_database_back_to_its_operator() {
    let (it, (_, arn)) = with_a_database(false);
    it.world().crash("ack", 600);
    let before = it.world().get("DBInstance", "app/orders").unwrap();
    it.apply("prepare").exits(0);
    it.thaw().exits(0);
    let after = it.world().get("DBInstance", "app/orders").unwrap();
    assert_eq!(after["metadata"]["finalizers"], before["metadata"]["finalizers"]);
    assert_eq!([RETAIN, "lastout.sh/abandoned"].map(|it| after.annotation(it)), ["", ""]);
    it.world().mend("ack");
    assert!(it.can_delete("DBInstance", "app/orders") && !it.has_database(&arn));
}

#[test]
fn a_deletion_that_is_under_way_is_awaited_even_if_the_plan_says_to_keep() {
    let (it, (_, arn)) = with_a_database(true);
    it.world().settings.database_takes = seconds(200);
    it.world().delete("DBInstance", "app/orders");
    assert!(it.apply(&choosing("terraform", "keep")).exits(0).sent("PATCH dbinstances").is_empty());
    assert!(!it.has_database(&arn));
}

#[test]
fn a_database_whose_own_policy_retains_it_is_harmless_and_still_named() {
    let (it, (id, arn)) = with_a_database(true);
    it.world().patch(
        "DBInstance",
        "app/orders",
        &json!({"metadata": {"annotations": {RETAIN: "retain"}}}),
    );
    let run = it.apply("terraform");
    assert!(run.exits(0).lists(&id, Done) && run.names_outside(&arn) && it.has_database(&arn));
}

#[test]
fn an_operator_that_eks_runs_counts_as_alive() {
    let (it, (id, _)) = given(|world| {
        world.make(Sort::Capability, "ack", &[]);
        world.database("app/orders")
    });
    let run = it.apply("terraform");
    assert!(
        run.exits(0).reason(&id).starts_with("left working") && run.sent("PATCH db").is_empty()
    );
}

#[test]
fn an_unknown_resource_is_refused_only_if_a_release_holds_it() {
    type Holder = fn(&mut World);
    let holders: [(Holder, u8); 3] = [
        (|_| {}, 0),
        (|world| world.put_in_release("Widget", "app/shop", "shop"), 3),
        (
            |world| {
                world.operator_of("Application", &base());
                world.application("shop", &[("Widget", "app/shop")]);
                world.put_in_release("Application", "app/shop", "apps");
            },
            3,
        ),
    ];
    for (hold, code) in holders {
        let (it, machine) = given(World::machine);
        it.world().operator_of("Widget", &machine);
        it.world().widget("app/shop", "");
        hold(&mut it.world());
        it.apply("terraform").exits(code);
        assert!(code == 3 || it.can_delete("Widget", "app/shop"));
    }
}

#[test]
fn an_application_is_harmless_only_if_all_that_it_prunes_is() {
    let (it, (apps, arn)) = given(|world| {
        world.operator_of("Application", &base());
        world.operator_of("DBInstance", &base());
        world.workload("Deployment", "app/web", &base(), &[]);
        let (_, arn) = world.database("app/orders");
        let web = world.application("web", &[("Deployment", "app/web")]);
        ([web, world.application("data", &[("DBInstance", "app/orders")])], arn)
    });
    let run = it.apply("terraform");
    assert!(run.exits(0).lists(&apps[0], Done) && run.reason(&apps[1]).contains(&arn));
    assert!(it.can_delete("Application", "app/data") && !it.has_database(&arn));
}

#[test]
fn only_a_volume_that_a_cascade_reaches_is_saved() {
    let (it, volumes) = given(|world| {
        world.operator_of("Application", &base());
        world.operator_of("ScaledObject", &base());
        world.finalized("ScaledObject", "app/web");
        let volumes = ["app/reached", "app/apart"].map(|it| world.volume(it, "Delete"));
        world.application("shop", &[("PersistentVolumeClaim", "app/reached")]);
        volumes
    });
    let kinds = "delete-resources\nkinds = ['applications.argoproj.io', 'scaledobjects.keda.sh']";
    it.apply(&steps("", &[kinds, "drain-nodes", "terminate-orphans"])).exits(0);
    assert!(it.can_delete("PersistentVolumeClaim", "app/apart"));
    assert_eq!(volumes.map(|id| it.exists(&id)), [true, false]);
}

#[test]
fn flux_puts_nothing_back_and_still_prunes_a_database_afterwards() {
    let (it, arn) = given(|world| {
        world.operator_of("Kustomization", &base());
        world.operator_of("DBInstance", &base());
        let (_, arn) = world.database("app/orders");
        world.flux(&[("DBInstance", "app/orders", json!({})), ("NodePool", "default", json!({}))]);
        let prunes =
            json!({"metadata": {"finalizers": ["finalizers.fluxcd.io"]}, "spec": {"prune": true}});
        world.patch("Kustomization", "flux/root", &prunes);
        arn
    });
    it.pass_time(seconds(5));
    it.apply("terraform").exits(0);
    it.pass_time(seconds(600));
    assert!(it.names("NodePool").is_empty() && it.has_database(&arn));
    assert!(it.can_delete("Kustomization", "flux/root") && !it.has_database(&arn));
}

#[test]
fn a_release_whose_delete_hook_would_have_no_node_is_refused_unless_it_is_ignored() {
    let ignoring = extending("terraform", "step.resources.ignore_hooks = ['app/shop']");
    for (plan, selector, code) in [
        ("terraform", "{}", 0),
        ("terraform", "{karpenter.sh/nodepool: default}", 3),
        ("terraform-node-groups", "{}", 3),
        ("full", "{karpenter.sh/nodepool: default}", 0),
        (&ignoring, "{karpenter.sh/nodepool: default}", 0),
    ] {
        let (it, _) = given(World::machine);
        it.world().release_with_a_delete_hook(selector);
        let run = it.apply(plan);
        assert!(run.exits(code).says("release/app/shop") == (code == 3));
    }
}

#[test]
fn a_kustomization_that_lastout_deletes_prunes_only_if_its_inventory_shows_that_to_be_safe() {
    let own = json!({"id": "app_settings__Secret"});
    let definition =
        json!({"id": "_widgets.example.com_apiextensions.k8s.io_CustomResourceDefinition"});
    for (entries, left) in
        [(json!([own]), [0, 0]), (json!([]), [0, 1]), (json!([own, definition]), [1, 1])]
    {
        let (it, ()) = given(|world| {
            world.operator_of("Kustomization", &base());
            world.flux(&[("Secret", "app/settings", json!({}))]);
            let meta = json!({"finalizers": ["finalizers.fluxcd.io"]});
            let status = json!({"inventory": {"entries": entries}});
            world.patch(
                "Kustomization",
                "flux/root",
                &json!({"metadata": meta, "spec": {"prune": true}, "status": status}),
            );
        });
        it.pass_time(seconds(5));
        it.apply("terraform").exits(0);
        assert_eq!(["Kustomization", "Secret"].map(|kind| it.names(kind).len()), left);
    }
}

#[test]
fn an_application_is_not_harmless_if_it_lists_something_that_lastout_cannot_follow() {
    let database = ("rds.services.k8s.aws", "DBInstance", "orders");
    for ((group, kind, name), is_denied) in [
        (database, false),
        (database, true),
        (("", "PersistentVolumeClaim", "data"), false),
        (("acid.zalan.do", "postgresql", "main"), false),
    ] {
        let (it, (id, volume)) = given(|world| {
            world.operator_of("Application", &base());
            world.operator_of("DBInstance", &base());
            world.database("app/orders");
            let id = world.application("shop", &[]);
            let listed = json!({"group": group, "kind": kind, "namespace": "app", "name": name});
            world.patch("Application", "app/shop", &json!({"status": {"resources": [listed]}}));
            (id, world.volume("app/data", "Delete"))
        });
        if is_denied {
            it.world().refuse("LIST dbinstances", 403, "Forbidden");
        }
        assert!(it.apply("terraform").reason(&id).contains("may destroy"), "{kind}");

        let delete = "delete-resources\nkinds = ['applications.argoproj.io']";
        it.world().on("DELETE applications", 1, |world, _| {
            world.delete("PersistentVolumeClaim", "app/data");
            Wire::ReplyLost
        });
        it.apply(&steps("kind = 'partial'", &[delete]));
        it.pass_time(seconds(60));
        assert!(it.names("PersistentVolumeClaim").is_empty() && it.exists(&volume), "{kind}");
    }
}

#[test]
fn the_delete_hook_of_a_release_under_flux_counts_only_if_flux_is_to_uninstall_that() {
    for (policy, code) in [("Retain", 0), ("Delete", 3)] {
        let (it, _) = given(World::machine);
        let mut world = it.world();
        world.release_with_a_delete_hook("{karpenter.sh/nodepool: default}");
        let managed = json!({"metadata": {"managedFields": [{"manager": "helm-controller"}]}});
        world.patch("Secret", "app/sh.helm.release.v1.shop.v1", &managed);
        world.operator("helm-controller", "helm.toolkit.fluxcd.io", &base());
        world.define("HelmRelease", "v2");
        let meta = json!({"finalizers": ["finalizers.fluxcd.io"]});
        world.create(
            "HelmRelease",
            "app/shop",
            &json!({"metadata": meta, "spec": {}, "status": {"history": [{"name": "shop"}]}}),
        );
        world.volume("app/data", policy);
        let labels = json!({"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": "app"});
        world.patch("PersistentVolumeClaim", "app/data", &json!({"metadata": {"labels": labels}}));
        drop(world);
        it.preview("terraform").exits(code);
    }
}

#[test]
fn a_drain_beside_the_step_leaves_an_operator_its_machine_until_the_database_has_gone() {
    let (it, (_, arn)) = with_a_database(true);
    let beside = "[step.pause]\naction = 'run'\ncommand = ['sleep', '3']\n\
                  [step.resources]\naction = 'finalize-resources'\noutside = 'delete'\nafter = ['pause']";
    it.apply(&(retire("", "max_grace = '1s'") + beside)).exits(0);
    assert!(!it.has_database(&arn));
}

#[test]
fn a_database_that_cannot_be_deleted_holds_up_no_other_resource() {
    let (it, machine) = given(World::machine);
    let mut world = it.world();
    world.settings.operator_runs = true;
    world.database("app/orders");
    world.operator_of("Widget", &machine);
    world.widget("app/shop", "");
    drop(world);
    assert!(it.apply(&choosing("terraform", "delete")).exits(1).lists("widget/app/shop", Done));
}

#[test]
fn the_cluster_stays_while_databases_that_are_to_be_deleted_cannot_be_listed() {
    let (it, (_, arn)) = with_a_database(false);
    it.world().refuse("LIST dbinstances", 403, "Forbidden");
    let run = it.apply(&choosing("full", "delete"));
    assert!(run.exits(1).reason(CLUSTER).contains("cannot be listed"));
    assert!(it.exists(CLUSTER) && it.has_database(&arn));
}
