"""Plays KEDA's operator and its metrics server. No trigger ever fires."""

from typing import Any

from ...kube import is_deleting, owner
from .program import Program

FINALIZER, METRICS = "finalizer.keda.sh", "external.metrics.k8s.io/v1beta1"


class Operator(Program):
    """Finalizes KEDA's kinds, and keeps each ScaledObject's Deployment at its minimum."""

    def reconcile(self) -> None:
        for kind in ("ScaledObject", "ScaledJob", "TriggerAuthentication"):
            self.on_change(kind, self.settle)
        for scaled in [it for it in self.kube.list("ScaledObject") if not is_deleting(it)]:
            name = f"{scaled['metadata']['namespace']}/{scaled['spec']['scaleTargetRef']['name']}"
            target, least = self.kube.get("Deployment", name), scaled["spec"].get("minReplicaCount", 0)
            if target and target["spec"]["replicas"] < least:
                self.kube.patch("Deployment", name, {"spec": {"replicas": least}})

    def settle(self, kind: str, item: dict) -> bool:
        if is_deleting(item):
            self.release(kind, item, FINALIZER)
            return True
        self.hold(kind, item, FINALIZER)
        if kind == "ScaledObject":
            meta, target = item["metadata"], {"apiVersion": "apps/v1", "kind": "Deployment"}
            self.kube.create(
                "HorizontalPodAutoscaler",
                f"{meta['namespace']}/keda-hpa-{meta['name']}",
                meta={"ownerReferences": [owner(item)]},
                spec={"scaleTargetRef": target | item["spec"]["scaleTargetRef"], "maxReplicas": 100},
                tolerate=[409],
            )
        return True


class MetricsServer(Program):
    """The backend of KEDA's APIService, which answers only discovery."""

    def answer(self, request: Any) -> dict | None:
        metrics = {"name": "externalmetrics", "namespaced": True, "kind": "ExternalMetricValueList", "verbs": ["get"]}
        found = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": METRICS, "resources": [metrics]}
        return found if request.path.partition("?")[0] == f"/apis/{METRICS}" else None
