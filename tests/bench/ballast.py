"""Brings pods, Nodes and claims to the size that they have in a working cluster."""

from .objects import LONG_AGO, READY

DIGEST = "sha256:" + "0123456789abcdef" * 4
NODE_LABELS = {f"karpenter.k8s.aws/instance-property-{at}": f"value-{at}" for at in range(28)}
APP_LABELS = {f"app.kubernetes.io/{key}": "storefront" for key in ("name", "instance", "part-of", "version")}
TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("not-ready", "unreachable")
]


def _managed(*managers):
    fields = {"f:spec": {f"f:field-number-{at}": {".": {}, "f:name": {}} for at in range(24)}}
    entry = {"operation": "Update", "apiVersion": "v1", "time": LONG_AGO, "fieldsType": "FieldsV1", "fieldsV1": fields}
    return [entry | {"manager": manager} for manager in managers]


def _container(name):
    return {
        "name": name,
        "image": f"registry.example.com/shop/{name}:1.42.0",
        "env": [{"name": f"SETTING_NUMBER_{at}", "value": f"the value of setting {at}"} for at in range(12)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 10, "failureThreshold": 3},
        "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
    }


POD_MANAGERS, NODE_MANAGERS = _managed("kube-controller-manager", "kubelet"), _managed("karpenter", "kubelet", "aws")
CONTAINERS = [_container("main"), _container("proxy")]
TOKEN = {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}
POD_STATUS = {
    "conditions": [READY | {"type": it} for it in ("Initialized", "Ready", "ContainersReady", "PodScheduled")],
    "containerStatuses": [
        {"name": it["name"], "image": it["image"], "imageID": DIGEST, "containerID": DIGEST, "ready": True}
        for it in CONTAINERS
    ],
}
PRESSURES = [READY | {"type": f"{it}Pressure", "status": "False"} for it in ("Memory", "Disk", "PID")]
IMAGES = [{"names": [f"registry.example.com/shop/image-{at}@{DIGEST}"], "sizeBytes": 10**8} for at in range(25)]
CLAIM_CONDITIONS = [READY | {"type": it} for it in ("Launched", "Registered", "Initialized", "Ready")]


def weigh_down(item):
    """In place. The bulk is shared between objects here, but sent whole for each."""
    meta, spec, status = item["metadata"], item.get("spec"), item.get("status")
    own = {"example.com/own-value": meta["uid"], "example.com/checksum": DIGEST, "example.com/scrape": "true"}
    if item["kind"] == "Pod":
        meta.update(labels=meta["labels"] | APP_LABELS, annotations=own, managedFields=POD_MANAGERS)
        spec.update(containers=CONTAINERS, tolerations=TOLERATIONS, volumes=[*spec.get("volumes", []), TOKEN])
        status.update(POD_STATUS)
    elif item["kind"] in ("Node", "NodeClaim"):
        meta.update(labels=meta["labels"] | NODE_LABELS, annotations=own, managedFields=NODE_MANAGERS)
        is_node = item["kind"] == "Node"
        status.update(
            {"conditions": [*PRESSURES, READY], "images": IMAGES} if is_node else {"conditions": CLAIM_CONDITIONS}
        )
