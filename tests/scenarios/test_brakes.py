"""`max_parallel` and `max_unhealthy` bound the harm that is done, and hold up nothing that does none."""

import threading
import time

import pytest

from lab.kube import name_of
from lab.plumbing import until
from lab.proxy import backdating
from lab.watching import Watch, drain, guard, is_cordoned, set_condition, shipped

DAY = 86400
SICK = drain('conditions = ["KernelDeadlock", "Ready=Unknown,3m"]', "max_parallel = 1\nmax_unhealthy = 2")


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


def test_a_machine_that_is_emptied_and_cannot_be_terminated_keeps_its_place(world):
    machines = [world.machine() for _ in range(4)]
    for machine in machines:
        world.pod(f"app/web-{machine.node}", machine)
    world.fail_aws("ec2:TerminateInstances", "UnauthorizedOperation", 403)

    # The lab does not wait that long, so the run must see for itself that the others can never start.
    run = world.apply(drain('pools = ["default"]', 'max_parallel = 1\ntimeout = "20m"'))

    emptied = [it.node for it in machines if not it.running]
    assert (run.code, len(emptied)) == (1, 1)
    assert {it.name for it in world.kube_writes("patch", "nodes")} == set(emptied)
    assert run.items("blocked").keys() | run.items("remaining").keys() == {it.instance for it in machines}


def test_dead_machines_that_cannot_be_terminated_do_not_starve_the_next(world):
    protected, dead = queue(world, 2)
    world.cloud.protect(protected.instance)
    for machine in (protected, dead):
        set_condition(world, machine, "Ready", "Unknown", seconds_ago=DAY)

    run = world.apply(SICK)

    assert (run.code, list(run.items("blocked")), list(run.items("done"))) == (1, [protected.instance], [dead.instance])


def test_a_halt_that_lifts_does_not_let_the_queue_go_at_once(world):
    first, *queued, flapping = queue(world, 5)
    world.spare(flapping)
    for machine in (first, *queued):
        world.pod(f"app/web-{machine.node}", machine, stops_in=4 if machine is first else 0)
        set_condition(world, machine, "KernelDeadlock", "True")
    cordons = record_cordons(world)

    run = world.start_apply(
        drain('conditions = ["KernelDeadlock", "Ready=False,1h"]', "max_parallel = 1\nmax_unhealthy = 4")
    )
    until(lambda: world.kube_writes("evict"), "the first eviction")
    set_condition(world, flapping, "Ready", "False")
    until(lambda: "halted" in run.err, "the halt")
    set_condition(world, flapping, "Ready", "True")

    assert (run.wait().code, max(map(len, cordons))) == (0, 1)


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


def test_a_hung_deletion_does_not_queue_behind_those_whose_pods_opt_out(world):
    *held, free = machines = queue(world, 3)
    world.spare(world.machine())
    for machine in held:
        world.pod(f"app/job-{machine.node}", machine, annotations={"karpenter.sh/do-not-disrupt": "true"})
        world.bystanders.add(machine.instance)
    world.pod("app/web", free)
    for machine in machines:
        world.kube.delete("NodeClaim", machine.claim)
    # So that the first pass finds all three overdue.
    time.sleep(1)

    with Watch(world, shipped("janitor", "step.stuck-deletions", 'select = { deleting_for = "1s" }')) as watch:
        until_terminated(world, free)
        watch.until_retired(free)

    assert [world.kubelets.runs("job", [it]) for it in held] == [True, True]


def test_the_host_of_a_controller_does_not_wait_for_a_machine_that_a_budget_holds(world):
    held, host, healthy = (world.machine() for _ in range(3))
    guard(world, held)
    for machine in (host, healthy):
        world.pod(f"kube-system/coredns-{machine.node}", machine)
    for machine in (held, host):
        set_condition(world, machine, "Ready", "False", seconds_ago=3600)
    world.spare(healthy)
    world.bystanders.add(held.instance)

    with Watch(world, drain('conditions = ["Ready=False,30m"]', "max_unhealthy = 2")) as watch:
        until_terminated(world, host)
        watch.until_retired(host)

    assert world.kubelets.runs("guarded", [held])
    assert world.kubelets.runs("coredns", [healthy])


def test_a_dead_machine_does_not_wait_for_the_place_of_a_held_one(world):
    held, dead = world.machine(), world.machine()
    guard(world, held)
    world.pod("app/db", dead)
    world.bystanders.add(held.instance)
    set_condition(world, held, "KernelDeadlock", "True")

    with Watch(world, SICK) as watch:
        until(lambda: is_cordoned(world, held), "the mark")
        world.kubelets.silence(dead, seconds_ago=600)
        until_terminated(world, dead)
        watch.until_retired(dead)

    assert world.kubelets.runs("guarded", [held])


def test_a_held_machine_that_has_lost_nothing_hands_its_place_to_one_that_can_go(world):
    held, later = world.machine(), world.machine()
    guard(world, held)
    world.pod("app/web", later)
    world.bystanders.add(held.instance)
    set_condition(world, held, "KernelDeadlock", "True")
    cordons = record_cordons(world)

    with Watch(world, SICK) as watch:
        until(lambda: {held.node} in cordons, "the mark")
        set_condition(world, later, "KernelDeadlock", "True")
        until_terminated(world, later)
        watch.until_retired(later)

    assert {later.node} in cordons
    assert max(map(len, cordons)) == 1
    assert world.kubelets.runs("guarded", [held])


@pytest.mark.parametrize("stuck", ["pod", "volume"])
def test_the_janitor_retires_a_node_that_has_long_been_not_ready_though_its_volume_stays_attached(world, stuck):
    machine, healthy = world.machine(), world.machine()
    world.bystanders.add(world.stateful("app/db", machine))
    world.spare(healthy)
    set_condition(world, machine, "Ready", "False", seconds_ago=DAY)
    if stuck == "pod":
        machine.kubelet_is_alive, plan = False, "janitor"
        # The pod is overdue as soon as it is evicted.
        world.on_kube("GET /api/v1/(namespaces/app/)?pods", backdating(600))
    else:
        world.storage.is_alive, plan = False, shipped("janitor", "step.dead", 'detach_timeout = "2s"')

    run = world.apply(plan)

    assert (run.code, list(run.items("done"))) == (0, [machine.instance])
    (shutdown,) = world.shutdowns
    assert (len(shutdown.attached), len(shutdown.pods)) == (1, stuck == "pod")
    assert [it.name for it in world.kube_writes("evict") if it.time < shutdown.time] == ["app/db-0"]


def test_a_budget_still_holds_a_node_that_has_long_been_not_ready(world):
    machine = world.machine()
    budget = guard(world, machine)
    set_condition(world, machine, "Ready", "False", seconds_ago=DAY)
    machine.kubelet_is_alive = False
    world.on_kube("GET /api/v1/(namespaces/app/)?pods", backdating(600))

    with Watch(world, shipped("janitor", "step.dead", 'detach_timeout = "1s"')) as watch:
        until(lambda: is_cordoned(world, machine), "the mark")
        # Well past `detach_timeout`, which must not run while a budget holds.
        time.sleep(2)
        watch.let_pass()
        assert world.aws_writes() == world.kube_writes("delete") == []
        world.kube.delete("PodDisruptionBudget", budget)
        watch.until_retired(machine)


def test_claims_that_have_no_node_do_not_water_down_an_outage(world):
    machines = [world.machine() for _ in range(5)]
    world.spare(*machines, *(world.machine(node=False, age=0) for _ in range(12)))
    for machine in machines[:3]:
        world.kubelets.silence(machine, seconds_ago=3600)

    run = world.apply("janitor")

    assert (run.code, run.writes()) == (1, [])
    assert run.items("blocked").keys() == {it.instance for it in machines[:3]}


def test_an_outage_across_pools_of_one_node_halts_the_janitor_until_it_is_over(world):
    for at in range(8):
        world.pool(f"pool-{at}")
    dead, *others = machines = [world.machine(f"pool-{at}") for at in range(8)]
    world.spare(*others)
    for machine in machines:
        world.kubelets.silence(machine, seconds_ago=3600)

    during = world.apply("janitor")

    assert (during.code, during.writes()) == (1, [])
    assert during.items("blocked").keys() == {it.instance for it in machines}

    for machine in others:
        machine.kubelet_is_alive = True
        set_condition(world, machine, "Ready", "True")
    after = world.apply("janitor")

    assert (after.code, list(after.items("done"))) == (0, [dead.instance])


def test_silent_nodes_that_are_not_karpenters_show_an_outage_too(world):
    machine = world.machine()
    world.spare(machine)
    for host in [machine, *(world.foreign_node(f"other-{at}") for at in range(4))]:
        world.kubelets.silence(host, seconds_ago=3600)

    run = world.apply("janitor")

    assert (run.code, run.writes()) == (1, [])
    assert list(run.items("blocked")) == [machine.instance]
