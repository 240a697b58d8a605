"""The real AWS provider creates a cluster, the cluster is wrecked, and the provider destroys it."""

import re

from lab.provider import ProviderRules, provider_block, start_provider, wreck
from lab.terraform import Terraform

# The nodes use EKS's own security group: whatever its timeout, the provider tries for minutes to delete one of its own.
STACK = """
resource "aws_vpc" "vpc" {
  cidr_block = "10.0.0.0/16"
}

resource "aws_subnet" "subnet" {
  count             = 2
  vpc_id            = aws_vpc.vpc.id
  cidr_block        = cidrsubnet(aws_vpc.vpc.cidr_block, 2, count.index)
  availability_zone = "eu-west-1${["a", "b"][count.index]}"
  timeouts { delete = "3s" }
}

resource "aws_eks_cluster" "cluster" {
  name     = "c1"
  role_arn = "arn:aws:iam::123456789012:role/cluster"
  vpc_config { subnet_ids = aws_subnet.subnet[*].id }
}

resource "aws_eks_node_group" "system" {
  cluster_name    = aws_eks_cluster.cluster.name
  node_group_name = "system"
  node_role_arn   = "arn:aws:iam::123456789012:role/node"
  subnet_ids      = aws_subnet.subnet[*].id

  scaling_config {
    min_size     = 1
    max_size     = 1
    desired_size = 1
  }
}
"""
HOOK = """
module "lastout" {
  source      = "./lastout"
  cluster_arn = aws_eks_cluster.cluster.arn
  node_groups = "delete"
  preflight   = true
  depends_on  = [aws_eks_node_group.system]
}
"""


def wrecked(world, root_module):
    rules = ProviderRules(world)
    terraform = Terraform(world, provider_block(world) + root_module, env=start_provider(world))
    terraform.hurry("terraform-node-groups")
    assert terraform.run("apply").code == 0
    assert "amazonaws.com" not in (terraform.folder / "terraform.tfstate").read_text()
    (member,) = rules.members
    world.install_karpenter("dead", on=member)
    return terraform, wreck(world, member, world.cluster.security_group)


def destroy(terraform):
    """The provider idles for up to a minute before it deletes a cluster."""
    return terraform.start("destroy").wait(seconds=400)


def has_vpc(world):
    return world.network.vpc in world.cloud.ec2_state.vpcs


def test_one_destroy_removes_the_vpc_of_a_wrecked_cluster(world):
    terraform, wreckage = wrecked(world, STACK + HOOK)
    assert has_vpc(world)
    assert all(map(world.cloud.exists, wreckage))

    assert (destroy(terraform).code, terraform.resources()) == (0, [])

    assert not has_vpc(world)
    assert not any(map(world.cloud.exists, wreckage))


def test_without_the_module_that_destroy_fails(unjudged_world):
    world = unjudged_world
    terraform, wreckage = wrecked(world, STACK)

    failed = destroy(terraform)

    assert (failed.code, terraform.resources()) == (1, ["subnet", "vpc"])
    assert re.findall(r"Error: (.*?) \(", failed.err) == ["deleting EC2 Subnet"] * 2
    assert "DependencyViolation" in failed.err
    assert has_vpc(world)
    assert all(map(world.cloud.exists, wreckage))
    assert {check for check, _ in world.verdict()} == {"no_cluster_deleted_over_an_instance"}
