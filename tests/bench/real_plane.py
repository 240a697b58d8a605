"""The lab's control plane, filled straight through etcd."""

import base64
import itertools
import json

import urllib3

from lab.kube import name_of, plural
from lab.plane import Plane
from lab.plumbing import until

FOLDERS = {"Node": "minions", "NodeClaim": "karpenter.sh/nodeclaims"}
# etcd's limit.
PUTS_IN_A_TRANSACTION = 128


class RealPlane(Plane):
    def __init__(self):
        super().__init__("v1")

    def lay_down(self, objects, on_pod):
        """With the controllers away, since they would act on a half-made cluster."""
        self.stop("kube-controller-manager")
        self.stop("kube-scheduler")
        puts = map(_put, objects)
        while batch := list(itertools.islice(puts, PUTS_IN_A_TRANSACTION)):
            answer = urllib3.request("POST", f"{self.etcd}/v3/kv/txn", json={"success": batch}, timeout=60)
            assert answer.status == 200, answer.data
        self.pods.on_change = on_pod
        self.start_controllers()
        until(self.has_settled, "the Deployments to be available", seconds=300)
        canary = {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "none"}]}
        self.kube.create("ConfigMap", "app/canary", meta=canary)
        until(lambda: not self.kube.get("ConfigMap", "app/canary"), "the garbage collector", seconds=300)

    def has_settled(self):
        return all(it["status"].get("readyReplicas") == it["spec"]["replicas"] for it in self.kube.list("Deployment"))

    def finish_pod(self, name, uid):
        self.kube.delete("Pod", name, gracePeriodSeconds=0, preconditions={"uid": uid})


def _put(item):
    key = f"/registry/{FOLDERS.get(item['kind'], plural(item['kind']))}/{name_of(item)}"
    fields = {"key": key, "value": json.dumps(item)}
    return {"request_put": {name: base64.b64encode(text.encode()).decode() for name, text in fields.items()}}
