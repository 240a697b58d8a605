"""`max_parallel` and `max_unhealthy` bound the harm that is done, and hold up nothing that does none."""

import threading

from lab.kube import name_of
from lab.plumbing import until
from lab.watching import drain, guard


def until_terminated(world, machine):
    until(lambda: machine.instance in world.cloud.terminated_at, f"{machine.node} to be terminated", seconds=30)


def record_cordons(world):
    """Returns a list that gains, after each of lastout's patches, the cordoned Nodes whose instances run."""
    seen, lock = [], threading.Lock()

    def look(_, forward):
        with lock:
            answer = forward()
            cordoned = {name_of(it) for it in world.kube.list("Node") if it["spec"].get("unschedulable")}
            seen.append({it.node for it in world.machines if it.node in cordoned and world.cloud.exists(it.instance)})
        return answer

    world.on_kube("PATCH /api/v1/nodes/", look)
    return seen


def queue(world, count):
    """Machines in the order in which a drain would take them, were they all alike."""
    return sorted((world.machine() for _ in range(count)), key=lambda it: it.instance)


def test_a_free_machine_does_not_queue_behind_those_that_budgets_hold(world):
    *held, free = queue(world, 3)
    budgets = [guard(world, it) for it in held]
    world.pod("app/web", free)
    cordons = record_cordons(world)

    run = world.start_apply(drain('pools = ["default"]', 'max_parallel = 2\ntimeout = "2m"'))

    until_terminated(world, free)
    assert [world.kubelets.runs("guarded", [it]) for it in held] == [True, True]
    for budget in budgets:
        world.kube.delete("PodDisruptionBudget", budget)
    assert run.wait().code == 0
    assert max(map(len, cordons)) <= 2


def test_silent_nodes_that_are_not_karpenters_show_an_outage_too(world):
    machine = world.machine()
    world.spare(machine)
    for host in [machine, *(world.foreign_node(f"other-{at}") for at in range(4))]:
        world.kubelets.silence(host, seconds_ago=3600)

    run = world.apply("janitor")

    assert (run.code, run.writes()) == (1, [])
    assert list(run.items("blocked")) == [machine.instance]
