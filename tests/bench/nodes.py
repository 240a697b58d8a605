"""Kubelets and a CSI driver for many healthy nodes. They act on events, where the lab's own look at every pod."""

import collections
import time

from lab.kube import is_deleting, name_of
from lab.nodes import Kubelets, Storage

STOP_SECONDS = DETACH_SECONDS = 5
SHUTDOWN_SECONDS = 10
FLOOR = STOP_SECONDS + DETACH_SECONDS + SHUTDOWN_SECONDS


def due(queue):
    """Takes from a queue of (time, thing) the things whose time has come."""
    while queue and queue[0][0] <= time.time():
        yield queue.popleft()[1]


class ManyKubelets(Kubelets):
    def __init__(self, world):
        super().__init__(world)
        self.by_node, self.queue = {}, collections.deque()
        # By Node: when its last pod was told to stop, and when that pod's record or the volume's went.
        self.told_at, self.cleared_at = {}, {}

    def start(self, host, pod):
        self.started[pod["metadata"]["uid"]] = time.time()
        host.running[pod["metadata"]["uid"]] = pod

    def hear(self, pod):
        uid, host = pod["metadata"]["uid"], self.by_node.get(pod["spec"].get("nodeName"))
        if host and uid not in self.started:
            self.start(host, pod)
        if host and is_deleting(pod) and uid not in self.stopping and self.is_working(host):
            self.told_at[host.node] = self.stopping[uid] = time.time()
            self.queue.append((time.time() + STOP_SECONDS, (host, pod)))

    def tick(self):
        for host, pod in due(self.queue):
            del host.running[pod["metadata"]["uid"]]
            self.world.storage.unmount(pod)
            self.clear(host, self.world.plane.finish_pod, name_of(pod), pod["metadata"]["uid"])

    def clear(self, host, write, *arguments):
        def work():
            write(*arguments)
            self.cleared_at[host.node] = time.time()

        self.world.hand_off(work)


class ManyVolumes(Storage):
    def __init__(self, world):
        super().__init__(world)
        self.queue = collections.deque()

    def unmount(self, pod):
        claims = [it["persistentVolumeClaim"] for it in pod["spec"].get("volumes", []) if "persistentVolumeClaim" in it]
        self.queue.extend((time.time() + DETACH_SECONDS, claim["claimName"]) for claim in claims)

    def tick(self):
        for name in due(self.queue):
            host, _, volume = self.mounts[name]
            self.world.kubelets.clear(host, self.detach, name, host, volume)
