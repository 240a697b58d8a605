"""A time is judged by the clock of the server that wrote it.

To lastout, servers that are behind look the same as a runner that is ahead, so the lab moves the servers.
"""

from lab.proxy import skewed
from lab.runs import retire
from lab.watching import drain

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
