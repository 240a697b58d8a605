"""What a run has taken on is followed until it is seen gone, and a teardown ends with a look at everything."""

import re

from lab.karpenter import is_frozen
from lab.plumbing import stamp, until
from lab.proxy import status
from lab.runs import hurried
from lab.watching import Watch, drain

INITIALIZED = {"karpenter.sh/registered": "true", "karpenter.sh/initialized": "true"}


def erase(world, kind, name):
    world.kube.patch(kind, name, {"metadata": {"finalizers": None}})
    world.kube.delete(kind, name)


def left(run):
    return run.items("remaining").keys() | run.items("blocked").keys()


def test_machines_whose_claims_become_unreadable_are_left_and_not_done(world):
    machines = [world.machine(), world.machine()]
    for at, machine in enumerate(machines):
        world.pod(f"app/slow-{at}", machine, stops_in=600, terminationGracePeriodSeconds=100)
    claims = "GET /apis/karpenter.sh/v1/nodeclaims"
    # With no watch to serve from, each pass lists afresh.
    world.on_kube(f"{claims}.*watch=true", lambda *_: None)
    run = world.start_apply(drain('pools = ["default"]', 'timeout = "8s"'))
    until(lambda: len(world.kubelets.stopping) == 2, "the pods to be asked to stop")

    # The API server's answer once an object in an older version needs a webhook that is down.
    failure = 'conversion webhook for karpenter.sh/v1beta1, Kind=NodeClaim failed: Post "https://127.0.0.1:1/convert"'
    world.on_kube(claims, lambda *_: status(500, message=f"{failure}: connect: connection refused"))

    assert (run.wait().code, run.report["totals"]["terminated"]) == (1, 0)
    assert left(run) >= {it.instance for it in machines}
    assert world.aws_writes() == []


def test_a_pool_that_is_thawed_during_the_drain_is_frozen_again_and_its_writer_named(world):
    world.install_karpenter()
    with world.midway("terraform") as run:
        world.karpenter.start()
        world.kube.patch("NodePool", "default", {"spec": {"limits": {"cpu": "100"}}}, "?fieldManager=fleet-hub")
        until(lambda: is_frozen(world.kube.get("NodePool", "default")), "the pool to be frozen again", seconds=15)

    assert (run.wait().code, world.alive()) == (0, [])
    assert run.warnings("default", "fleet-hub")


def janitor(wait):
    """The shipped plan, with that one wait cut short."""
    text, count = re.subn(rf'{wait} = "\w+"', f'{wait} = "2s"', hurried("janitor"))
    assert count
    return text


def explained(world):
    return [it["id"] for it in world.run("explain", "--cluster=c1", "--format=json").report["machines"]]


def until_its_claim_is_gone(world, machine):
    until(lambda: not world.kube.get("NodeClaim", machine.claim), "the claim to go", seconds=30)


def test_a_claim_whose_node_is_gone_is_explained_and_retired(world):
    bereft, healthy = world.machine(labels=INITIALIZED), world.machine(labels=INITIALIZED)
    world.spare(healthy)
    erase(world, "Node", bereft.node)

    assert explained(world) == [bereft.instance]
    with Watch(world, janitor("deleting_for")):
        until_its_claim_is_gone(world, bereft)

    assert bereft.instance in world.cloud.terminated_at


def test_a_claim_that_has_long_had_no_node_is_explained(world):
    stillborn = world.machine(node=False)
    world.machine(labels=INITIALIZED)
    key = f"/registry/karpenter.sh/nodeclaims/{stillborn.claim}"
    world.plane.rewrite(key, lambda claim: claim["metadata"].update(creationTimestamp=stamp(3600)))

    assert explained(world) == [stillborn.instance]
