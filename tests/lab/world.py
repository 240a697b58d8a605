"""One scenario's world: cluster c1 with its machines, a neighbour, and a record of all that happens."""

import base64
import contextlib
import itertools
import re
import secrets
import shutil
import tempfile
import threading
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Self

from . import judge, tokens
from .cloud import Cloud, Cluster
from .crds import FLAVOURS, V1, WITH_REAL_KARPENTER
from .gateway import ACCOUNT, Gateway
from .karpenter import CLASS_FINALIZER, FINALIZER, Karpenter
from .kube import id_of, name_of, owner, plural
from .launches import Launches
from .leftovers import Leftovers
from .node_controllers import Attacher, LeasedKubelets
from .nodes import Host, Kubelets, Storage
from .plane import Plane
from .plumbing import FAILURES, background, epoch, stamp
from .proxy import Proxy
from .real_karpenter import RealKarpenter
from .remains import Remains
from .runs import BINARY, Run, hurried
from .workloads import Workloads

ADMIN = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
CONTROLLER_ATTACHES = "volumes.kubernetes.io/controller-managed-attach-detach"


class World(Workloads):
    def __init__(self, plane, gateway, region="eu-west-1", *, cloud=Cloud, kubelets=Kubelets, storage=Storage):
        self.plane, self.kube, self.gateway = plane, plane.kube, gateway
        self.cloud = cloud(gateway, region)
        self.folder = Path(tempfile.mkdtemp(prefix="lastout-world-"))
        self.generations = FLAVOURS[plane.flavour]
        self.generation = next(iter(self.generations), V1)
        self.numbers, self.extra_environment = itertools.count(1), {}
        self.key, self.secret, self.token_lifetime = f"AKIA{secrets.token_hex(8).upper()}", secrets.token_hex(20), 900
        plane.accepts_token = lambda it: tokens.is_valid(
            it, "c1", region, self.secret_of, self.token_lifetime, self.gateway.skew
        )

        # For the judge.
        self.hosts, self.machines, self.runs, self.shutdowns = [], [], [], []
        self.bystanders, self.untouchable, self.alive_at_cluster_deletion = set(), set(), []
        # Ids of the cluster's own things that a clean teardown has reason to leave, if its report says so.
        self.may_stay = set()
        self.limits = {"max_grace": 120, "detach_timeout": 120}
        self.began, self.audit_from, self.audit_cache = time.time(), plane.audit_position(), (None, [])
        self.is_live = self.is_bypassed = False
        self.cloud.on_shutdown = self.record_shutdown
        self.cloud.on_cluster_deletion = lambda _: self.alive_at_cluster_deletion.extend(self.alive())

        self.kubelets, self.storage = kubelets(self), storage(self)
        self.karpenter = (RealKarpenter if plane.flavour in WITH_REAL_KARPENTER else Karpenter)(self)
        self.launches, self.leftovers = Launches(self), Leftovers(self)
        self.remains = Remains(self)
        self.closers, self.threads, self.is_over = [], [], threading.Event()
        self.is_running = threading.Event()
        self.is_running.set()
        self.every(0.03, self.cloud.tick, self.kubelets.tick, self.storage.tick)
        self.every(0.05, self.launches.tick, self.karpenter.tick, self.leftovers.tick)
        self.played, self.deleted_by_scenario = set(self.threads), set()
        self.kube.on_delete = self.record_delete

    @classmethod
    def with_node_controllers(cls, *arguments: object) -> Self:
        world = cls(*arguments, kubelets=LeasedKubelets, storage=Attacher)
        world.kubelets.start_controllers()
        return world

    @classmethod
    @contextlib.contextmanager
    def standalone(cls, flavour="v1"):
        """With a control plane of its own, for use outside pytest."""
        make = cls.with_node_controllers if flavour in WITH_REAL_KARPENTER else cls
        with contextlib.closing(Plane(flavour)) as plane, contextlib.closing(make(plane, Gateway())) as world:
            yield world.populate()

    def populate(self):
        """What every scenario starts with."""
        self.network, self.other_network = self.cloud.network(), self.cloud.network()
        self.create_cluster()
        self.cloud.create_cluster("c2", Cluster("https://127.0.0.1:1", "", self.network.vpc))
        self.neighbour = self.bystander(self.generation.tags("c2", "default"))
        self.kube.create("ClusterRoleBinding", "lastout", roleRef=ADMIN, subjects=[{"kind": "User", "name": "lastout"}])
        self.base = self.foreign_node("base")
        for generation in self.generations:
            finalizers = [] if generation.is_alpha else [CLASS_FINALIZER]
            self.kube.create(
                generation.node_class, "default", meta={"finalizers": finalizers}, spec=generation.class_spec()
            )
            self.pool("default", generation)
        return self

    def every(self, seconds, *ticks):
        def loop():
            while not self.is_over.wait(seconds):
                self.is_running.wait()
                for tick in ticks:
                    tick()

        self.threads.append(background(loop))

    @contextlib.contextmanager
    def paused(self):
        """Holds the played controllers, which cannot do without the API server."""
        self.is_running.clear()
        time.sleep(1)
        try:
            yield
        finally:
            self.is_running.set()

    def close(self):
        for run in self.runs:
            run.process.kill()
            run.process.wait()
        self.is_over.set()
        for thread in self.threads:
            thread.join()
        self.karpenter.kill()
        for close in self.closers:
            close()
        shutil.rmtree(self.folder)

    # The cluster and its machines

    def create_cluster(self, tags=None):
        if self.cloud.has_cluster("c1"):
            self.cloud.forget_cluster("c1")
        authority = base64.b64encode(self.plane.authority.ca.read_bytes()).decode()
        self.cluster = Cluster(self.plane.url, authority, self.network.vpc)
        self.cloud.create_cluster("c1", self.cluster, tags)

    @property
    def arn(self):
        return f"{self.cloud.arn_prefix}:eks:{self.cloud.region}:{ACCOUNT}:cluster/c1"

    def delete_cluster(self):
        """As Terraform would: with no regard for its machines."""
        self.cloud.forget_cluster("c1")

    def pool(self, name, generation=None, **spec):
        generation = generation or self.generation
        return self.kube.create(generation.pool, name, spec=generation.pool_spec() | spec)

    def steady_pool(self, name: str, replicas: int | None = None, **claim_spec: object) -> dict:
        """One that Karpenter does not consolidate. With `replicas`, it is static."""
        template = {"spec": self.generation.claim_spec() | claim_spec}
        size = {} if replicas is None else {"replicas": replicas}
        return self.pool(name, template=template, disruption={"consolidateAfter": "Never"}, **size)

    def bystander(self, tags, network=None):
        instance = self.cloud.launch((network or self.network).subnets[0], tags)
        self.bystanders.add(instance)
        return instance

    def orphan(self, **options):
        return self.machine(node=False, claim=False, **options)

    def machine(
        self, pool="default", *, node=True, claim=True, generation=None, labels=None, tags=None, zone=0, **launch
    ):
        """An owned instance with its claim and Node, unless told otherwise."""
        generation, number = generation or self.generation, next(self.numbers)
        tags = generation.tags("c1", pool) if tags is None else tags
        host = Host(self.cloud.launch(self.network.subnets[zone], tags, **launch), pool=pool)
        self.hosts.append(host)
        self.machines.append(host)
        labels = {generation.pool_label: pool} | (labels or {})
        meta, parent = {"labels": labels, "finalizers": [FINALIZER]}, None
        if node or claim:
            parent = self.kube.get(generation.pool, pool)
        if claim and generation.claim:
            status = {"providerID": self.provider_id(host), "nodeName": f"node-{number}" if node else ""}
            owners = {"ownerReferences": [owner(parent)] if parent else []}
            # The status takes a second call, and Karpenter would launch for a claim that it saw without one.
            with self.karpenter.lock:
                parent = self.kube.create(
                    generation.claim, f"claim-{number}", meta=meta | owners, spec=generation.claim_spec(), status=status
                )
            host.claim, host.recorded_at = f"claim-{number}", time.time()
        if node:
            self.register(host, f"node-{number}", meta | {"ownerReferences": [owner(parent)] if parent else []})
        return host

    def provider_id(self, host):
        return f"aws:///{self.cloud.region}a/{host.instance or 'fargate-ip-10-0-0-1'}"

    def register(self, host, name, meta, taints=(), room=None):
        meta["labels"] = meta.get("labels", {}) | {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        meta["annotations"] = meta.get("annotations", {}) | {CONTROLLER_ATTACHES: "true"}
        room = room or {"cpu": "64", "memory": "64Gi", "pods": "250"}
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": stamp(3600)}
        status = {"capacity": room, "allocatable": room, "conditions": [ready]}
        spec = {"providerID": self.provider_id(host), "taints": list(taints)}
        self.kube.create("Node", name, meta=meta, spec=spec, status=status)
        host.node = name

    def foreign_node(self, name, instance=None, labels=None):
        """A Node that is not Karpenter's. Without an instance, it is like Fargate's."""
        host = Host(instance)
        self.hosts.append(host)
        self.register(host, name, {"labels": labels or {}})
        self.untouchable.add(("nodes", name))
        return host

    def spare(self, *hosts):
        """Tells the judge that these machines must come through untouched."""
        for host in hosts:
            self.bystanders.add(host.instance)
            self.untouchable |= {("nodes", host.node), ("nodeclaims", host.claim), ("machines", host.claim)}

    def keep(self, kind, name):
        self.untouchable.add((plural(kind), name))

    def events(self, reason):
        return [event for event in self.kube.list("Event", "default") if event["reason"] == reason]

    # Faults

    def on_aws(self, action, handler, times=None):
        """`action` is a pattern for `service:Action`."""
        return self.gateway.intercepts.add(lambda call: re.fullmatch(action, call.name), handler, times)

    def on_provider(self, action: str, handler: Callable, times: int | None = None) -> object:
        """As `on_aws`, for the calls of Terraform's AWS provider."""
        return self.gateway.provider_intercepts.add(lambda call: re.fullmatch(action, call.name), handler, times)

    def fail_aws(self, action, code, status=400, times=None, message="refused by the lab"):
        return self.on_aws(action, lambda call, _: call.error(code, message, status), times)

    def on_kube(self, request, handler, times=None):
        """`request` is a pattern for the start of `METHOD /path?query`."""
        if not hasattr(self, "proxy"):
            self.proxy = Proxy(self.plane)
            self.closers.append(self.proxy.server.close)
            self.cluster.endpoint = self.proxy.server.url
        return self.proxy.intercepts.add(lambda it: re.match(request, f"{it.command} {it.path}"), handler, times)

    def hang(self, *_):
        self.is_over.wait()

    # Running lastout

    def secret_of(self, key):
        assumed = {role.access_key_id: role.secret_access_key for role in self.cloud.sts_state.assumed_roles}
        return ({self.key: self.secret} | assumed).get(key)

    def environment(self):
        return {
            "HOME": self.folder,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": self.cloud.region,
            "AWS_ENDPOINT_URL": self.gateway.url,
            "AWS_EC2_METADATA_DISABLED": "true",
        } | self.extra_environment

    def plan_file(self, plan):
        path, text = self.folder / f"plan-{next(self.numbers)}.toml", hurried(plan)
        path.write_text(text)
        for step in tomllib.loads(text).get("step", {}).values():
            for key in self.limits.keys() & step.keys() if step.get("action") == "drain-nodes" else []:
                seconds = int(step[key][:-1]) * {"s": 1, "m": 60, "h": 3600}[step[key][-1]]
                self.limits[key] = min(self.limits[key], seconds)
        return path

    def start(self, command, *arguments, **options):
        self.await_pods()
        self.is_bypassed |= "--aws-only" in arguments
        return Run(self, [BINARY, command, *arguments], command=command, **options)

    def run(self, command, *arguments, **options):
        return self.start(command, *arguments, **options).wait()

    def start_apply(self, plan, *flags, **options):
        return self.start("apply", self.plan_file(plan), "--cluster=c1", "--yes", "--format=json", *flags, **options)

    @contextlib.contextmanager
    def midway(self, plan, **pod):
        """Starts a run, and holds it in the drain of a new machine until the block ends."""
        machine = self.machine()
        self.pod("kube-system/slow", machine, **pod)
        self.await_pods()
        machine.kubelet_is_alive = False
        run = self.start_apply(plan)
        run.until_it_says("stop kube-system/slow")
        yield run
        machine.kubelet_is_alive = True

    def apply(self, plan, *flags, **options):
        return self.start_apply(plan, *flags, **options).wait()

    def plan(self, plan, *flags, **options):
        return self.run("plan", self.plan_file(plan), "--cluster=c1", "--format=json", *flags, **options)

    # What the judge reads

    def alive(self):
        """Owned instances that ought to go and are not terminated. In a live cluster, replacements may stay."""
        hosts = [it for it in list(self.machines) if not (self.is_live and it in self.karpenter.launched)]
        accounted_for = {None, *self.bystanders, *self.cloud.terminated_at}
        return [it.instance for it in hosts if it.instance not in accounted_for]

    def ghost_pods(self):
        retired = set() if self.is_bypassed else {it.host.node for it in self.shutdowns}
        pods = [pod for pod in self.kube.list("Pod") if pod["spec"].get("nodeName", "") in retired]
        # A workload that names the node goes on making pods, which neither scheduler nor kubelet touches.
        pods = [pod for pod in pods if pod["status"].get("conditions") or "generateName" not in pod["metadata"]]
        return [name_of(pod) for pod in pods if not pod["metadata"].get("finalizers")]

    def has_api(self):
        return self.cloud.has_cluster("c1") and self.cluster.status in ("ACTIVE", "UPDATING") and not self.is_bypassed

    def record_shutdown(self, instance):
        for host in [it for it in self.machines if it.instance == instance]:
            self.is_bypassed |= not self.has_api()
            was_healthy = self.has_api() and self.kubelets.is_working(host)
            self.shutdowns.append(
                judge.Shutdown(host, time.time(), was_healthy, list(host.running.values()), set(host.attached))
            )

    def record_delete(self, kind, name):
        # What the played controllers delete may well follow from a write of lastout's.
        if threading.current_thread() not in self.played:
            self.deleted_by_scenario.add(id_of(kind, name))

    def aws_writes(self):
        return [call for call in self.gateway.calls if call.is_write]

    def aws_calls(self, name):
        return [call for call in self.gateway.calls if call.name == name]

    def kube_requests(self):
        if self.audit_cache[0] != (position := self.plane.audit_position()):
            # A watch is logged when it ends, which for the last scenario's can be during this one.
            logged = self.plane.audit(self.audit_from)
            self.audit_cache = (position, [it for it in logged if epoch(it["requestReceivedTimestamp"]) >= self.began])
        return self.audit_cache[1]

    def kube_writes(self, verb=None, resource=None):
        writes = judge.writes_in(self.kube_requests())
        return [it for it in writes if verb in (None, it.verb) and resource in (None, it.resource)]

    def verdict(self):
        self.plane.check()
        assert not FAILURES, f"the lab itself failed:\n{FAILURES[0]}"
        return judge.verdict(self)
