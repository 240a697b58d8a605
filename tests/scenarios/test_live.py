"""Live plans, and clusters that are already gone."""

import pytest

from lab.runs import bare, steps


@pytest.mark.parametrize("plan", ["orphans", "full"])
def test_the_cluster_is_gone_and_its_instances_are_not(world, plan):
    alive = [world.machine(), world.orphan(state="stopped"), world.orphan(state="pending", age=0)]
    world.cloud.finish(world.orphan().instance)
    world.delete_cluster()

    run = world.apply(plan)

    assert run.code == 0
    assert run.items("done").keys() == {it.instance for it in alive}
    assert world.kube_requests() == []
    again = world.apply(plan)
    assert (again.code, again.writes()) == (0, [])


def test_a_mistyped_name_is_answered_with_near_misses(world):
    run = world.run("apply", "orphans", "--cluster=c11", "--yes")
    assert (run.code, "Did you mean c1" in run.err) == (3, True)

    run = world.run("apply", "orphans", "--cluster=c11", "--yes", "--ignore-not-found")
    assert run.code == 0
    assert "Nothing to do for cluster c11 in eu-west-1, account 123456789012" in run.out
    assert "Did you mean c1" in run.out


@pytest.mark.parametrize("status", ["DELETING", "FAILED"])
def test_a_deleting_or_failed_cluster_goes_by_aws_alone(world, status):
    world.machine()
    world.cluster.status = status
    if status == "DELETING":
        world.cloud.later(4, world.delete_cluster)

    assert world.apply(bare()).code == 0
    assert world.kube_requests() == []
    assert not world.cloud.has_cluster("c1")


def test_on_a_live_cluster_only_old_orphans_go(world):
    old, fresh = world.orphan(), world.orphan(age=60)
    working, joining, unclaimed, unlabelled = (
        world.machine(),
        world.machine(node=False),
        world.machine(claim=False),
        world.orphan(),
    )
    world.register(unlabelled, "joined-while-karpenter-was-down", {})
    world.spare(fresh, working, joining, unclaimed, unlabelled)

    run = world.apply("orphans")

    assert run.code == 0
    assert list(run.items("done")) == [old.instance]
    assert "min_age" in run.items("kept")[fresh.instance]
    assert world.kube_writes() == []


def test_a_selected_drain_takes_what_matches_every_key_and_not_the_replacements(world):
    world.is_live = True
    for name in ("a", "b"):
        world.pool(name)
    chosen = [world.machine("a", labels={"disk": "ssd"}), world.machine("b", labels={"disk": "ssd"})]
    world.spare(world.machine("a"), world.machine(labels={"disk": "ssd"}), world.orphan())
    world.pod("app/web", chosen[0])
    world.install_karpenter("alive")
    world.keep("NodePool", "a")
    replacements = []

    def replace(_, forward):
        replacements.append(world.machine("a", labels={"disk": "ssd"}, age=0))
        world.spare(*replacements)
        return forward()

    world.on_aws("ec2:TerminateInstances", replace, times=1)
    run = world.apply(steps("drain-nodes", drain_nodes='select = { pools = ["a", "b"], labels = "disk=ssd" }'))

    assert run.code == 0
    assert run.items("done").keys() == {it.instance for it in chosen}
    assert [write.name for write in world.kube_writes("evict")] == ["app/web"]
    assert run.items("kept")[replacements[0].instance] == "it was not in the preview"
