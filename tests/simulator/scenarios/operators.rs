//! Scenarios in which operators outlive what they must finalize, and external-dns gets time to
//! remove its records.

use super::*;
use crate::plans::WIDGETS;

const OPERATOR: &str = "deployment/app/operator";

#[test]
fn only_an_operator_whose_role_names_the_group_of_a_finalized_resource_is_spared() {
    let (it, ()) = given(|world| {
        world.widget("app/database", "");
        for (name, group) in [("operator", "example.com"), ("admin", "*"), ("other", "example.org")]
        {
            world.operator(name, group, &base());
        }
    });
    for run in [it.preview("terraform"), it.apply("terraform")] {
        assert!(run.exits(0).reason(OPERATOR).contains("widget/app/database"));
        assert!(run.reason("widget/app/database").starts_with("left working"));
    }
    assert_eq!(
        (it.names("Deployment"), it.names("Widget").len()),
        (vec!["app/operator".to_owned()], 1)
    );
}

#[test]
fn an_operator_is_spared_whole_whatever_its_parts_may_do() {
    let (it, ()) = given(|world| {
        world.database("app/orders");
        world.operator_of("DBInstance", &base());
        for (path, release) in [("app/cache", "ack"), ("app/web", "web")] {
            world.workload("Deployment", path, &base(), &[]);
            world.put_in_release("Deployment", path, release);
        }
        world.put_in_release("Deployment", "app/ack", "ack");
    });
    assert!(it.apply("terraform").exits(0).reason("deployment/app/cache").contains("app/orders"));
    assert_eq!(it.names("Deployment"), ["app/ack", "app/cache"]);
}

#[test]
fn the_machine_of_an_operator_waits_for_a_deletion_that_is_under_way() {
    let (it, ([host, other], arn)) = given(|world| {
        let machines = world.machines();
        world.settings.database_takes = seconds(200);
        world.operator_of("DBInstance", &machines[0]);
        let (_, arn) = world.database("app/orders");
        world.delete("DBInstance", "app/orders");
        (machines, arn)
    });
    it.apply(&retire("", "")).exits(0);
    assert!(it.went_at(&other.instance) < seconds(60) && it.went_at(&host.instance) > seconds(200));
    assert!(!it.world().databases.contains(&arn));
}

#[test]
fn an_operator_goes_once_the_plan_has_removed_its_resources() {
    let (it, ()) = given(|world| {
        world.widget("app/database", "");
        world.operator("operator", "example.com", &base());
    });
    let plan = steps("", &[WIDGETS, "delete-workloads", "drain-nodes", "terminate-orphans"]);
    let preview = it.preview(&plan);
    assert!(preview.lists(OPERATOR, Remaining));
    assert!(it.apply(&plan).exits(0).lists(OPERATOR, Done));
}

#[test]
fn an_operator_that_was_previewed_as_kept_stays_when_its_resource_goes() {
    let (it, ()) = given(|world| {
        world.widget("app/database", "");
        world.operator("operator", "example.com", &base());
    });
    assert!(
        it.at_the_prompt("terraform", |world| world.erase("Widget", "app/database"))
            .exits(0)
            .lists(OPERATOR, Kept)
    );
}

#[test]
fn a_role_that_cannot_see_resources_spares_whatever_may_be_an_operator() {
    for denied in ["LIST widgets", "LIST clusterrole"] {
        let (it, ()) = given(|world| {
            world.widget("app/database", "");
            world.operator("operator", "example.com", &base());
            world.workload("Deployment", "app/web", &base(), &[]);
            world.refuse(denied, 403, "Forbidden");
        });
        if denied == "LIST clusterrole" {
            // Without the bindings, any workload may be the operator.
            assert!(it.apply("terraform").exits(1).says("clusterrole"));
            assert!(it.world().get("Deployment", "app/web").is_some());
            continue;
        }
        let run = it.apply("terraform");
        assert!(
            run.exits(0).warns(&["did not look at"])
                && run.lists(OPERATOR, Kept)
                && run.lists("deployment/app/web", Done)
        );
    }
}

/// Starts a scenario with external-dns on a machine that is to go, and returns its DNS record too.
fn with_external_dns(namespace: &str, interval: u64) -> (Scenario, String) {
    given(|world| {
        let (machine, [balancer, ..]) = (world.machine(), world.exposed("Service", "app/web"));
        world.settings.balancer_controller_runs = true;
        world.external_dns(namespace, &machine, interval);
        world.dns_record("app/web", &balancer, "default")
    })
}

#[test]
fn external_dns_and_its_node_stay_for_one_interval_even_if_its_zone_is_out_of_sight() {
    for namespace in ["app", "kube-system"] {
        let (it, record) = with_external_dns(namespace, 90);
        it.world().refuse("route53:", 403, "AccessDenied");
        it.apply("full").exits(0);
        assert!(!it.exists(&record));
    }
}

#[test]
fn external_dns_goes_as_soon_as_its_records_are_seen_gone() {
    let (it, record) = with_external_dns("app", 500);
    it.world().settings.dns_interval = seconds(20);
    it.apply("full").exits(0);
    assert!(
        (it.went_at(&record)..seconds(40)).contains(&it.went_at("deployment/app/external-dns"))
    );
}

#[test]
fn a_rerun_waits_for_the_records_of_a_service_that_the_last_run_deleted() {
    let (it, record) = with_external_dns("app", 60);
    let first = it.begin("full");
    it.until(|world| world.get("Service", "app/web").is_none());
    it.interrupt(first);
    it.apply("full").exits(0);
    assert!(!it.exists(&record));
}

#[test]
fn external_dns_holds_nothing_up_if_it_has_nothing_to_remove_or_would_take_too_long() {
    let (it, ()) = given(|world| world.external_dns("app", &base(), 60));
    it.apply("terraform").exits(0);
    assert!(it.went_at("deployment/app/external-dns") < seconds(10));

    let (it, record) = with_external_dns("app", 3600);
    let run = it.apply("terraform");
    assert!(run.exits(0).lists("deployment/app/external-dns", Kept) && run.lists(&record, Kept));
}

#[test]
fn the_time_at_the_prompt_does_not_count_towards_the_wait_for_external_dns() {
    let (it, record) = with_external_dns("app", 30);
    let run = it.at_the_prompt("full", |world| {
        world.later(seconds(55), |world| world.erase("Service", "app/web"));
    });
    assert!(run.exits(0).lists("deployment/app/external-dns", Done) && !it.exists(&record));
}

#[test]
fn external_dns_waits_for_a_service_that_a_step_beside_its_own_is_slow_to_delete() {
    let (it, record) = with_external_dns("app", 5);
    let holding = |names: &[&str]| json!({"metadata": {"finalizers": names}});
    it.world().patch("Service", "app/web", &holding(&["service.k8s.aws/resources", "a.test/slow"]));
    it.world().later(seconds(25), move |world| world.patch("Service", "app/web", &holding(&[])));
    let actions = ["delete-load-balancers", "delete-workloads", "drain-nodes", "terminate-orphans"];
    let plan = steps("", &actions).replace(r#"["delete-load-balancers"]"#, "[]");
    assert!(it.apply(&plan).exits(0).lists("deployment/app/external-dns", Done));
    assert!(it.went_at("deployment/app/external-dns") > seconds(25) && !it.exists(&record));
}
