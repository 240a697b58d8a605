"""Teardowns of machines that the real Karpenter has launched."""

import itertools
import signal

import pytest

from lab.karpenter import DISRUPTED, is_frozen
from lab.kube import is_deleting
from lab.plumbing import until
from lab.pools import taints_of, until_launched, until_removed


def two_machines(world):
    """Each would be replaced but for the freeze: one is a static pool's, and one has a pod that a teardown keeps."""
    world.steady_pool("static", replicas=1)
    world.steady_pool("steady")
    (dynamic,) = world.provision("kube-system/addon", "steady")
    (static,) = [it for it in until_launched(world, 2) if it is not dynamic]
    until(lambda: world.is_initialised(static), "the static pool's machine")
    return dynamic, static


def assert_torn_down(world, run):
    assert run.wait().code == 0
    world.karpenter.give_it_time()
    assert world.alive() == []
    assert [world.kube.names(it) for it in ("NodePool", "NodeClaim", "EC2NodeClass", "Node")] == [[], [], [], ["base"]]
    assert not world.cloud.ec2_state.launch_templates
    assert world.cloud.iam.list_instance_profiles()["InstanceProfiles"] == []


@pytest.mark.parametrize("karpenter", ["alive", "killed before", "killed midway", "restarted midway"])
@pytest.mark.parametrize("plan", ["full", "terraform"])
def test_a_shipped_plan_leaves_nothing(world, plan, karpenter):
    dynamic, static = two_machines(world)
    world.bystanders.add(world.stateful("app/db", static))
    world.daemon_set("kube-system/logs")
    world.pod("kube-system/slow", dynamic, stops_in=600, terminationGracePeriodSeconds=100)
    assert world.cloud.ec2_state.launch_templates and world.cloud.iam.list_instance_profiles()["InstanceProfiles"]
    if karpenter == "killed before":
        world.karpenter.kill()

    run = world.start_apply(plan)
    until(lambda: is_deleting(world.kube.get("Pod", "kube-system/slow")), "the drain")
    if karpenter == "killed midway":
        world.karpenter.kill()
    elif karpenter == "restarted midway":
        world.karpenter.restart()
    world.karpenter.give_it_time()
    assert world.cloud.state(dynamic.instance) == "running"
    world.kubelets.stop_now("kube-system/slow")

    assert_torn_down(world, run)
    assert len(world.karpenter.launched) == 2
    assert world.cloud.has_cluster("c1") == (plan == "terraform")


def test_pending_pods_and_a_static_pool_press_for_launches_throughout(world):
    two_machines(world)
    counts = itertools.count(2)

    def press():
        count = {"spec": {"replicas": next(counts)}}
        world.kube.patch("Deployment", "kube-system/addon", count)
        world.kube.patch("NodePool", "static", count)

    world.every(1.5, press)
    until(lambda: len(world.karpenter.launched) > 2, "more launches")

    assert_torn_down(world, world.start_apply("terraform"))


def consolidate(world):
    world.steady_pool("steady")
    hosts = world.provision("app/web", "steady", replicas=2)
    world.in_pool("kube-system/slow", "steady", replicas=2, stops_in=8)
    world.await_pods()
    world.kube.delete("Deployment", "app/web")
    world.kube.patch("NodePool", "steady", {"spec": {"disruption": {"consolidateAfter": "0s"}}})
    return hosts


def expire(world):
    world.steady_pool("steady", expireAfter="12s")
    return world.provision("kube-system/slow", "steady", stops_in=8)


@pytest.mark.parametrize("disrupt", [consolidate, expire])
def test_karpenter_is_already_disrupting_a_node(world, disrupt):
    hosts = disrupt(world)
    until(
        lambda: any(map(is_deleting, world.plane.pods.values())) and any(map(is_deleting, world.kube.list("Node"))),
        "a drain",
    )
    (going,) = [it for it in hosts if DISRUPTED in taints_of(world, it)]

    run = world.start_apply("terraform")

    assert_torn_down(world, run)
    assert run.started < world.kubelets.stop_time("kube-system/slow")
    assert [it.pods for it in world.shutdowns if it.host is going] == [[]]


def test_after_a_thaw_it_provisions_again(world):
    dynamic, static = two_machines(world)
    world.pod("kube-system/slow", dynamic, stops_in=600, terminationGracePeriodSeconds=100)
    run = world.start_apply("terraform")
    until_removed(world, static)
    run.process.send_signal(signal.SIGINT)
    assert run.wait().code == 130
    world.demand("app/late", "steady")
    world.karpenter.give_it_time()
    assert (len(world.karpenter.launched), all(map(is_frozen, world.kube.list("NodePool")))) == (2, True)

    assert world.run("thaw", "--cluster=c1").code == 0

    world.until_served("app/late")
    world.until_served("kube-system/addon")
    assert sorted(it.pool for it in until_launched(world, 4)[2:]) == ["static", "steady"]


def test_without_lastout_uninstalling_karpenter_first_strands_its_instances(world):
    hosts = two_machines(world)

    world.kube.delete("Deployment", "karpenter/karpenter")
    until(lambda: not world.karpenter.process, "Karpenter to stop")
    for kind in ("NodePool", "EC2NodeClass"):
        for name in world.kube.names(kind):
            world.kube.delete(kind, name)
    until(lambda: all(map(is_deleting, world.kube.list("NodeClaim"))), "the garbage collector")
    world.karpenter.give_it_time()
    assert len(world.kube.names("NodeClaim")) == 2
    world.delete_cluster()

    assert [world.cloud.state(it.instance) for it in hosts] == ["running"] * 2
    verified = world.run("verify", "--cluster=c1")
    assert verified.code == 1
    assert all(it.instance in verified.said for it in hosts)
