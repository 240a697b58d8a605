"""Runs Karpenter's own controller, for as long as the pod of its Deployment runs."""

import os
import re
import socket
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

from .controller import Controller
from .gateway import KARPENTER_KEY
from .plumbing import FAILURES, free_port, until

if TYPE_CHECKING:
    from .world import World

# What the report of a failure leaves out of the log: whole lines, and fields.
ROUTINE = re.compile(r'"message":"Starting |"providers\.pricing"')
BOILERPLATE = re.compile(r'"(logger|controllerGroup|controllerKind|namespace|name|reconcileID)":"[^"]*",')


def binary() -> Path:
    path = os.environ.get("LAB_KARPENTER")
    assert path, "LAB_KARPENTER must name the binary of Karpenter's controller; see docs/testing.md"
    assert os.path.isfile(path) and os.access(path, os.X_OK), f"LAB_KARPENTER names no program: {path}"
    return Path(path).absolute()


def require_loopback_only() -> None:
    """Real controllers bind every interface."""
    # Some kernels put idle tunnel devices into each namespace, so what counts is whether any has a route.
    tables = [Path("/proc/net", name) for name in ("route", "ipv6_route")]
    routed = {word for table in tables if table.exists() for word in table.read_text().split()}
    others = [name for _, name in socket.if_nameindex() if name != "lo" and name in routed]
    assert not others, f"real controllers would listen on {others}; start them with tests/karpenter or tests/addons"


class RealKarpenter(Controller):
    reaction_seconds = 3

    def __init__(self, world: "World") -> None:
        super().__init__(world)
        require_loopback_only()
        self.process: subprocess.Popen | None = None
        self.log_file = world.folder / "karpenter.log"
        self.log_file.touch()
        self.is_furnished = False

    def start(self, state: str = "alive") -> None:
        if not self.is_furnished:
            self.furnish()
        starts = self.starts()
        super().start(state)
        if state != "dead":
            until(lambda: self.starts() > starts, "Karpenter to start")

    def furnish(self) -> None:
        """What the lab's EC2NodeClass selects."""
        world, self.is_furnished = self.world, True
        world.cloud.tag(world.network.subnets[0], {"lab": "yes"})
        world.bystanders.add(world.leftovers.security_group("nodes", {"lab": "yes"}))
        world.leftovers.node_role()

    def kill(self) -> None:
        with self.lock:
            self.state = "dead"
            self.end_process()

    def tick(self) -> None:
        with self.lock:
            if self.process and self.process.poll() is not None:
                FAILURES.append(f"Karpenter has exited:\n{self.log()[-3000:]}")
                self.kill()
            elif not self.should_run():
                self.end_process()
            elif not self.process:
                with self.log_file.open("a") as log:
                    self.process = subprocess.Popen(
                        [binary()], env=self.environment(), stdout=log, stderr=log, start_new_session=True
                    )

    def end_process(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None

    def environment(self) -> dict[str, str]:
        world = self.world
        return {
            "AWS_ACCESS_KEY_ID": KARPENTER_KEY,
            "AWS_SECRET_ACCESS_KEY": "karpenter",
            "AWS_REGION": world.cloud.region,
            "AWS_ENDPOINT_URL": world.gateway.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "KUBECONFIG": str(world.plane.kubeconfig("karpenter")),
            "CLUSTER_NAME": "c1",
            "DISABLE_LEADER_ELECTION": "true",
            "FEATURE_GATES": "StaticCapacity=true",
            "METRICS_PORT": str(free_port()),
            "HEALTH_PROBE_PORT": str(free_port()),
        }

    def starts(self) -> int:
        return self.log_file.read_text(errors="replace").count('"Starting workers"')

    def log(self) -> str:
        lines = self.log_file.read_text(errors="replace").splitlines()
        return "\n".join(BOILERPLATE.sub("", it) for it in lines if not ROUTINE.search(it))
