"""The contract: what the played Karpenter does. `tests/karpenter` runs the same scenarios on the real controller."""

import pytest

from lab.karpenter import DISRUPTED, FINALIZER, REGISTERED, UNREGISTERED
from lab.kube import is_deleting
from lab.plumbing import until
from lab.pools import STARTUP_TAINT, condition_of, limit, taints_of, until_launched, until_removed
from lab.watching import guard
from lab.workloads import TOLERATES_ALL


@pytest.fixture(autouse=True)
def _alive(world):
    world.install_karpenter("alive")


def test_a_pending_pod_gets_a_machine_within_its_pools_limit(world):
    world.steady_pool("slow", startupTaints=[STARTUP_TAINT])
    limit(world, "slow", cpu="2")
    with world.launches.held() as calls:
        world.demand("app/web", "slow")
        until(lambda: calls, "CreateFleet")
        (claim,) = world.kube.list("NodeClaim")
        assert (claim["metadata"]["finalizers"], claim.get("status", {}).get("providerID")) == ([FINALIZER], None)
        assert [it["name"] for it in claim["metadata"]["ownerReferences"]] == ["slow"]

    (host,) = until_launched(world, 1)
    until(lambda: condition_of(world, host, "Registered") == "True", "the Node to be registered")
    meta = world.kube.get("Node", host.node)["metadata"]
    assert world.generation.tags("c1", "slow").items() <= world.cloud.ec2_state.tags[host.instance].items()
    assert (meta["finalizers"], meta["labels"][REGISTERED]) == ([FINALIZER], "true")
    assert [it["name"] for it in meta["ownerReferences"]] == [host.claim]
    world.karpenter.give_it_time()
    assert {STARTUP_TAINT["key"], UNREGISTERED} & taints_of(world, host) == {STARTUP_TAINT["key"]}
    assert (condition_of(world, host, "Initialized"), world.karpenter.launched) == ("Unknown", [host])

    world.kube.patch("Node", host.node, {"spec": {"taints": None}})
    assert world.until_served("app/web") == [host]
    world.demand("app/second", "slow")
    world.karpenter.give_it_time()
    assert world.kube.names("NodeClaim") == [host.claim]

    limit(world, "slow", cpu="4")
    until_launched(world, 2)


def test_a_deleted_machine_no_longer_counts_against_its_pools_limit(world):
    world.steady_pool("full")
    limit(world, "full", cpu="2")
    (host,) = world.provision("app/web", "full")
    guard(world, host)

    world.kube.delete("NodeClaim", host.claim)

    world.until_served("app/web", but_not_by=[host])
    assert world.cloud.state(host.instance) == "running"


def test_a_static_pool_refills_until_it_is_frozen(world):
    world.steady_pool("static", replicas=1)
    (first,) = until_launched(world, 1)
    until(lambda: world.is_initialised(first), "its Node to be initialised")
    world.kube.delete("NodeClaim", first.claim)
    _, second = until_launched(world, 2)

    limit(world, "static", nodes="0")
    limit(world, "default", cpu="0")
    world.karpenter.give_it_time()
    world.demand("app/web")
    world.kube.delete("NodeClaim", second.claim)
    until_removed(world, first, second)
    world.karpenter.give_it_time()

    assert (world.kube.names("NodeClaim"), world.karpenter.launched) == ([], [first, second])


@pytest.mark.parametrize("deleted", ["NodeClaim", "Node"])
def test_a_deleted_machine_is_drained_then_terminated_then_released(world, deleted):
    world.steady_pool("steady")
    (host,) = world.provision("app/web", "steady")
    limit(world, "steady", cpu="0")
    world.cloud.shutdown_seconds = 2
    world.pod("app/sticky", host, tolerations=TOLERATES_ALL)
    world.pod("kube-system/critical", host, priorityClassName="system-cluster-critical")
    world.stateful("app/db", host)
    world.storage.is_alive = False
    if deleted == "Node":
        holder = ("PodDisruptionBudget", guard(world, host))
    else:
        world.pod("app/guarded", host, annotations={"karpenter.sh/do-not-disrupt": "true"})
        holder = ("Pod", "app/guarded")
    world.await_pods()

    def running():
        return {pod["metadata"]["name"].split("-")[0] for pod in list(host.running.values())}

    world.kube.delete(deleted, host.claim if deleted == "NodeClaim" else host.node)
    until(lambda: not {"web", "db"} & running(), "the evictions")
    world.karpenter.give_it_time()
    assert (running(), DISRUPTED in taints_of(world, host)) == ({"guarded", "critical", "sticky"}, True)
    assert is_deleting(world.kube.get("Node", host.node)) and is_deleting(world.kube.get("NodeClaim", host.claim))

    world.kube.delete(*holder)
    until(lambda: running() == {"sticky"}, "the last evictions")
    world.karpenter.give_it_time()
    assert world.shutdowns == []

    world.storage.is_alive = True
    until(lambda: not world.kube.get("Node", host.node), "the Node to go")
    assert host.instance in world.cloud.terminated_at
    assert (running(), world.shutdowns[0].attached) == ({"sticky"}, set())
    until_removed(world, host)


def test_a_claim_that_is_deleted_in_mid_launch_stays_until_its_instance_has_come_and_gone(world):
    with world.launches.held() as calls:
        world.demand("app/web")
        until(lambda: calls, "CreateFleet")
        world.kube.delete("NodePool", "default")
        world.kube.delete("EC2NodeClass", "default")
        world.karpenter.give_it_time()
        assert [is_deleting(it) for kind in ("NodeClaim", "EC2NodeClass") for it in world.kube.list(kind)] == [True] * 2
        assert world.cloud.ec2_state.launch_templates

    until(lambda: not world.kube.names("EC2NodeClass"), "the node class to go")

    assert (len(world.karpenter.launched), world.alive(), world.kube.names("NodeClaim")) == (1, [], [])
    assert not world.cloud.ec2_state.launch_templates


def test_what_has_lost_its_other_half_is_collected(world):
    world.steady_pool("steady")
    unclaimed, lost, young = world.provision("app/web", "steady", replicas=3)
    limit(world, "steady", cpu="0")
    # The claim's status trails the Node's labels, and only a registered claim is collected.
    until(lambda: condition_of(world, lost, "Registered") == "True", "the claim's status")
    world.karpenter.kill()
    old, fresh = world.orphan(), world.orphan(age=-600)
    for host, age in ((unclaimed, 3600), (young, -600)):
        world.cloud.set_age(host.instance, age)
        world.kube.patch("Node", host.node, {"metadata": {"ownerReferences": None}})
        world.kube.patch("NodeClaim", host.claim, {"metadata": {"finalizers": None}})
        world.kube.delete("NodeClaim", host.claim)
    world.kube.delete("Node", young.node)
    world.cloud.finish(lost.instance)
    world.kubelets.silence(lost)

    world.karpenter.start()
    until_removed(world, old, unclaimed, lost)
    until(lambda: not world.kube.get("Node", young.node), "the Node without a claim to go")

    assert [len(it.pods) for it in world.shutdowns if it.host is unclaimed] == [1]
    assert sorted(world.alive()) == sorted([fresh.instance, young.instance])
