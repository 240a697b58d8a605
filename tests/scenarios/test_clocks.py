"""A time is judged by the clock of the server that wrote it.

To lastout, servers that are behind look the same as a runner that is ahead, so the lab moves the servers.
"""

import pytest

from lab.plumbing import stamp
from lab.proxy import skewed
from lab.runs import retire
from lab.watching import drain, put_mark

MINUTE, HOUR = 60, 3600


def skew_both(world, seconds):
    world.gateway.skew = seconds
    world.on_kube("", skewed(seconds))


def test_a_runner_that_is_ahead_gives_pods_their_time_to_stop(world):
    machine = world.machine()
    for at in range(3):
        world.pod(f"app/slow-{at}", machine, stops_in=4)
    skew_both(world, -4 * MINUTE)

    assert world.apply(retire()).code == 0

    assert [len(it.pods) for it in world.shutdowns] == [0]


@pytest.mark.parametrize("skew", [-4 * MINUTE, HOUR], ids=["runner ahead", "runner behind"])
def test_a_node_has_been_silent_for_as_long_as_the_api_server_says(world, skew):
    blinking, dead = world.machine(), world.machine()
    world.kubelets.silence(blinking, seconds_ago=5)
    world.kubelets.silence(dead, seconds_ago=15 * MINUTE)
    world.spare(blinking)
    skew_both(world, skew)

    run = world.apply(drain('conditions = ["Ready=Unknown,3m"]', "max_unhealthy = 2"))

    assert (run.code, list(run.items("done"))) == (0, [dead.instance])


def test_a_grace_period_so_long_that_its_end_overflows_is_not_over(world):
    machine = world.machine()
    world.pod("app/patient", machine, stops_in=4, terminationGracePeriodSeconds=9999999999)

    assert world.apply(drain('pools = ["default"]')).code == 0

    assert [len(it.pods) for it in world.shutdowns] == [0]


def test_an_instance_is_as_old_as_aws_says(world):
    joining, old = world.orphan(age=0), world.orphan(age=HOUR)
    world.spare(joining)
    # The API server's clock stays true, and must not stand in for AWS's.
    world.gateway.skew = -HOUR

    run = world.apply("orphans")

    assert (run.code, list(run.items("done"))) == (0, [old.instance])
    assert joining.instance in run.items("kept")


def test_a_mark_from_the_future_does_not_stall_a_teardown(world):
    """A runner whose clock was wrong has left it."""
    machine = world.machine()
    world.pod("app/web", machine)
    put_mark(world, machine, at=stamp(-5 * HOUR))

    run = world.apply(retire())

    assert (run.code, machine.instance in run.items("done")) == (0, True)
