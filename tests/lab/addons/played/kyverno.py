"""Plays Kyverno's admission controller, for policies that deny by kind and label, and its chart's delete hooks."""

from ...kube import is_deleting, name_of, plural
from .program import Program, Webhook

VALIDATING, MUTATING = "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"
DEPLOYMENT, MANAGED = "kyverno/kyverno-admission-controller", {"webhook.kyverno.io/managed-by": "kyverno"}
EXEMPT = [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "kyverno"]}]


def remove_configurations(program: Program, kind: str) -> None:
    for configuration in program.kube.list(kind):
        if MANAGED.items() <= configuration["metadata"].get("labels", {}).items():
            program.kube.delete(kind, name_of(configuration))


class AdmissionController(Webhook):
    """Registers its own webhooks, which are therefore in no Helm release."""

    # Each with the message of its denial.
    matches: tuple[tuple[dict, str], ...] = ()

    def reconcile(self) -> None:
        self.matches = tuple(
            (match["resources"], rule["validate"]["message"])
            for policy in self.kube.list("ClusterPolicy")
            for rule in policy["spec"]["rules"]
            for match in rule["match"]["any"]
        )
        guarded = [("*", list(map(plural, it["kinds"])), it["operations"]) for it, _ in self.matches]
        policies = [("kyverno.io", ["clusterpolicies"], ["CREATE", "UPDATE"])]
        self.register(VALIDATING, "resource-validating", "validate.kyverno.svc-fail", guarded)
        self.register(VALIDATING, "policy-validating", "validate-policy.kyverno.svc", policies)
        self.register(MUTATING, "policy-mutating", "mutate-policy.kyverno.svc", policies)

    def register(self, kind: str, purpose: str, webhook: str, heard: list[tuple[str, list[str], list[str]]]) -> None:
        rules = [
            {"apiGroups": [group], "apiVersions": ["*"], "resources": resources, "operations": operations, "scope": "*"}
            for group, resources, operations in heard
        ]
        service = {"namespace": "kyverno", "name": "kyverno-svc", "port": self.addons.port}
        hook = {
            "name": webhook,
            "rules": rules,
            "clientConfig": {"service": service, "caBundle": self.addons.ca_bundle},
        }
        hook |= {"failurePolicy": "Fail", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
        hooks = [hook | {"namespaceSelector": {"matchExpressions": EXEMPT}}] if rules else []
        name = f"kyverno-{purpose}-webhook-cfg"
        if not (found := self.kube.get(kind, name)):
            self.kube.create(kind, name, meta={"labels": MANAGED}, webhooks=hooks)
        elif [rule for it in found.get("webhooks", []) for rule in it["rules"]] != rules:
            self.kube.patch(kind, name, {"webhooks": hooks})

    def verdict(self, asked: dict) -> dict:
        labels = (asked["object"] or asked["oldObject"])["metadata"].get("labels", {})
        for match, message in self.matches:
            is_heard = asked["kind"]["kind"] in match["kinds"] and asked["operation"] in match["operations"]
            if is_heard and match.get("selector", {}).get("matchLabels", {}).items() <= labels.items():
                return {"allowed": False, "status": {"message": message}}
        return {}

    def shut_down(self) -> None:
        """It tidies up only if no pod is meant to follow it."""
        deployment = self.kube.get("Deployment", DEPLOYMENT)
        if not deployment or is_deleting(deployment) or deployment["spec"]["replicas"] == 0:
            remove_configurations(self, VALIDATING)
            remove_configurations(self, MUTATING)


class DeleteHook(Program):
    """Either of the two Jobs that Helm runs before it uninstalls Kyverno."""

    def reconcile(self) -> None:
        if self.inputs.arguments() == ["scale-deploy"]:
            self.kube.patch("Deployment", DEPLOYMENT, {"spec": {"replicas": 0}})
        else:
            # The real one means to remove the validating ones too, and deletes another kind by their names.
            remove_configurations(self, MUTATING)
        self.terminate()
