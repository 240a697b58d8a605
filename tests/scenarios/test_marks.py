"""A selection takes what it names and what it has marked itself, and says what it leaves to others."""

import time

from lab.plumbing import until
from lab.proxy import backdating
from lab.watching import Watch, drain, is_cordoned, put_mark, warnings_of

DEADLOCK = 'conditions = ["KernelDeadlock"]'
STARTUP_TAINT = {"key": "efs.csi.aws.com/agent-not-ready", "effect": "NoExecute"}


def unnamed(run, machines):
    return [name for it in machines for name in (it.instance, it.node) if name not in warnings_of(run)]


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
