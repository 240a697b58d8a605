"""Retiring the machines of a live cluster for what is wrong with them, and the brakes on that."""

import time

import pytest

from lab.watching import Watch, drain, set_condition

DEADLOCK = 'conditions = ["KernelDeadlock"]'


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
