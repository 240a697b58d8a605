"""A run may die at any write, and running it again is the whole recovery.

The simulator tries every point. These few kill and signal the real process.
"""

import signal
import threading

import pytest

from lab.ordeal import END_STATE, PLAN, WRITES, Ordeal
from lab.plumbing import until

POINTS = [(write, when) for writes in WRITES.values() for write in writes for when in ("before", "after")]


def recovers(world, ordeal):
    assert world.apply(PLAN).code == 0
    assert ordeal.end_state() == END_STATE
    again = world.apply(PLAN)
    assert (again.code, again.writes()) == (0, [])


def test_a_clean_run_makes_exactly_the_listed_writes(world):
    ordeal, seen = Ordeal(world), set()
    ordeal.on_write(lambda name, forward: seen.add(name) or forward())
    recovers(world, ordeal)
    assert seen == {write for write, _ in POINTS}


@pytest.mark.parametrize(("write", "when"), [("ec2:TerminateInstances", "after"), ("ec2:DeleteVolume", "before")])
def test_a_crash_at_a_write(world, write, when):
    ordeal, has_struck = Ordeal(world), threading.Event()

    def crash(name, forward):
        if name != write or has_struck.is_set():
            return forward()
        answer = forward() if when == "after" else None
        # A write that was refused has not taken effect, and will come again.
        if answer and answer[0] >= 300:
            return answer
        has_struck.set()
        world.runs[0].process.kill()
        return None

    ordeal.on_write(crash)
    assert world.apply(PLAN).code == -signal.SIGKILL
    recovers(world, ordeal)


@pytest.mark.parametrize(("step", "number"), [("preview", signal.SIGINT), ("drain-nodes", signal.SIGTERM)])
def test_a_signal_ends_a_run_within_five_seconds_with_its_report(world, step, number):
    """In the middle of a call that is never answered."""
    ordeal, is_hanging = Ordeal(world), threading.Event()

    def hang_once(request, forward):
        if is_hanging.is_set():
            return forward()
        is_hanging.set()
        return world.hang()

    if step == "preview":
        world.on_aws("ec2:DescribeInstances", hang_once)
    else:
        ordeal.on_write(lambda name, forward: hang_once(name, forward) if name == WRITES[step][-1] else forward())
    run = world.start_apply(PLAN)
    until(is_hanging.is_set, f"step {step}", seconds=120)
    run.process.send_signal(number)

    assert run.wait(seconds=5).code == run.report["exit_code"] == 128 + number
    assert not run.report["clean"]
    assert step == "preview" or run.outcome(step) == "stopped"
    recovers(world, ordeal)


def test_two_copies_started_together_both_finish_cleanly(world):
    ordeal = Ordeal(world)
    runs = [world.start_apply(PLAN), world.start_apply(PLAN)]
    assert [run.wait().code for run in runs] == [0, 0]
    assert ordeal.end_state() == END_STATE
