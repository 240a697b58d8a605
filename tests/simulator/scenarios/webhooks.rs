//! Scenarios with admission webhooks and aggregated APIs, and the namespaces that get stuck on them.

use super::*;

const WEBHOOKS: &str = "ValidatingWebhookConfiguration";
const POLICY: &str = "webhook/policy.test";

/// Starts a scenario with a policy engine that hears of every pod, on the first of two machines.
fn with_a_policy_engine() -> (Scenario, [Machine; 2]) {
    given(|world| {
        let machines = world.machines();
        world.policy_engine(&machines[0]);
        world.daemon_set("logs/shipper", &[priority("system-node-critical"), stops_in(20)]);
        world.pod("kube-system/slow", &machines[1], &[stops_in(40)]);
        machines
    })
}

#[test]
fn a_living_webhook_serves_until_every_other_pod_has_gone_and_is_then_removed() {
    let (it, [host, other]) = with_a_policy_engine();
    assert!(it.preview("terraform").exits(0).lists(POLICY, Remaining));
    let run = it.apply("terraform");
    assert!(run.exits(0).lists(POLICY, Done) && run.sent("DELETE validating")[0] >= seconds(60));
    assert!(it.went_at(&other.instance) < it.went_at(&host.instance));
}

#[test]
fn a_dead_webhook_in_the_way_is_previewed_and_removed() {
    let (it, _) = with_a_policy_engine();
    it.world().crash("policy", 600);
    assert!(it.preview("terraform").exits(0).lists(POLICY, Remaining));
    assert!(it.apply("terraform").exits(0).terminated() == 2 && it.names(WEBHOOKS).is_empty());
}

#[test]
fn a_dead_webhook_goes_only_if_it_hears_of_a_pod_that_the_drain_waits_for() {
    for (namespace, is_in_the_way) in [("app", true), ("kube-system", false)] {
        let (it, machine) = given(|world| (world.machine(), world.policy_engine(&base())).0);
        it.world().pod(&format!("{namespace}/slow"), &machine, &[stops_in(20)]);
        it.world().delete("Pod", &format!("{namespace}/slow"));
        it.world().crash("policy", 600);
        it.apply("terraform").exits(0);
        assert_eq!(it.names(WEBHOOKS).is_empty(), is_in_the_way, "{namespace}");
    }
}

#[test]
fn a_webhook_whose_backend_keeps_its_node_stays_even_through_a_restart() {
    let (it, _) = given(|world| (world.machine(), world.policy_engine(&base())));
    it.world().pod("app/bare", &base(), &[]);
    it.world().crash("policy", 0);
    it.world().later(seconds(25), |world| world.mend("policy"));
    assert!(it.apply("terraform").exits(0).lists("deployment/app/policy", Kept));
    assert_eq!(it.names(WEBHOOKS), ["policy.test"]);
}

#[test]
fn a_webhook_that_refuses_the_deletion_of_its_own_dead_pod_is_removed() {
    let (it, [host, _]) = with_a_policy_engine();
    it.world().destroy(&host.instance);
    it.world().finish(&host.instance);
    it.world().patch("Node", &host.node, &json!({"metadata": {"finalizers": []}}));
    it.world().delete("Node", &host.node);
    assert!(it.apply("full").exits(0).lists(POLICY, Done));
}

#[test]
fn a_webhook_on_a_member_of_a_kept_group_outlasts_the_other_groups() {
    for is_unlisted in [false, true] {
        let (it, _) = given(|world| {
            let [group, member] = <[_; 2]>::try_from(world.scaling_group("c1", 1)).unwrap();
            world.thing(&group).tags.insert("lastout.sh/keep".to_owned(), "true".to_owned());
            world.disown(&group);
            world.disown(&member);
            world.thing(&member).is_hidden = is_unlisted;
            let host = world.foreign_node("kept", &member);
            world.policy_engine(&host);
            (world.machine(), world.node_group("system"))
        });
        let plan = steps(
            "",
            &["finalize-resources", "drain-nodes", "terminate-orphans", "delete-node-groups"],
        );
        assert!(it.apply(&plan).exits(0).lists("node-group/system", Done));
        assert_eq!(it.names(WEBHOOKS), ["policy.test"]);
    }
}

#[test]
fn a_live_plan_removes_no_webhook() {
    let (it, [_, sick]) = with_a_policy_engine();
    it.world().crash("policy", 600);
    it.world().sicken(&sick);
    it.apply(&drain(DEADLOCK, "")).exits(1);
    assert_eq!(it.names(WEBHOOKS), ["policy.test"]);
}

#[test]
fn an_aggregated_api_goes_with_its_servers_last_node_so_that_namespaces_still_go() {
    let (it, machine) = given(World::machine);
    it.world().metrics_server(&machine);
    assert!(it.apply("terraform").exits(0).lists("apiservice/v1.metrics.test", Done));
    it.world().deleted_namespace("later");
    it.pass_time(seconds(60));
    assert!(it.world().get("Namespace", "later").is_none());
}

#[test]
fn an_aggregated_api_goes_with_an_orphan_whose_pods_still_look_ready() {
    let (it, machine) = given(World::machine);
    it.world().metrics_server(&machine);
    it.world().judge.erased.insert(machine.node.clone());
    it.world().erase("Node", &machine.node);
    it.world().erase("NodeClaim", &machine.claim);
    assert!(it.apply("terraform").exits(0).lists("apiservice/v1.metrics.test", Done));
}

#[test]
fn thaw_names_the_webhook_that_it_cannot_bring_back() {
    let (it, _) = with_a_policy_engine();
    it.apply("terraform").exits(0);
    assert!(it.apply("terraform").exits(0).writes_nothing().lists("deployment/app/policy", Kept));
    assert!(it.thaw().exits(0).says(POLICY));
}

#[test]
fn namespaces_that_a_dead_aggregated_api_holds_are_named_with_it_and_freed() {
    for plan in ["terraform", "prepare"] {
        let (it, ids) = given(|world| {
            world.metrics_server(&base());
            world.crash("metrics", 600);
            ["a", "b", "c", "d", "e", "f"].map(|name| world.deleted_namespace(name))
        });
        it.pass_time(seconds(120));
        for run in [it.preview(plan), it.apply(plan)] {
            assert!(ids.iter().all(|id| run.exits(0).says(id)) && run.says("v1.metrics.test"));
        }
        assert!(it.world().get("Namespace", "f").is_none());
    }
}

#[test]
fn a_namespace_that_a_dead_operator_holds_is_freed_and_its_database_named() {
    let (it, (_, arn)) = given(|world| {
        world.finalized("ScaledObject", "old/web");
        let database = world.database("old/orders");
        world.deleted_namespace("old");
        database
    });
    it.pass_time(seconds(120));
    assert!(it.apply("terraform").exits(0).summary().contains(&arn));
    assert!(it.world().get("Namespace", "old").is_none() && it.world().databases.contains(&arn));
}

#[test]
fn a_namespace_that_stays_stuck_is_named_in_the_last_lines() {
    let (it, id) = given(|world| {
        world.create(
            "Secret",
            "old/held",
            &json!({"metadata": {"finalizers": ["example.com/hold"]}}),
        );
        world.deleted_namespace("old")
    });
    it.pass_time(seconds(120));
    let run = it.apply("terraform");
    assert!(run.says(&id) && run.summary().contains("Stuck Terminating"));
}
