"""`lastout destroy` as a process, with the real terraform and tofu. The simulator tests the order of its stages."""

import json
import os
import re
import shlex
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from lab import plugins
from lab.destroyer import HURRY, PATIENCE, Destroyer, run_by
from lab.plumbing import until
from lab.provider import ClusterRules, provider_block
from lab.runs import Run
from lab.stacks import CLUSTER
from lab.terminal import Terminal
from lab.terraform import Terraform, words

pytestmark = pytest.mark.xdist_group("destroy")

SECRET = "hunter2-of-the-lab"
# Its deletion lasts for as long as the file `hold` does, and fails if there is a file `fail`.
SLOW = """
variable "password" {
  sensitive = true
  default   = ""
}

variable "token" {
  ephemeral = true
}

resource "terraform_data" "slow" {
  input      = var.password
  depends_on = [aws_eks_cluster.cluster]

  provisioner "local-exec" {
    when    = destroy
    command = ": >held; while [ -e hold ]; do /bin/sleep 0.1; done; [ ! -e fail ]"
  }
}
"""
HOOK = """
module "lastout" {
  source      = "./lastout"
  cluster_arn = aws_eks_cluster.cluster.arn
  binary      = "/bin/false"
  volumes     = "delete"
  depends_on  = [terraform_data.slow]
}
"""


@pytest.fixture
def program():
    return "terraform"


@pytest.fixture
def destroyer(world, program):
    ClusterRules(world)
    (world.folder / "tmp").mkdir()
    env = plugins.attached(world, "aws") | {"TMPDIR": world.folder / "tmp"}
    return Destroyer(Terraform(world, provider_block(world) + CLUSTER, program, env))


def apply(destroyer, more="", **variables):
    terraform = destroyer.terraform
    terraform.use(provider_block(destroyer.world) + CLUSTER + more)
    assert terraform.run("init").code == 0
    applied = terraform.run("apply", **variables)
    assert applied.code == 0, applied.err


def refusal(destroyer, code, *flags, **env):
    """What a run says that must end with this code and change nothing."""
    world, terraform = destroyer.world, destroyer.terraform
    run = world.run("destroy", "--yes", *flags, env=terraform.env | env, cwd=terraform.folder)
    assert (run.code, run.writes(), list((world.folder / "tmp").glob("lastout-*"))) == (code, [], []), run.said
    return words(run.err)


def hold(destroyer, *arguments):
    """Starts a run, and returns it once Terraform is in the middle of its apply."""
    folder = destroyer.terraform.folder
    (folder / "held").unlink(missing_ok=True)
    (folder / "hold").touch()
    run = destroyer.launch(["--yes", '--set=defaults.settle="500ms"', *arguments], folder)
    until(lambda: (folder / "held").exists() or run.process.poll() is not None, "Terraform to begin", 120)
    assert run.process.poll() is None, run.said
    return run


@run_by("tofu")
def test_each_obstacle_has_its_next_step_and_changes_nothing(world, destroyer, program):
    world.machine()
    terraform, text = destroyer.terraform, provider_block(world) + CLUSTER
    assert "the state is empty" in refusal(destroyer, 3)
    apply(destroyer)

    assert "give its path as --terraform" in refusal(destroyer, 2, PATH="/nowhere")
    assert "--chdir" in refusal(destroyer, 2, "--chdir=nowhere")
    assert "cannot be given -target" in refusal(destroyer, 2, TF_CLI_ARGS_destroy="-target a.b")
    assert "the state has no cluster c2" in refusal(destroyer, 3, "--cluster=c2")
    assert "stage 3 needs a teardown" in refusal(destroyer, 2, "--plan=full")
    assert "teardown=armed" in refusal(destroyer, 3, "--require-tag=teardown=armed")

    role = "arn:aws:iam::999999999999:role/other"
    terraform.use(text.replace("region ", 'profile = "team"\n region ', 1))
    assert "for account 999999999999, not 123456789012" in refusal(destroyer, 3, f"--role-arn={role}")

    terraform.use(text.replace("ignore_changes = all", "prevent_destroy = true"))
    assert "take `prevent_destroy` off" in refusal(destroyer, 3)
    terraform.use(text + 'variable "needed" {}')
    assert "give it after `--`" in refusal(destroyer, 2)
    terraform.use(text + 'module "new" { source = "./lastout" }')
    assert f"run `{program} -chdir={terraform.folder} init` first" in refusal(destroyer, 2)

    terraform.use(text)
    accepts, world.plane.accepts_token = world.plane.accepts_token, lambda _: False
    assert "--aws-only" in refusal(destroyer, 1, "--set=defaults.retries=0")
    world.plane.accepts_token = accepts
    assert "no confirmation was given" in destroyer.launch([], terraform.folder).wait().err


@pytest.mark.long
def test_a_destroy_leaves_no_dead_line_of_progress_in_a_terminal(world, destroyer):
    apply(destroyer)
    world.machine()
    terraform, settings = destroyer.terraform, [f"--set={it}" for it in HURRY]

    terminal = Terminal(world, "destroy", "--yes", *settings, env=terraform.env, cwd=terraform.folder)

    terminal.run.wait(PATIENCE)
    assert terminal.wait() == 0, terminal.lines()
    assert sum(it.startswith("If this run is cut short") for it in terminal.lines()) == 2
    assert [it for it in terminal.lines() if re.match("[⠀-⣿]", it)] == []


def test_a_backend_that_cannot_save_a_plan_and_a_wrapper_that_talks_are_explained(world, destroyer):
    apply(destroyer)
    real = shlex.quote(destroyer.terraform.program)
    error = {"severity": "error", "summary": "Saving a generated plan is currently not supported"}
    line = shlex.quote(json.dumps({"@message": "", "type": "diagnostic", "diagnostic": error}))
    for script, code, said in [
        (f'[ "$1" = plan ] && echo {line} && exit 1; exec {real} "$@"', 2, "add lastout's module"),
        (f'[ "$1" = show ] && echo "{{\\"format_version\\": [\\"{SECRET}\\"]}}"; exec {real} "$@"', 1, "A wrapper"),
    ]:
        (world.folder / "wrapper").write_text(f"#!/bin/sh\n{script}\n")
        (world.folder / "wrapper").chmod(0o755)
        told = refusal(destroyer, code, "--terraform=../wrapper")
        assert (said in told, SECRET in told) == (True, False)


@run_by("terraform")
def test_terraform_gets_one_signal_and_its_secrets_stay_private(world, destroyer, program):
    machine, folder = world.machine(), destroyer.terraform.folder
    volume = world.stateful("app/db", machine)
    apply(destroyer, SLOW + HOOK, password=SECRET, token=SECRET)
    variables = ["--", "-var", f"password={SECRET}", f"-var=token={SECRET}"]
    for form in ("text", "markdown", "json"):
        preview = destroyer.launch(["--dry-run", f"--format={form}", *variables], folder).wait()
        assert (preview.code, "terraform_data.slow" in preview.out.replace("\\", "")) == (0, True), preview.said

    run = hold(destroyer, "--events=events", *variables)
    (private,) = (world.folder / "tmp").glob("lastout-*")
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    assert "never breaks a lock" in words(
        destroyer.launch(["--dry-run", *variables, "-lock-timeout=0s"], folder).wait().err
    )
    for it in (signal.SIGINT, signal.SIGINT, signal.SIGTERM):
        run.process.send_signal(it)
    assert (run.wait().code in (130, 143), run.err.count("Interrupt received"), "Two inter" in run.err) == (
        True,
        1,
        False,
    )
    assert not private.exists()
    # The hook was told to delete volumes, and `/bin/false` would have failed it.
    assert (destroyer.terraform.resources(), world.cloud.exists(volume)) == (["cluster", "slow"], False)

    killed = hold(destroyer, *variables)
    killed.process.kill()
    killed.wait()
    until(lambda: not destroyer.running() and not list((world.folder / "tmp").glob("lastout-*")), "the watchdogs")
    assert not (folder / ".terraform.tfstate.lock.info").exists()
    assert all(SECRET not in text for text in [(folder / "events").read_text(), *(it.said for it in world.runs[-6:])])

    # The printed command asks for the secrets again, and gives the ephemeral one to the apply.
    (folder / "hold").unlink()
    (folder / "fail").touch()
    line = re.search(r"To go on: (.*)", run.out)[1]
    assert "step.volumes=" in line
    env = destroyer.terraform.env | {"TF_VAR_password": SECRET, "TF_VAR_token": SECRET}
    pasted = Run(world, ["/bin/sh", "-c", line], command="destroy", env=env).wait()
    assert (pasted.code, "local-exec provisioner error" in pasted.out) == (1, True), pasted.said


@run_by("terraform")
def test_a_cluster_that_is_gone_is_swept_and_the_printed_lines_empty_the_state(world, program):
    ClusterRules(world)
    config = world.plane.kubeconfig("lab")
    inside = f"""
    provider "kubernetes" {{ config_path = "{config}" }}
    resource "kubernetes_config_map_v1" "it" {{
      for_each = toset(["it's $${{odd}}"])
      metadata {{ name = "of-terraform" }}
    }}
    """
    env = plugins.attached(world, "aws", "kubernetes")
    terraform = Terraform(world, provider_block(world) + CLUSTER + inside, program, env)
    destroyer, machine = Destroyer(terraform), world.machine()
    (terraform.folder / "terraform.tfstate.d/pr-7").mkdir(parents=True)
    selected = terraform.folder / ".terraform/environment"
    selected.parent.mkdir(exist_ok=True)
    selected.write_text("pr-7")
    assert terraform.run("apply").code == 0
    world.delete_cluster()
    Path(config).write_text(Path(env["KUBE_CONFIG_PATH"]).read_text())

    swept = destroyer.run("--yes")
    assert (swept.code, world.cloud.exists(machine.instance)) == (1, False), swept.said

    selected.unlink()
    env = {name: str(it) for name, it in (world.environment() | terraform.env).items()}
    env["PATH"] += os.pathsep + "/usr/bin"
    for command in ("first", "rerun"):
        subprocess.run(["/bin/sh", "-c", swept.report["advice"][command]], env=env, check=True, cwd=world.folder)
    assert json.loads((terraform.folder / "terraform.tfstate.d/pr-7/terraform.tfstate").read_text())["resources"] == []


def test_a_platform_that_rests_on_the_address_of_a_service_outlasts_that_service(world):
    world.kube.create("Service", "default/argo", spec={"type": "LoadBalancer", "ports": [{"port": 443}]})
    inside = f"""
    provider "kubernetes" {{ config_path = "{world.plane.kubeconfig("lab")}" }}
    data "kubernetes_service_v1" "argo" {{
      metadata {{ name = "argo" }}
    }}
    resource "terraform_data" "record" {{ input = data.kubernetes_service_v1.argo.spec[0].port[0].port }}
    resource "kubernetes_config_map_v1" "platform" {{
      metadata {{
        name      = "aws-auth"
        namespace = "kube-system"
      }}
      depends_on = [terraform_data.record, aws_eks_cluster.cluster]
    }}
    """
    ClusterRules(world)
    terraform = Terraform(
        world, provider_block(world) + CLUSTER + inside, env=plugins.attached(world, "aws", "kubernetes")
    )
    assert terraform.run("apply").code == 0

    run = Destroyer(terraform).run("--yes")

    assert (run.code, terraform.resources()) == (0, []), run.err
