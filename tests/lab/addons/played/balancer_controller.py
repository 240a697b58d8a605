"""Plays the AWS Load Balancer Controller's side in Kubernetes, for objects that each have a balancer of their own."""

import base64
import json
from typing import TYPE_CHECKING

from ...kube import is_deleting, name_of
from ...leftovers import FRONTS
from .balancer_stacks import Stack, Stacks
from .program import Webhook

if TYPE_CHECKING:
    from . import PlayedAddons

BINDING, OF_BINDING, SERVICE_CLASS = "TargetGroupBinding", "elbv2.k8s.aws/resources", "service.k8s.aws/nlb"
# By kind: its finalizer, and the tag that names it.
OWN = {FRONTS[it][0]: FRONTS[it][1:] for it in ("network", "ingress", "gateway")}
HELD_BY_GATEWAYS = {
    "GatewayClass": "gateway.k8s.aws/gatewayclass",
    "LoadBalancerConfiguration": "gateway.k8s.aws/loadbalancerconfigurations",
    "TargetGroupConfiguration": "gateway.k8s.aws/targetgroupconfigurations",
}


def is_for_it(item: dict) -> bool:
    spec = item["spec"]
    is_alb = "alb" in (spec.get("ingressClassName"), spec.get("gatewayClassName"))
    return is_alb or spec.get("loadBalancerClass") == SERVICE_CLASS


def asks_for_protection(item: dict) -> bool:
    return any("deletion_protection.enabled=true" in it for it in item["metadata"].get("annotations", {}).values())


class Controller(Webhook):
    """Gives each of its Services, Ingresses and Gateways a balancer and a binding, and takes them away again."""

    def __init__(self, addons: "PlayedAddons", pod: dict) -> None:
        super().__init__(addons, pod)
        self.stacks = Stacks(self.world)

    def verdict(self, asked: dict) -> dict:
        """It claims each new Service of the type LoadBalancer."""
        spec = asked["object"]["spec"]
        if spec.get("type") != "LoadBalancer" or "loadBalancerClass" in spec:
            return {}
        patch = [{"op": "add", "path": "/spec/loadBalancerClass", "value": SERVICE_CLASS}]
        return {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}

    def reconcile(self) -> None:
        for kind in OWN:
            self.on_change(kind, self.settle_front)
        self.on_change(BINDING, self.settle_binding)
        for kind in HELD_BY_GATEWAYS:
            self.on_change(kind, self.settle_configuration)

    def settle_front(self, kind: str, item: dict) -> bool:
        (finalizer, stack_tag), name = OWN[kind], name_of(item)
        stack, binding = Stack(kind, name, stack_tag), f"{name}-{kind.lower()}"
        if not is_deleting(item):
            if is_for_it(item):
                self.hold(kind, item, finalizer)
                self.provide(stack, binding, item)
        elif finalizer in item["metadata"].get("finalizers", []) and not asks_for_protection(item):
            if self.kube.delete(BINDING, binding):
                return False
            self.stacks.remove(stack)
            if not self.needs_shared_group(but_for=item):
                self.stacks.remove_shared_group()
            self.release(kind, item, finalizer)
        return True

    def provide(self, stack: Stack, binding: str, item: dict) -> None:
        address, targets = self.stacks.provide(stack, asks_for_protection(item))
        rule = {"from": [{"securityGroup": {"groupID": self.stacks.shared_group}}]}
        spec = {"targetGroupARN": targets, "networking": {"ingress": [rule]}}
        meta = {"finalizers": [OF_BINDING], "labels": {f"{stack.tag}-name": item["metadata"]["name"]}}
        self.kube.create(BINDING, binding, meta=meta, spec=spec, tolerate=[409])
        of_gateway = {"addresses": [{"type": "Hostname", "value": address}]}
        status = of_gateway if stack.kind == "Gateway" else {"loadBalancer": {"ingress": [{"hostname": address}]}}
        self.kube.patch(stack.kind, stack.name, {"status": status}, "/status")

    def needs_shared_group(self, but_for: dict) -> bool:
        others = [it for kind in OWN for it in self.kube.list(kind) if is_for_it(it)]
        others = [it for it in others if it["metadata"]["uid"] != but_for["metadata"]["uid"]]
        return any(not is_deleting(it) or asks_for_protection(it) for it in others)

    def settle_binding(self, kind: str, item: dict) -> bool:
        if not is_deleting(item):
            self.hold(kind, item, OF_BINDING)
        specs = [it["spec"] for it in self.kube.list(kind) if not is_deleting(it)]
        rules = [rule for it in specs for rule in it.get("networking", {}).get("ingress", [])]
        self.stacks.admit_to_nodes({peer["securityGroup"]["groupID"] for rule in rules for peer in rule["from"]})
        if is_deleting(item):
            self.release(kind, item, OF_BINDING)
        return True

    def settle_configuration(self, kind: str, item: dict) -> bool:
        """It takes each for one that every Gateway uses."""
        if not is_deleting(item):
            self.hold(kind, item, HELD_BY_GATEWAYS[kind])
        elif self.kube.list("Gateway"):
            return False
        else:
            self.release(kind, item, HELD_BY_GATEWAYS[kind])
        return True
