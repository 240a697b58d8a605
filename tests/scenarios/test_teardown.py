"""The main job: a whole teardown, whatever state Karpenter is in."""

import pytest

from lab.crds import ALPHA, EVERY_GENERATION
from lab.karpenter import FINALIZER
from lab.runs import bare, retire, steps


@pytest.mark.flavour(*EVERY_GENERATION)
@pytest.mark.parametrize("karpenter", ["dead", "alive", "dying"])
def test_six_bare_steps_leave_nothing_and_a_second_run_writes_nothing(world, karpenter):
    machines = [world.machine(zone=at % 2) for at in range(3)]
    orphans = [world.orphan(state=state) for state in ("running", "stopped", "pending")]
    worker = world.bystander({"kubernetes.io/cluster/c1": "owned", "aws:autoscaling:groupName": "workers"})
    world.foreign_node("worker", worker)
    world.deployment("app/web", machines[0], replicas=2)
    world.in_pool("kube-system/metrics", stops_in=1)
    world.stateful("app/db", machines[2])
    world.daemon_set("kube-system/logs")
    world.install_karpenter(karpenter)

    run = world.apply(bare())

    assert run.code == 0
    assert run.report["totals"]["terminated"] == len(machines + orphans)
    assert world.karpenter.launched == []
    assert world.kube.names("Node") == ["base", "worker"]
    assert world.kube.names("Deployment") == ["kube-system/metrics"]
    assert [world.kube.names(kind) for kind in world.generation.kinds()] == [[]] * len(world.generation.kinds())
    assert not world.cloud.has_cluster("c1")
    again = world.apply(bare())
    assert (again.code, again.writes()) == (0, [])
    assert again.report["summary"].startswith("Nothing to do for cluster c1 in eu-west-1, account 123456789012")


def test_a_second_run_on_a_cluster_that_is_left_standing_writes_nothing(world):
    world.deployment("app/web", world.machine())
    assert world.apply("terraform").code == 0
    again = world.apply("terraform")
    assert (again.code, again.writes()) == (0, [])
    assert world.cloud.has_cluster("c1")


def test_karpenter_was_removed_first_and_only_its_own_finalizers_are_released(world):
    held, lingering = world.machine(), world.machine()
    world.cloud.finish(lingering.instance)
    world.kube.patch("Node", held.node, {"metadata": {"finalizers": ["example.com/hold", FINALIZER]}})
    for machine in (held, lingering):
        world.kube.delete("NodeClaim", machine.claim)
        world.kube.delete("Node", machine.node)
    world.kube.delete("EC2NodeClass", "default")

    run = world.apply(bare())

    assert run.code == 0
    assert world.kube.get("Node", held.node)["metadata"]["finalizers"] == ["example.com/hold"]
    assert "example.com/hold" in run.items("kept")[f"records/{held.instance}"]
    assert world.kube.names("Node") == ["base", held.node]
    assert world.kube.names("NodeClaim") == world.kube.names("EC2NodeClass") == []


def test_a_karpenter_that_is_ready_and_never_acts_is_not_waited_for(world):
    world.machine()
    world.install_karpenter("dead")
    world.kube.create(
        "EC2NodeClass",
        "unused",
        meta={"finalizers": ["karpenter.k8s.aws/termination"]},
        spec=world.generation.class_spec(),
    )
    world.kube.delete("EC2NodeClass", "unused")

    assert world.apply(bare()).code == 0
    assert world.kube.names("EC2NodeClass") == []


def test_workloads_go_but_not_namespaces_or_what_the_teardown_needs(world):
    machine = world.machine()
    world.deployment("app/web", machine)
    world.deployment("app/db", machine, kind="StatefulSet")
    world.pod("app/bare", world.base)
    job = {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "app"}]}}}
    world.kube.create("Job", "app/once", spec=job)
    world.kube.create("CronJob", "app/yearly", spec={"schedule": "0 0 29 2 *", "jobTemplate": {"spec": job}})
    needed = [
        "app/aws-load-balancer-controller",
        "app/ebs-csi-controller",
        "app/policy",
        "argocd/kept",
        "kube-system/dns",
    ]
    for name in needed:
        world.deployment(name, world.base)
        world.keep("Deployment", name)
    world.kube.create("Service", "app/policy", spec={"selector": {"app": "policy"}, "ports": [{"port": 443}]})
    world._webhook(
        "policy.example.com", {"service": {"namespace": "app", "name": "policy"}}, ["secrets"], ["CREATE"], [""]
    )

    plan = steps(
        "delete-workloads",
        "drain-nodes",
        "terminate-orphans",
        delete_workloads='keep_namespaces = ["argocd", "kube-system"]',
    )
    run = world.apply(plan)

    assert run.code == 0
    assert world.kube.names("Deployment") == needed
    assert world.kube.names("StatefulSet") == world.kube.names("Job") == world.kube.names("CronJob") == []
    assert world.kube.get("Pod", "app/bare") is None
    assert "webhook" in run.items("kept")["deployment/app/policy"]


def test_a_machine_that_turns_up_late_is_retired_by_the_closing_check(world):
    world.machine()
    run = world.start_apply(retire(head='[defaults]\nsettle = "4s"'))
    run.until_it_says("closing-check: started")
    late = world.orphan(age=0)

    assert run.wait().code == 0
    assert late.instance in run.items("done")


def test_a_failed_step_blocks_those_after_it_unless_it_says_continue(world):
    world.machine()
    world.deployment("app/web", world.base)
    world.denying_webhook("policy.example.com", ["deployments"], denied="web")

    blocked = world.apply(bare())
    assert (blocked.code, blocked.outcome("drain-nodes")) == (1, "blocked")
    assert {step["cause"] for step in blocked.report["steps"] if step["outcome"] == "blocked"} == {"delete-workloads"}
    assert world.aws_writes() == []

    continued = world.apply(bare(delete_workloads='on_failure = "continue"'))
    assert (continued.outcome("delete-workloads"), continued.outcome("delete-cluster")) == ("failed", "done")
    # The Deployment has gone with its cluster.
    moot = [step["name"] for step in continued.report["steps"] if step["moot"]]
    assert (continued.code, moot, world.alive()) == (0, ["delete-workloads"], [])


@pytest.mark.flavour("mixed")
def test_two_generations_at_once_and_every_style_of_tag(world):
    world.machine()
    world.machine(generation=ALPHA)
    owned = {"kubernetes.io/cluster/c1": "owned"}
    for tag in (
        {"karpenter.sh/provisioner-name": "old"},
        {"karpenter.sh/provisioner-name": ""},
        {"karpenter.sh/nodepool": "new"},
    ):
        world.orphan(tags=owned | tag)
    member = world.bystander(owned | {"karpenter.sh/discovery": "c1", "aws:autoscaling:groupName": "workers"})

    run = world.apply(bare())

    assert run.code == 0
    assert "workers" in run.items("kept")[member]
    for kind in ("Provisioner", "Machine", "AWSNodeTemplate", "NodePool", "NodeClaim", "EC2NodeClass"):
        assert world.kube.names(kind) == []


@pytest.mark.flavour("none")
def test_a_cluster_whose_karpenter_crds_are_gone(world):
    world.orphan()
    unclaimed = world.orphan()
    world.register(unclaimed, "node", {"labels": {"karpenter.sh/nodepool": "default"}, "finalizers": [FINALIZER]})
    world.pod("kube-system/dns", unclaimed)

    assert world.apply(bare()).code == 0
    assert world.kube.names("Node") == ["base"]
