//! Scenarios for "kept means kept". A delete is checked with all that it brings down, and data goes
//! only where the plan says so.

use super::*;

const CLAIM: &str = "PersistentVolumeClaim";

fn policy(it: &Scenario, name: &str) -> String {
    text(
        &it.world().get("PersistentVolume", name).unwrap()["spec"]["persistentVolumeReclaimPolicy"],
    )
    .to_owned()
}

fn survives_its_claim(it: &Scenario, claim: &str, volume: &str) -> bool {
    it.pass_time(seconds(60));
    it.world().get(CLAIM, claim).is_none() && it.exists(volume)
}

/// Adds a workload or pod that owns its claim, and returns the volume that would go with it.
fn owner_of_a_claim(world: &mut World, kind: &str, path: &str, on: &Machine) -> String {
    let volume = world.with_volume(kind, path, on, "Delete");
    world.set_owner((CLAIM, path), (kind, path));
    volume
}

fn stateful_set(world: &mut World) -> String {
    let machine = world.machine();
    owner_of_a_claim(world, "StatefulSet", "app/db", &machine)
}

#[test]
fn volumes_are_saved_before_a_service_that_owns_their_claims_goes() {
    let (it, volumes) = given(|world| {
        world.settings.balancer_controller_runs = true;
        world.exposed("Service", "app/web");
        world.create("Secret", "app/between", &json!({}));
        world.set_owner(("Secret", "app/between"), ("Service", "app/web"));
        [("app/child", ("Service", "app/web")), ("app/grandchild", ("Secret", "app/between"))].map(
            |(claim, owner)| {
                let volume = world.volume(claim, "Delete");
                world.set_owner((CLAIM, claim), owner);
                (claim, volume)
            },
        )
    });
    let run = it.apply("terraform");
    assert!(volumes.iter().all(|(claim, volume)| survives_its_claim(&it, claim, volume)
        && run.exits(0).lists(volume, Kept)));
}

#[test]
fn a_teardown_saves_an_ephemeral_volume_before_the_drain_stops_its_pod() {
    let (it, machine) = given(World::machine);
    let volume = owner_of_a_claim(&mut it.world(), "Pod", "app/job", &machine);
    assert!(it.preview(&retire("", "")).lists(&volume, Kept));
    it.apply(&retire("", "")).exits(0);
    assert!(survives_its_claim(&it, "app/job", &volume));
}

#[test]
fn a_live_drain_lets_an_ephemeral_volume_go_and_says_so_beforehand() {
    let (it, [goes, stays]) = given(|world| {
        world.pool("old");
        let (drained, other) = (world.machine_in("old"), world.bystander());
        [("app/job", drained), ("app/other", other)]
            .map(|(pod, host)| owner_of_a_claim(world, "Pod", pod, &host))
    });
    "ephemeral".clone_into(&mut it.world().thing(&goes).name);
    let preview = it.preview(&drain("pools = ['old']", ""));
    assert!(preview.warns(&[&goes]) && !preview.warns(&[&stays]) && !preview.lists(&goes, Kept));
    it.apply(&drain("pools = ['old']", "")).exits(0);
    it.until(|world| !world.exists(&goes));
}

#[test]
fn a_volume_whose_claim_is_already_being_deleted_is_not_called_kept() {
    let (it, [doomed, safe]) = given(|world| {
        ["app/old", "app/db"].map(|path| world.with_volume("StatefulSet", path, &base(), "Delete"))
    });
    it.world().delete(CLAIM, "app/old");
    let preview = it.preview("terraform");
    assert!(
        !preview.lists(&doomed, Kept) && preview.warns(&[&doomed]) && preview.lists(&safe, Kept)
    );
}

#[test]
fn thaw_leaves_a_volume_saved_while_its_claims_owner_is_on_its_way_out() {
    let (it, [in_danger, _]) = given(|world| {
        ["app/held", "app/untouched"]
            .map(|path| owner_of_a_claim(world, "StatefulSet", path, &base()))
    });
    it.world().patch(
        "StatefulSet",
        "app/held",
        &json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    );
    it.world().refuse("DELETE statefulsets/app/untouched", 503, "");
    let running = it.begin("full");
    it.until(|world| world.get("StatefulSet", "app/held").unwrap().is_deleting());
    it.interrupt(running).exits(130);
    it.thaw().exits(0);
    it.world().erase("StatefulSet", "app/held");
    assert!(
        policy(&it, "pv-untouched") == "Delete" && survives_its_claim(&it, "app/held", &in_danger)
    );
}

#[test]
fn the_service_of_a_shared_balancer_stays() {
    let (it, [shared, owned]) =
        given(|world| ["app/shared", "app/owned"].map(|path| world.exposed("Service", path)));
    it.world().settings.balancer_controller_runs = true;
    for id in &shared {
        it.world().share(id);
    }
    it.world().judge.untouchable.insert("service/app/shared".to_owned());
    let run = it.apply("terraform");
    assert!(
        run.exits(0).lists("service/app/shared", Kept)
            && run.lists(&shared[0], Kept)
            && !it.exists(&owned[0])
    );
}

#[test]
fn a_workload_that_owns_the_service_of_a_protected_balancer_stays() {
    let (it, balancer) = given(|world| {
        world.settings.balancer_controller_runs = true;
        let [balancer, ..] = world.exposed("Service", "app/shop");
        world.protect(&balancer);
        for path in ["app/shop", "app/web"] {
            world.workload("Deployment", path, &base(), &[]);
        }
        world.set_owner(("Service", "app/shop"), ("Deployment", "app/shop"));
        balancer
    });
    assert!(it.apply("terraform").exits(1).lists(&balancer, Blocked));
    assert_eq!(
        (it.names("Deployment"), it.names("Service")),
        (vec!["app/shop".to_owned()], vec!["app/shop".to_owned()])
    );
}

fn application(world: &mut World, name: &str, server: &str, deploys: &[(&str, &str)]) {
    world.define("Application", "v1alpha1");
    let spec = json!({"destination": {"server": server}, "syncPolicy": {"automated": {}}});
    world.create(
        "Application",
        &format!("app/{name}"),
        &json!({"metadata": {"finalizers": [PRUNING_FINALIZER]}, "spec": spec}),
    );
    for (kind, path) in deploys {
        world.patch(
            kind,
            path,
            &json!({"metadata": {"labels": {"argocd.argoproj.io/instance": name}}}),
        );
    }
}

const HERE: &str = "https://kubernetes.default.svc";
const APPLICATIONS: [&str; 3] =
    ["delete-resources\nkinds = ['applications.argoproj.io']", "drain-nodes", "terminate-orphans"];

#[test]
fn an_application_stays_if_one_that_it_manages_deploys_to_another_cluster() {
    let (it, ()) = given(|world| {
        world.operator_of("Application", &base());
        application(world, "remote", "https://prod.test", &[]);
        application(world, "parent", HERE, &[("Application", "app/remote")]);
        application(world, "plain", HERE, &[]);
        world.judge.untouchable.insert("application/app/remote".to_owned());
    });
    assert_eq!(
        it.apply(&steps("", &APPLICATIONS)).exits(0).ids(Kept),
        ["application/app/parent", "application/app/remote"]
    );
    assert_eq!(it.names("Application"), ["app/parent", "app/remote"]);
}

#[test]
fn an_application_stays_if_it_deployed_a_pool_or_karpenter_even_once_that_has_gone() {
    let (it, ()) = given(|world| {
        world.install_karpenter(&base(), false);
        world.workload("Deployment", "app/web", &base(), &[]);
        world.operator_of("Application", &base());
        application(world, "pools", HERE, &[("NodePool", "default")]);
        application(world, "scaler", HERE, &[("Deployment", "kube-system/karpenter")]);
        application(world, "web", HERE, &[("Deployment", "app/web")]);
    });
    let run = it.apply(&steps("", &[APPLICATIONS.as_slice(), &["remove-provisioners"]].concat()));
    assert_eq!(run.exits(0).ids(Kept), ["application/app/pools", "application/app/scaler"]);
    assert_eq!(
        ["Application", "NodePool", "Deployment"].map(|kind| it.names(kind).len()),
        [2, 0, 2]
    );
}

#[test]
fn nothing_is_deleted_while_what_it_owns_cannot_be_read() {
    let (it, ()) = given(|world| {
        world.workload("Deployment", "app/web", &base(), &[]);
        world.create("Secret", "app/between", &json!({}));
        world.set_owner(("Secret", "app/between"), ("Deployment", "app/web"));
        world.volume("app/data", "Delete");
        world.set_owner((CLAIM, "app/data"), ("Secret", "app/between"));
        world.refuse("LIST secrets", 500, "InternalError");
    });
    it.apply(&steps(
        "[defaults]\ntimeout = '1m'",
        &["delete-workloads", "drain-nodes", "terminate-orphans"],
    ))
    .exits(1)
    .writes_nothing();
}

#[test]
fn no_volume_is_lost_by_cascade() {
    let (it, volume) = given(stateful_set);
    assert!(
        it.apply("terraform").exits(0).lists(&volume, Kept)
            && survives_its_claim(&it, "app/db", &volume)
    );
    assert_eq!(it.thaw().writes_nothing().report.as_ref().unwrap().totals.kept, 1);
}

#[test]
fn a_plain_delete_does_lose_that_volume() {
    let (it, volume) = given(stateful_set);
    it.world().delete("StatefulSet", "app/db");
    it.until(|world| !world.exists(&volume));
}

#[test]
fn a_volume_saved_by_an_earlier_run_still_goes_when_asked() {
    let (it, volume) = given(stateful_set);
    it.apply("terraform").exits(0);
    assert!(it.apply("ephemeral").exits(0).lists(&volume, Done));
}

#[test]
fn a_volume_that_is_still_in_use_is_named_and_stays() {
    let (it, (worker, volume)) = given(|world| {
        let instance = world.make(Sort::Instance, "", &[]).id.clone();
        let worker = world.foreign_node("worker", &instance);
        world.spare([&worker]);
        (instance, world.with_volume("StatefulSet", "kube-system/db", &worker, "Delete"))
    });
    assert!(
        it.apply(&steps("", &["drain-nodes", "terminate-orphans", "delete-volumes"]))
            .exits(1)
            .reason(&volume)
            .contains(&worker)
    );
}

#[test]
fn with_a_dead_operator_only_listed_finalizers_are_removed() {
    let (it, ()) = given(|world| {
        for path in ["app/listed", "app/unlisted"] {
            world.widget(path, "");
        }
        world.patch(
            "Widget",
            "app/unlisted",
            &json!({"metadata": {"finalizers": [WIDGET_FINALIZER, "example.com/backup"]}}),
        );
    });
    let run = it.apply(&steps(
        "[defaults]\ntimeout = '1m'",
        &[crate::plans::WIDGETS, "drain-nodes", "terminate-orphans"],
    ));
    assert!(run.exits(1).reason("widget/app/unlisted").contains("example.com/backup"));
    assert_eq!(
        it.world()
            .list("Widget")
            .iter()
            .map(|it| it["metadata"]["finalizers"].clone())
            .collect::<Vec<_>>(),
        [json!(["example.com/backup"])]
    );
}

#[test]
fn a_workload_that_its_operator_puts_back_is_left_to_the_drain() {
    let make = |world: &mut World| {
        world.create("Deployment", "app/db", &json!({"spec": {"replicas": 0}}));
        world.set_owner(("Deployment", "app/db"), ("Widget", "app/db"));
    };
    let (it, ()) = given(|world| {
        world.widget("app/db", "");
        make(world);
        world.on("DELETE deployments/app/db", ALWAYS, move |world, call| {
            let reply = world.answer(call);
            make(world);
            Wire::Instead(reply)
        });
    });
    assert!(
        it.apply(&bare("", ""))
            .exits(0)
            .reason("deployment/app/db")
            .contains("Widget db puts it back")
    );
}

#[test]
fn a_volume_that_is_put_in_danger_while_its_owners_delete_is_throttled_is_saved_first() {
    let changes: [fn(&mut World); 2] = [
        |world| world.set_owner((CLAIM, "app/spare"), ("StatefulSet", "app/db")),
        |world| {
            let policy = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}});
            world.patch("PersistentVolume", "pv-db", &policy);
        },
    ];
    for change in changes {
        let (it, volumes) =
            given(|world| [stateful_set(world), world.volume("app/spare", "Delete")]);
        it.world().on("DELETE statefulsets", 1, move |world, call| {
            change(world);
            call.refuse(429, "TooManyRequests")
        });
        it.apply("terraform").exits(0);
        assert!(survives_its_claim(&it, "app/db", &volumes[0]) && it.exists(&volumes[1]));
    }
}

#[test]
fn owners_that_own_each_other_do_not_hide_a_claim_or_hold_the_run() {
    let (it, volume) = given(|world| {
        let machine = world.machine();
        world.workload("Deployment", "app/web", &machine, &[]);
        world.create("Secret", "app/loop", &json!({}));
        world.set_owner(("Secret", "app/loop"), ("Deployment", "app/web"));
        world.set_owner(("Deployment", "app/web"), ("Secret", "app/loop"));
        let volume = world.volume("app/data", "Delete");
        world.set_owner((CLAIM, "app/data"), ("Secret", "app/loop"));
        volume
    });
    assert!(it.apply("terraform").exits(0).lists(&volume, Kept));
    it.pass_time(seconds(60));
    assert!(it.exists(&volume));
}

#[test]
fn a_claim_is_awaited_until_kubernetes_removes_the_pod_of_a_node_that_is_gone() {
    let (it, machine) = given(World::machine);
    it.world().with_volume("StatefulSet", "kube-system/data", &machine, "Delete");
    it.world().judge.erased.insert(machine.node.clone());
    it.world().erase("Node", &machine.node);
    it.world().erase("NodeClaim", &machine.claim);
    let run = it.apply(&steps("", &["drain-nodes", "terminate-orphans", "delete-volumes"]));
    assert!(run.exits(0).lists("persistentvolumeclaim/kube-system/data", Done));
    assert!(it.world().now > seconds(60));
}
