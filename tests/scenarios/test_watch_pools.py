"""The opt-in by which nodes go with their pool."""

import time

import pytest

from lab.plumbing import until
from lab.runs import bare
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


def test_an_empty_pool_goes_even_if_one_scan_takes_longer_than_a_pass(world, tied):
    def slowly(call, forward):
        time.sleep(2 if "tag-key" in call.params.values() else 0)
        return forward()

    world.on_aws("ec2:DescribeInstances", slowly)
    world.kube.delete("NodePool", "tied")
    with Watch(world, PLAN):
        until(lambda: not world.kube.get("NodePool", "tied"), "the pool to go")
    assert not any(world.cloud.exists(it.instance) for it in tied)


def test_the_finalizer_stays_while_an_instance_does(world, tied):
    world.cloud.protect(tied[0].instance)
    world.kube.delete("NodePool", "tied")
    with Watch(world, PLAN) as watch:
        watch.until_retired(tied[1])
        assert finalizers(world) == [FINALIZER]


def test_flagged_nodes_whose_pool_is_gone_are_retired_if_the_flag_is_this_clusters(world, tied):
    restored = world.machine("elsewhere", labels={"lastout.sh/delete-with-pool": "true", "lastout.sh/cluster-uid": "x"})
    world.spare(restored, world.machine("elsewhere"))
    world.kube.patch("NodePool", "tied", {"metadata": {"finalizers": None}})
    world.kube.delete("NodePool", "tied", propagationPolicy="Orphan")
    with Watch(world, PLAN) as watch:
        watch.until_retired(*tied)


@pytest.mark.flavour("v1", "no-machines")
def test_instances_whose_node_was_deleted_while_karpenter_was_down(world, tied):
    untied = world.machine()
    world.spare(untied, world.orphan(pool="tied", age=0))
    world.kube.patch("Node", tied[1].node, {"metadata": {"finalizers": None}})
    for machine in (*tied, untied):
        world.kube.delete("Node", machine.node)
    with Watch(world, PLAN) as watch:
        watch.until_retired(*tied)
    assert finalizers(world) == [FINALIZER]


def test_opting_out_removes_finalizer_and_labels(world, tied):
    annotate(world, None)
    with Watch(world, PLAN):
        until(lambda: not finalizers(world), "the finalizer to go")
    assert [flags(world, it) for it in tied] == [{}, {}]
    assert world.aws_writes() == []


def test_a_pool_that_opts_out_while_it_is_being_deleted_keeps_its_machines(world, tied):
    world.kube.delete("NodePool", "tied", propagationPolicy="Orphan")
    until(lambda: finalizers(world) == [FINALIZER], "the garbage collector")
    annotate(world, None)
    world.bystanders.update(it.instance for it in tied)
    assert world.apply(PLAN).code == 0
    assert (world.kube.get("NodePool", "tied"), [flags(world, it) for it in tied]) == (None, [{}, {}])


def test_thaw_releases_the_finalizer(world, tied):
    assert world.run("thaw", "--cluster=c1").code == 0
    assert finalizers(world) == []


def test_a_teardown_releases_the_finalizer(world, tied):
    world.bystanders, world.untouchable = {world.neighbour}, set()
    assert world.apply(bare()).code == 0
    assert world.kube.names("NodePool") == []
