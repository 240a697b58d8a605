"""`watch janitor` beside the real Karpenter."""

import pytest

from lab.karpenter import DISRUPTED
from lab.plumbing import until
from lab.pools import STARTUP_TAINT, limit, opt_in, taints_of, until_launched, until_removed
from lab.watching import Watch, guard, shipped

JANITOR = shipped("janitor")


@pytest.mark.parametrize("cpus", ["100", "2"], ids=["with room", "at its limit"])
def test_a_node_whose_startup_taint_never_clears_is_replaced(world, cpus):
    world.steady_pool("slow", startupTaints=[STARTUP_TAINT])
    limit(world, "slow", cpu=cpus)
    world.demand("app/web", "slow")
    (stuck,) = until_launched(world, 1)

    with Watch(world, shipped("janitor", "step.uninitialized", 'select = { uninitialized_for = "8s" }')) as watch:
        watch.until_retired(stuck)
        _, replacement = until_launched(world, 2)
        until(lambda: taints_of(world, replacement) == {STARTUP_TAINT["key"]}, "its registration")
        world.kube.patch("Node", replacement.node, {"spec": {"taints": None}})

        assert world.until_served("app/web") == [replacement]
        assert watch.metric("terminated_total") == 1


@pytest.mark.parametrize("cpus", ["100", "2"], ids=["with room", "at its limit"])
def test_a_node_whose_kubelet_is_dead_is_replaced(world, cpus):
    world.steady_pool("steady")
    limit(world, "steady", cpu=cpus)
    (dead,) = world.provision("app/web", "steady")

    with Watch(world, JANITOR) as watch:
        world.kubelets.silence(dead, seconds_ago=3600)
        watch.until_retired(dead)

        assert len(world.until_served("app/web", but_not_by=[dead])) == 1
        assert (watch.metric("terminated_total"), len(world.karpenter.launched)) == (1, 2)


def test_an_opted_in_pool_goes_with_its_machine_and_launches_no_other(world):
    world.steady_pool("tied")
    (host,) = world.provision("app/web", "tied")

    with Watch(world, JANITOR) as watch:
        opt_in(world, "tied", host)
        world.kube.delete("NodePool", "tied")
        until(lambda: not world.kube.get("NodePool", "tied"), "the pool to go")
        watch.until_retired(host)

    assert world.karpenter.launched == [host]


def test_a_routine_disruption_in_an_opted_in_pool_keeps_its_budget_and_gets_its_replacement(world):
    world.steady_pool("tied")
    (host,) = world.provision("app/web", "tied")
    budget = guard(world, host)

    with Watch(world, JANITOR) as watch:
        opt_in(world, "tied", host)
        # As expiry, drift and consolidation do.
        world.kube.delete("NodeClaim", host.claim)
        world.until_served("app/web", but_not_by=[host])
        watch.let_pass()
        assert (world.kubelets.runs("guarded", [host]), DISRUPTED in taints_of(world, host)) == (True, True)

        world.kube.delete("PodDisruptionBudget", budget)
        until_removed(world, host)

    assert [it.pods for it in world.shutdowns] == [[]]
