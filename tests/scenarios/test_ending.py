"""How a run ends when its name is a slip, or when a step has failed."""

import pytest

from lab.runs import with_also


@pytest.mark.parametrize("command", [("plan", "full"), ("apply", "full", "--yes"), ("verify",)], ids=lambda it: it[0])
def test_the_wrong_region_is_refused_and_the_right_one_named(world, command):
    world.spare(world.machine())
    elsewhere = (*command, "--cluster=c1", "--region=eu-central-1")

    run = world.run(*elsewhere)

    assert (run.code, run.writes(), "Clean" in run.said) == (3, [], False)
    assert "A cluster of that name is in eu-west-1" in " ".join(run.err.replace("│", " ").split())


def test_a_name_with_no_trace_is_no_slip_as_an_arn_or_on_request(world):
    arn = world.arn.replace("/c1", "/pr-7")
    ways = [["--cluster=pr-7"], ["--cluster=pr-7", "--ignore-not-found"], [f"--cluster={arn}"]]
    for command in [("plan", "full"), ("apply", "full", "--yes"), ("verify",)]:
        assert [world.run(*command, *flags).code for flags in ways] == [3, 0, 0]


def test_a_terminated_instance_is_a_trace(world):
    world.machine()
    assert world.apply("full").code == 0

    assert [world.apply("full").code, world.run("verify", "--cluster=c1").code] == [0, 0]


def test_the_last_sweep_follows_a_step_that_has_failed(world):
    world.deployment("app/held", replicas=0, meta={"finalizers": ["example.com/hold"]})
    groups = world.remains.log_groups()

    run = world.apply(with_also("full", "log-groups"), '--set=step.workloads.timeout="3s"')

    assert (run.outcome("workloads"), world.cloud.has_cluster("c1")) == ("failed", False)
    assert (run.code, list(filter(world.cloud.exists, groups))) == (0, [])
