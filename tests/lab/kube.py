"""A small Kubernetes client for the lab's own use."""

import json
import re

import urllib3

from .plumbing import background

BUILT_IN = {
    "v1": "Namespace Event Node Pod Service Secret ConfigMap ServiceAccount PersistentVolume PersistentVolumeClaim",
    "apps/v1": "Deployment StatefulSet DaemonSet",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "batch/v1": "Job CronJob",
    "coordination.k8s.io/v1": "Lease",
    "policy/v1": "PodDisruptionBudget",
    "storage.k8s.io/v1": "VolumeAttachment",
    "networking.k8s.io/v1": "Ingress IngressClass",
    "discovery.k8s.io/v1": "EndpointSlice",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole ClusterRoleBinding",
    "apiregistration.k8s.io/v1": "APIService",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "admissionregistration.k8s.io/v1": "ValidatingWebhookConfiguration MutatingWebhookConfiguration",
}


class ApiError(AssertionError):
    """The API server's refusal of a request."""


def plural(kind):
    return re.sub("cy$", "cie", kind.lower()) + ("es" if kind.endswith("s") else "s")


class Kube:
    def __init__(self, url, ca, token):
        self.token = token
        self.on_delete = lambda _kind, _name: None
        self.versions = {kind: version for version, kinds in BUILT_IN.items() for kind in kinds.split()}
        self.pool = urllib3.connection_from_url(url, ca_certs=str(ca), maxsize=16, retries=False)

    def call(self, method, path, body=None, *, tolerate=(), content_type="application/json", stream=False):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type, "User-Agent": self.token}
        data = None if body is None else json.dumps(body)
        answer = self.pool.urlopen(method, path, data, headers, preload_content=not stream)
        if answer.status in tolerate:
            return None
        if answer.status >= 400:
            raise ApiError(f"{method} {path}: {answer.status} {answer.data}")
        return answer if stream else answer.json()

    def path(self, kind, name=""):
        """`name` is `name`, `namespace/name` or `namespace/`."""
        version = self.versions[kind]
        namespace, _, name = name.rpartition("/")
        parts = ["api" if version == "v1" else "apis", version, namespace and f"namespaces/{namespace}", plural(kind)]
        return "/" + "/".join(part for part in [*parts, name] if part)

    def create(self, kind, name, *, meta=None, status=None, tolerate=(), **fields):
        namespace, _, short = name.rpartition("/")
        body = {"apiVersion": self.versions[kind], "kind": kind, "metadata": {"name": short, **(meta or {})}, **fields}
        created = self.call("POST", self.path(kind, f"{namespace}/"), body, tolerate=tolerate)
        return self.patch(kind, name, {"status": status}, "/status") if status and created else created

    def get(self, kind, name):
        return self.call("GET", self.path(kind, name), tolerate=[404])

    def list(self, kind, namespace=""):
        return self.call("GET", self.path(kind, f"{namespace}/"))["items"]

    def names(self, kind, namespace=""):
        return sorted(name_of(item) for item in self.list(kind, namespace))

    def patch(self, kind, name, patch, subresource="", tolerate=(404, 409)):
        path, merge = self.path(kind, name) + subresource, "application/merge-patch+json"
        return self.call("PATCH", path, patch, content_type=merge, tolerate=tolerate)

    def delete(self, kind, name, **options):
        self.on_delete(kind, name)
        return self.call("DELETE", self.path(kind, name), options, tolerate=[404, 409])

    def release(self, kind, item, finalizer):
        meta = item["metadata"]
        left = [name for name in meta.get("finalizers", []) if name != finalizer]
        self.patch(kind, name_of(item), {"metadata": {"finalizers": left, "resourceVersion": meta["resourceVersion"]}})


def name_of(item):
    meta = item["metadata"]
    return "/".join(filter(None, [meta.get("namespace"), meta["name"]]))


def id_of(kind, name):
    """As lastout's reports have it."""
    return f"{kind.lower()}/{name}"


def is_deleting(item):
    return "deletionTimestamp" in item["metadata"]


def owner(item):
    return {key: item[key] for key in ("apiVersion", "kind")} | {key: item["metadata"][key] for key in ("name", "uid")}


def lines(chunks):
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(b"\n")
        yield from whole


class Mirror:
    """All objects of one kind, by name, kept current by a watch."""

    def __init__(self, kube, kind):
        self.kube, self.kind, self.items, self.is_closed = kube, kind, {}, False
        self.on_change = lambda _item: None
        background(self.follow)

    def values(self):
        return list(self.items.values())

    def follow(self):
        try:
            while not self.is_closed:
                self.list_and_watch()
        except (urllib3.exceptions.HTTPError, AssertionError):
            if not self.is_closed:
                raise

    def list_and_watch(self):
        path = self.kube.path(self.kind)
        listed = self.kube.call("GET", path)
        self.items = {name_of(item): item for item in listed["items"]}
        query = f"?watch=1&resourceVersion={listed['metadata']['resourceVersion']}"
        for line in lines(self.kube.call("GET", path + query, stream=True).read_chunked()):
            event = json.loads(line)
            if event["type"] == "ERROR":
                return
            if event["type"] == "DELETED":
                self.items.pop(name_of(event["object"]), None)
            else:
                self.items[name_of(event["object"])] = event["object"]
                self.on_change(event["object"])
