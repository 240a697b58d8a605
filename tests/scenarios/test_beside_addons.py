"""lastout beside add-ons that were installed from charts. `tests/addons` runs the same scenarios on the real ones."""

import pytest
from test_addon_dns import OF_APEX, OF_WEB, records
from test_addon_keda import FINALIZER, METRICS, holds

from lab.addons import samples
from lab.addons.catalogue import BALANCER_CONTROLLER, EXTERNAL_DNS, KEDA
from lab.dns import Zone
from lab.plumbing import until
from lab.runs import with_also

pytestmark = pytest.mark.flavour("addons")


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
    assert (report["clean"], report["summary"]) == (False, "Something holds 2 namespaces.")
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
