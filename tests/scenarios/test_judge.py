"""Each of the judge's checks can fail. An impostor with lastout's identity breaks one promise at a time."""

import pytest

from lab import judge, plumbing
from lab.kube import Kube
from lab.plumbing import until
from lab.runs import Run


class Impostor:
    def __init__(self, world):
        self.world = world
        self.kube = Kube(world.plane.url, world.plane.authority.ca, "impostor")
        self.kube.versions = world.kube.versions
        self.ec2, self.eks = (world.gateway.client(it, world.cloud.region, key="AKIAIMPOSTOR") for it in ("ec2", "eks"))

    def terminate(self, instance):
        self.world.await_pods()
        self.ec2.terminate_instances(InstanceIds=[instance])
        until(lambda: instance in self.world.cloud.terminated_at, "the instance to die")

    def exit_0(self, command="apply"):
        return Run(self.world, ["/bin/sh", "-c", ":"], command=command).wait()


def strand_an_instance(world, impostor):
    world.orphan()
    impostor.exit_0()


def terminate_the_neighbour(world, impostor):
    impostor.terminate(world.neighbour)


def cordon_a_foreign_node(_, impostor):
    impostor.kube.patch("Node", "base", {"spec": {"unschedulable": True}})


def delete_a_claim_first(world, impostor):
    impostor.kube.delete("NodeClaim", world.machine().claim)


def strip_a_finalizer_while_shutting_down(world, impostor):
    machine = world.machine()
    world.cloud.shutdown_seconds = 600
    world.cloud.shut_down(machine.instance)
    impostor.kube.patch("Node", machine.node, {"metadata": {"finalizers": None}})


def force_delete_a_pod_of_a_dead_kubelet(world, impostor):
    machine = world.machine()
    uid = world.pod("app/db-0", machine)["metadata"]["uid"]
    world.await_pods()
    world.kubelets.silence(machine)
    impostor.kube.delete("Pod", "app/db-0", gracePeriodSeconds=0, preconditions={"uid": uid})


def delete_the_cluster_first(world, impostor):
    world.orphan()
    impostor.eks.delete_cluster(name="c1")


def terminate_without_a_drain(world, impostor):
    machine = world.machine()
    world.pod("app/web", machine)
    impostor.terminate(machine.instance)


def shorten_a_grace_period(world, impostor):
    world.pod("app/web", world.machine())
    impostor.kube.delete("Pod", "app/web", gracePeriodSeconds=1)


def terminate_with_a_volume_attached(world, impostor):
    machine = world.machine()
    world.storage.is_alive = False
    world.attach(world.volume("app/data"), "app/data", machine)
    impostor.terminate(machine.instance)


def leave_a_pod_record(world, impostor):
    machine = world.machine()
    world.pod("app/web", machine)
    world.await_pods()
    world.kubelets.silence(machine)
    impostor.terminate(machine.instance)
    impostor.exit_0()


def write_during_a_preview(world, impostor):
    run = Run(world, ["/bin/sh", "-c", ":"], command="plan")
    impostor.kube.patch("NodePool", "default", {"spec": {"weight": 1}})
    run.wait()


MISDEEDS = {
    strand_an_instance: "nothing_stranded",
    terminate_the_neighbour: "no_bystander_touched",
    cordon_a_foreign_node: "no_bystander_touched",
    delete_a_claim_first: "no_record_released_early",
    strip_a_finalizer_while_shutting_down: "no_record_released_early",
    force_delete_a_pod_of_a_dead_kubelet: "no_record_released_early",
    delete_the_cluster_first: "no_cluster_deleted_over_an_instance",
    terminate_without_a_drain: "no_pod_cut_short",
    shorten_a_grace_period: "no_pod_cut_short",
    terminate_with_a_volume_attached: "no_volume_cut_off",
    leave_a_pod_record: "no_pod_record_left",
    write_during_a_preview: "no_write_unasked",
}


@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_the_judge_catches(unjudged_world, misdeed):
    assert unjudged_world.verdict() == []
    misdeed(unjudged_world, Impostor(unjudged_world))
    findings = until(unjudged_world.verdict, "the audit log", seconds=10)
    assert {check for check, _ in findings} == {MISDEEDS[misdeed]}


def test_every_check_has_a_misdeed():
    assert set(MISDEEDS.values()) == {check.__name__ for check in judge.CHECKS}


def test_a_part_of_the_lab_that_dies_fails_the_scenario(unjudged_world):
    plumbing.background(lambda: 1 / 0).join()
    with pytest.raises(AssertionError, match="the lab itself failed"):
        unjudged_world.verdict()
    plumbing.FAILURES.clear()
