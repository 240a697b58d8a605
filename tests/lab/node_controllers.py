"""Kubernetes' own node lifecycle and attach-detach controllers, and the kubelets and CSI driver that they need.

With them, it is Kubernetes that finds a kubelet dead, evicts its pods, and makes and deletes VolumeAttachments.
"""

import time
from typing import TYPE_CHECKING

from .kube import is_deleting, name_of
from .nodes import Host, Kubelets, Storage, attacher_finalizer
from .plumbing import stamp, until

if TYPE_CHECKING:
    from .world import World

# Kubernetes' default is 50 s. Much less than this, and a busy test machine makes healthy nodes look dead.
GRACE_SECONDS = 10
HEARTBEAT_SECONDS = 1
FLAGS = [
    "--controllers=node-lifecycle-controller,persistentvolume-attach-detach-controller",
    f"--node-monitor-grace-period={GRACE_SECONDS}s",
    "--node-monitor-period=1s",
    "--node-eviction-rate=10",
]


def ready_condition(node: dict) -> dict:
    return next((it for it in node["status"].get("conditions", []) if it["type"] == "Ready"), {})


class LeasedKubelets(Kubelets):
    """They renew their Leases and report their volumes. A dead one only falls silent."""

    def __init__(self, world: "World") -> None:
        super().__init__(world)
        self.next_heartbeat = 0.0

    def start_controllers(self) -> None:
        self.world.plane.start_controller_manager("node-controllers", *FLAGS)
        self.world.closers.append(lambda: self.world.plane.stop("node-controllers"))
        self.world.every(0.25, self.report)

    def notice_termination(self, host: Host) -> None:
        """Its Node stays Ready until the controller misses the heartbeats."""

    def silence(self, host: Host, seconds_ago: float = 0) -> None:
        """Returns once Kubernetes has noticed. Only the time of that is then made earlier."""
        host.kubelet_is_alive = False
        until(lambda: ready_condition(self.kube.get("Node", host.node))["status"] == "Unknown", "Ready=Unknown")
        conditions = self.kube.get("Node", host.node)["status"]["conditions"]
        earlier = [it | {"lastTransitionTime": stamp(seconds_ago)} for it in conditions]
        self.kube.patch("Node", host.node, {"status": {"conditions": earlier}}, "/status")

    def report(self) -> None:
        if is_due := time.time() >= self.next_heartbeat:
            self.next_heartbeat = time.time() + HEARTBEAT_SECONDS
        nodes = {name_of(it): it for it in self.kube.list("Node")}
        for host in [it for it in list(self.world.hosts) if it.node in nodes and self.is_working(it)]:
            if is_due:
                self.renew_lease(host)
            self.update_node(host, nodes[host.node])

    def renew_lease(self, host: Host) -> None:
        name, spec = f"kube-node-lease/{host.node}", {"renewTime": stamp().replace("Z", ".000000Z")}
        if not self.kube.patch("Lease", name, {"spec": spec}):
            self.kube.create("Lease", name, spec=spec)

    def update_node(self, host: Host, node: dict) -> None:
        status = {}
        if (in_use := self.world.storage.volumes_in_use(host)) != node["status"].get("volumesInUse", []):
            status["volumesInUse"] = in_use
        if ready_condition(node).get("status") == "Unknown":
            status["conditions"] = [{"type": "Ready", "status": "True", "lastTransitionTime": stamp()}]
        if status:
            self.kube.patch("Node", host.node, {"status": status}, "/status")


class Attacher(Storage):
    """Attaches and detaches only as the VolumeAttachments ask, like a CSI driver's external attacher."""

    def __init__(self, world: "World") -> None:
        super().__init__(world)
        # By attachment: the name under which a kubelet reports its volume, until that is unmounted.
        self.mounted: dict[str, str] = {}

    def attach(self, volume: str, claim: str, host: Host, driver: str) -> str:
        def attachment() -> str | None:
            return next((name for name, mount in list(self.mounts.items()) if mount == (host, claim, volume)), None)

        # Nothing attaches until the claim is Bound, and Kubernetes looks at an unchanged one only every 15 s.
        reference = self.kube.get("PersistentVolume", f"pv-{claim}")["spec"]["claimRef"]
        nudge = {"metadata": {"annotations": {"lab/nudged": "true"}}}
        self.kube.patch("PersistentVolumeClaim", f"{reference['namespace']}/{claim}", nudge)
        name = until(attachment, "the attach-detach controller")
        until(lambda: self.mounted[name] in self.kube.get("Node", host.node)["status"].get("volumesInUse", []), "use")
        return name

    def volumes_in_use(self, host: Host) -> list[str]:
        return sorted(it for name, it in list(self.mounted.items()) if name in host.attached)

    def follow_attachments(self) -> None:
        hosts = {it.node: it for it in list(self.world.hosts)}
        for record in self.world.plane.attachments.values():
            name, host = name_of(record), hosts[record["spec"]["nodeName"]]
            if name not in self.mounts:
                if (
                    not is_deleting(record)
                    and not record["status"]["attached"]
                    and self.world.kubelets.is_working(host)
                ):
                    self.publish(record, host)
            elif is_deleting(record):
                if time.time() - self.unused_since.setdefault(name, time.time()) >= self.detach_seconds:
                    self.detach(name, host, self.mounts[name][2])
            elif self.can_unmount(host, self.mounts[name][1]):
                self.mounted.pop(name, None)

    def publish(self, record: dict, host: Host) -> None:
        name, driver = name_of(record), record["spec"]["attacher"]
        spec = self.kube.get("PersistentVolume", record["spec"]["source"]["persistentVolumeName"])["spec"]
        volume = spec["csi"]["volumeHandle"]
        self.kube.patch("VolumeAttachment", name, {"metadata": {"finalizers": [attacher_finalizer(driver)]}})
        self.world.cloud.attach_volume(volume, host.instance, name)
        host.attached.add(name)
        self.mounted[name] = f"kubernetes.io/csi/{driver}^{volume}"
        self.mounts[name] = (host, spec["claimRef"]["name"], volume)
        self.kube.patch("VolumeAttachment", name, {"status": {"attached": True}}, "/status")
