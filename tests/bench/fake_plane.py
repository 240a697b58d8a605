"""An API server in memory, for more objects than the real one can serve on a small machine.

It has paged lists, watches, patches, graceful deletion and finalizers. It has no controller, so no
garbage collector helps: lastout must stop every pod itself.
"""

import bisect
import collections
import datetime
import json
import re
import shutil
import tempfile
import threading
import time
import uuid
from pathlib import Path
from urllib.parse import parse_qsl

from lab import crds
from lab.kube import Kube, is_deleting, name_of, plural
from lab.plane import Plane
from lab.plumbing import Authority, Server, stamp

from .ballast import weigh_down

PATH = re.compile(r"/(?:api/v1|apis/[^/]+/[^/]+)(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+))?(?:/status)?")
JSON = {"Content-Type": "application/json"}
EVENTS_IN_A_CHUNK = 100


class Refusal(Exception):
    def __init__(self, code, reason, name):
        self.status = {"kind": "Status", "code": code, "reason": reason, "message": reason, "details": {"name": name}}


class Store:
    """Objects are never changed in place, so that a list can be paged and a watch replayed."""

    def __init__(self):
        self.version, self.lock = 0, threading.RLock()
        self.objects, self.events = collections.defaultdict(dict), collections.defaultdict(list)
        self.on_pod = lambda _pod: None

    def get(self, resource, name):
        if name not in self.objects[resource]:
            raise Refusal(404, "NotFound", name)
        return self.objects[resource][name]

    def put(self, resource, item):
        with self.lock:
            self.version += 1
            item = merged(item, {"metadata": {"resourceVersion": str(self.version)}})
            meta = item["metadata"]
            is_gone = is_deleting(item) and not meta.get("finalizers") and not meta["deletionGracePeriodSeconds"]
            self.objects[resource][name_of(item)] = item
            if is_gone:
                del self.objects[resource][name_of(item)]
            elif resource == "pods":
                self.on_pod(item)
            self.events[resource].append((self.version, "DELETED" if is_gone else "MODIFIED", item))
        return item

    def delete(self, resource, name, options):
        with self.lock:
            item = self.get(resource, name)
            if any(item["metadata"][key] != value for key, value in options.get("preconditions", {}).items()):
                raise Refusal(409, "Conflict", name)
            grace = options.get("gracePeriodSeconds", 30 if resource == "pods" else 0)
            if is_deleting(item) and grace >= item["metadata"]["deletionGracePeriodSeconds"]:
                return item
            deletion = {"deletionTimestamp": stamp(-grace), "deletionGracePeriodSeconds": grace}
            return self.put(resource, merged(item, {"metadata": deletion}))

    def patch(self, resource, name, patch):
        with self.lock:
            item = self.get(resource, name)
            meta = item["metadata"]
            if isinstance(patch, list):
                # The only JSON patch in a teardown: tests, and the removal of what they name.
                tested = [it["value"] for it in patch if it["op"] == "test"]
                patch = {"metadata": {"finalizers": [it for it in meta["finalizers"] if it not in tested]}}
            elif patch.get("metadata", {}).get("resourceVersion", meta["resourceVersion"]) != meta["resourceVersion"]:
                raise Refusal(409, "Conflict", name)
            return self.put(resource, merged(item, patch))

    def watch(self, resource, version, seconds):
        events, deadline = self.events[resource], time.time() + seconds
        at = bisect.bisect(events, version, key=lambda event: event[0])
        while time.time() < deadline:
            if batch := events[at : at + EVENTS_IN_A_CHUNK]:
                at += len(batch)
                yield "".join(json.dumps({"type": kind, "object": item}) + "\n" for _, kind, item in batch).encode()
            else:
                time.sleep(0.02)


def merged(item, patch):
    if not isinstance(patch, dict):
        return patch
    item = item if isinstance(item, dict) else {}
    return {
        key: it for key, it in (item | {k: merged(item.get(k), v) for k, v in patch.items()}).items() if it is not None
    }


class FakePlane:
    flavour, install_crds = "v1", Plane.install_crds

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="lastout-lab-"))
        self.authority, self.store = Authority(self.folder / "pki"), Store()
        self.log, self.listings, self.processes = [], {}, {}
        self.server = Server(self.answer, self.authority)
        self.url = self.server.url
        self.kube = Kube(self.url, self.authority.ca, "lab")
        self.install_crds(crds.definitions("v1"))

    def lay_down(self, objects, on_pod):
        for item in objects:
            weigh_down(item)
            self.store.put(plural(item["kind"]), item)
        self.store.on_pod = on_pod

    def finish_pod(self, name, _uid):
        with self.store.lock:
            if name in self.store.objects["pods"]:
                self.store.delete("pods", name, {"gracePeriodSeconds": 0})

    def answer(self, request):
        path, _, query = request.path.partition("?")
        namespace, resource, name = PATH.fullmatch(path).groups()
        query, body, received = dict(parse_qsl(query)), json.loads(request.body or "{}"), _now()
        verb = request.command.lower() if name else "create" if body else "watch" if "watch" in query else "list"
        key = "/".join(filter(None, [namespace, name]))
        try:
            code, result = 200, self.serve(verb, resource, key, query, body, request.headers.get("Accept", ""))
        except Refusal as refusal:
            code, result = refusal.status["code"], refusal.status
        if request.headers["User-Agent"].startswith("lastout"):
            target = {"resource": resource, "namespace": namespace, "name": name}
            entry = {"verb": verb, "objectRef": target, "requestObject": body, "responseStatus": {"code": code}}
            self.log.append(entry | {"requestReceivedTimestamp": received, "stageTimestamp": _now()})
        return code, JSON, result if verb == "watch" else json.dumps(result).encode()

    def serve(self, verb, resource, name, query, body, accept):
        match verb:
            case "list":
                return self.page(resource, query, is_brief="PartialObjectMetadata" in accept)
            case "watch":
                return self.store.watch(resource, int(query["resourceVersion"]), int(query["timeoutSeconds"]))
            case "get":
                return self.store.get(resource, name)
            case "create":
                return self.store.put(resource, merged(body, {"metadata": {"uid": str(uuid.uuid4())}}))
        return getattr(self.store, verb)(resource, name, body)

    def page(self, resource, query, is_brief):
        with self.store.lock:
            fresh = "continue" not in query and (self.store.version, list(self.store.objects[resource].values()), 0)
        version, items, start = fresh or self.listings.pop(query["continue"])
        end, meta = start + int(query.get("limit", len(items))), {"resourceVersion": str(version)}
        if end < len(items):
            self.listings[meta.setdefault("continue", uuid.uuid4().hex)] = (version, items, end)
        return {
            "metadata": meta,
            "items": [{"metadata": it["metadata"]} if is_brief else it for it in items[start:end]],
        }

    def audit_position(self):
        return len(self.log)

    def audit(self, position):
        return self.log[position:]

    def check(self):
        """It has no process that could have ended."""

    def close(self):
        self.server.close()
        shutil.rmtree(self.folder)


def _now():
    return datetime.datetime.now(datetime.UTC).isoformat()
