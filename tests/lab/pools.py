"""Helpers for scenarios in which Karpenter launches the machines."""

from typing import TYPE_CHECKING

from .nodes import Host
from .plumbing import until

if TYPE_CHECKING:
    from .world import World

STARTUP_TAINT = {"key": "example.com/agent-not-ready", "effect": "NoSchedule"}


def limit(world: "World", pool: str, **limits: str) -> None:
    world.kube.patch("NodePool", pool, {"spec": {"limits": limits}})


def opt_in(world: "World", pool: str, host: Host) -> None:
    """Returns once `watch` has put its finalizer on the pool and its label on the Node."""
    world.kube.patch("NodePool", pool, {"metadata": {"annotations": {"lastout.sh/delete-nodes-on-deletion": "true"}}})
    until(lambda: world.kube.get("NodePool", pool)["metadata"].get("finalizers"), "the finalizer")
    until(lambda: "lastout.sh/delete-with-pool" in world.kube.get("Node", host.node)["metadata"]["labels"], "the label")


def until_launched(world: "World", count: int) -> list[Host]:
    """Every machine that Karpenter has launched, once so many have their claim and their Node."""
    launched = world.karpenter.launched
    until(lambda: sum(bool(it.claim and it.node) for it in list(launched)) >= count, f"{count} machines")
    return list(launched)


def until_removed(world: "World", *hosts: Host) -> None:
    def is_removed(host: Host) -> bool:
        records = [(kind, name) for kind, name in (("Node", host.node), ("NodeClaim", host.claim)) if name]
        return host.instance in world.cloud.terminated_at and not any(world.kube.get(*it) for it in records)

    # Karpenter 1.8 can take just over a minute.
    until(lambda: all(map(is_removed, hosts)), "the machines to go", 120)


def condition_of(world: "World", host: Host, name: str) -> str | None:
    conditions = world.kube.get("NodeClaim", host.claim)["status"].get("conditions", [])
    return next((it["status"] for it in conditions if it["type"] == name), None)


def taints_of(world: "World", host: Host) -> set[str]:
    return {it["key"] for it in world.kube.get("Node", host.node)["spec"].get("taints", [])}
