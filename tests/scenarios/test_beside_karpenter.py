"""Where lastout and a live Karpenter could get in each other's way. `tests/karpenter` runs these too."""

import time

import pytest

from lab.karpenter import is_frozen
from lab.plumbing import until
from lab.pools import limit, opt_in, until_launched, until_removed
from lab.watching import Watch, drain, guard

DELETED_POOLS = drain("pool_deleted = true")


@pytest.fixture(autouse=True)
def _alive(world):
    world.install_karpenter("alive")


@pytest.mark.parametrize("plan", ["full", "terraform"])
def test_a_launch_in_flight_when_the_freeze_lands_is_awaited(world, plan):
    with world.launches.held() as calls:
        world.demand("kube-system/addon")
        until(lambda: calls, "CreateFleet")
        run = world.start_apply(plan)
        until(lambda: all(map(is_frozen, world.kube.list("NodePool"))), "the freeze")
        # Longer than a teardown takes that does not wait.
        deadline = time.time() + 15
        until(lambda: run.process.poll() is not None or time.time() > deadline, "the end of the hold")
    until(lambda: world.karpenter.launched, "the instance")

    assert (run.wait().code, world.alive()) == (0, [])


def test_a_deleted_static_pool_launches_nothing_while_lastout_holds_it(world):
    world.karpenter.refills_deleted_pools = True
    world.steady_pool("tied", replicas=1)
    (host,) = until_launched(world, 1)
    until(lambda: world.is_initialised(host), "its Node to be initialised")

    with Watch(world, DELETED_POOLS):
        opt_in(world, "tied", host)
        world.kube.delete("NodePool", "tied")
        until(lambda: len(world.karpenter.launched) > 1 or not world.kube.get("NodePool", "tied"), "the pool to go")

    assert (world.karpenter.launched, world.cloud.exists(host.instance)) == ([host], False)


def test_a_routine_disruption_in_an_opted_in_pool_is_left_to_karpenter(world):
    world.steady_pool("tied")
    (host,) = world.provision("app/web", "tied")
    budget = guard(world, host)

    with Watch(world, DELETED_POOLS) as watch:
        opt_in(world, "tied", host)
        # As expiry, drift and consolidation do.
        world.kube.delete("NodeClaim", host.claim)
        world.until_served("app/web", but_not_by=[host])
        watch.let_pass()
        world.kube.delete("PodDisruptionBudget", budget)
        until_removed(world, host)

    assert ([it.name for it in world.kube_writes("evict")], world.aws_writes()) == ([], [])


def test_a_live_drain_that_waits_for_room_in_a_full_pool_says_so(world):
    """Karpenter counts the machine against the limit, so the evicted pod stays pending and holds the other."""
    world.is_live = True
    world.steady_pool("full")
    limit(world, "full", cpu="2")
    world.in_pool("app/web", "full", replicas=2)
    world.budget("app/web", "web", minAvailable=1)
    (host,) = world.until_served("app/web")

    run = world.apply(drain('pools = ["full"]', 'timeout = "6s"'))

    assert (run.code, world.karpenter.launched) == (1, [host])
    assert run.warnings("pool full", "limit")
