"""Retiring the machines of a live cluster for what is wrong with them, and the brakes on that."""

import time

import pytest

from lab.plumbing import until
from lab.watching import Watch, drain, set_condition
from lab.workloads import TOLERATES_ALL

STARTUP_TAINT = {"key": "efs.csi.aws.com/agent-not-ready", "effect": "NoExecute"}
DEADLOCK = 'conditions = ["KernelDeadlock"]'


@pytest.fixture(autouse=True)
def healthy(world):
    """Machines that must see no write. One lacks the label, as all do that join while Karpenter is down."""
    machines = [world.machine(labels={"karpenter.sh/initialized": "true"}) for _ in range(3)] + [world.machine()]
    world.spare(*machines)
    world.keep(world.generation.pool, "default")
    return machines


def stalled(world):
    machine = world.machine()
    world.kube.patch("Node", machine.node, {"spec": {"taints": [STARTUP_TAINT]}})
    return machine


def is_marked(world, machine):
    return world.kube.get("Node", machine.node)["spec"].get("unschedulable", False)


@pytest.mark.node_controllers
def test_a_node_that_never_initialises_is_retired_and_its_failing_replacements_are_given_longer(world):
    with Watch(world, drain('uninitialized_for = "3s"')) as watch:
        waits = []
        for _ in range(3):
            born, machine = time.time(), stalled(world)
            watch.until_retired(machine)
            waits.append(next(it.time for it in world.kube_writes("patch", "nodes") if it.name == machine.node) - born)

    # The API server rounds a creation time down to the second.
    assert [wait > least for wait, least in zip(waits, [2, 5, 11], strict=True)] == [True] * 3
    assert "backing off: the replacements in pool default fail too (the startup taint efs.csi" in watch.run.out
    assert "gets 12s" in watch.run.out


def test_conditions_count_only_once_they_have_lasted(world):
    dead, deadlocked, blinking = world.machine(), world.machine(), world.machine()
    world.pod("app/db", dead)
    world.pod("app/web", deadlocked)
    world.await_pods()
    world.kubelets.silence(dead, seconds_ago=200)
    set_condition(world, deadlocked, "KernelDeadlock", "True")
    set_condition(world, blinking, "Ready", "Unknown", seconds_ago=100)
    world.spare(blinking)

    with Watch(world, drain('conditions = ["Ready=Unknown,3m", "KernelDeadlock"]', "max_unhealthy = 3")) as watch:
        watch.until_retired(dead, deadlocked)
        assert watch.metric("terminated_total") == 2

    assert [it.name for it in world.kube_writes("evict")] == ["app/web"]
    events = {it["involvedObject"]["name"]: it["message"] for it in world.events("Retired")}
    assert events == {
        dead.node: f"lastout retired {dead.instance}: Ready=Unknown",
        deadlocked.node: f"lastout retired {deadlocked.instance}: KernelDeadlock=True",
    }


@pytest.mark.parametrize("has_lost_a_pod", [False, True])
def test_a_node_that_recovers_is_unmarked_unless_a_pod_was_stopped(world, has_lost_a_pod):
    machine = world.machine()
    world.deployment("app/guarded", machine)
    world.budget("app/guarded", "guarded", minAvailable=1)
    if has_lost_a_pod:
        world.pod("app/free", machine)
    before = world.kube.get("Node", machine.node)
    set_condition(world, machine, "KernelDeadlock", "True")
    with Watch(world, drain(DEADLOCK)) as watch:
        until(lambda: is_marked(world, machine), "the mark")
        watch.let_pass()
    set_condition(world, machine, "KernelDeadlock", "False")

    with Watch(world, drain(DEADLOCK)) as watch:
        watch.let_pass()
        assert (is_marked(world, machine), world.aws_writes()) == (has_lost_a_pod, [])
        world.kube.delete("PodDisruptionBudget", "app/guarded")
        if has_lost_a_pod:
            watch.until_retired(machine)
        else:
            after = world.kube.get("Node", machine.node)
            assert (after["spec"], after["metadata"]["labels"]) == (before["spec"], before["metadata"]["labels"])


def test_a_drain_that_a_budget_holds_delays_no_other(world):
    held, later = world.machine(), world.machine()
    world.deployment("app/guarded", held)
    world.budget("app/guarded", "guarded", minAvailable=1)
    set_condition(world, held, "KernelDeadlock", "True")
    with Watch(world, drain(DEADLOCK, 'max_unhealthy = "50%"\ntimeout = "20m"')) as watch:
        until(lambda: is_marked(world, held), "the mark")
        set_condition(world, later, "KernelDeadlock", "True")
        watch.until_retired(later)
    assert world.cloud.exists(held.instance)
    assert "budget guarded" in watch.run.out


@pytest.mark.parametrize("watch_is", ["up", "down"])
def test_pods_that_move_onto_a_marked_node_keep_their_budget(world, watch_is):
    machine = world.machine()
    world.pod("app/holder", machine, annotations={"karpenter.sh/do-not-disrupt": "true"})
    set_condition(world, machine, "KernelDeadlock", "True")

    def move_in():
        # Creation times count whole seconds.
        time.sleep(1)
        world.budget("app/guarded", "guarded", minAvailable=2)
        world.deployment("app/guarded", machine, replicas=2, tolerations=TOLERATES_ALL)
        world.await_pods()
        world.kube.delete("Pod", "app/holder")

    with Watch(world, drain(DEADLOCK)) as watch:
        until(lambda: is_marked(world, machine), "the mark")
        if watch_is == "up":
            move_in()
            watch.let_pass()
    if watch_is == "down":
        move_in()
        with Watch(world, drain(DEADLOCK)) as watch:
            watch.let_pass()

    assert (world.aws_writes(), "budget guarded" in watch.run.out) == ([], True)


def test_a_pod_that_is_put_back_by_name_is_not_chased_from_pass_to_pass(world):
    machine = world.machine()
    world.deployment("app/pinned", nodeName=machine.node, stops_in=4)
    set_condition(world, machine, "KernelDeadlock", "True")
    with Watch(world, drain(DEADLOCK)) as watch:
        watch.until_retired(machine)
    assert len(world.kube_writes("evict")) == 2


def test_a_member_whose_node_goes_first_is_still_seen_gone(world):
    member = world.foreign_node("member", world.leftovers.scaling_group()[1])
    world.untouchable.remove(("nodes", member.node))
    world.machines.append(member)
    world.cloud.shutdown_seconds = 4
    set_condition(world, member, "KernelDeadlock", "True")

    def as_the_cloud_controller_would(_, forward):
        answer = forward()
        world.kube.delete("Node", member.node)
        return answer

    world.on_aws("autoscaling:TerminateInstanceInAutoScalingGroup", as_the_cloud_controller_would)
    run = world.apply(drain(DEADLOCK + ', owner = "any"'))

    assert (run.code, list(run.items("done"))) == (0, [member.instance])
    assert world.cloud.terminated_at[member.instance] < run.ended


def test_group_members_are_covered_only_by_owner_any_and_go_through_their_group(world):
    make = world.leftovers
    instances = [make.scaling_group()[1], make.node_group("system"), make.scaling_group("c2")[1]]
    members = [world.foreign_node(f"member-{at}", instance) for at, instance in enumerate(instances)]
    fargate = world.foreign_node("fargate")
    world.bystanders.add(instances[2])
    world.pod("app/web", members[0])
    for member in [*members, fargate]:
        set_condition(world, member, "KernelDeadlock", "True")

    assert world.apply(drain(DEADLOCK)).writes() == []

    world.untouchable -= {("nodes", member.node) for member in members[:2]}
    world.machines += members[:2]
    with Watch(world, drain(DEADLOCK + ', owner = "any"')) as watch:
        watch.until_retired(*members[:2])

    calls = world.aws_writes()
    assert {call.name for call in calls} == {"autoscaling:TerminateInstanceInAutoScalingGroup"}
    assert {call.params["ShouldDecrementDesiredCapacity"] for call in calls} == {"false"}
    assert "is not this cluster's" in watch.run.out


@pytest.mark.flavour("v1", "v1alpha5")
def test_deletions_that_hang_on_karpenters_finalizer(world):
    by_node, by_claim = world.machine(), world.machine()
    world.pod("app/web", by_claim)
    with Watch(world, drain('deleting_for = "4s"')) as watch:
        deleted_at = time.time()
        world.kube.delete("Node", by_node.node)
        world.kube.delete(world.generation.claim, by_claim.claim)
        watch.until_retired(by_node, by_claim)
    assert world.kube_writes()[0].time > deleted_at + 3


def test_max_parallel_holds_and_the_others_go_past_a_blocked_machine(world):
    protected, *others = machines = [world.machine(labels={"batch": "yes"}) for _ in range(5)]
    for at, machine in enumerate(machines):
        world.pod(f"app/web-{at}", machine, stops_in=0.5 * at)
    world.cloud.protect(protected.instance)

    run = world.apply(drain('labels = "batch=yes"', "max_parallel = 2"))

    assert (list(run.items("blocked")), run.report["totals"]["terminated"]) == ([protected.instance], 4)
    marks = {it.name: it.time for it in reversed(world.kube_writes("patch", "nodes"))}
    spans = [(marks[it.node], world.cloud.terminated_at[it.instance]) for it in others]
    # It has been emptied, so it keeps its place to the end.
    spans.append((marks[protected.node], time.time()))
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) == 2


def test_an_outage_halts_the_selector_which_says_so_on_every_pass(world):
    overdue, *fresh = machines = [world.machine() for _ in range(3)]
    for machine in machines:
        set_condition(world, machine, "Ready", "False", seconds_ago=600 if machine is overdue else 10)

    with Watch(world, drain('conditions = ["Ready=False,5m"]')) as watch:
        watch.let_pass(4)
        assert world.kube_writes() == world.aws_writes() == []
        halt = "halted: 3 of the 7 machines of pool default are unhealthy, and `max_unhealthy` allows 2"
        assert [halt in it["steps"][0]["items"][0]["reason"] for it in watch.run.passes()[:4]] == [True] * 4
        assert watch.metric('items{step="drain",status="blocked"}') == 1

        set_condition(world, fresh[0], "Ready", "True")
        world.spare(*fresh)
        watch.until_retired(overdue)


def test_a_node_that_has_worked_without_the_label_is_not_retired_for_a_blip(world, healthy):
    time.sleep(6)
    # Dated ahead, so that it stays fresh however slowly this runs.
    set_condition(world, healthy[-1], "Ready", "False", seconds_ago=-60)
    run = world.apply(drain('uninitialized_for = "5s"'))
    assert (run.code, run.writes()) == (0, [])
