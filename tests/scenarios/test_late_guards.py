"""The guards hold from the preview to the last delete, whatever changes meanwhile."""

import contextlib
import os
import pty
import re

from lab.runs import retire, steps


@contextlib.contextmanager
def at_the_prompt(world, plan):
    """Starts a run on a terminal, and confirms it when the block ends."""
    keyboard, terminal = pty.openpty()
    world.closers += [lambda: os.close(keyboard), lambda: os.close(terminal)]
    run = world.start("apply", world.plan_file(plan), "--cluster=c1", "--format=json", stdin=terminal)
    run.until_it_says("to go on: ")
    yield run
    os.write(keyboard, b"c1\n")


def protect(world):
    world.cluster.is_protected = True


def test_protection_that_is_switched_on_at_the_prompt_refuses_the_run(world):
    world.machine()
    world.orphan()
    with at_the_prompt(world, "full") as run:
        protect(world)

    assert (run.wait().code, run.writes()) == (3, [])


def test_its_own_machine_refuses_the_run_wherever_that_stands_in_the_queue(world):
    machines = [world.machine() for _ in range(3)]
    for machine in machines:
        run = world.apply(retire(drain_nodes="max_parallel = 1"), env={"NODE_NAME": machine.node})
        assert (run.code, run.writes()) == (3, [])
        assert machine.instance in run.said


def test_a_janitor_that_loses_a_select_does_not_become_a_teardown(world):
    world.machine()
    written = world.run("init", "-", "--from=janitor").out
    slipped, count = re.subn(r"^(select\b.*conditions)", r"# \1", written, flags=re.MULTILINE)
    assert count == 1

    run = world.apply(slipped)

    assert (run.code, run.writes()) == (2, [])


def test_a_plan_must_be_of_the_kind_that_it_states(world):
    def code(kind, *actions):
        return world.plan(steps(*actions, head=f'kind = "{kind}"')).code

    kinds = ("live", "teardown")
    assert [code(kind, "terminate-orphans") for kind in kinds] == [0, 2]
    assert [code(kind, "drain-nodes", "terminate-orphans") for kind in kinds] == [2, 0]
