"""The contract of Argo CD. `tests/addons` runs the same scenarios on the real one."""

import pytest

from lab.addons import samples
from lab.addons.catalogue import ARGO_CD
from lab.addons.samples import CASCADE, application, finalizers, manifest, strip, until_finalized_by, until_gone
from lab.kube import Kube
from lab.plumbing import until
from lab.workloads import template

pytestmark = pytest.mark.flavour("addons")

POST_DELETE = "post-delete-finalizer.argocd.argoproj.io"


def synced(kube: Kube) -> list[str]:
    return [it.partition("/")[2] for it in kube.names("ConfigMap", "app") if it != "app/kube-root-ca.crt"]


def test_an_application_heals_and_cascades_only_while_argo_cds_pod_runs(world, addons):
    kube, machine = world.kube, world.machine()
    addons.install(ARGO_CD, machine)
    retained = manifest("ConfigMap", "retained", {"argocd.argoproj.io/sync-options": "Delete=false"})
    web = application(addons, "web", manifest("ConfigMap", "web"), retained)
    shop = application(addons, "shop", manifest("ConfigMap", "shop"))

    strip(kube, "Application", shop)
    kube.delete("ConfigMap", "app/shop")
    until(lambda: "shop" in synced(kube), "it to be healed")
    # The finalizer is the user's choice, so it does not come back.
    assert finalizers(kube, "Application", shop) == []

    addons.drain(machine)
    kube.delete("Application", web)
    kube.delete("Application", shop)
    addons.give_them_time()
    assert (kube.names("Application"), synced(kube)) == ([web], ["retained", "shop", "web"])

    addons.uncordon(machine)
    until_gone(kube, "Application", web)
    assert synced(kube) == ["retained", "shop"]


def test_a_cascade_needs_its_project_and_waits_for_the_finalizers_of_others(world, addons):
    kube = world.kube
    addons.install(ARGO_CD)
    web = application(addons, "web", manifest("ConfigMap", "web"))
    kube.patch("ConfigMap", "app/web", {"metadata": {"finalizers": ["example.com/operator"]}})
    project = kube.get("AppProject", "argocd/lab")["spec"]
    kube.delete("AppProject", "argocd/lab")
    addons.give_them_time()

    kube.delete("Application", web)
    addons.give_them_time()
    assert "deletionTimestamp" not in kube.get("ConfigMap", "app/web")["metadata"]

    kube.create("AppProject", "argocd/lab", spec=project)
    addons.restart(ARGO_CD)
    until(lambda: "deletionTimestamp" in kube.get("ConfigMap", "app/web")["metadata"], "the cascade")
    addons.give_them_time()
    assert finalizers(kube, "Application", web) == [CASCADE]
    strip(kube, "ConfigMap", "app/web")
    until_gone(kube, "Application", web)


def test_only_a_delete_hook_needs_the_repo_server(world, addons):
    kube = world.kube
    addons.install(ARGO_CD)
    hook = manifest("ConfigMap", "farewell", {"argocd.argoproj.io/hook": "PostDelete"})
    plain = application(addons, "plain", manifest("ConfigMap", "plain"))
    hooked = application(addons, "hooked", manifest("ConfigMap", "hooked"), hook)
    until_finalized_by(kube, "Application", hooked, CASCADE, POST_DELETE, f"{POST_DELETE}/cleanup")
    addons.crash(ARGO_CD, "repo-server", "redis")

    kube.delete("Application", plain)
    kube.delete("Application", hooked)

    until_gone(kube, "Application", plain)
    until_finalized_by(kube, "Application", hooked, POST_DELETE, f"{POST_DELETE}/cleanup")
    addons.give_them_time()
    assert (synced(kube), kube.names("Application")) == ([], [hooked])
    # It would otherwise try again only at its next refresh, minutes later.
    addons.recover(ARGO_CD)
    addons.crash(ARGO_CD, "application-controller")
    addons.recover(ARGO_CD)
    until_gone(kube, "Application", hooked)
    assert synced(kube) == ["farewell"]


def test_a_set_puts_back_its_application_and_that_finalizer(world, addons):
    kube = world.kube
    addons.install(ARGO_CD)
    made = {"metadata": {"name": "web"}, "spec": samples.application_spec(addons, "web", manifest("ConfigMap", "web"))}
    generator = {"list": {"elements": [{"name": "web"}]}}
    kube.create("ApplicationSet", "argocd/all", spec={"generators": [generator], "template": made})
    samples.until_synced(kube, "argocd/web")
    assert finalizers(kube, "ApplicationSet", "argocd/all") == []
    assert finalizers(kube, "Application", "argocd/web") == [CASCADE]

    strip(kube, "Application", "argocd/web")
    until_finalized_by(kube, "Application", "argocd/web", CASCADE)

    first = kube.get("Application", "argocd/web")["metadata"]["uid"]
    kube.delete("Application", "argocd/web")
    until(lambda: {it["metadata"]["uid"] for it in kube.list("Application")} - {first}, "a new Application")


def test_uninstalling_argo_cd_leaves_its_applications_and_their_finalizers(world, addons):
    kube = world.kube
    addons.install(ARGO_CD)
    pods = template("web")
    workload = manifest("Deployment", "web", spec={"selector": {"matchLabels": {"app": "web"}}, "template": pods})
    web = application(addons, "web", workload)

    addons.uninstall(ARGO_CD)

    until(lambda: not addons.runtime.containers, "its pods to stop")
    assert "deletionTimestamp" not in kube.get("Application", web)["metadata"]
    assert (finalizers(kube, "Application", web), kube.names("Deployment")) == ([CASCADE], ["app/web"])
