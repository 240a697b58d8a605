"""Plays what runs on the nodes: the kubelets, and the EBS CSI driver."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from .kube import ApiError, is_deleting, name_of
from .plumbing import stamp, until

STOP_SECONDS = "lab/stop-seconds"
ATTACHER = "external-attacher/ebs-csi-aws-com"
PROVISIONER = "external-provisioner.volume.kubernetes.io/finalizer"


def attacher_finalizer(driver: str) -> str:
    return ATTACHER if driver == "ebs.csi.aws.com" else "external-attacher/other"


@dataclass
class Host:
    """An instance, with whichever records it has."""

    instance: str | None
    node: str | None = None
    claim: str | None = None
    pool: str = "default"
    kubelet_is_alive: bool = True
    # When a record first named its instance.
    recorded_at: float = 0
    # The ground truth, whatever the API server says: pods by UID, and attachments by name.
    running: dict = field(default_factory=dict)
    attached: set = field(default_factory=set)


class Kubelets:
    def __init__(self, world):
        self.world, self.kube = world, world.kube
        self.stop_seconds = 0.3
        # By pod UID.
        self.started, self.stopping, self.stopped = {}, {}, {}
        self.silenced, self.hurried = set(), set()
        # By pod UID: when to try again to remove a record, which a webhook has refused.
        self.retry_at: dict[str, float] = {}
        # Where add-ons run, their programs decide when a pod is ready and when it has stopped.
        self.has_program: Callable[[dict], bool] = lambda _pod: False
        self.is_busy: Callable[[str], bool] = lambda _uid: False

    def tick(self):
        hosts = {host.node: host for host in list(self.world.hosts) if host.node}
        for host in hosts.values():
            if host.instance in self.world.cloud.terminated_at:
                self.notice_termination(host)
        pods = {pod["metadata"]["uid"]: pod for pod in self.world.plane.pods.values()}
        for uid, pod in pods.items():
            host = hosts.get(pod["spec"].get("nodeName"))
            if host and self.is_working(host):
                self.sync(host, uid, pod)

    def is_working(self, host):
        return host.kubelet_is_alive and (host.instance is None or self.world.cloud.state(host.instance) == "running")

    def notice_termination(self, host: Host) -> None:
        if host.node not in self.silenced:
            self.silence(host)

    def silence(self, host, seconds_ago=0):
        host.kubelet_is_alive = False
        self.silenced.add(host.node)
        unknown = {"type": "Ready", "status": "Unknown", "lastTransitionTime": stamp(seconds_ago)}
        self.kube.patch("Node", host.node, {"status": {"conditions": [unknown]}}, "/status")

    def sync(self, host, uid, pod):
        meta = pod["metadata"]
        if uid in self.stopped:
            if time.time() >= self.retry_at.get(uid, float("inf")):
                self.remove_record(uid, pod)
            return
        if is_deleting(pod):
            takes = float(meta.get("annotations", {}).get(STOP_SECONDS, self.stop_seconds))
            # Counted as a kubelet counts it: from when it hears of the grace period.
            grace = meta["deletionGracePeriodSeconds"]
            deadline = min(self.stopping.get(uid, time.time() + takes), time.time() + grace)
            self.stopping[uid] = deadline
            is_due = uid not in host.running or uid in self.hurried or grace == 0 or time.time() >= deadline
            if is_due and not self.is_busy(uid):
                host.running.pop(uid, None)
                self.stopped[uid] = (name_of(pod), time.time())
                self.remove_record(uid, pod)
        elif uid not in self.started:
            self.started[uid] = time.time()
            host.running[uid] = pod
            ready = {"type": "Ready", "status": str(not self.has_program(pod))}
            status = {"phase": "Running", "startTime": stamp(), "conditions": [ready]}
            self.kube.patch(
                "Pod", name_of(pod), {"metadata": {"uid": uid}, "status": status}, "/status", [404, 409, 422]
            )

    def remove_record(self, uid: str, pod: dict) -> None:
        self.retry_at.pop(uid, None)
        try:
            self.kube.delete("Pod", name_of(pod), gracePeriodSeconds=0, preconditions={"uid": uid})
        except ApiError as error:
            if "webhook" not in str(error):
                raise
            self.retry_at[uid] = time.time() + 0.5

    def stop_now(self, name: str) -> None:
        """A pod that has been asked to stop takes no longer over it."""
        uid = self.kube.get("Pod", name)["metadata"]["uid"]
        until(lambda: uid in self.stopping, f"{name} to be asked to stop")
        self.hurried.add(uid)

    def runs(self, prefix, hosts=None):
        """Whether a pod whose name starts so is running, and not on its way out."""
        return any(
            pod["metadata"]["name"].startswith(prefix) and uid not in self.stopping
            for host in hosts or list(self.world.hosts)
            if self.is_working(host)
            for uid, pod in list(host.running.items())
        )

    def stop_time(self, prefix):
        return max(at for name, at in self.stopped.values() if name.startswith(prefix))


class Storage:
    """Detaches a volume that no pod uses, and deletes one whose claim has gone, as its policy says."""

    def __init__(self, world):
        self.world, self.kube = world, world.kube
        self.is_alive, self.detach_seconds = True, 0.5
        # Set where a scenario runs them as pods: then nothing detaches without them.
        self.node_pod = self.controller_pod = None
        # By attachment: (host, claim, EBS volume).
        self.mounts, self.unused_since = {}, {}

    def attach(self, volume: str, claim: str, host: Host, driver: str) -> str:
        name = f"csi-{next(self.world.numbers)}"
        self.world.cloud.attach_volume(volume, host.instance, name)
        spec = {"attacher": driver, "nodeName": host.node, "source": {"persistentVolumeName": f"pv-{claim}"}}
        meta = {"finalizers": [attacher_finalizer(driver)]}
        self.kube.create("VolumeAttachment", name, meta=meta, spec=spec, status={"attached": True})
        host.attached.add(name)
        self.mounts[name] = (host, claim, volume)
        return name

    def tick(self):
        if not self.is_alive or (self.controller_pod and not self.world.kubelets.runs(self.controller_pod)):
            return
        self.follow_attachments()
        for record in self.world.plane.volumes.values():
            if (
                record["status"].get("phase") == "Released"
                and record["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
            ):
                self.reclaim(record)

    def follow_attachments(self) -> None:
        for name, (host, claim, volume) in list(self.mounts.items()):
            if not self.can_unmount(host, claim):
                self.unused_since.pop(name, None)
            elif time.time() - self.unused_since.setdefault(name, time.time()) >= self.detach_seconds:
                self.detach(name, host, volume)

    def can_unmount(self, host: Host, claim: str) -> bool:
        kubelets = self.world.kubelets
        volumes = [it for pod in list(host.running.values()) for it in pod["spec"].get("volumes", [])]
        is_used = any(it.get("persistentVolumeClaim", {}).get("claimName") == claim for it in volumes)
        return not is_used and kubelets.is_working(host) and (not self.node_pod or kubelets.runs(self.node_pod, [host]))

    def detach(self, name, host, volume):
        del self.mounts[name]
        host.attached.discard(name)
        self.world.cloud.detach_volume(volume, host.instance, name)
        self.kube.delete("VolumeAttachment", name)
        self.kube.patch("VolumeAttachment", name, {"metadata": {"finalizers": None}})

    def reclaim(self, record):
        with self.world.cloud.lock:
            volumes, volume = self.world.cloud.ec2_state.volumes, record["spec"]["csi"]["volumeHandle"]
            if volume in volumes and volumes[volume].attachment:
                return
            volumes.pop(volume, None)
        self.kube.release("PersistentVolume", record, PROVISIONER)
        self.kube.delete("PersistentVolume", name_of(record))
