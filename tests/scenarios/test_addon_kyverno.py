"""The contract of Kyverno. `tests/addons` runs the same scenarios on the real one."""

import pytest

from lab.addons import samples
from lab.addons.catalogue import KYVERNO
from lab.addons.samples import guarded_webhooks, refusal
from lab.kube import Kube
from lab.plumbing import until

pytestmark = pytest.mark.flavour("addons")

VALIDATING, MUTATING = "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"
DEAD = 'failed calling webhook \\\\"validate.kyverno.svc-fail'


def configurations(kube: Kube) -> list[str]:
    return kube.names(VALIDATING) + kube.names(MUTATING)


def test_kyvernos_webhook_outlives_its_pod_and_then_blocks_every_deletion_that_it_hears_of(world, addons):
    kube, machine = world.kube, world.machine()
    addons.install(KYVERNO, machine)
    for name in ("app/web", "kube-system/dns"):
        world.pod(name, world.base)
    world.pod("app/db", world.base, labels={"precious": "yes"})
    samples.guard_pods(kube)
    until(lambda: "this pod is precious" in refusal(kube, "DELETE", "Pod", "app/db"), "the policy to hold")
    assert (refusal(kube, "DELETE", "Pod", "app/web"), samples.finalizers(kube, "ClusterPolicy", "guard")) == ("", [])

    kube.delete(VALIDATING, "kyverno-resource-validating-webhook-cfg")
    until(lambda: guarded_webhooks(kube), "it to put the webhook back")

    addons.drain(machine)
    assert DEAD in refusal(kube, "DELETE", "Pod", "app/web")
    assert refusal(kube, "DELETE", "Pod", "kube-system/dns") == ""
    # An eviction gets past it, and then the kubelet cannot remove the record.
    kube.call("POST", f"{kube.path('Pod', 'app/web')}/eviction", {"metadata": {"name": "web"}})
    until(lambda: world.kubelets.retry_at, "the kubelet to be refused")
    kube.delete(VALIDATING, "kyverno-resource-validating-webhook-cfg")
    samples.until_gone(kube, "Pod", "app/web")


def test_kyverno_takes_its_webhooks_along_when_its_deployment_goes(world, addons):
    addons.install(KYVERNO)
    samples.guard_pods(world.kube)

    world.kube.delete("Deployment", "kyverno/kyverno-admission-controller")

    until(lambda: not addons.runtime.containers, "its pod to stop")
    assert configurations(world.kube) == []


def test_uninstalling_kyverno_needs_a_node_for_its_hooks(world, addons):
    kube, machine = world.kube, world.machine()
    addons.install(KYVERNO, machine)
    samples.guard_pods(kube)
    addons.drain(machine)

    with pytest.raises(AssertionError, match="deadline exceeded"):
        addons.uninstall(KYVERNO, seconds=1)
    assert kube.get("Deployment", "kyverno/kyverno-admission-controller")["spec"]["replicas"] == 1

    addons.crash(KYVERNO)
    addons.uncordon(machine)
    # Kubernetes may make an aggregated ClusterRole again just as Helm deletes it, and a wait would then never end.
    addons.uninstall(KYVERNO, waits=False)
    # The hook that is to remove its webhooks removes only the mutating ones.
    assert (kube.names("Deployment"), kube.names(MUTATING), len(guarded_webhooks(kube))) == ([], [], 1)
