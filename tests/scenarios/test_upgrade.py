"""What the first release has left in clusters, and the roles that it had users make, go on working.

`released/` holds what its `iam-policy` printed. If LASTOUT_RELEASED names its binary, that is run and
killed, instead of its writes being played.
"""

import fnmatch
import json
import os
from pathlib import Path

from lab.crowd import crowded
from lab.kube import is_deleting, owner
from lab.plumbing import stamp, until
from lab.runs import Run
from lab.watching import set_condition

RELEASED = os.environ.get("LASTOUT_RELEASED")
POOL = {"limits": {"cpu": "100"}, "disruption": {"budgets": [{"nodes": "10%"}], "consolidateAfter": "0s"}}
FROZEN_POOL = (
    '{"added":[],"fields":{"/spec/disruption/budgets":[{"nodes":"10%"}],'
    '"/spec/disruption/consolidateAfter":"0s","/spec/limits/cpu":"100"},"version":1}'
)
FROZEN_KUSTOMIZATION = '{"added":[],"fields":{"/spec/suspend":null},"version":1}'


def play_the_released_writes(world, machine):
    def patch(kind, name, annotations, spec, **meta):
        world.kube.patch(kind, name, {"metadata": {"annotations": annotations, **meta}, "spec": spec}, tolerate=())

    patch("Kustomization", "flux-system/root", {"lastout.sh/frozen": FROZEN_KUSTOMIZATION}, {"suspend": True})
    patch(
        "NodePool",
        "default",
        {"lastout.sh/frozen": FROZEN_POOL},
        {"disruption": {"budgets": [{"nodes": "0"}], "consolidateAfter": "Never"}, "limits": {"cpu": "0"}},
    )
    patch(
        "PersistentVolume",
        "pv-data",
        {"lastout.sh/reclaim-policy": "Delete"},
        {"persistentVolumeReclaimPolicy": "Retain"},
    )
    patch(
        "Node",
        machine.node,
        {"lastout.sh/mark": f'{{"at":"{stamp(1).removesuffix("Z")}.200291877Z","was_cordoned":false}}'},
        {"taints": [{"effect": "NoSchedule", "key": "lastout.sh/retiring"}], "unschedulable": True},
        labels={"node.kubernetes.io/exclude-from-external-load-balancers": "lastout"},
    )
    world.kube.delete("Pod", "kube-system/slow")


class Killed:
    """A cluster in which `apply full` died while a pod was stopping."""

    def __init__(self, world):
        self.world, kube = world, world.kube
        self.machine = world.machine()
        world.pod("kube-system/slow", self.machine)
        # A claim with an owner has its volume saved. This owner is not deleted, so the claim stays.
        self.volume = world.volume("app/data", owners=[owner(kube.create("ConfigMap", "app/settings"))])
        kube.create("Kustomization", "flux-system/root", spec={})
        kube.patch("NodePool", "default", {"spec": POOL})
        world.await_pods()
        until(lambda: kube.get("PersistentVolume", "pv-data")["status"]["phase"] == "Bound", "the volume to bind")
        self.before = self.state()

        self.machine.kubelet_is_alive = False
        if RELEASED:
            run = Run(world, [RELEASED, "apply", "full", "--cluster=c1", "--yes"], command="apply")
            until(lambda: is_deleting(kube.get("Pod", "kube-system/slow")), "the drain")
            run.process.kill()
            run.wait()
        else:
            play_the_released_writes(world, self.machine)
        self.machine.kubelet_is_alive = True
        assert [kind for kind, now in self.state().items() if now == self.before[kind]] == []

    def state(self):
        names = {
            "Node": self.machine.node,
            "NodePool": "default",
            "Kustomization": "flux-system/root",
            "PersistentVolume": "pv-data",
        }
        found = {kind: self.world.kube.get(kind, name) for kind, name in names.items()}
        return {
            kind: (it["spec"], it["metadata"].get("labels", {}), it["metadata"].get("annotations", {}))
            for kind, it in found.items()
        }


def test_apply_finishes_a_teardown_that_the_first_release_was_killed_in(world):
    killed = Killed(world)
    world.bystanders.add(killed.volume)

    run = world.apply("full")

    assert (run.code, world.cloud.has_cluster("c1")) == (0, False)
    assert killed.machine.instance in run.items("done")
    assert killed.volume in run.items("kept")


def test_thaw_undoes_a_teardown_that_the_first_release_was_killed_in(world):
    killed = Killed(world)
    world.bystanders.update([killed.volume, killed.machine.instance])

    assert world.run("thaw", "--cluster=c1").code == 0

    assert killed.state() == killed.before


def enforce_released_role(world, plan):
    """From now on, lastout is denied whatever the first release did not ask for."""
    policy, rbac = (
        json.loads((Path(__file__).with_name("released") / f"{plan}.{it}.json").read_text()) for it in ("iam", "rbac")
    )

    def allows(statement, call):
        condition = statement.get("Condition", {})
        wanted = {**condition.get("StringEquals", {}), **dict.fromkeys(condition.get("Null", {}))}
        has_tags = all(
            (key := name.removeprefix("aws:ResourceTag/")) in tags and value in (None, tags[key])
            for name, value in wanted.items()
            for tags in (world.cloud.ec2_state.tags[it] for it in call.values("InstanceId"))
        )
        cluster = call.params.get("cluster")
        arn = f"arn:aws:eks:{world.cloud.region}:123456789012:cluster/{cluster}"
        is_covered = not cluster or any(fnmatch.fnmatch(arn, it) for it in statement["Resource"])
        return call.name in statement["Action"] and has_tags and is_covered

    def check(call, forward):
        is_allowed = call.name == "sts:GetCallerIdentity" or any(allows(it, call) for it in policy["Statement"])
        return forward() if is_allowed else call.error("AccessDenied", call.name, 403)

    world.on_aws(".*", check)
    role, binding = rbac["items"]
    world.kube.delete("ClusterRoleBinding", "lastout")
    world.kube.create("ClusterRole", "lastout", rules=role["rules"])
    world.kube.create("ClusterRoleBinding", "lastout", roleRef=binding["roleRef"], subjects=binding["subjects"])


def test_the_first_releases_role_for_full_is_still_enough(world):
    goes, group, volumes = crowded(world)
    goes += [*group, world.leftovers.node_group("system")]
    world.leftovers.fargate_profile("pods")
    world.bystanders.update(volumes)
    enforce_released_role(world, "full")

    run = world.apply("full")

    assert (run.code, world.cloud.has_cluster("c1")) == (0, False)
    assert [it for it in goes if world.cloud.exists(it)] == []


def test_the_first_releases_role_for_janitor_is_still_enough(world):
    dead, sick, orphan = world.machine(), world.machine(), world.orphan()
    # Enough for `max_unhealthy` to allow two.
    world.spare(*(world.machine() for _ in range(4)))
    world.pod("app/stuck", dead)
    world.deployment("app/web", sick)
    world.budget("app/web", "web", maxUnavailable=1)
    world.bystanders.add(world.stateful("app/db", sick))
    world.kubelets.silence(dead, seconds_ago=3600)
    set_condition(world, sick, "Ready", "False", seconds_ago=3600)
    enforce_released_role(world, "janitor")

    run = world.apply("janitor")

    assert (run.code, run.items("done").keys()) == (0, {dead.instance, sick.instance, orphan.instance})
