"""The contract of KEDA. `tests/addons` runs the same scenarios on the real one."""

import pytest

from lab.addons import samples
from lab.addons.catalogue import KEDA
from lab.addons.samples import finalizers, refusal, strip, until_finalized_by, until_gone
from lab.kube import Kube, is_deleting
from lab.plumbing import until

pytestmark = pytest.mark.flavour("addons")

FINALIZER, METRICS = "finalizer.keda.sh", "v1beta1.external.metrics.k8s.io"


def holds(kube: Kube, kind: str, name: str, condition: str) -> bool:
    conditions = kube.get(kind, name).get("status", {}).get("conditions", [])
    return any((it["type"], it["status"]) == (condition, "True") for it in conditions)


def test_keda_finalizes_its_objects_only_while_its_pod_runs(world, addons):
    kube, machine = world.kube, world.machine()
    addons.install(KEDA, machine)
    world.deployment("app/web")
    samples.scaled_object(kube, "app/web")
    samples.scaled_job(kube, "app/web")
    kube.create("TriggerAuthentication", "app/web", spec={})
    kinds = ("ScaledObject", "ScaledJob", "TriggerAuthentication")
    for kind in kinds:
        until_finalized_by(kube, kind, "app/web", FINALIZER)
    until(lambda: kube.get("HorizontalPodAutoscaler", "app/keda-hpa-web"), "an autoscaler")

    addons.drain(machine)
    for kind in kinds:
        kube.delete(kind, "app/web")
    addons.give_them_time()
    # Its webhooks fail open.
    assert [refusal(kube, "PATCH", kind, "app/web") for kind in kinds] == ["", "", ""]

    addons.uncordon(machine)
    for kind in kinds:
        until_gone(kube, kind, "app/web")
    assert kube.get("Deployment", "app/web")["spec"]["replicas"] == 1


def test_keda_scales_a_workload_back_up_and_puts_its_finalizer_back_when_it_restarts(world, addons):
    kube = world.kube
    addons.install(KEDA)
    world.deployment("app/web")
    samples.scaled_object(kube, "app/web")
    until_finalized_by(kube, "ScaledObject", "app/web", FINALIZER)
    kube.patch("Deployment", "app/web", {"spec": {"replicas": 0}})
    until(lambda: kube.get("Deployment", "app/web")["spec"]["replicas"] == 1, "it to be scaled up")
    addons.give_them_time()

    strip(kube, "ScaledObject", "app/web")
    addons.give_them_time()
    assert finalizers(kube, "ScaledObject", "app/web") == []

    addons.restart(KEDA)
    until_finalized_by(kube, "ScaledObject", "app/web", FINALIZER)


def test_a_dead_keda_holds_any_namespace_by_its_apiservice_and_its_own_uninstall_by_a_finalizer(world, addons):
    kube, definition = world.kube, "scaledobjects.keda.sh"
    addons.install(KEDA)
    world.deployment("app/web")
    samples.scaled_object(kube, "app/web")
    until_finalized_by(kube, "ScaledObject", "app/web", FINALIZER)
    until(lambda: holds(kube, "APIService", METRICS, "Available"), "the APIService to answer")
    addons.crash(KEDA)
    until(lambda: not holds(kube, "APIService", METRICS, "Available"), "the API server to notice")

    kube.create("Namespace", "empty")
    kube.delete("Namespace", "empty")
    until(lambda: holds(kube, "Namespace", "empty", "NamespaceDeletionDiscoveryFailure"), "the namespace to be held")

    # Its CRDs are in the release, and so is the APIService.
    with pytest.raises(AssertionError, match="deadline exceeded"):
        addons.uninstall(KEDA, seconds=1)
    until_gone(kube, "Namespace", "empty")
    assert is_deleting(kube.get("ScaledObject", "app/web"))
    strip(kube, "ScaledObject", "app/web")
    until_gone(kube, "CustomResourceDefinition", definition)
