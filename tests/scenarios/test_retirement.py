"""How a machine leaves: its pods, its volumes, its instance and its records."""

import json

import pytest

from lab.crds import EVERY_GENERATION
from lab.kube import is_deleting
from lab.plumbing import epoch, until
from lab.runs import bare, retire, steps
from lab.workloads import TOLERATES_ALL


def live(keys=""):
    return steps("drain-nodes", drain_nodes=f'select.pools = ["default"]\n{keys}')


def graceful_stops(world):
    writes = world.kube_writes("delete", "pods") + world.kube_writes("evict", "pods")
    return [it.name for it in writes if it.succeeded and it.body.get("gracePeriodSeconds") != 0]


@pytest.mark.flavour(*EVERY_GENERATION)
@pytest.mark.node_controllers
def test_leaked_pods(world):
    """Pods that tolerate every taint are stopped, once each, and no record of them stays."""
    machine = world.machine()
    world.cloud.shutdown_seconds = 2
    world.deployment("kube-system/sticky", machine, tolerations=TOLERATES_ALL)
    world.daemon_set("kube-system/logs")
    world.daemon_set("kube-system/aws-node", priorityClassName="system-node-critical")
    world.install_karpenter("alive")

    def once_they_are_back(_, forward):
        until(lambda: all(world.kubelets.runs(it, [machine]) for it in ("logs", "sticky")), "the pods to be put back")
        return forward()

    world.on_aws("ec2:TerminateInstances", once_they_are_back)
    assert world.apply(retire()).code == 0

    assert sorted(name.split("-")[1] for name in graceful_stops(world)) == ["system/logs", "system/sticky"]
    at_the_end = {pod["metadata"]["labels"]["app"] for pod in world.shutdowns[0].pods}
    assert at_the_end == {"aws-node", "logs", "sticky"}
    assert [pod for pod in world.kube.list("Pod") if pod["spec"].get("nodeName") == machine.node] == []


@pytest.mark.parametrize("driver", ["ebs.csi.aws.com", "disk.example.com"])
@pytest.mark.node_controllers
def test_stuck_volumes(world, driver):
    """The instance and its CSI node pod outlast the attachment."""
    machine = world.machine()
    world.storage.node_pod, world.storage.detach_seconds = "storage", 3
    plugins = [{"name": "plugins", "hostPath": {"path": "/var/lib/kubelet/plugins_registry"}}]
    world.daemon_set("kube-system/storage", volumes=plugins)
    world.bystanders.add(world.stateful("app/db", machine, driver=driver))

    run = world.apply(bare())

    assert run.code == 0
    assert world.shutdowns[0].attached == set()
    assert world.kubelets.stop_time("kube-system/storage") > world.kubelets.stop_time("app/db") + 3


@pytest.mark.flavour(*EVERY_GENERATION)
@pytest.mark.node_controllers
def test_dead_kubelet(world):
    """Nothing is awaited, and the StatefulSet's pod record outlives the instance."""
    machine = world.machine()
    world.cloud.shutdown_seconds = 2
    world.stateful("kube-system/db", machine)
    impatient = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "tolerationSeconds": 0}
    impatient["effect"] = "NoExecute"
    world.pod("kube-system/overdue", machine, terminationGracePeriodSeconds=1, tolerations=[impatient])
    world.await_pods()
    world.kubelets.silence(machine, seconds_ago=90)
    until(lambda: is_deleting(world.kube.get("Pod", "kube-system/overdue")), "Kubernetes to evict the pod")

    assert world.apply(retire(drain_nodes='timeout = "30s"')).code == 0

    assert graceful_stops(world) == []
    assert {it.name for it in world.kube_writes("delete", "pods")} == {"kube-system/db-0", "kube-system/overdue"}
    assert world.kube.names("VolumeAttachment") == []


@pytest.mark.node_controllers
def test_a_kubelet_that_has_only_just_fallen_silent_is_waited_for(world):
    machine = world.machine()
    world.pod("kube-system/web", machine)
    world.await_pods()
    world.kubelets.silence(machine, seconds_ago=0)

    run = world.apply(retire(drain_nodes='timeout = "10s"'))

    assert (run.code, world.aws_writes()) == (1, [])
    assert "kube-system/web" in run.items("remaining")[machine.instance]


@pytest.mark.node_controllers
def test_a_dead_csi_driver_is_outwaited_in_a_teardown_and_the_data_kept(world):
    machine = world.machine()
    volume = world.stateful("app/db", machine)
    world.storage.is_alive = False
    world.bystanders.add(volume)

    run = world.apply(bare(drain_nodes='detach_timeout = "3s"'))

    assert run.code == 0
    assert "pv-db-data (attachment csi-" in run.err
    assert world.kube.names("VolumeAttachment") == []
    assert volume in run.items("kept")


@pytest.mark.node_controllers
def test_a_volume_that_does_not_detach_blocks_a_live_drain(world):
    machine = world.machine()
    world.stateful("app/db", machine)
    world.storage.is_alive = False

    run = world.apply(live('detach_timeout = "1s"'))

    assert (run.code, world.aws_writes()) == (1, [])
    assert "pv-db-data" in run.items("blocked")[machine.instance]


def test_pods_leave_in_tiers(world):
    machine = world.machine()
    world.pod("kube-system/ordinary", machine, stops_in=1.5)
    world.pod("kube-system/critical", machine, priorityClassName="system-cluster-critical")
    world.daemon_set("kube-system/daemon")

    assert world.apply(retire()).code == 0

    asked = {it.name.split("/")[1][:6]: it.time for it in reversed(world.kube_writes("delete", "pods"))}
    assert world.kubelets.stop_time("kube-system/ordinary") < asked["critic"]
    assert world.kubelets.stop_time("kube-system/critical") < asked["daemon"]


def test_a_live_drain_respects_a_budget_until_force_after(world):
    machine = world.machine()
    world.deployment("app/web", machine)
    world.budget("app/web", "web", minAvailable=1)

    patient = world.apply(live('timeout = "8s"'))
    assert (patient.code, graceful_stops(world), world.aws_writes()) == (1, [], [])
    assert "budget web needs 1 healthy pod" in patient.items("remaining")[machine.instance]

    mark = json.loads(world.kube.get("Node", machine.node)["metadata"]["annotations"]["lastout.sh/mark"])
    assert world.apply(live('force_after = "15s"')).code == 0
    (stop,) = [it for it in world.kube_writes("delete", "pods") if it.succeeded]
    assert stop.time >= epoch(mark["at"]) + 15


def test_two_budgets_on_one_pod_are_not_waited_on(world):
    machine = world.machine()
    world.deployment("app/web", machine)
    for name in ("app/one", "app/other"):
        world.budget(name, "web", maxUnavailable=1)

    run = world.apply(live())

    assert (run.code, len(world.kube_writes("evict"))) == (1, 1)
    assert "more than one PodDisruptionBudget" in run.items("blocked")[machine.instance]
    assert "several budgets (one, other)" in run.err


@pytest.mark.flavour("v1", "v1beta1", "v1alpha5")
def test_machines_with_a_part_missing(world):
    forgotten, _never_joined = world.machine(), world.machine(node=False)
    world.pod("kube-system/ghost", forgotten)
    world.await_pods()
    world.cloud.finish(forgotten.instance)
    world.cloud.forgotten.add(forgotten.instance)
    until(lambda: forgotten.node in world.kubelets.silenced, "the Node to fall silent")
    claims = world.generation.claim
    world.kube.create(
        claims, "never-launched", meta={"finalizers": ["karpenter.sh/termination"]}, spec=world.generation.claim_spec()
    )
    world.orphan(age=0, state="pending")

    run = world.apply(retire())

    assert (run.code, run.report["totals"]["terminated"]) == (0, 2)
    assert (world.kube.names("Node"), world.kube.names(claims), world.kube.names("Pod")) == (["base"], [], [])


def test_auto_mode_is_reported_and_left_to_aws(world):
    world.machine()
    reference = {
        "nodeClassRef": {"group": "eks.amazonaws.com", "kind": "NodeClass", "name": "default"},
        "requirements": [],
    }
    world.pool("general-purpose", template={"spec": reference})
    tags = {"eks:eks-cluster-name": "c1", "eks:kubernetes-node-pool-name": "general-purpose"}
    managed = world.machine(
        "general-purpose", claim=False, tags=tags, labels={"eks.amazonaws.com/compute-type": "auto"}
    )
    managed.claim = "auto"
    status = {"providerID": world.provider_id(managed)}
    world.kube.create(
        "NodeClaim", "auto", meta={"finalizers": ["karpenter.sh/termination"]}, spec=reference, status=status
    )
    world.cloud.managed.add(managed.instance)
    world.spare(managed)
    world.keep("NodePool", "general-purpose")

    run = world.apply(bare())

    assert (run.code, run.report["totals"]["terminated"]) == (0, 1)
    assert "Auto Mode" in run.items("kept")[managed.instance]
    assert "Auto Mode" in run.items("kept")["nodepool/general-purpose"]
