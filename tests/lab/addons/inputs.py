"""What a kubelet hands a pod's program: its variables, arguments, files and token."""

import base64
import re
from pathlib import PurePosixPath

from ..kube import Kube


class Inputs:
    """Those of a pod's first container. A missing ConfigMap or Secret that it requires raises `LookupError`."""

    def __init__(self, kube: Kube, pod: dict) -> None:
        self.kube, self.pod = kube, pod
        self.namespace, self.container = pod["metadata"]["namespace"], pod["spec"]["containers"][0]

    def token(self) -> str:
        """That of its service account, so the chart's own RBAC holds."""
        name = f"{self.namespace}/{self.pod['spec'].get('serviceAccountName', 'default')}"
        path = f"{self.kube.path('ServiceAccount', name)}/token"
        if not (made := self.kube.call("POST", path, {"spec": {}}, tolerate=[403, 404])):
            raise LookupError(name)
        return made["status"]["token"]

    def variables(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for entry in self.container.get("env", []):
            source = entry.get("valueFrom", {})
            if not source:
                found[entry["name"]] = expand(entry.get("value", ""), found)
            elif "fieldRef" in source:
                part, field = source["fieldRef"]["fieldPath"].split(".")
                found[entry["name"]] = self.pod[part][field]
            elif reference := source.get("configMapKeyRef") or source.get("secretKeyRef"):
                data = self.data("Secret" if "secretKeyRef" in source else "ConfigMap", reference)
                if reference["key"] in data or not reference.get("optional"):
                    found[entry["name"]] = data[reference["key"]].decode()
        return found

    def arguments(self) -> list[str]:
        """Without the program's own name, which a chart gives as the command, as the first argument or not at all."""
        words, variables = [*self.container.get("command", []), *self.container.get("args", [])], self.variables()
        is_named = "command" in self.container or (words and words[0].startswith("/"))
        return [expand(it, variables) for it in (words[1:] if is_named else words)]

    def folders(self) -> list[str]:
        return [it["mountPath"] for it in self.container.get("volumeMounts", [])]

    def files(self) -> dict[PurePosixPath, bytes]:
        volumes, found = {it["name"]: it for it in self.pod["spec"].get("volumes", [])}, {}
        for mount in self.container.get("volumeMounts", []):
            volume = volumes[mount["name"]]
            if source := volume.get("secret") or volume.get("configMap"):
                data = self.data("Secret" if "secret" in volume else "ConfigMap", source)
                paths = {it["key"]: it["path"] for it in source.get("items", [])} or {it: it for it in data}
                found |= {PurePosixPath(mount["mountPath"], paths[it]): data[it] for it in paths.keys() & data.keys()}
        return found

    def data(self, kind: str, source: dict) -> dict[str, bytes]:
        name = f"{self.namespace}/{source.get('name') or source['secretName']}"
        found = self.kube.get(kind, name)
        # KEDA makes its Secret before it fills it. A pod that started between the two would crash.
        if not source.get("optional") and (not found or (kind == "Secret" and "data" not in found)):
            raise LookupError(name)
        decode = base64.b64decode if kind == "Secret" else str.encode
        return {key: decode(value) for key, value in (found or {}).get("data", {}).items()}


def expand(text: str, variables: dict[str, str]) -> str:
    return re.sub(r"\$\((\w+)\)", lambda it: variables.get(it[1], it[0]), text)
