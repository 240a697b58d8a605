"""A played operator: a Deployment with rights to an API group, which finalizes one kind for as long as it runs."""

from .kube import is_deleting

FINALIZER = "example.com/operator"


def grant(world, name, groups, scope="ClusterRole"):
    """A service account with every right in those groups. Returns what a pod's spec needs to use it."""
    namespace, account = name.split("/")
    role = account if scope == "ClusterRole" else name
    world.kube.create("ServiceAccount", name)
    world.kube.create(scope, role, rules=[{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}])
    world.kube.create(
        f"{scope}Binding",
        role,
        roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": scope, "name": account},
        subjects=[{"kind": "ServiceAccount", "namespace": namespace, "name": account}],
    )
    return {"serviceAccountName": account}


def install_operator(world, name, on, kind, resource, scope="ClusterRole"):
    """With one custom resource that has its finalizer. Returns the Deployment's id."""
    kube = world.kube
    world.deployment(name, on, **grant(world, name, [kube.versions[kind].partition("/")[0]], scope))
    kube.create(kind, resource, meta={"finalizers": [FINALIZER]}, spec={})

    def tick():
        found = kube.get(kind, resource)
        if found and is_deleting(found) and world.kubelets.runs(f"{name.partition('/')[2]}-"):
            kube.release(kind, found, FINALIZER)

    world.every(0.2, tick)
    return f"deployment/{name}"
