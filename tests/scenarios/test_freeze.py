"""`freeze` and `thaw`, for pools and for GitOps."""

import base64
import signal

import pytest

from lab.crds import EVERY_GENERATION, loose
from lab.kube import owner
from lab.plumbing import until
from lab.runs import retire

HERE = {"server": "https://kubernetes.default.svc"}
ELSEWHERE = {"server": "https://127.0.0.1:1"}
AUTOMATED = {"automated": {"selfHeal": True}}


def snapshot(world, *kinds):
    parts = ("labels", "annotations")
    items = [item for kind in kinds for item in world.kube.list(kind)]
    return [(it["metadata"]["name"], it["spec"], *(it["metadata"].get(part, {}) for part in parts)) for it in items]


def interrupt_a_drain(world):
    run = world.start_apply(retire())
    run.until_it_says("drain-nodes: started")
    until(lambda: all(world.kube.get("Node", it.node)["spec"].get("taints") for it in world.machines), "the marks")
    run.process.send_signal(signal.SIGINT)
    assert run.wait().code == 130
    return run


def test_ordinary_and_static_pools_launch_no_replacement(world):
    world.pool("static", replicas=2)
    for pool in ("default", "static", "static"):
        world.machine(pool)
    world.in_pool("kube-system/addon")
    world.install_karpenter("alive")

    assert world.apply(retire()).code == 0

    assert world.karpenter.launched == []
    pools = {it["metadata"]["name"]: it["spec"] for it in world.kube.list("NodePool")}
    assert [pools[name]["limits"] for name in ("default", "static")] == [{"cpu": "0"}, {"nodes": "0"}]
    assert all(spec["disruption"]["budgets"] == [{"nodes": "0"}] for spec in pools.values())


@pytest.mark.flavour(*EVERY_GENERATION)
def test_thaw_restores_everything_after_several_interrupted_runs(world):
    limits = {"cpu": 100, "memory": "1Gi"}
    extra = {"limits": {"resources": limits}} if world.generation.is_alpha else {"limits": limits}
    world.pool("limited", **extra)
    plain, cordoned = world.machine(), world.machine("limited")
    world.kube.patch("Node", cordoned.node, {"spec": {"unschedulable": True}})
    for at, machine in enumerate([plain, cordoned]):
        world.pod(f"kube-system/slow-{at}", machine, stops_in=600, terminationGracePeriodSeconds=100)
    before = snapshot(world, world.generation.pool, "Node")

    for _ in range(3):
        interrupted = interrupt_a_drain(world)
    assert (interrupted.report["clean"], interrupted.outcome("drain-nodes")) == (False, "stopped")
    assert snapshot(world, world.generation.pool) != before[:2]

    assert world.run("thaw", "--cluster=c1").code == 0
    assert snapshot(world, world.generation.pool, "Node") == before
    again = world.run("thaw", "--cluster=c1")
    assert (again.code, again.writes()) == (0, [])


def application(world, name, destination=HERE, **meta):
    return world.kube.create(
        "Application", f"argocd/{name}", meta=meta, spec={"destination": destination, "syncPolicy": AUTOMATED}
    )


def test_gitops_is_paused_from_the_top_down_only_where_it_targets_this_cluster(world):
    world.pod("kube-system/slow", world.machine(), stops_in=600)
    flux = "kustomize.toolkit.fluxcd.io"
    from_root = {"labels": {f"{flux}/name": "root", f"{flux}/namespace": "flux-system"}}
    world.kube.create("Kustomization", "flux-system/root", meta=from_root, spec={})
    world.kube.create("HelmRelease", "flux-system/chart", meta=from_root, spec={"suspend": False})
    world.kube.create("Kustomization", "flux-system/remote", spec={"kubeConfig": {"secretRef": {"name": "c2"}}})
    application(world, "apps", **from_root)
    tracked = {"annotations": {"argocd.argoproj.io/tracking-id": "apps:argoproj.io/ApplicationSet:argocd/fleet"}}
    template = {"spec": {"destination": {"server": "{{server}}"}, "syncPolicy": AUTOMATED}}
    fleet = world.kube.create("ApplicationSet", "argocd/fleet", meta=tracked, spec={"template": template})
    secret = {key: base64.b64encode(value.encode()).decode() for key, value in ({"name": "dev"} | HERE).items()}
    world.kube.create(
        "Secret", "argocd/dev", meta={"labels": {"argocd.argoproj.io/secret-type": "cluster"}}, data=secret
    )
    application(world, "local", {"name": "dev"}, ownerReferences=[owner(fleet)])
    application(world, "remote", ELSEWHERE, ownerReferences=[owner(fleet)])
    world.keep("Application", "argocd/remote")
    world.keep("Kustomization", "flux-system/remote")
    kinds = ("Kustomization", "HelmRelease", "Application", "ApplicationSet")
    before = snapshot(world, *kinds)

    run = interrupt_a_drain(world)

    order = [it.name.rpartition("/")[2] for it in world.kube_writes("patch") if it.resource != "nodes"]
    assert [order[0], set(order[1:3]), *order[3:]] == ["root", {"apps", "chart"}, "fleet", "local", "default"]
    assert "automated" not in world.kube.get("Application", "argocd/local")["spec"]["syncPolicy"]
    paused_set = world.kube.get("ApplicationSet", "argocd/fleet")["spec"]
    assert paused_set["ignoreApplicationDifferences"] == [{"name": "local", "jsonPointers": ["/spec/syncPolicy"]}]
    assert paused_set["template"] == template
    assert ELSEWHERE["server"] in run.items("kept")["application/argocd/remote"]

    assert world.run("thaw", "--cluster=c1").code == 0
    assert snapshot(world, *kinds) == before


def put_back_pool(world):
    world.kube.create("NodePool", "default", spec=world.generation.pool_spec(), tolerate=[409])


def put_back_ingress(world):
    spec = {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}
    world.kube.create("Ingress", "app/web", spec=spec, tolerate=[409])


def reconcile(world):
    put_back_pool(world)
    put_back_ingress(world)


def test_a_reconciler_whose_parent_would_resume_it_stays_paused(world):
    world.machine()
    application(world, "parent")
    application(world, "child", labels={"app.kubernetes.io/instance": "parent"})

    def is_automated(name):
        return "automated" in world.kube.get("Application", f"argocd/{name}")["spec"]["syncPolicy"]

    def play_argo():
        if is_automated("parent") and not is_automated("child"):
            world.kube.patch("Application", "argocd/child", {"spec": {"syncPolicy": AUTOMATED}})
        if is_automated("child"):
            reconcile(world)

    reconcile(world)
    world.every(0.5, play_argo)

    assert world.apply("full").code == 0
    assert world.kube.names("Ingress") == world.kube.names("NodePool") == []


@pytest.mark.parametrize(
    ("put_back", "resource", "item"),
    [(put_back_pool, "nodepools", "nodepool/default"), (put_back_ingress, "ingresses", "ingress/app/web")],
    ids=["pool", "ingress"],
)
def test_a_reconciler_outside_the_cluster_fails_the_run_and_is_named(world, put_back, resource, item):
    world.machine()
    put_back(world)

    def put_back_once_seen_gone(_, forward):
        answer = forward()
        put_back(world)
        return answer

    world.on_kube(rf"GET .*/{resource}\?", put_back_once_seen_gone)
    run = world.apply("full")

    assert run.code == 1
    assert "put back each time by field manager lab" in run.items("blocked")[item]
    assert len(world.kube_writes("delete", resource)) == 3
    assert (world.alive(), world.cloud.has_cluster("c1")) == ([], True)


@pytest.mark.flavour("none")
def test_an_argo_cd_too_old_for_a_field_is_paused_without_it(world):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    for kind, spec in [
        ("Application", anything),
        ("ApplicationSet", {"type": "object", "properties": {"template": anything}}),
    ]:
        crd = loose(kind, "argoproj.io/v1alpha1", "Namespaced", converts=False)
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = {"type": "object", "properties": {"spec": spec}}
        world.plane.install_crds([(kind, "argoproj.io/v1alpha1", crd)])
    template = {"spec": {"destination": HERE, "syncPolicy": AUTOMATED}}
    application(
        world,
        "local",
        ownerReferences=[owner(world.kube.create("ApplicationSet", "argocd/old", spec={"template": template}))],
    )

    assert world.apply(retire(head='[defaults]\ntimeout = "10s"')).code == 0
    assert world.kube.get("ApplicationSet", "argocd/old")["spec"]["template"]["spec"]["syncPolicy"] == {}
