"""`lastout watch`, as a service that a scenario starts, observes and stops."""

import json
import re
import signal

import requests

from .plumbing import free_port, stamp, until
from .runs import ROOT

MARK = "lastout.sh/mark"


def drain(select, keys=""):
    return f'version = 1\n[step.drain]\naction = "drain-nodes"\nselect = {{ {select} }}\n{keys}\n'


def shipped(name, table=None, keys=""):
    """The text of a shipped plan, with these keys in one of its tables, in place of any that it has there."""
    text = (ROOT / "plans" / f"{name}.toml").read_text()
    if not table:
        return text
    before, _, rest = text.partition(f"\n[{table}]\n")
    own, bracket, after = rest.partition("\n[")
    for key in re.findall(r"^\w+", keys, re.MULTILINE):
        own = re.sub(rf"^{key} =.*", "", own, flags=re.MULTILINE)
    return f"{before}\n[{table}]\n{keys}\n{own}{bracket}{after}"


def is_cordoned(world, host):
    return world.kube.get("Node", host.node)["spec"].get("unschedulable", False)


def mark_of(world, host):
    return json.loads(world.kube.get("Node", host.node)["metadata"].get("annotations", {}).get(MARK, "{}"))


def put_mark(world, host, **fields):
    """Leaves a Node as an earlier run would have, in the first form that marks had."""
    mark = {"at": stamp(), "was_cordoned": False} | fields
    meta = {
        "labels": {"node.kubernetes.io/exclude-from-external-load-balancers": "lastout"},
        "annotations": {MARK: json.dumps(mark, separators=(",", ":"))},
    }
    spec = {"unschedulable": True, "taints": [{"key": "lastout.sh/retiring", "effect": "NoSchedule"}]}
    world.kube.patch("Node", host.node, {"metadata": meta, "spec": spec})


def guard(world, host):
    """Gives a machine a pod that its budget never lets go. Returns the budget's name."""
    name = f"guarded-{host.node}"
    world.pod(f"app/{name}", host)
    world.budget(f"app/{name}", name, minAvailable=1)
    return f"app/{name}"


def warnings_of(run):
    """Every warning of a JSON report, a line each."""
    return "\n".join(it for part in [run.report, *run.report["steps"]] for it in part.get("warnings", []))


def set_condition(world, host, name, status, seconds_ago=0):
    others = [it for it in world.kube.get("Node", host.node)["status"]["conditions"] if it["type"] != name]
    condition = {"type": name, "status": status, "lastTransitionTime": stamp(seconds_ago)}
    world.kube.patch("Node", host.node, {"status": {"conditions": [*others, condition]}}, "/status")


class Watch:
    def __init__(self, world, plan, *flags, acts=True, interval="300ms", **options):
        self.world, self.address = world, f"127.0.0.1:{free_port()}"
        world.is_live = True
        flags = [*flags, "--cluster=c1", f"--interval={interval}", f"--listen={self.address}", "--format=json"]
        self.run = world.start("watch", world.plan_file(plan), *flags, *(["--yes"] if acts else []), **options)
        self.run.until_it_says("Watching cluster c1")

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if not failure:
            self.run.process.send_signal(signal.SIGTERM)
            assert self.run.wait(seconds=5).code == 143

    def get(self, path):
        with requests.Session() as session:
            session.trust_env = False
            return session.get(f"http://{self.address}{path}", timeout=10)

    def metric(self, name):
        """The sum over every series that starts so."""
        found = re.findall(rf"^lastout_{re.escape(name)}\S* (\S+)$", self.get("/metrics").text, re.MULTILINE)
        return sum(map(float, found))

    def let_pass(self, count=3):
        goal = self.metric("passes_total") + count
        until(lambda: self.metric("passes_total") >= goal, f"{count} more passes")

    def until_retired(self, *hosts):
        def is_retired(host):
            records = [("Node", host.node), (self.world.generation.claim, host.claim)]
            is_dead = host.instance in self.world.cloud.terminated_at
            return is_dead and not any(name and self.world.kube.get(kind, name) for kind, name in records)

        until(lambda: all(map(is_retired, hosts)), "the machines to be retired")
        self.let_pass(2)
