"""The Terraform module, under the real terraform and the real tofu."""

import json
import shutil

import pytest

from lab.runs import BINARY, ROOT, Run

ARN = "arn:aws:eks:eu-west-1:123456789012:cluster/c1"
# In the place of the EKS module, so that the order of the destroy shows.
ROOT_MODULE = """
variable "cluster_arn" {}
variable "plan" { default = null }

resource "terraform_data" "cluster" {
  input = var.cluster_arn
}

module "lastout" {
  source      = "./lastout"
  cluster_arn = terraform_data.cluster.output
  plan        = var.plan
}
"""


class Terraform:
    def __init__(self, world, program):
        self.world, self.program, self.folder = world, shutil.which(program), world.folder / "root"
        shutil.copytree(ROOT / "terraform", self.folder / "lastout")
        (self.folder / "main.tf").write_text(ROOT_MODULE)
        (world.folder / "lastout").symlink_to(BINARY)
        assert self.run("init").code == 0

    def run(self, verb, **variables):
        self.world.await_pods()
        env = {f"TF_VAR_{name}": value for name, value in ({"cluster_arn": ARN} | variables).items()}
        env |= {"PATH": self.world.folder, "CHECKPOINT_DISABLE": "1"}
        flags = ["-no-color", "-input=false", *([] if verb == "init" else ["-auto-approve"])]
        # For the judge, only a destroy may write, and one that succeeds must leave no instance.
        command = "apply" if verb == "destroy" else "plan"
        return Run(self.world, [self.program, verb, *flags], command=command, env=env, cwd=self.folder).wait()

    def resources(self):
        return sorted(it["name"] for it in json.loads((self.folder / "terraform.tfstate").read_text())["resources"])


@pytest.fixture(params=["terraform", "tofu"])
def terraform(request, world):
    return Terraform(world, request.param)


def test_only_the_destroy_tears_down_and_the_cluster_is_left_to_terraform(world, terraform):
    world.deployment("app/web", world.machine())
    world.orphan()
    world.install_karpenter("alive")
    world.keep("Deployment", "karpenter/karpenter")
    world.bystanders.add(world.leftovers.node_group("system"))

    assert terraform.run("apply", plan="orphans", cluster_arn=ARN.replace("c1", "c2")).code == 0
    assert terraform.run("apply").code == 0
    assert world.gateway.calls == []

    destroy = terraform.run("destroy")
    assert (destroy.code, terraform.resources()) == (0, [])
    assert "Clean: removed" in destroy.out
    assert world.cloud.has_cluster("c1")


def test_a_failed_teardown_stops_the_destroy_and_the_next_one_runs_it_again(world, terraform):
    machine = world.machine()
    world.cloud.protect(machine.instance)
    plan = world.folder / "it's $(touch injected) a plan.toml"
    world.plan_file("terraform").rename(plan)
    assert terraform.run("apply", plan=plan).code == 0

    failed = terraform.run("destroy", plan=plan)
    assert (failed.code, terraform.resources()) == (1, ["cluster", "teardown"])
    assert "disableApiTermination" in failed.err

    world.cloud.protect(machine.instance, False)
    assert (terraform.run("destroy", plan=plan).code, terraform.resources()) == (0, [])
    assert not (terraform.folder / "injected").exists()


def test_a_destroy_whose_cluster_is_already_gone(world, terraform):
    world.machine()
    plan = world.plan_file("terraform")
    assert terraform.run("apply", plan=plan).code == 0
    world.delete_cluster()
    assert terraform.run("destroy", plan=plan).code == 0


def test_a_name_in_place_of_the_arn_is_refused_at_apply_time(terraform, world):
    refused = terraform.run("apply", cluster_arn="c1")
    assert refused.code == 1
    assert "not its name" in " ".join(refused.err.split())
