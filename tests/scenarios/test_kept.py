"""A delete is weighed with all that it brings down, so that whatever is called kept is still there afterwards."""

from lab.kube import is_deleting, name_of, owner
from lab.plumbing import until
from lab.proxy import status
from lab.runs import retire, steps
from lab.workloads import mounting

CASCADE = "resources-finalizer.argocd.argoproj.io"
TRACKING_ID = "argocd.argoproj.io/tracking-id"
HERE, PROD = {"server": "https://kubernetes.default.svc"}, {"name": "prod"}
APPLICATIONS = steps(
    "delete-resources", "drain-nodes", "terminate-orphans", delete_resources='kinds = ["applications.argoproj.io"]'
)


def policy(world, claim):
    """Of the claim's volume; None once that is gone."""
    record = world.kube.get("PersistentVolume", f"pv-{claim.split('/')[1]}")
    return record and record["spec"]["persistentVolumeReclaimPolicy"]


def survives_its_claim(world, claim, volume):
    until(lambda: not world.kube.get("PersistentVolumeClaim", claim), f"the cascade to reach {claim}")
    return policy(world, claim) == "Retain" and world.cloud.exists(volume)


def test_volumes_are_saved_before_a_service_that_owns_their_claims_goes(world):
    machine = world.machine()
    world.leftovers.controller_is_alive = True
    world.leftovers.balancer("network", "app/web")
    service = owner(world.kube.get("Service", "app/web"))
    between = owner(world.kube.create("ConfigMap", "app/settings", meta={"ownerReferences": [service]}))
    volumes = {
        claim: world.volume(claim, owners=[it]) for claim, it in [("app/child", service), ("app/grandchild", between)]
    }
    world.pod("app/web", machine, **mounting("child"))
    world.attach(volumes["app/child"], "app/child", machine)

    run = world.apply("full")

    assert run.code == 0
    assert [claim for claim, volume in volumes.items() if not survives_its_claim(world, claim, volume)] == []
    deleted_at = world.kube_writes("delete", "services")[0].time
    saved = {it.name for it in world.kube_writes("patch", "persistentvolumes") if it.time < deleted_at}
    assert saved == {"pv-child", "pv-grandchild"}
    assert run.items("kept").keys() >= set(volumes.values())


def test_a_teardown_saves_an_ephemeral_volume_before_the_drain_stops_its_pod(world):
    volume = world.pod_with_scratch("app/job", world.machine())
    assert volume in world.plan(retire()).items("kept")

    assert world.apply(retire()).code == 0

    assert survives_its_claim(world, "app/job-scratch", volume)


class Argo:
    """Plays the finalizer that deletes what an Application has deployed."""

    def __init__(self, world):
        self.kube, self.deployed = world.kube, {}
        world.every(0.2, self.tick)

    def application(self, name, destination=HERE, deploys=()):
        """`deploys` holds the kind and name of objects that exist already."""
        resources = []
        for kind, path in deploys:
            (group, _, version), (namespace, _, short) = self.kube.versions[kind].rpartition("/"), path.rpartition("/")
            tracking = {TRACKING_ID: f"{name}:{group}/{kind}:{namespace}/{short}"}
            self.kube.patch(kind, path, {"metadata": {"annotations": tracking}})
            place = {"namespace": namespace} if namespace else {}
            resources.append({"group": group, "version": version, "kind": kind, "name": short, **place})
        self.deployed[f"argocd/{name}"] = deploys
        spec = {"destination": destination, "syncPolicy": {"automated": {"selfHeal": True}}}
        meta = {"finalizers": [CASCADE]}
        self.kube.create("Application", f"argocd/{name}", meta=meta, spec=spec, status={"resources": resources})

    def tick(self):
        for application in filter(is_deleting, self.kube.list("Application")):
            for kind, name in self.deployed[name_of(application)]:
                self.kube.delete(kind, name)
            self.kube.release("Application", application, CASCADE)


def test_an_application_stays_if_it_deployed_a_pool_or_karpenter(world):
    world.install_karpenter()
    world.deployment("app/web", world.base)
    argo = Argo(world)
    argo.application("pools", deploys=[("NodePool", "default")])
    argo.application("scaler", deploys=[("Deployment", "karpenter/karpenter")])
    argo.application("web", deploys=[("Deployment", "app/web")])

    run = world.apply(APPLICATIONS)

    assert world.kube.names("Application") == ["argocd/pools", "argocd/scaler"]
    assert (world.kube.names("NodePool"), world.kube.names("Deployment")) == (["default"], ["karpenter/karpenter"])
    assert run.code == 0
    assert run.items("kept").keys() >= {"application/argocd/pools", "application/argocd/scaler"}


def test_nothing_is_deleted_while_what_it_owns_cannot_be_read(world):
    world.deployment("app/web", world.base)
    owners = [owner(world.kube.get("Deployment", "app/web"))]
    between = owner(world.kube.create("ConfigMap", "app/settings", meta={"ownerReferences": owners}))
    world.volume("app/data", owners=[between])
    world.on_kube("GET /api/v1/namespaces/app/configmaps", lambda *_: status(500, "InternalError", "etcd is down"))

    run = world.apply(steps("delete-workloads", "drain-nodes", "terminate-orphans", head='[defaults]\ntimeout = "5s"'))

    assert (run.code, world.kube.names("Deployment")) == (1, ["app/web"])


def test_the_backends_of_an_aggregated_api_and_of_a_conversion_stay(world):
    member = world.foreign_node("member", world.leftovers.node_group("system"))
    world.bystanders.add(member.instance)
    for name in ("metrics", "converter", "web"):
        world.deployment(f"app/{name}", member)
        world.kube.create("Service", f"app/{name}", spec={"selector": {"app": name}, "ports": [{"port": 443}]})
    api = {"group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100}
    api |= {"service": {"namespace": "app", "name": "metrics"}, "insecureSkipTLSVerify": True}
    webhook = {
        "conversionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "app", "name": "converter"}},
    }

    def convert_by(strategy, webhook=None):
        conversion = {"strategy": strategy, "webhook": webhook}
        crd = "dbinstances.rds.services.k8s.aws"
        assert world.kube.patch("CustomResourceDefinition", crd, {"spec": {"conversion": conversion}})

    # The lab's reset undoes neither.
    world.closers += [lambda: world.kube.delete("APIService", "v1.metrics.example.com"), lambda: convert_by("None")]
    world.kube.create("APIService", "v1.metrics.example.com", spec=api)
    convert_by("Webhook", webhook)

    run = world.apply("terraform")

    assert world.kube.names("Deployment") == ["app/converter", "app/metrics"]
    assert run.code == 0
    world.may_stay |= {"deployment/app/converter", "deployment/app/metrics"}
    assert run.items("kept").keys() >= world.may_stay
