"""lastout beside add-ons that were installed from charts. `tests/addons` runs the same scenarios on the real ones."""

import re
import shlex

import pytest
from test_addon_balancers import admitted, made
from test_addon_dns import OF_APEX, OF_WEB, records
from test_addon_keda import FINALIZER, METRICS, holds

from lab.addons import samples
from lab.addons.catalogue import BALANCER_CONTROLLER, EXTERNAL_DNS, KEDA, KYVERNO
from lab.dns import Zone
from lab.plumbing import until
from lab.runs import with_also

pytestmark = pytest.mark.flavour("addons")

CONFIGURATIONS = ("LoadBalancerConfiguration", "TargetGroupConfiguration")


def test_each_record_that_points_at_the_clusters_balancer_goes_on_request_or_is_named(world, addons):
    kube, zone = world.kube, Zone(world)
    machine = world.machine(groups=[samples.node_group(world)])
    settings = {"txtOwnerId": "$(CLUSTER)", "env": [{"name": "CLUSTER", "value": "c1"}]}
    addons.install(EXTERNAL_DNS, machine, policy="upsert-only", interval="1s", **settings)
    addons.install(BALANCER_CONTROLLER, machine)
    samples.balanced_service(kube, "app/web", {samples.HOSTNAME: "web.example.com"})
    samples.balanced_service(kube, "app/apex", {samples.HOSTNAME: "example.com"})
    until(lambda: {("web", "A"), ("a-web", "TXT"), ("", "A")} <= records(zone).keys(), "the records")
    addons.crash(EXTERNAL_DNS)

    run = world.apply(with_also("terraform", "dns-records"))

    apex = f"dns/{zone.id}/example.com"
    assert (run.code, records(zone).keys() & OF_WEB, records(zone).keys() <= OF_APEX) == (0, set(), True)
    assert "aws route53 change-resource-record-sets" in run.items("kept")[apex]
    assert apex in run.report["summary"]


def test_explain_names_what_holds_each_namespace(world, addons):
    kube = world.kube

    def explain(*name):
        return world.run("explain", *name, "--cluster=c1", "--format=json").report

    addons.install(KEDA)
    kube.create("Namespace", "shop")
    kube.create("TriggerAuthentication", "shop/web", spec={})
    samples.until_finalized_by(kube, "TriggerAuthentication", "shop/web", FINALIZER)
    until(lambda: holds(kube, "APIService", METRICS, "Available"), "the APIService to answer")
    assert explain()["summary"] == "Nothing is stuck."
    addons.crash(KEDA)
    until(lambda: not holds(kube, "APIService", METRICS, "Available"), "the API server to notice")
    kube.create("Namespace", "empty")
    for name, condition in [("empty", "DeletionDiscoveryFailure"), ("shop", "FinalizersRemaining")]:
        kube.delete("Namespace", name)
        until(lambda name=name, it=condition: holds(kube, "Namespace", name, f"Namespace{it}"), f"{name} to be held")

    report = explain()

    found = {it["id"]: {hold["kind"]: hold for hold in it["holds"]} for it in report["namespaces"]}
    assert (report["clean"], report["summary"]) == (False, "Stuck: 2 namespaces.")
    assert found["namespace/empty"].keys() == {"api-service"}
    assert f"`kubectl delete apiservice {METRICS}`" in found["namespace/empty"]["api-service"]["advice"]
    shop = found["namespace/shop"]
    assert FINALIZER in shop["finalizer"]["what"]
    assert "`kubectl get triggerauthentications.keda.sh --namespace shop`" in shop["content"]["advice"]
    assert FINALIZER in world.run("explain", "namespace/shop", "--cluster=c1").out
    assert explain("namespace/app")["summary"] == "Nothing is stuck here."
    assert explain("namespace/shoq")["error"]["help"] == "did you mean namespace/shop?"

    # The advice works, and the namespace's own finalizer stays out of it.
    kube.delete("APIService", METRICS)
    samples.strip(kube, "TriggerAuthentication", "shop/web")
    for name in ("empty", "shop"):
        samples.until_gone(kube, "Namespace", name)


@pytest.mark.parametrize("plan", ["full", "terraform"])
@pytest.mark.parametrize("state", ["alive", "dead"])
def test_a_policy_that_hears_of_every_pods_deletion_holds_up_no_drain(world, addons, state, plan):
    host, _ = world.machine(), world.machine()
    addons.install(KYVERNO, host)
    samples.guard_pods(world.kube)
    world.daemon_set("app/logs", priorityClassName="system-cluster-critical")
    world.await_pods()
    if state == "dead":
        addons.kill_long_ago(KYVERNO)
    world.may_stay |= addons.workloads(KYVERNO)
    flags = []
    if plan == "terraform":
        # Its chart pins its delete hooks to the same machine.
        refused = world.apply(plan)
        assert (refused.code, "release/kyverno/kyverno" in refused.out) == (3, True)
        flags = shlex.split(re.search(r"--set '[^']*ignore_hooks=[^']*'", refused.report["error"]["help"])[0])

    preview, run = world.plan(plan, *flags), world.apply(plan, *flags)

    assert (run.code, world.alive()) == (0, [])
    assert {it for it in run.items("done") if it.startswith("webhook/")} <= preview.items("remaining").keys()
    assert plan == "full" or samples.guarded_webhooks(world.kube) == []


def test_a_teardown_names_and_frees_the_namespaces_that_a_dead_keda_holds(world, addons):
    kube, names = world.kube, [f"team-{it}" for it in range(6)]
    addons.install(KEDA)
    for name in names:
        kube.create("Namespace", name)
    kube.create("TriggerAuthentication", "team-0/web", spec={})
    samples.until_finalized_by(kube, "TriggerAuthentication", "team-0/web", FINALIZER)
    addons.kill_long_ago(KEDA)
    until(lambda: not holds(kube, "APIService", METRICS, "Available"), "the API server to notice")
    for name in names:
        kube.delete("Namespace", name)
    failure = "NamespaceDeletionDiscoveryFailure"
    until(lambda: all(holds(kube, "Namespace", it, failure) for it in names), "the namespaces to be held")
    world.may_stay |= addons.workloads(KEDA)

    preview, run = world.plan("terraform"), world.apply("terraform", "--set=step.resources.timeout='150s'")

    for report in (preview.report, run.report):
        assert [it["id"] for it in report["namespaces"]] == [f"namespace/{it}" for it in names]
        assert all(METRICS in str(it["holds"]) for it in report["namespaces"])
    assert (run.code, set(names) & set(kube.names("Namespace"))) == (0, set())
    assert world.kube_writes("patch", "namespaces") == []


def test_the_rule_that_a_dead_balancer_controller_has_added_for_a_users_binding_goes(world, addons):
    nodes, users = samples.node_group(world), world.leftovers.security_group("alb", {})
    addons.install(BALANCER_CONTROLLER, world.machine(groups=[nodes]))
    samples.users_binding(world, "app/web", users)
    until(lambda: admitted(world, nodes) == [users], "the controller's rule")
    addons.kill_long_ago(BALANCER_CONTROLLER)

    run = world.apply("terraform")

    assert (run.code, admitted(world, nodes), world.cloud.exists(users)) == (0, [], True)
    assert f"rule/{nodes}/{users}" in run.items("done")


def test_a_gateway_goes_with_no_further_step(world, addons):
    addons.install(BALANCER_CONTROLLER, world.machine(groups=[samples.node_group(world)]))
    samples.gateway(world.kube, "app/web")
    samples.until_addressed(world.kube, "Gateway", "app/web")

    preview, run = world.plan("terraform"), world.apply("terraform", "--set=step.balancers.takeover_after='30s'")

    assert (run.code, made(world), "--set" in preview.out) == (0, [], False)
    # As the uninstall of their release would, now that the controller has no node.
    for kind, name in [("GatewayClass", "alb"), *((it, "app/web") for it in CONFIGURATIONS)]:
        world.kube.delete(kind, name)
        samples.until_gone(world.kube, kind, name)
