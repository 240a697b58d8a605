"""The marks that a killed run has left in a cluster can be read, in the form in which they were first stored."""

from lab.kube import owner
from lab.plumbing import stamp, until

POOL = {"limits": {"cpu": "100"}, "disruption": {"budgets": [{"nodes": "10%"}], "consolidateAfter": "0s"}}
FROZEN_POOL = (
    '{"added":[],"fields":{"/spec/disruption/budgets":[{"nodes":"10%"}],'
    '"/spec/disruption/consolidateAfter":"0s","/spec/limits/cpu":"100"},"version":1}'
)
FROZEN_KUSTOMIZATION = '{"added":[],"fields":{"/spec/suspend":null},"version":1}'


def play_the_stored_marks(world, machine):
    def patch(kind, name, annotations, spec, **meta):
        world.kube.patch(kind, name, {"metadata": {"annotations": annotations, **meta}, "spec": spec}, tolerate=())

    patch("Kustomization", "flux-system/root", {"lastout.sh/frozen": FROZEN_KUSTOMIZATION}, {"suspend": True})
    patch(
        "NodePool",
        "default",
        {"lastout.sh/frozen": FROZEN_POOL},
        {"disruption": {"budgets": [{"nodes": "0"}], "consolidateAfter": "Never"}, "limits": {"cpu": "0"}},
    )
    patch(
        "PersistentVolume",
        "pv-data",
        {"lastout.sh/reclaim-policy": "Delete"},
        {"persistentVolumeReclaimPolicy": "Retain"},
    )
    patch(
        "Node",
        machine.node,
        {"lastout.sh/mark": f'{{"at":"{stamp(1).removesuffix("Z")}.200291877Z","was_cordoned":false}}'},
        {"taints": [{"effect": "NoSchedule", "key": "lastout.sh/retiring"}], "unschedulable": True},
        labels={"node.kubernetes.io/exclude-from-external-load-balancers": "lastout"},
    )
    world.kube.delete("Pod", "kube-system/slow")


class Killed:
    """A cluster in which `apply full` died while a pod was stopping."""

    def __init__(self, world):
        self.world, kube = world, world.kube
        self.machine = world.machine()
        world.pod("kube-system/slow", self.machine)
        # A claim with an owner has its volume saved. This owner is not deleted, so the claim stays.
        self.volume = world.volume("app/data", owners=[owner(kube.create("ConfigMap", "app/settings"))])
        kube.create("Kustomization", "flux-system/root", spec={})
        kube.patch("NodePool", "default", {"spec": POOL})
        world.await_pods()
        until(lambda: kube.get("PersistentVolume", "pv-data")["status"]["phase"] == "Bound", "the volume to bind")
        self.before = self.state()

        self.machine.kubelet_is_alive = False
        play_the_stored_marks(world, self.machine)
        self.machine.kubelet_is_alive = True
        assert [kind for kind, now in self.state().items() if now == self.before[kind]] == []

    def state(self):
        names = {
            "Node": self.machine.node,
            "NodePool": "default",
            "Kustomization": "flux-system/root",
            "PersistentVolume": "pv-data",
        }
        found = {kind: self.world.kube.get(kind, name) for kind, name in names.items()}
        return {
            kind: (it["spec"], it["metadata"].get("labels", {}), it["metadata"].get("annotations", {}))
            for kind, it in found.items()
        }


def test_apply_finishes_a_teardown_from_its_stored_marks(world):
    killed = Killed(world)
    world.bystanders.add(killed.volume)

    run = world.apply("full")

    assert (run.code, world.cloud.has_cluster("c1")) == (0, False)
    assert killed.machine.instance in run.items("done")
    assert killed.volume in run.items("kept")


def test_thaw_undoes_a_teardown_from_its_stored_marks(world):
    killed = Killed(world)
    world.bystanders.update([killed.volume, killed.machine.instance])

    assert world.run("thaw", "--cluster=c1").code == 0

    assert killed.state() == killed.before
