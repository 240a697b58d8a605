"""Follows each instance that a Karpenter launches: plays its boot, and notes which NodeClaim it belongs to."""

import contextlib
import email
import re
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import yaml

from .fleet import CPUS, Answer, Moto, is_dry_run
from .gateway import Call
from .kube import name_of
from .nodes import Host

if TYPE_CHECKING:
    from .world import World

NODE_CONFIG = "application/node.eks.aws"
BOOT_SECONDS = 0.5
ROOM = {"cpu": str(CPUS), "memory": "7Gi", "ephemeral-storage": "20Gi", "pods": "29"}


def kubelet_settings(user_data: str) -> tuple[dict[str, str], list[dict]]:
    """The labels and taints in the NodeConfig of Amazon Linux 2023."""
    (part,) = [it for it in email.message_from_string(user_data).walk() if it.get_content_type() == NODE_CONFIG]
    kubelet = yaml.safe_load(part.get_payload())["spec"]["kubelet"]
    labels = re.search(r'--node-labels="([^"]*)"', " ".join(kubelet["flags"]))[1]
    return dict(it.split("=") for it in labels.split(",")), kubelet["config"]["registerWithTaints"]


def user_data_for(labels: dict[str, str], taints: list[dict]) -> str:
    flag = f'--node-labels="{",".join(map("=".join, labels.items()))}"'
    config = {"spec": {"kubelet": {"flags": [flag], "config": {"registerWithTaints": taints}}}}
    return f"Content-Type: {NODE_CONFIG}\n\n{yaml.safe_dump(config)}"


class Launches:
    def __init__(self, world: "World") -> None:
        self.world = world
        # (when it joins, the host, its user data)
        self.booting: list[tuple[float, Host, str]] = []
        self.next_look = 0.0
        world.cloud.on_launch = self.record

    def record(self, instance: str, tags: dict[str, str], user_data: str) -> None:
        world = self.world
        host = Host(instance, pool=tags[world.generation.pool_label])
        for hosts in (world.hosts, world.machines, world.karpenter.launched):
            hosts.append(host)
        self.booting.append((time.time() + BOOT_SECONDS, host, user_data))

    def tick(self) -> None:
        while self.booting and self.booting[0][0] <= time.time():
            self.join(*self.booting.pop(0)[1:])
        world, claims = self.world, self.world.generation.claim
        unclaimed = {world.provider_id(it): it for it in list(world.karpenter.launched) if not it.claim}
        if claims and unclaimed and time.time() >= self.next_look:
            self.next_look = time.time() + 0.2
            for claim in world.kube.list(claims):
                if host := unclaimed.get(claim.get("status", {}).get("providerID")):
                    host.claim, host.recorded_at = name_of(claim), time.time()

    def join(self, host: Host, user_data: str) -> None:
        """As a kubelet does: with the labels and taints that the user data gives it."""
        if self.world.kubelets.is_working(host):
            labels, taints = kubelet_settings(user_data)
            self.world.register(host, f"node-{next(self.world.numbers)}", {"labels": labels}, taints, ROOM)

    @contextlib.contextmanager
    def held(self) -> Iterator[list[Call]]:
        """EC2 accepts each `CreateFleet`, but launches only when the block ends. Yields the calls that wait."""
        gateway, calls, is_released = self.world.gateway, [], threading.Event()

        def hold(call: Call, _forward: Moto) -> Answer:
            with gateway.lock:
                launch = gateway.rules.accept_fleet(call)
            calls.append(call)
            is_released.wait()
            with gateway.lock:
                return launch()

        rule = gateway.karpenter_intercepts.add(lambda it: it.action == "CreateFleet" and not is_dry_run(it), hold)
        try:
            yield calls
        finally:
            rule.lift()
            is_released.set()
