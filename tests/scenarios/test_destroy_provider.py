"""The real providers create a whole stack, and one destroy has to remove it with its VPC.

CI gives each stack to Terraform or to OpenTofu. With LAB_EVERY_STACK, both get every one.
"""

import re
from functools import partial

import pytest

from lab import judge, plugins
from lab.destroyer import PATIENCE, Destroyer, run_by
from lab.eks_stack import DEAD_API, EksStack
from lab.provider import INFRASTRUCTURE, ProviderRules, provider_block, wreck
from lab.snapshot import managed_by_terraform
from lab.terraform import Terraform

# One worker takes them all, and starts the providers once.
pytestmark = [pytest.mark.flavour("addons"), pytest.mark.xdist_group("providers")]

HOOK = """
module "lastout" {
  source      = "./lastout"
  cluster_arn = aws_eks_cluster.cluster.arn
  node_groups = "delete"
  preflight   = true
  depends_on  = [aws_eks_node_group.system]
}
"""
PLATFORM = {"helm_release.karpenter", "helm_release.nodes", "kubernetes_namespace_v1.platform"}
NETWORK = {"aws_vpc.vpc", "aws_subnet.subnet[0]", "aws_subnet.subnet[1]"}


def destroyed_in(run, stage):
    steps = [it for it in run.report["steps"] if it["name"] == f"terraform/{stage}"]
    return {it["id"] for step in steps for it in step["items"] if it["status"] == "done"}


def assert_all_is_gone(stack, run):
    assert (run.code, stack.left()) == (0, set())
    assert (run.report["command"], bool(run.claims)) == ("destroy", True)


@run_by("terraform")
def test_a_healthy_stack_goes_with_its_database_in_three_plans(world, program):
    stack = EksStack.with_shop(world, program, scales=True).apply()
    destroyer, everything = Destroyer(stack.terraform), managed_by_terraform(world)
    nodes = {it.node for it in world.karpenter.launched}
    assert stack.left() >= {"the VPC", "the database", "the volume"}
    world.bystanders.add(retained := world.volume("store/archive", "Retain"))

    preview = destroyer.run("--dry-run")
    assert (preview.code, bool(preview.claims)) == (0, True)
    assert {it["id"] for step in preview.report["steps"] for it in step["items"]} >= everything | {stack.volume}
    earlier = destroyer.count("plan")

    run = destroyer.run("--yes")

    assert_all_is_gone(stack, run)
    assert retained in preview.items("kept").keys() & judge.shown_as_kept(run) & run.items("kept").keys()
    assert 1 <= destroyer.count("plan") - earlier <= 3
    # It ran on a machine of Karpenter's, and nothing made Karpenter launch another.
    assert stack.addons.farewells
    assert set(stack.addons.farewells) <= nodes == {it.node for it in world.karpenter.launched}
    applications = {f"helm_release.{it}" for it in ("shop", "keda", "ack-rds")} | {"kubernetes_namespace_v1.store"}
    assert destroyed_in(run, "applications") == applications
    assert destroyed_in(run, "infrastructure") == everything - applications


@run_by("tofu")
def test_a_wrecked_stack_goes_with_what_its_node_group_leaks(world, program):
    stack = EksStack.with_shop(world, program).apply()
    *_, leak = wreckage = stack.wreck()
    # It comes free only once Terraform waits on its subnet, so no earlier sweep can take it.
    (member,), refusals = stack.rules.members, []
    del world.cloud.lingering[member.instance]

    def free_the_leak(_, forward):
        answer = forward()
        if b"DependencyViolation" in answer[2]:
            refusals.append(answer)
            if len(refusals) == 1:
                world.cloud.later(0, partial(world.cloud.detach, leak))
        return answer

    world.on_provider("ec2:DeleteSubnet", free_the_leak)
    destroyer = Destroyer(stack.terraform)

    run = destroyer.run("--yes")

    assert_all_is_gone(stack, run)
    assert refusals
    assert not any(map(world.cloud.exists, wreckage))
    # So the sweep ran beside Terraform, and not after it had failed.
    assert destroyer.count("apply") == 2


@run_by("terraform")
@pytest.mark.long
def test_a_half_applied_stack_goes_with_its_failed_release(world, program):
    stack = EksStack.with_shop(world, program)
    stack.add_broken_releases()
    assert stack.try_to_apply().code == 1
    stack.until_open()
    instances = stack.terraform.instances()
    assert (instances["tainted"]["status"], "unreached" in instances) == ("tainted", False)
    assert world.kube.get("Deployment", "store/failed")

    assert_all_is_gone(stack, Destroyer(stack.terraform).run("--yes"))


@run_by("tofu")
@pytest.mark.long
def test_a_root_application_may_hold_both_the_shop_and_the_node_pool(world, program):
    stack = EksStack.with_root_application(world, program).apply()
    assert stack.left() >= {"the database", "the volume", world.karpenter.launched[0].instance}

    assert_all_is_gone(stack, Destroyer(stack.terraform).run("--yes"))


@run_by("terraform")
def test_a_destroy_that_is_killed_in_every_stage_ends_in_the_same_world(world, program):
    # The providers take their host from the cluster, so they too go through the proxy.
    world.on_kube("none", None)
    stack = EksStack.with_shop(world, program).apply()
    wreckage, destroyer = stack.wreck(), Destroyer(stack.terraform)
    everything, again = managed_by_terraform(world), partial(destroyer.start, "--yes")

    run = destroyer.kill_at(partial(world.on_kube, f"DELETE .*/apiservices/{DEAD_API}"), again)
    assert managed_by_terraform(world) == everything

    as_printed = partial(destroyer.follow_advice, run)
    destroyer.kill_at(partial(world.on_kube, "DELETE .*/namespaces/store/deployments/shop"), as_printed)
    assert managed_by_terraform(world) >= PLATFORM | {"helm_release.ack-rds"}

    destroyer.kill_at(partial(world.on_kube, "DELETE .*/nodeclaims/"), again)
    assert {it for it in managed_by_terraform(world) if not it.startswith("aws_")} == PLATFORM

    run = destroyer.kill_at(partial(world.on_provider, "eks:DeleteNodegroup"), again)
    assert "aws_eks_cluster.cluster" in managed_by_terraform(world)

    # From here on the state has forgotten the cluster, and only the printed command knows it.
    run = destroyer.kill_at(partial(world.on_provider, "ec2:DeleteSubnet"), again)
    assert {"aws_vpc.vpc"} <= managed_by_terraform(world) <= NETWORK

    def once_terraform_is_done(handler):
        return world.gateway.intercepts.add(lambda _: not (managed_by_terraform(world) or destroyer.running()), handler)

    destroyer.kill_at(once_terraform_is_done, partial(destroyer.follow_advice, run))
    # Only a run that sweeps with an empty state finds this.
    wreckage.append(world.leftovers.launch_template({"karpenter.k8s.aws/cluster": "c1"}))

    assert_all_is_gone(stack, destroyer.follow_advice(run).wait(PATIENCE))
    assert not any(map(world.cloud.exists, wreckage))
    assert stack.addons.farewells


# The module


def wrecked(world, root_module):
    rules = ProviderRules(world)
    terraform = Terraform(world, provider_block(world) + root_module, env=plugins.attached(world, "aws"))
    terraform.env["TF_VAR_subnet_timeout"] = "3s"
    terraform.hurry("terraform-node-groups")
    assert terraform.run("apply").code == 0
    assert "amazonaws.com" not in (terraform.folder / "terraform.tfstate").read_text()
    (member,) = rules.members
    world.install_karpenter("dead", on=member)
    return terraform, wreck(world, member, world.cluster.security_group)


def has_vpc(world):
    return world.network.vpc in world.cloud.ec2_state.vpcs


def test_with_the_module_a_plain_destroy_removes_the_vpc_of_a_wrecked_cluster(world):
    terraform, wreckage = wrecked(world, INFRASTRUCTURE + HOOK)
    assert has_vpc(world)
    assert all(map(world.cloud.exists, wreckage))

    destroy = terraform.start("destroy").wait(PATIENCE)

    assert (destroy.code, terraform.resources()) == (0, []), destroy.err
    assert not has_vpc(world)
    assert not any(map(world.cloud.exists, wreckage))


def test_without_lastout_that_destroy_fails(unjudged_world):
    world = unjudged_world
    terraform, wreckage = wrecked(world, INFRASTRUCTURE)

    failed = terraform.start("destroy").wait(PATIENCE)

    assert (failed.code, terraform.resources()) == (1, ["subnet", "vpc"])
    assert re.findall(r"Error: (.*?) \(", failed.err) == ["deleting EC2 Subnet"] * 2
    assert "DependencyViolation" in failed.err
    assert has_vpc(world)
    assert all(map(world.cloud.exists, wreckage))
    assert {check for check, _ in world.verdict()} == {"no_cluster_deleted_over_an_instance"}
