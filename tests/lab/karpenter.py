"""Plays Karpenter. `test_karpenter.py` holds it and the real controller to the same behaviour.

It launches for pending pods and static pools, and drains and terminates what is deleted. It leaves alone the pods
that tolerate its taint, so the judge catches a tool that hands a machine over to it. It does not consolidate,
expire or drift, and it is quicker than the real one.
"""

import base64
import contextlib
import threading
import time
from typing import TYPE_CHECKING

from botocore.client import BaseClient
from botocore.exceptions import ClientError

from .cloud import tag_list
from .controller import Controller
from .crds import V1
from .fleet import CPUS, IMAGE
from .gateway import KARPENTER_KEY
from .kube import is_deleting, name_of, owner
from .launches import user_data_for
from .node_controllers import ready_condition
from .plumbing import background, epoch, stamp

if TYPE_CHECKING:
    from .world import World

FINALIZER = "karpenter.sh/termination"
CLASS_FINALIZER = "karpenter.k8s.aws/termination"
UNREGISTERED, DISRUPTED = "karpenter.sh/unregistered", "karpenter.sh/disrupted"
REGISTERED, INITIALIZED = "karpenter.sh/registered", "karpenter.sh/initialized"
TICK_SECONDS = 0.25
# How often it looks for instances that have no claim, and how old they must be.
COLLECTION_SECONDS, COLLECTION_AGE = 120, 30
# How long a new Node is given to take the pods that were pending.
SCHEDULING_SECONDS = 2


def limit_of(pool: dict) -> str | int | None:
    limits = pool["spec"].get("limits", {})
    return limits.get("resources", limits).get("nodes" if "replicas" in pool["spec"] else "cpu")


def is_frozen(pool: dict) -> bool:
    return limit_of(pool) == "0"


def provider_id(record: dict) -> str | None:
    return record["spec"].get("providerID") or record.get("status", {}).get("providerID")


def instance_of(record: dict) -> str:
    return (provider_id(record) or "").rpartition("/")[2]


def is_pending(pod: dict) -> bool:
    return not is_deleting(pod) and any(
        it.get("reason") == "Unschedulable" for it in pod["status"].get("conditions", [])
    )


def is_drainable(pod: dict) -> bool:
    meta = pod["metadata"]
    is_static = any(it["kind"] == "Node" for it in meta.get("ownerReferences", []))
    is_stuck = is_deleting(pod) and time.time() - epoch(meta["deletionTimestamp"]) > 60
    return not (is_static or is_stuck or {"operator": "Exists"} in pod["spec"]["tolerations"])


def is_critical(pod: dict) -> bool:
    return pod["spec"].get("priorityClassName", "").startswith("system-")


def conditions(*reached: str) -> list[dict[str, str]]:
    return [
        {"type": it, "status": "True" if it in reached else "Unknown", "reason": it, "message": ""}
        | {"lastTransitionTime": stamp()}
        for it in ("Launched", "Registered", "Initialized")
    ]


class Karpenter(Controller):
    reaction_seconds = 1

    def __init__(self, world: "World") -> None:
        super().__init__(world)
        # A fault, which stands for whatever undoes a freeze.
        self.ignores_freeze = False
        # As 1.8 does, and the current release does not.
        self.refills_deleted_pools = False
        self.termination_seconds = 0
        self.next_tick, self.next_collection = 0.0, time.time() + COLLECTION_SECONDS
        # By claim: its `CreateFleet` call. By pool: when pending pods count again. By instance: when it was drained.
        self.launching: dict[str, threading.Thread] = {}
        self.settled_at: dict[str, float] = {}
        self.drained_at: dict[str, float] = {}

    @property
    def ec2(self) -> BaseClient:
        return self.world.gateway.client("ec2", self.world.cloud.region, KARPENTER_KEY)

    def kill(self) -> None:
        with self.lock:
            self.state, self.next_collection = "dead", 0

    def tick(self) -> None:
        with self.lock:
            if self.should_run() and time.time() >= self.next_tick:
                self.next_tick = time.time() + TICK_SECONDS
                self.reconcile()

    def reconcile(self) -> None:
        generation = self.world.generation
        # Before the claims are read, or one whose call has just ended would be launched again.
        self.launching = {name: it for name, it in self.launching.items() if it.is_alive()}
        nodes = {provider_id(it): it for it in self.kube.list("Node")}
        claims = self.kube.list(generation.claim) if generation.claim else []
        ours = [it for it in nodes.values() if FINALIZER in it["metadata"].get("finalizers", [])]
        for pool in self.kube.list(generation.pool):
            self.provision(pool, claims if generation.claim else ours)
        for claim in [it for it in claims if name_of(it) not in self.launching]:
            follow = self.finalize_claim if is_deleting(claim) else self.advance
            follow(claim, nodes.get(provider_id(claim)))
        for node in filter(is_deleting, ours):
            self.finalize_node(node, next((it for it in claims if provider_id(it) == provider_id(node)), None))
        if generation.claim and time.time() >= self.next_collection:
            self.collect_instances(claims)
        for node_class in self.kube.list(generation.node_class):
            if is_deleting(node_class) and not claims:
                self.world.leftovers.remove_launch_resources()
                self.kube.release(generation.node_class, node_class, CLASS_FINALIZER)

    # Launching

    def provision(self, pool: dict, records: list[dict]) -> None:
        name, generation, replicas = name_of(pool), self.world.generation, pool["spec"].get("replicas")
        label = {generation.pool_label: name}
        members = [it for it in records if label.items() <= it["metadata"].get("labels", {}).items()]
        staying = [it for it in members if not is_deleting(it)]
        if replicas is None:
            pods = filter(is_pending, self.world.plane.pods.values())
            is_wanted = any(it["spec"].get("nodeSelector", {}).items() <= label.items() for it in pods)
            if any(it.get("status", {}).get("conditions", [{}])[-1].get("status") == "Unknown" for it in staying):
                self.settled_at[name] = time.time() + SCHEDULING_SECONDS
            is_wanted &= all(map(provider_id, staying)) and time.time() >= self.settled_at.get(name, 0)
            needed = CPUS * (len(staying) + 1)
        else:
            is_wanted, needed = len(staying) < replicas, len(members) + 1
        has_room = self.ignores_freeze or limit_of(pool) is None or needed <= int(limit_of(pool))
        is_open = not is_deleting(pool) or (self.refills_deleted_pools and replicas is not None)
        if not (is_wanted and has_room and is_open):
            return
        if generation != V1:
            # No real controller of these generations shows the steps, so there are none.
            self.settled_at[name] = time.time() + SCHEDULING_SECONDS
            self.launched.append(self.world.machine(name, age=0))
            return
        meta = {"labels": label, "finalizers": [FINALIZER], "ownerReferences": [owner(pool)]}
        spec = pool["spec"]["template"]["spec"]
        self.advance(self.kube.create("NodeClaim", f"{name}-{next(self.world.numbers)}", meta=meta, spec=spec), None)

    def advance(self, claim: dict, node: dict | None) -> None:
        name, kind = name_of(claim), claim["kind"]
        if not provider_id(claim):
            self.launching[name] = background(lambda: self.launch(claim))
            self.world.threads.append(self.launching[name])
        elif self.is_gone(claim) and not (node and ready_condition(node).get("status") == "True"):
            self.kube.delete(kind, name)
        elif node and not is_deleting(node):
            taints, labels = node["spec"].get("taints", []), node["metadata"]["labels"]
            awaited = {it["key"] for it in claim["spec"].get("startupTaints", [])} & {it["key"] for it in taints}
            is_due = REGISTERED in labels and INITIALIZED not in labels and not awaited
            if any(it["key"] == UNREGISTERED for it in taints):
                meta = {"labels": {REGISTERED: "true"}, "finalizers": [FINALIZER], "ownerReferences": [owner(claim)]}
                if self.edit(node, meta, [it for it in taints if it["key"] != UNREGISTERED]):
                    self.report(claim, nodeName=name_of(node), conditions=conditions("Launched", "Registered"))
            elif is_due and self.edit(node, {"labels": {INITIALIZED: "true"}}, taints):
                self.report(claim, conditions=conditions("Launched", "Registered", "Initialized"))

    def launch(self, claim: dict) -> None:
        world, labels = self.world, claim["metadata"].get("labels", {})
        tags = tag_list(world.generation.tags("c1", labels.get(world.generation.pool_label, "")))
        taints = [*claim["spec"].get("startupTaints", []), {"key": UNREGISTERED, "effect": "NoExecute"}]
        user_data = base64.b64encode(user_data_for(labels, taints).encode()).decode()
        template = world.leftovers.name("karpenter.k8s.aws/t")
        made = self.ec2.create_launch_template(
            LaunchTemplateName=template,
            LaunchTemplateData={"ImageId": IMAGE, "UserData": user_data},
            TagSpecifications=[{"ResourceType": "launch-template", "Tags": tags}],
        )
        world.leftovers.launch_resources.append(made["LaunchTemplate"]["LaunchTemplateId"])
        config = {"LaunchTemplateSpecification": {"LaunchTemplateName": template}}
        # If the template has been deleted meanwhile, the next tick tries again.
        with contextlib.suppress(ClientError):
            fleet = self.ec2.create_fleet(
                LaunchTemplateConfigs=[config | {"Overrides": [{"SubnetId": world.network.subnets[0]}]}],
                TargetCapacitySpecification={"TotalTargetCapacity": 1, "DefaultTargetCapacityType": "on-demand"},
                TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
            )
            (instance,) = fleet["Instances"][0]["InstanceIds"]
            if self.should_run():
                where = f"aws:///{world.cloud.region}a/{instance}"
                self.report(claim, providerID=where, conditions=conditions("Launched"))

    def edit(self, node: dict, meta: dict, taints: list[dict]) -> dict | None:
        meta = meta | {"resourceVersion": node["metadata"]["resourceVersion"]}
        return self.kube.patch("Node", name_of(node), {"metadata": meta, "spec": {"taints": taints}})

    def report(self, claim: dict, **status: object) -> None:
        self.kube.patch(claim["kind"], name_of(claim), {"status": status}, "/status")

    # Terminating

    def finalize_claim(self, claim: dict, node: dict | None) -> None:
        if node and claim["status"].get("nodeName"):
            if not is_deleting(node):
                self.kube.delete("Node", name_of(node))
        elif not provider_id(claim) or self.terminate(claim):
            self.kube.release(claim["kind"], claim, FINALIZER)

    def finalize_node(self, node: dict, claim: dict | None) -> None:
        if claim and not is_deleting(claim):
            self.kube.delete(claim["kind"], name_of(claim))
        if not (self.is_gone(node) and ready_condition(node).get("status") != "True"):
            # A Node that has lost its claim is let go with its instance running.
            owns_instance = claim or not self.world.generation.claim
            if not self.drain(node) or (owns_instance and not self.terminate(node)):
                return
        self.kube.release("Node", node, FINALIZER)

    def drain(self, node: dict) -> bool:
        """Whether the Node is empty."""
        plane, taints, is_v1 = self.world.plane, node["spec"].get("taints", []), self.world.generation == V1
        if all(it["key"] != DISRUPTED for it in taints):
            self.edit(node, {}, [*taints, {"key": DISRUPTED, "effect": "NoSchedule"}])
            return False
        pods = [it for it in plane.pods.values() if it["spec"].get("nodeName") == name_of(node) and is_drainable(it)]
        for pod in [it for it in pods if not is_critical(it)] or pods:
            opts_out = is_v1 and pod["metadata"].get("annotations", {}).get(V1.pod_opt_out) == "true"
            if not opts_out and not is_deleting(pod):
                body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
                path = self.kube.path("Pod", name_of(pod)) + "/eviction"
                # A namespace that is being deleted forbids evictions.
                self.kube.call("POST", path, body, tolerate=[403, 404, 409, 429, 500])
        has_volumes = is_v1 and any(it["spec"]["nodeName"] == name_of(node) for it in plane.attachments.values())
        return not pods and not has_volumes

    def terminate(self, record: dict) -> bool:
        """Whether the instance is gone."""
        instance = instance_of(record)
        is_due = time.time() - self.drained_at.setdefault(instance, time.time()) >= self.termination_seconds
        if is_due and self.world.cloud.exists(instance):
            self.ec2.terminate_instances(InstanceIds=[instance])
        return self.is_gone(record)

    def is_gone(self, record: dict) -> bool:
        return instance_of(record) in self.world.cloud.terminated_at

    def collect_instances(self, claims: list[dict]) -> None:
        """With no drain."""
        world, claimed = self.world, set(map(instance_of, claims))
        self.next_collection = time.time() + COLLECTION_SECONDS
        for host in list(world.machines):
            is_old = world.cloud.exists(host.instance) and world.cloud.age(host.instance) > COLLECTION_AGE
            if is_old and host.instance not in claimed:
                self.ec2.terminate_instances(InstanceIds=[host.instance])
                if host.node:
                    self.kube.delete("Node", host.node)
