"""A selection takes what it names and what it has marked itself, and says what it leaves to others."""

import signal
import time

import pytest

from lab.plumbing import until
from lab.proxy import backdating
from lab.watching import Watch, drain, guard, is_cordoned, mark_of, put_mark, set_condition, warnings_of

DEADLOCK = 'conditions = ["KernelDeadlock"]'
STARTUP_TAINT = {"key": "efs.csi.aws.com/agent-not-ready", "effect": "NoExecute"}


def interrupt(world, plan, once):
    run = world.start_apply(plan)
    until(once, "the marks")
    run.process.send_signal(signal.SIGINT)
    assert run.wait().code == 130


def state_of(world, machines):
    """Any write to a Node would change its version."""
    versions = [world.kube.get("Node", it.node) for it in machines]
    return [it and it["metadata"]["resourceVersion"] for it in versions], [list(it.running) for it in machines]


def unnamed(run, machines):
    return [name for it in machines for name in (it.instance, it.node) if name not in warnings_of(run)]


def test_a_step_of_the_same_name_in_another_plan_leaves_its_namesakes_machines_alone(world):
    world.pool("db")
    own, *theirs = machines = [world.machine(), world.machine("db"), world.machine("db")]
    world.bystanders.update(it.instance for it in theirs)
    world.pod("app/web", theirs[0])
    for machine in theirs:
        guard(world, machine)
    for machine in machines:
        set_condition(world, machine, "KernelDeadlock", "True")
    interrupt(
        world,
        drain(f'pools = ["db"], {DEADLOCK}', "max_unhealthy = 3"),
        once=lambda: (
            mark_of(world, theirs[0]).get("has_lost_pods")
            and len(theirs[0].running) == 1
            and is_cordoned(world, theirs[1])
        ),
    )
    before = state_of(world, theirs)

    run = world.apply(drain(f'pools = ["default"], {DEADLOCK}', 'max_unhealthy = 3\nbudgets = "ignore"'))

    assert state_of(world, theirs) == before
    assert (run.code, list(run.items("done"))) == (0, [own.instance])
    assert unnamed(run, theirs) == []


def test_a_renamed_step_still_uncordons_the_machine_that_has_recovered(world):
    machine = world.machine()
    guard(world, machine)
    world.bystanders.add(machine.instance)
    set_condition(world, machine, "KernelDeadlock", "True")
    interrupt(world, drain(DEADLOCK).replace("step.drain", "step.sick"), once=lambda: is_cordoned(world, machine))
    set_condition(world, machine, "KernelDeadlock", "False")

    with Watch(world, drain(DEADLOCK).replace("step.drain", "step.unwell")) as watch:
        watch.let_pass()

    assert (is_cordoned(world, machine), mark_of(world, machine)) == (False, {})


def test_a_machine_that_an_earlier_selection_left_cordoned_is_told_from_untouched_ones(world):
    for name in ("old", "new"):
        world.pool(name)
    left, chosen, untouched = world.machine("old"), world.machine("new"), world.machine()
    guard(world, left)
    world.bystanders.add(left.instance)
    world.spare(untouched)
    interrupt(world, drain('pools = ["old"]'), once=lambda: is_cordoned(world, left))
    before = state_of(world, [left])

    run = world.apply(drain('pools = ["new"]'))

    assert (run.code, list(run.items("done"))) == (0, [chosen.instance])
    assert state_of(world, [left]) == before
    assert unnamed(run, [left]) == []
    assert untouched.instance not in warnings_of(run)


def test_a_mark_with_only_a_steps_name_is_that_steps_where_its_pools_and_labels_reach(world):
    world.pool("db")
    ssd = {"disk": "ssd"}
    recovered, begun, of_another_step = (world.machine(labels=ssd) for _ in range(3))
    out_of_reach = [world.machine("db", labels=ssd), world.machine()]
    put_mark(world, recovered, by="drain")
    put_mark(world, of_another_step, by="sick")
    for machine in [begun, *out_of_reach]:
        put_mark(world, machine, by="drain", has_lost_pods=True)
    world.bystanders.add(recovered.instance)
    world.spare(of_another_step, *out_of_reach)

    run = world.apply(drain(f'pools = ["default"], labels = "disk=ssd", {DEADLOCK}'))

    assert (run.code, [it.host for it in world.shutdowns]) == (0, [begun])
    assert not is_cordoned(world, recovered)
    assert unnamed(run, [of_another_step, *out_of_reach]) == []


@pytest.mark.flavour("mixed")
def test_a_provisioners_opt_in_does_not_cover_the_node_pool_of_its_name(world):
    old = world.machine(generation=world.generations[1])
    others = [world.machine(), world.machine()]
    world.spare(*others)
    world.keep("NodePool", "default")
    opt_in = {"lastout.sh/delete-nodes-on-deletion": "true"}
    world.kube.patch("Provisioner", "default", {"metadata": {"annotations": opt_in}})

    with Watch(world, drain("pool_deleted = true")) as watch:
        until(lambda: world.kube.get("Provisioner", "default")["metadata"].get("finalizers"), "the finalizer")
        world.kube.delete("Provisioner", "default")
        until(lambda: not world.kube.get("Provisioner", "default"), "the Provisioner to go")
        watch.until_retired(old)

    assert [it.host for it in world.shutdowns] == [old]


def test_a_startup_taint_that_comes_back_counts_from_its_return(world):
    worked = [world.machine(), world.machine(labels={"karpenter.sh/initialized": "true"})]
    never_worked = world.machine()
    world.spare(*worked)
    world.kube.patch("Node", never_worked.node, {"spec": {"taints": [STARTUP_TAINT]}})
    # All so far was an hour ago. The API server counts whole seconds, so the rest starts with the next.
    turn = int(time.time()) + 1
    world.on_kube("", backdating(3600, before=turn))
    until(lambda: time.time() > turn, "the next second")
    for machine in worked:
        world.kube.patch("Node", machine.node, {"spec": {"taints": [STARTUP_TAINT]}})

    with Watch(world, drain('uninitialized_for = "30m"', "max_unhealthy = 3")) as watch:
        watch.until_retired(never_worked)

    assert [it.host for it in world.shutdowns] == [never_worked]


def test_a_pool_that_does_not_exist_is_named(world):
    world.spare(world.machine())

    run = world.apply(drain('pools = ["defualt"]'))

    assert (run.code, run.writes()) == (0, [])
    assert "defualt" in warnings_of(run)
