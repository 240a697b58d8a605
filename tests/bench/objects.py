"""Kubernetes objects as they are stored, so that a large cluster can be laid down without the API."""

import uuid

from lab.crds import V1
from lab.karpenter import FINALIZER
from lab.kube import BUILT_IN, owner
from lab.nodes import ATTACHER

VERSIONS = {kind: version for version, kinds in BUILT_IN.items() for kind in kinds.split()}
VERSIONS |= V1.kinds() | {"ReplicaSet": "apps/v1"}
LONG_AGO = "2024-01-01T00:00:00Z"
READY = {"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": LONG_AGO}


def stored(kind, name, parent=None, *, meta=None, **fields):
    namespace, _, name = name.rpartition("/")
    meta = {"name": name, "uid": str(uuid.uuid4()), "creationTimestamp": LONG_AGO, **(meta or {})}
    meta |= {"namespace": namespace} if namespace else {}
    meta |= {"ownerReferences": [owner(parent) | {"controller": True}]} if parent else {}
    return {"apiVersion": VERSIONS[kind], "kind": kind, "metadata": meta, **fields}


def machine(host, provider_id, pool):
    """Its claim and its Node."""
    meta = {"labels": {V1.pool_label: "default", "kubernetes.io/hostname": host.node}, "finalizers": [FINALIZER]}
    status = {"providerID": provider_id, "nodeName": host.node}
    claim = stored("NodeClaim", host.claim, pool, meta=meta, spec=V1.claim_spec(), status=status)
    room = {"cpu": "64", "memory": "64Gi", "pods": "250"}
    status = {"capacity": room, "allocatable": room, "conditions": [READY]}
    return claim, stored("Node", host.node, claim, meta=meta, spec={"providerID": provider_id}, status=status)


def workload(kind, name, replicas, **spec):
    """The workload, and for a Deployment its ReplicaSet. The last of them owns the pods."""
    labels = {"app": name.rpartition("/")[2]}

    def one(kind, name, parent, labels):
        pods = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "app"}], **spec}}
        fields = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": pods}
        return stored(kind, name, parent, meta={"labels": labels, "generation": 1}, spec=fields)

    made = [one(kind, name, None, labels)]
    if kind == "Deployment":
        made.append(one("ReplicaSet", f"{name}-6d4cf56db6", made[0], labels | {"pod-template-hash": "6d4cf56db6"}))
    return made


def pod(parent, number, host, claim=None):
    meta, template = parent["metadata"], parent["spec"]["template"]
    name, labels = f"{meta['name']}-{number:05}", template["metadata"]["labels"]
    if parent["kind"] == "StatefulSet":
        labels = labels | {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(number)}
    spec = template["spec"] | {"nodeName": host.node, "tolerations": []}
    spec |= {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]} if claim else {}
    status = {"phase": "Running", "startTime": LONG_AGO, "conditions": [READY]}
    return stored("Pod", f"{meta['namespace']}/{name}", parent, meta={"labels": labels}, spec=spec, status=status)


def volume(name, handle, host):
    """A claim, its PersistentVolume and the attachment, all of this name."""
    modes, size, bound = {"accessModes": ["ReadWriteOnce"]}, {"storage": "8Gi"}, {"phase": "Bound"}
    meta = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    spec = modes | {"resources": {"requests": size}, "volumeName": name}
    claim = stored("PersistentVolumeClaim", f"app/{name}", meta=meta, spec=spec, status=bound)
    spec = modes | {
        "capacity": size,
        "persistentVolumeReclaimPolicy": "Delete",
        "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": handle},
        "claimRef": owner(claim) | {"namespace": "app"},
    }
    mount = {"attacher": "ebs.csi.aws.com", "nodeName": host.node, "source": {"persistentVolumeName": name}}
    return [
        claim,
        stored("PersistentVolume", name, spec=spec, status=bound),
        stored("VolumeAttachment", name, meta={"finalizers": [ATTACHER]}, spec=mount, status={"attached": True}),
    ]
