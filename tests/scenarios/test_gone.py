"""What a run has taken on is followed until it is seen gone, and a teardown ends with a look at everything."""

import re
import threading
import time

import pytest

from lab.karpenter import is_frozen
from lab.kube import is_deleting
from lab.leftovers import CNI_CLUSTER, FRONTS, SPECS
from lab.plumbing import stamp, until
from lab.proxy import status
from lab.runs import hurried, retire, steps
from lab.watching import Watch, drain, set_condition

INITIALIZED = {"karpenter.sh/registered": "true", "karpenter.sh/initialized": "true"}


def until_cordoned(world, host):
    until(lambda: world.kube.get("Node", host.node)["spec"].get("unschedulable"), f"the mark on {host.node}")


def erase(world, kind, name):
    world.kube.patch(kind, name, {"metadata": {"finalizers": None}})
    world.kube.delete(kind, name)


def strip_tags(world, resource):
    if resource.startswith("arn:"):
        (found,) = world.cloud.elbv2.describe_tags(ResourceArns=[resource])["TagDescriptions"]
        world.cloud.elbv2.remove_tags(ResourceArns=[resource], TagKeys=[tag["Key"] for tag in found["Tags"]])
    else:
        with world.cloud.lock:
            world.cloud.ec2_state.tags[resource].clear()


def left(run):
    return run.items("remaining").keys() | run.items("blocked").keys()


def test_a_machine_whose_records_are_erased_is_still_drained_and_terminated(world):
    world.is_live = True
    sick = world.machine()
    world.spare(world.machine())
    world.deployment("app/guarded", sick)
    world.budget("app/guarded", "guarded", minAvailable=1)
    set_condition(world, sick, "KernelDeadlock", "True")
    run = world.start_apply(drain('conditions = ["KernelDeadlock"]'))
    until_cordoned(world, sick)

    erase(world, "Node", sick.node)
    erase(world, "NodeClaim", sick.claim)
    # Time enough to do the wrong thing.
    time.sleep(2)
    assert world.kubelets.runs("guarded", [sick])
    world.kube.delete("PodDisruptionBudget", "app/guarded")

    assert (run.wait().code, list(run.items("done"))) == (0, [sick.instance])
    assert sick.instance in world.cloud.terminated_at
    assert world.kubelets.stop_time("app/guarded") < world.shutdowns[0].time


def test_a_group_member_whose_node_is_deleted_is_still_drained_and_terminated(world):
    world.is_live = True
    _, *instances, other = world.leftovers.scaling_group(members=3)
    members = [world.foreign_node(f"member-{at}", it, {"batch": "yes"}) for at, it in enumerate(instances)]
    world.spare(world.foreign_node("other", other))
    world.untouchable -= {("nodes", member.node) for member in members}
    world.machines += members
    world.pod("app/web", members[0], stops_in=1.5)
    world.await_pods()
    members[0].kubelet_is_alive = False
    run = world.start_apply(drain('labels = "batch=yes", owner = "any"'))
    until_cordoned(world, members[0])

    world.kube.delete("Node", members[0].node)
    members[0].kubelet_is_alive = True

    assert (run.wait().code, run.items("done").keys()) == (0, set(instances))
    assert world.cloud.terminated_at.keys() == set(instances)
    assert {call.name for call in world.aws_writes()} == {"autoscaling:TerminateInstanceInAutoScalingGroup"}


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


def test_an_orphan_that_loses_its_tags_after_the_preview_is_left_and_named(world):
    disowned, other = world.orphan(), world.orphan()
    world.bystanders.add(disowned.instance)
    with world.midway(retire(terminate_orphans='timeout = "10s"')) as run:
        strip_tags(world, disowned.instance)

    assert run.wait().code == 1
    assert disowned.instance in left(run)
    assert other.instance in run.items("done")


def test_an_orphan_that_loses_its_tags_while_its_termination_is_throttled_is_left_and_named(world):
    disowned, other = world.orphan(), world.orphan()

    def throttle(call, _):
        strip_tags(world, disowned.instance)
        return call.error("RequestLimitExceeded", status=503)

    world.on_aws("ec2:TerminateInstances", throttle, times=1)
    run = world.apply(retire(terminate_orphans='timeout = "10s"'))

    assert (run.code, world.cloud.exists(disowned.instance)) == (1, True)
    assert disowned.instance in left(run)
    assert other.instance in run.items("done")


def test_groups_that_lose_their_tags_while_their_deletes_are_refused_are_left_and_named(world):
    balancer = world.leftovers.balancer("network", "app/web", with_object=False)

    def refuse(action, resource, code):
        def answer(call, _):
            strip_tags(world, resource)
            return call.error(code, "it is still in use")

        return world.on_aws(action, answer, times=1)

    refusals = [
        refuse("ec2:DeleteSecurityGroup", balancer.group, "DependencyViolation"),
        refuse("elasticloadbalancing:DeleteTargetGroup", balancer.target_group, "ResourceInUse"),
    ]
    run = world.apply(
        steps("delete-load-balancers", "drain-nodes", "terminate-orphans", delete_load_balancers='timeout = "20s"')
    )

    assert [it.hits for it in refusals] == [1, 1]
    assert [world.cloud.exists(it) for it in balancer.ids] == [False, True, True]
    assert run.code == 1
    assert left(run) >= {balancer.group, balancer.target_group}


def test_a_service_that_is_put_back_during_the_drain_goes_again_with_its_balancer(world):
    make, finalizer = world.leftovers, FRONTS["network"][1]
    world.bystanders.update(make.balancer("network", "app/web", "c2").ids)
    made, lock = [], threading.Lock()

    def put_back():
        with lock:
            made.append(make.balancer("network", "app/web", with_object=False))
            world.kube.create("Service", "app/web", meta={"finalizers": [finalizer]}, spec=SPECS["Service"])

    def play_controller():
        with lock:
            service = world.kube.get("Service", "app/web")
            if service and is_deleting(service):
                if all(map(make.clean_up, made)):
                    world.kube.release("Service", service, finalizer)
            # It is slower than the sweep, which therefore ends believing that the balancer is gone.
            elif service and "closing-check: started" in run.err and not world.cloud.exists(made[-1].id):
                made.append(make.balancer("network", "app/web", with_object=False))

    def between_the_controllers_moves(_, forward):
        with lock:
            return forward()

    world.on_aws(".*", between_the_controllers_moves)
    with world.midway("terraform") as run:
        put_back()
        world.every(0.3, play_controller)
    run.wait()
    play_controller()

    assert (run.code, world.run("verify", "--cluster=c1").code) == (0, 0)
    assert world.kube.names("Service", "app") == []
    assert not any(world.cloud.exists(it) for balancer in made for it in balancer.ids)


def test_a_pool_that_is_thawed_during_the_drain_is_frozen_again_and_its_writer_named(world):
    world.install_karpenter()
    with world.midway("terraform") as run:
        world.karpenter.start()
        world.kube.patch("NodePool", "default", {"spec": {"limits": {"cpu": "100"}}}, "?fieldManager=fleet-hub")
        until(lambda: is_frozen(world.kube.get("NodePool", "default")), "the pool to be frozen again", seconds=15)

    assert (run.wait().code, world.alive()) == (0, [])
    assert run.warnings("default", "fleet-hub")


def test_an_interface_that_leaks_during_the_closing_check_is_removed(world):
    def leak(cluster):
        return world.leftovers.interface({CNI_CLUSTER: cluster}, description="aws-K8S-i-0dead")

    world.bystanders.add(leak("c2"))
    leaked, lock = [], threading.Lock()

    def leak_once_the_check_has_begun(_, forward):
        with lock:
            if not leaked and world.runs and "closing-check: started" in world.runs[0].err:
                leaked.append(leak("c1"))
        return forward()

    world.on_aws(".*", leak_once_the_check_has_begun)
    run = world.apply(hurried("terraform").replace('settle = "500ms"', 'settle = "2s"'))

    assert (run.code, [world.cloud.exists(it) for it in leaked]) == (0, [False])
    assert leaked[0] in run.items("done")


def test_what_the_plan_has_no_step_for_is_named_with_the_action_that_would_remove_it(world):
    balancer, theirs = (world.leftovers.balancer("network", "app/web", it, with_object=False) for it in ("c1", "c2"))
    world.bystanders.update(balancer.ids + theirs.ids)

    run = world.apply(retire())

    assert run.code == 0
    assert run.warnings(balancer.id, "delete-load-balancers") or run.warnings(balancer.id, "sweep-leftovers")
    assert theirs.id not in run.said


def test_a_closing_read_that_no_step_needs_may_be_denied_and_is_named(world):
    orphan = world.orphan()
    world.bystanders.update(world.leftovers.balancer("network", "app/web", with_object=False).ids)
    world.fail_aws("elasticloadbalancing:.*", "AccessDenied", 403)

    run = world.apply(retire())

    assert (run.code, orphan.instance in run.items("done")) == (0, True)
    assert run.warnings("elasticloadbalancing:Describe")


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


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_claim_that_never_had_a_node_goes_even_if_its_instance_outlasts_the_pass(world, is_restarted):
    stillborn = world.machine(node=False)
    world.spare(world.machine(labels=INITIALIZED))
    world.cloud.shutdown_seconds = 600
    plan = janitor("uninitialized_for")

    with Watch(world, plan) as watch:
        until(lambda: not world.cloud.exists(stillborn.instance), "the termination")
        watch.let_pass(2)
        if not is_restarted:
            world.cloud.finish(stillborn.instance)
            until_its_claim_is_gone(world, stillborn)
    if is_restarted:
        world.cloud.finish(stillborn.instance)
        with Watch(world, plan):
            until_its_claim_is_gone(world, stillborn)

    assert len(world.kube.names("NodeClaim")) == 1


def test_a_claim_that_has_long_had_no_node_is_explained(world):
    stillborn = world.machine(node=False)
    world.machine(labels=INITIALIZED)
    key = f"/registry/karpenter.sh/nodeclaims/{stillborn.claim}"
    world.plane.rewrite(key, lambda claim: claim["metadata"].update(creationTimestamp=stamp(3600)))

    assert explained(world) == [stillborn.instance]


def test_a_group_that_is_marked_shared_midway_is_handed_back_with_its_members(world):
    world.machine()
    group, member = world.leftovers.scaling_group()
    name = group.removeprefix("auto-scaling-group/")
    tag = {"ResourceId": name, "ResourceType": "auto-scaling-group", "Key": "kubernetes.io/cluster/c1"}

    def share(_, forward):
        world.cloud.autoscaling.create_or_update_tags(Tags=[tag | {"Value": "shared", "PropagateAtLaunch": False}])
        return forward()

    world.on_aws("ec2:TerminateInstances", share)
    run = world.apply(steps("drain-nodes", "terminate-orphans", "delete-node-groups"))

    assert (run.code, member in run.items("kept"), world.cloud.exists(member)) == (0, True, True)
