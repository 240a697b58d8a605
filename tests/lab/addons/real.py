"""Runs the add-ons' own programs and charts, from the folder that LAB_ADDONS names."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import urllib3

from ..gateway import LAB_KEY
from ..plumbing import free_port
from ..real_karpenter import require_loopback_only
from .catalogue import ARGO_CD, BALANCER_CONTROLLER, EVERY_ADDON, EXTERNAL_DNS, Addon
from .inputs import Inputs
from .releases import Addons
from .runtime import Container, program_of
from .services import number_of

if TYPE_CHECKING:
    from ..world import World

ACCOUNT_FOLDER = PurePosixPath("/var/run/secrets/kubernetes.io/serviceaccount")
# Its arguments are a root folder, the folders to show in it, `--` and a command.
CONTAIN = """
root=$1; shift
while [ "$1" != -- ]; do mkdir -p "$root$1" && mount --rbind "$1" "$root$1" || exit; shift; done
shift; exec chroot "$root" "$@"
"""
SYSTEM_FOLDERS = [it for it in ("/usr", "/bin", "/lib", "/lib64", "/dev", "/proc") if os.path.exists(it)]


@dataclass(frozen=True)
class Program:
    """A file in its add-on's folder, and what the lab adds to the chart's arguments and variables."""

    file: str
    # All pods share one network, so each port that it would bind has a flag that moves it.
    ports: dict[int, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)


def argo(role: str, ports: dict[int, str]) -> Program:
    return Program("argocd", ports, variables={"ARGOCD_BINARY_NAME": role, "ARGOCD_GPG_ENABLED": "false"})


KEDA_PORTS = {8081: "--health-probe-bind-address=127.0.0.1:{}", 8080: "--metrics-bind-address=127.0.0.1:{}"}
# With no election, a restart does not wait for the last leader's Lease to run out.
PROGRAMS = {
    "aws-load-balancer-controller": Program(
        "controller",
        {
            9443: "--webhook-bind-port={}",
            8080: "--metrics-bind-addr=127.0.0.1:{}",
            61779: "--health-probe-bind-addr=127.0.0.1:{}",
        },
        ("--enable-leader-election=false",),
    ),
    "external-dns": Program("external-dns", {7979: "--metrics-address=127.0.0.1:{}"}),
    "keda-operator": Program(
        "keda", {9666: "--metrics-service-bind-address=127.0.0.1:{}"} | KEDA_PORTS, ("--leader-elect=false",)
    ),
    "keda-operator-metrics-apiserver": Program("keda-adapter", {6443: "--secure-port={}", 8080: "--port={}"}),
    "keda-admission-webhooks": Program("keda-admission-webhooks", {9443: "--port={}"} | KEDA_PORTS),
    "kyverno": Program(
        "kyverno",
        {9443: "--webhookServerPort={}", 8000: "--metricsPort={}", 8080: "--controllerRuntimeMetricsAddress=:{}"},
        # The helpers would ask each cloud for credentials to its image registry.
        ("--registryCredentialHelpers=", "--disableLogColor"),
    ),
    "kubectl": Program("readiness-checker"),
    "application-controller": argo("argocd-application-controller", {8082: "--metrics-port={}"}),
    "applicationset-controller": argo(
        "argocd-applicationset-controller",
        {8081: "--probe-addr=127.0.0.1:{}", 8080: "--metrics-addr=127.0.0.1:{}", 7000: "--webhook-addr=127.0.0.1:{}"},
    ),
    "repo-server": argo("argocd-repo-server", {8081: "--port={}", 8084: "--metrics-port={}"}),
    "redis": Program("redis-server", {6379: "--port {}"}, ("--bind 127.0.0.1",)),
    "secret-init": argo("argocd", {}),
}
VALUES = {
    # moto has neither Shield nor the calls to WAF that the controller makes.
    BALANCER_CONTROLLER.name: {"replicaCount": 1, "enableShield": False, "enableWaf": False, "enableWafv2": False},
    EXTERNAL_DNS.name: {"policy": "upsert-only"},
    ARGO_CD.name: {"dex": {"enabled": False}, "notifications": {"enabled": False}},
}


def home() -> Path:
    path = os.environ.get("LAB_ADDONS")
    assert path, "LAB_ADDONS must name the folder of the add-ons' programs; see docs/testing.md"
    return Path(path).resolve()


def file_of(program: str) -> Path:
    (addon,) = [it for it in EVERY_ADDON if program in (*it.programs, *it.hooks)]
    return home() / addon.name / PROGRAMS[program].file


class RealAddons(Addons):
    """Add-ons as their makers ship them."""

    reaction_seconds = 4

    def __init__(self, world: "World") -> None:
        require_loopback_only()
        super().__init__(world)

    def start(self, pod: dict) -> Container:
        return Process(self, pod)

    def chart(self, addon: Addon) -> Path:
        chart = home() / addon.name / "chart"
        needed = [chart / "Chart.yaml", *map(file_of, (*addon.programs, *addon.hooks))]
        missing = sorted({str(it) for it in needed if not it.is_file()})
        assert not missing, f"LAB_ADDONS lacks {', '.join(missing)}; see docs/testing.md"
        return chart

    def values(self, addon: Addon) -> dict:
        return dict(VALUES.get(addon.name, {}))


class Process(Container):
    """A real program, under a root folder of its own that holds what its pod mounts."""

    def __init__(self, addons: RealAddons, pod: dict) -> None:
        super().__init__(pod)
        self.addons, self.world, self.inputs = addons, addons.world, Inputs(addons.kube, pod)
        self.program = PROGRAMS[program_of(pod)]
        self.root = Path(tempfile.mkdtemp(dir=addons.folder))
        self.process: subprocess.Popen | None = None
        self.is_cancelled, self.mounted_at = False, 0.0

    def poll(self) -> int | None:
        if time.time() > self.mounted_at + 1 and not self.is_cancelled:
            self.mounted_at = time.time()
            # Like a kubelet, it waits for a Secret that another pod has yet to make.
            with contextlib.suppress(LookupError):
                self.write(self.inputs.files() | {PurePosixPath("/etc/hosts"): self.hosts()})
                self.process = self.process or self.launch()
        if self.process:
            return self.process.poll()
        return 0 if self.is_cancelled else None

    def write(self, files: dict[PurePosixPath, bytes]) -> None:
        for name, data in files.items():
            path = self.root / name.relative_to("/")
            if not path.exists() or path.read_bytes() != data:
                path.parent.mkdir(parents=True, exist_ok=True)
                (draft := self.root / "draft").write_bytes(data)
                draft.replace(path)

    def hosts(self) -> bytes:
        """In place of the cluster's DNS. No other name resolves."""
        lines = ["127.0.0.1 localhost"]
        for service in self.world.kube.list("Service", self.inputs.namespace):
            name, full = service["metadata"]["name"], f"{service['metadata']['name']}.{self.inputs.namespace}.svc"
            lines.append(f"{service['spec']['clusterIP']} {name} {full} {full}.cluster.local")
        return "\n".join([*lines, ""]).encode()

    def launch(self) -> subprocess.Popen:
        inputs, file = self.inputs, file_of(program_of(self.pod))
        account = {"token": inputs.token().encode(), "namespace": inputs.namespace.encode()}
        account["ca.crt"] = self.world.plane.authority.ca.read_bytes()
        self.write({ACCOUNT_FOLDER / name: data for name, data in account.items()})
        for folder in ["/tmp", "/home", *inputs.folders()]:
            (self.root / folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
        self.ports = {port: free_port() for port in self.program.ports}
        flags = [*self.program.flags, *(flag.format(self.ports[port]) for port, flag in self.program.ports.items())]
        shown = [*SYSTEM_FOLDERS, home(), self.addons.shared]
        contain = [shutil.which("unshare"), "--mount", "sh", "-c", CONTAIN, "sh", self.root, *shown, "--"]
        command, environment = [*contain, file, *inputs.arguments(), *flags], inputs.variables() | self.environment()
        with self.addons.log_file(self.pod).open("a") as log:
            return subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)

    def environment(self) -> dict[str, str]:
        return self.program.variables | {
            # Argo CD's repo server runs git, and a script of its own.
            "PATH": f"/usr/sbin:/usr/bin:/sbin:/bin:{file_of(program_of(self.pod)).parent}",
            "HOME": "/home",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": self.world.plane.url.rpartition(":")[2],
            "AWS_ACCESS_KEY_ID": LAB_KEY,
            "AWS_SECRET_ACCESS_KEY": "lab",
            "AWS_REGION": self.world.cloud.region,
            "AWS_ENDPOINT_URL": self.world.gateway.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def is_ready(self) -> bool:
        """Once its first port is open, and the chart's probe passes."""
        if not self.process or not self.ports:
            return False
        try:
            socket.create_connection(("127.0.0.1", next(iter(self.ports.values())))).close()
            probe = self.inputs.container.get("readinessProbe", {}).get("httpGet")
            return not probe or self.passes(probe)
        except (OSError, urllib3.exceptions.HTTPError):
            return False

    def passes(self, probe: dict) -> bool:
        url = f"{probe['scheme'].lower()}://127.0.0.1:{self.ports[number_of(self.pod, probe['port'])]}{probe['path']}"
        # A kubelet checks no certificate either.
        with warnings.catch_warnings(action="ignore"), urllib3.PoolManager(cert_reqs="CERT_NONE") as pool:
            return pool.request("GET", url, timeout=1, retries=False).status == 200

    def terminate(self) -> None:
        self.is_cancelled = True
        if self.process:
            self.process.terminate()

    def kill(self) -> None:
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
