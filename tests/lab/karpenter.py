"""Plays Karpenter: it refills pools that are not frozen, and terminates what is deleted.

Its termination is as lax as the real one's has been: it skips pods that tolerate its taint, and does
not wait for volumes. A tool that hands a machine over to it is then caught by the judge.
"""

import time

from .kube import is_deleting, name_of

FINALIZER = "karpenter.sh/termination"
CLASS_FINALIZER = "karpenter.k8s.aws/termination"
TICK_SECONDS = 0.25


def is_frozen(pool):
    limits = pool["spec"].get("limits", {})
    return limits.get("resources", limits).get("nodes" if "replicas" in pool["spec"] else "cpu") == "0"


class Karpenter:
    def __init__(self, world):
        self.world, self.kube = world, world.kube
        # "dead", "alive", or "dying": alive until the first instance begins to shut down.
        self.state = "dead"
        self.ignores_freeze = False
        self.termination_seconds = 0
        self.launched, self.wanted, self.deleted_since, self.next_tick = [], {}, {}, 0

    def start(self, state="alive"):
        """From now on it keeps each pool at its present size."""
        for host in self.world.machines:
            self.wanted[host.pool] = self.wanted.get(host.pool, 0) + bool(host.node)
        self.state = state

    def tick(self):
        if self.state == "dying" and self.world.shutdowns:
            self.state = "dead"
        if self.state == "dead" or time.time() < self.next_tick or not self.world.kubelets.runs("karpenter-"):
            return
        self.next_tick = time.time() + TICK_SECONDS
        generation = self.world.generation
        nodes = {name_of(it): it for it in self.kube.list("Node")}
        claims = {name_of(it): it for it in self.kube.list(generation.claim)} if generation.claim else {}
        for pool in self.kube.list(generation.pool):
            self.refill(pool)
        for host in list(self.world.machines):
            self.finalize(host, nodes.get(host.node), claims.get(host.claim))
        for node_class in self.kube.list(generation.node_class):
            if is_deleting(node_class) and not claims:
                self.world.leftovers.remove_launch_resources()
                self.kube.release(generation.node_class, node_class, CLASS_FINALIZER)

    def refill(self, pool):
        name, is_there = name_of(pool), self.world.cloud.exists
        may_launch = not is_deleting(pool) and (self.ignores_freeze or not is_frozen(pool))
        working = [host for host in self.world.machines if host.pool == name and host.node and is_there(host.instance)]
        if len(working) < self.wanted.get(name, 0) and may_launch:
            self.launched.append(self.world.machine(pool=name, age=0))

    def finalize(self, host, node, claim):
        cloud, claim_kind = self.world.cloud, self.world.generation.claim
        records = [(kind, it) for kind, it in (("Node", node), (claim_kind, claim)) if it]
        if not records or not host.instance:
            return
        is_gone = host.instance in cloud.terminated_at
        # It also collects a claim whose instance has gone, and an instance whose claim has.
        if not (is_gone or any(is_deleting(it) for _, it in records) or (host.claim and not claim)):
            return
        for kind, record in records:
            if not is_deleting(record):
                self.kube.delete(kind, name_of(record))
            elif is_gone:
                self.kube.release(kind, record, FINALIZER)
        pods = [pod for pod in list(host.running.values()) if {"operator": "Exists"} not in pod["spec"]["tolerations"]]
        for pod in [] if is_gone else pods:
            self.kube.delete("Pod", name_of(pod))
        if (
            not pods
            and time.time() - self.deleted_since.setdefault(host.instance, time.time()) >= self.termination_seconds
        ):
            cloud.shut_down(host.instance)
