"""The opt-in by which nodes go with their pool."""

import pytest

from lab.plumbing import until
from lab.watching import Watch, drain

OPT_IN, FINALIZER = "lastout.sh/delete-nodes-on-deletion", "lastout.sh/delete-nodes"
PLAN = drain("pool_deleted = true")


def annotate(world, value="true"):
    world.kube.patch(world.generation.pool, "tied", {"metadata": {"annotations": {OPT_IN: value}}})


def finalizers(world):
    return world.kube.get(world.generation.pool, "tied")["metadata"].get("finalizers", [])


def flags(world, machine):
    labels = world.kube.get("Node", machine.node)["metadata"]["labels"]
    return {key: value for key, value in labels.items() if key.startswith("lastout.sh/")}


@pytest.fixture
def tied(world):
    """Two machines of an opted-in pool that `watch` has seen, beside a pool that has not opted in."""
    world.spare(world.machine())
    world.keep(world.generation.pool, "default")
    world.pool("tied")
    annotate(world)
    machines = [world.machine("tied"), world.machine("tied")]
    world.pod("app/web", machines[0], stops_in=1)
    with Watch(world, PLAN):
        until(lambda: finalizers(world) and all(flags(world, it) for it in machines), "the finalizer and labels")
    return machines


@pytest.mark.flavour("v1", "v1alpha5", "no-machines")
@pytest.mark.parametrize("karpenter", ["alive", "dead"])
@pytest.mark.parametrize("watch_is", ["up", "down"])
def test_a_pools_machines_are_retired_before_it_goes(world, tied, karpenter, watch_is):
    cluster_uid = world.kube.get("Namespace", "kube-system")["metadata"]["uid"]
    assert flags(world, tied[0]) == {"lastout.sh/delete-with-pool": "true", "lastout.sh/cluster-uid": cluster_uid}
    launching, pools = world.orphan(pool="tied", age=0), world.generation.pool
    world.install_karpenter(karpenter)
    if watch_is == "down":
        world.kube.delete(pools, "tied")
    with Watch(world, PLAN) as watch:
        if watch_is == "up":
            watch.let_pass()
            assert world.aws_writes() == []
            world.kube.delete(pools, "tied")
        until(lambda: not world.kube.get(pools, "tied"), "the pool to go")
        watch.until_retired(*tied)

    release = world.kube_writes("patch", f"{pools.lower()}s")[-1]
    assert all(world.cloud.terminated_at[it.instance] < release.time for it in [*tied, launching])
