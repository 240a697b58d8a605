"""`lastout watch`, as a service that a scenario starts, observes and stops."""

import re
import signal

import requests

from .plumbing import free_port, stamp, until


def drain(select, keys=""):
    return f'version = 1\n[step.drain]\naction = "drain-nodes"\nselect = {{ {select} }}\n{keys}\n'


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
