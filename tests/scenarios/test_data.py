"""Volumes and custom resources: data goes only where the plan says so."""

import time

import pytest

from lab.kube import is_deleting, owner
from lab.plumbing import until
from lab.runs import steps

HOLD = "example.com/cleanup"


def with_resources(keys):
    return steps("delete-resources", "delete-workloads", "drain-nodes", "terminate-orphans", delete_resources=keys)


def claim_that_goes_with_its_stateful_set(world):
    volume = world.volume("app/data-db-0")
    policy = {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}
    template = {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "8Gi"}}},
    }
    world.deployment("app/db", world.machine(), kind="StatefulSet", extra=policy | {"volumeClaimTemplates": [template]})
    until(
        lambda: world.kube.get("PersistentVolumeClaim", "app/data-db-0")["metadata"].get("ownerReferences"),
        "the claim's owner",
    )
    return volume


def test_no_volume_is_lost_by_cascade(world):
    volume = claim_that_goes_with_its_stateful_set(world)
    world.bystanders.add(volume)

    run = world.apply("terraform")

    assert run.code == 0
    until(lambda: world.kube.get("PersistentVolume", "pv-data-db-0")["status"]["phase"] == "Released", "the cascade")
    assert volume in run.items("kept")
    thaw = world.run("thaw", "--cluster=c1", "--format=json")
    assert (thaw.writes(), list(thaw.items("kept"))) == ([], ["persistentvolume/pv-data-db-0"])


def test_the_lab_does_lose_that_volume_to_a_plain_delete(world):
    volume = claim_that_goes_with_its_stateful_set(world)
    world.kube.delete("StatefulSet", "app/db")
    assert until(lambda: not world.cloud.exists(volume), "the CSI driver")


@pytest.mark.parametrize("csi_is_alive", [True, False])
def test_delete_volumes_takes_delete_policy_volumes_and_nothing_else(world, csi_is_alive):
    world.storage.is_alive = csi_is_alive
    doomed = world.stateful("app/db", world.machine())
    twice = world.volume("app/copy")
    world.volume("app/original", "Retain", handle=twice)
    unclaimed = world.ebs_volume(30, {"kubernetes.io/cluster/c1": "owned"})
    world.volume("app/files", driver="efs.csi.aws.com", handle="fs-1")
    world.bystanders.update([twice, unclaimed])
    world.keep("PersistentVolumeClaim", "app/files")
    plan = steps(
        "delete-workloads", "drain-nodes", "delete-volumes", "terminate-orphans", drain_nodes='detach_timeout = "2s"'
    )

    run = world.apply(plan)

    assert run.code == 0
    assert not world.cloud.exists(doomed)
    assert world.kube.names("PersistentVolume") == ["pv-copy", "pv-files", "pv-original"]
    assert world.aws_calls("ec2:DeleteVolume")[0].time < world.kube_writes("delete", "persistentvolumeclaims")[0].time
    assert run.items("kept").keys() == {twice, unclaimed, "persistentvolume/pv-files"}


def test_custom_resources_stay_unless_named_and_what_reaches_outside_is_flagged(world):
    world.kube.create("DBInstance", "app/orders", meta={"finalizers": ["finalizers.services.k8s.aws"]}, spec={})
    cascade = {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}
    world.kube.create(
        "Application", "argocd/remote", meta=cascade, spec={"destination": {"server": "https://127.0.0.1:1"}}
    )
    world.keep("DBInstance", "app/orders")
    world.keep("Application", "argocd/remote")

    preview = world.plan(with_resources('kinds = ["DBInstance.rds.services.k8s.aws", "applications.argoproj.io"]'))
    assert "dbinstance/app/orders reaches outside the cluster" in preview.out
    assert "application/argocd/remote" in preview.items("kept")

    assert world.apply(with_resources('kinds = ["applications.argoproj.io"]')).code == 0
    assert world.apply("ephemeral").code == 0


def test_resources_go_before_their_operator_and_their_volumes_stay(world):
    world.deployment("app/operator", world.machine())
    chosen = world.kube.create("Widget", "app/chosen", meta={"finalizers": [HOLD], "labels": {"tier": "test"}}, spec={})
    world.bystanders.add(world.volume("app/data", owners=[owner(chosen)]))
    for name, tier in [("app/other", "prod"), ("argocd/elsewhere", "test")]:
        world.kube.create("Widget", name, meta={"labels": {"tier": tier}}, spec={})
        world.keep("Widget", name)

    def play_operator():
        widget = world.kube.get("Widget", "app/chosen")
        if widget and is_deleting(widget):
            time.sleep(2)
            if world.kubelets.runs("operator"):
                world.kube.release("Widget", widget, HOLD)

    world.every(0.2, play_operator)
    run = world.apply(with_resources('kinds = ["widgets.example.com"]\nnamespaces = ["app"]\nlabels = "tier=test"'))

    assert run.code == 0
    assert world.kube.get("Widget", "app/chosen") is None
    assert world.kube_writes("patch", "widgets") == []


def test_a_volume_that_aws_manages_and_hides_is_not_taken_for_deleted(world):
    volume = world.volume("app/data", driver="ebs.csi.eks.amazonaws.com")
    world.cloud.managed.add(volume)
    world.bystanders.add(volume)
    world.keep("PersistentVolumeClaim", "app/data")
    assert volume in world.apply(steps("drain-nodes", "terminate-orphans", "delete-volumes")).items("kept")
