"""The guards hold from the preview to the last delete, whatever changes meanwhile."""

import contextlib
import os
import pty
import re

import pytest

from lab.runs import bare, retire, steps

AT_MOST_THREE = "[cluster]\nmax_instances = 3"
ONLY_CI = '[cluster]\nrequire_tags = { env = "ci" }'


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


def untag(world):
    world.cloud.eks_state.clusters["c1"].tags.clear()


def test_protection_that_is_switched_on_at_the_prompt_refuses_the_run(world):
    world.machine()
    world.orphan()
    with at_the_prompt(world, "full") as run:
        protect(world)

    assert (run.wait().code, run.writes()) == (3, [])


@pytest.mark.parametrize("change", [protect, untag])
def test_a_guard_that_trips_while_pods_are_stopping_saves_every_instance(world, change):
    world.create_cluster(tags={"env": "ci"})
    world.orphan()
    with world.midway(bare(head=ONLY_CI), stops_in=2) as run:
        change(world)

    assert (run.wait().code, world.aws_writes()) == (1, [])
    assert len(world.alive()) == 2


def test_protection_that_is_switched_on_between_two_steps_saves_the_workloads(world):
    world.deployment("app/web", world.machine())
    world.leftovers.balancer("network", "app/gone", with_object=False)

    def protect_at_the_first_steps_last_write(_, forward):
        answer = forward()
        if answer[0] == 200:
            protect(world)
        return answer

    world.on_aws("ec2:DeleteSecurityGroup", protect_at_the_first_steps_last_write)
    run = world.apply("terraform")

    assert world.cluster.is_protected
    assert (run.code, world.kube.names("Deployment"), world.shutdowns) == (1, ["app/web"], [])


def test_required_tags_stand_as_last_read_once_somebody_else_deletes_the_cluster(world):
    world.create_cluster(tags={"env": "ci"})
    world.orphan()
    # With no watch to serve from, each pass lists afresh, and notices at once.
    world.on_kube("GET .*watch=true", lambda *_: None)
    with world.midway(bare(head=f"{ONLY_CI}\n[defaults]\nretries = 2"), stops_in=60) as run:
        world.delete_cluster()
        world.on_kube("", lambda *_: None)

    assert (run.wait().code, run.report["totals"]["terminated"]) == (0, 2)


def test_machines_that_arrive_at_the_prompt_count_towards_max_instances(world):
    for _ in range(2):
        world.machine()
    with at_the_prompt(world, retire(head=AT_MOST_THREE)) as run:
        for _ in range(6):
            world.machine()

    assert (run.wait().code, run.writes()) == (3, [])


def test_orphans_that_arrive_during_the_drain_count_towards_max_instances(world):
    world.machine()
    # All at once, as far as any read can tell.
    with world.midway(retire(head=AT_MOST_THREE)) as run, world.cloud.lock:
        late = [world.orphan().instance for _ in range(6)]

    assert run.wait().code == 1
    assert [it for it in late if not world.cloud.exists(it)] == []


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
