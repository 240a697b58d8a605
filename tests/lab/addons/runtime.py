"""Plays the container runtime: it keeps a program running for each pod that has one, and reports on it."""

import abc
import itertools
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..kube import is_deleting, name_of
from ..nodes import Host
from ..plumbing import FAILURES, stamp
from .services import Backend, ServiceProxy

if TYPE_CHECKING:
    from ..world import World


def program_of(pod: dict) -> str:
    """The lab knows a program by the name of its pod's first container."""
    return pod["spec"]["containers"][0]["name"]


class Container(abc.ABC):
    """One run of a pod's program."""

    def __init__(self, pod: dict) -> None:
        self.pod = pod
        # By the port that the pod declares, the one on 127.0.0.1 that stands for it.
        self.ports: dict[int, int] = {}
        self.is_serving = False
        self.kill_at: float | None = None

    @abc.abstractmethod
    def poll(self) -> int | None:
        """Its exit code, once it has one."""

    @abc.abstractmethod
    def is_ready(self) -> bool: ...

    @abc.abstractmethod
    def terminate(self) -> None:
        """Asks it to stop, as SIGTERM does."""

    @abc.abstractmethod
    def kill(self) -> None:
        """It does nothing more once this returns."""


class Runtime:
    """The containers of one world."""

    def __init__(self, world: "World", start: Callable[[dict], Container]) -> None:
        self.world, self.start = world, start
        self.programs: set[str] = set()
        # Programs that do not start, like those of a pod in CrashLoopBackOff.
        self.broken: set[str] = set()
        # Programs that are ready, and that their Services lead to.
        self.serving: set[str] = set()
        # By pod UID.
        self.containers: dict[str, Container] = {}
        self.addresses: dict[str, str] = {}
        self.lock, self.numbers, self.proxy = threading.RLock(), itertools.count(), ServiceProxy(world.kube)
        world.kubelets.has_program = self.has_program
        world.kubelets.is_busy = self.containers.__contains__
        world.every(0.05, self.tick)

    def has_program(self, pod: dict) -> bool:
        return program_of(pod) in self.programs

    def tick(self) -> None:
        with self.lock:
            placed = self.placed()
            for uid in self.containers.keys() - placed.keys():
                self.remove(uid)
            for uid, (host, pod) in placed.items():
                if uid in self.containers:
                    self.follow(uid, host, pod)
                elif not is_deleting(pod):
                    self.containers[uid] = self.start(pod)
            self.route()

    def placed(self) -> dict[str, tuple[Host, dict]]:
        """By UID, the pods whose programs may run now."""
        world, runnable = self.world, self.programs - self.broken
        hosts = {uid: it for it in list(world.hosts) if world.kubelets.is_working(it) for uid in list(it.running)}
        return {
            uid: (hosts[uid], pod)
            for pod in world.plane.pods.values()
            if (uid := pod["metadata"]["uid"]) in hosts
            and pod["status"].get("phase") == "Running"
            and program_of(pod) in runnable
        }

    def follow(self, uid: str, host: Host, pod: dict) -> None:
        container = self.containers[uid]
        if (code := container.poll()) is not None:
            self.remove(uid)
            # After a clean exit it starts again: KEDA's operator relies on that once it has made its certificate.
            if code and not is_deleting(pod):
                FAILURES.append(f"the program of {name_of(pod)} has exited with {code}")
                self.broken.add(program_of(pod))
            elif pod["spec"]["restartPolicy"] != "Always":
                host.running.pop(uid, None)
                self.report(pod, is_ready=False, phase="Succeeded")
        elif is_deleting(pod):
            if container.kill_at is None:
                container.kill_at = time.time() + pod["metadata"]["deletionGracePeriodSeconds"]
                container.terminate()
            elif time.time() >= container.kill_at:
                self.remove(uid)
        elif not container.is_serving and container.is_ready():
            container.is_serving = True
            self.route()
            self.report(pod, is_ready=True)

    def remove(self, uid: str) -> None:
        container = self.containers[uid]
        container.kill()
        del self.containers[uid]
        self.route()
        if container.is_serving:
            self.report(container.pod, is_ready=False)

    def route(self) -> None:
        backends = [Backend(it.pod, it.ports) for it in self.containers.values() if it.is_serving]
        self.proxy.route(backends)
        self.serving = {program_of(it.pod) for it in backends}

    def report(self, pod: dict, *, is_ready: bool, **more: str) -> None:
        # An EndpointSlice may name no loopback address. Nothing dials this one: callers use the Service's.
        uid = pod["metadata"]["uid"]
        address = self.addresses.setdefault(uid, f"192.0.2.{next(self.numbers) % 254 + 1}")
        ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": stamp()}
        patch = {"metadata": {"uid": uid}, "status": {"conditions": [ready], "podIP": address, **more}}
        self.world.kube.patch("Pod", name_of(pod), patch, "/status", [404, 409, 422])

    def close(self) -> None:
        for container in self.containers.values():
            container.kill()
        self.proxy.route([])
