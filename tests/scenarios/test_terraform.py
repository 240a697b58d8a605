"""The Terraform module, under the real terraform and the real tofu."""

import json
import os
import shutil
import signal
import threading

import pytest

from lab.plumbing import until
from lab.runs import ROOT
from lab.terraform import ARN, Terraform, words

ROLE = "arn:aws:iam::123456789012:role/teardown"
INPUTS = (
    *("plan", "binary", "profile", "role_arn", "environment"),
    *("node_groups", "require_tags", "external_id", "preflight", "set"),
)

under_both = pytest.mark.parametrize("program", ["terraform", "tofu"])


def root_module(extra=""):
    """With a stand-in for the EKS module, so that the order of the destroy shows."""
    types = {"environment": "map(string)", "require_tags": "map(string)", "set": "list(string)"}
    variables = [f'variable "{it}" {{\n type = {types.get(it, "string")}\n default = null\n}}' for it in INPUTS]
    return "\n".join(
        [
            *variables,
            f'variable "cluster_arn" {{ default = "{ARN}" }}',
            'resource "terraform_data" "cluster" { input = var.cluster_arn }',
            'module "lastout" {\n source = "./lastout"\n cluster_arn = terraform_data.cluster.output',
            *(f"{it} = var.{it}" for it in INPUTS),
            extra,
            "}",
        ]
    )


def write_profiles(world, *names):
    (world.folder / ".aws").mkdir()
    keys = f"aws_access_key_id = {world.key}\naws_secret_access_key = {world.secret}"
    (world.folder / ".aws/config").write_text("".join(f"[profile {it}]\n{keys}\n" for it in names))


@pytest.fixture
def program():
    return "terraform"


@pytest.fixture
def terraform(world, program):
    terraform = Terraform(world, root_module(), program)
    terraform.hurry("terraform")
    return terraform


@under_both
def test_only_the_destroy_tears_down_and_the_cluster_is_left_to_terraform(world, program):
    terraform = Terraform(world, root_module(), program)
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


@under_both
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
    machine = world.machine()
    assert terraform.run("apply").code == 0
    world.delete_cluster()
    assert terraform.run("destroy").code == 0
    assert not world.cloud.exists(machine.instance)


def test_an_interrupt_of_terraform_ends_lastout(world, terraform):
    world.machine()
    terraform.wrap(f'[ "$1" = apply ] && echo $$ >{world.folder}/pid; exec "$real" "$@"')
    is_writing = threading.Event()
    world.on_aws("ec2:TerminateInstances", lambda *_: [is_writing.set(), world.hang()][1])
    assert terraform.run("apply").code == 0
    destroy = terraform.start("destroy")
    until(is_writing.is_set, "lastout to terminate the machine")
    lastout = int((world.folder / "pid").read_text())

    destroy.process.send_signal(signal.SIGINT)

    assert (destroy.wait(seconds=20).code, terraform.resources()) == (1, ["cluster", "teardown"])
    with pytest.raises(ProcessLookupError):
        os.kill(lastout, 0)


def test_inputs_that_cannot_work_are_refused_before_the_hook_exists(terraform, world):
    for inputs, said in [
        ({"cluster_arn": "c1"}, "not its name"),
        ({"node_groups": "remove"}, 'node_groups is "keep" or "delete"'),
        ({"node_groups": "delete", "plan": "full"}, "cannot go with `plan`"),
        ({"external_id": "x-1"}, "it needs role_arn"),
        ({"require_tags": {"a=b": "c"}}, "In require_tags"),
        ({"require_tags": {"a": "b,c=d"}}, "In require_tags"),
        ({"require_tags": {"a": None}}, "In require_tags"),
        ({"set": ["a = 1\nb = 2"]}, "one line of TOML"),
    ]:
        refused = terraform.run("apply", **inputs)
        assert (refused.code, said in words(refused.err)) == (1, True), inputs
        assert "teardown: Creating" not in refused.out


# Stored state

# `released/terraform.tfstate` was written by an apply with these, and never changes.
STORED_INPUTS = {
    "plan": "terraform",
    "binary": "lastout",
    "profile": "ci",
    "role_arn": ROLE,
    "external_id": "x-1",
    "environment": {"AWS_RETRY_MODE": "standard"},
    "require_tags": {"env": "ci"},
    "set": ['defaults.settle = "500ms"', "cluster.max_instances = 9"],
    "preflight": "true",
}


@pytest.fixture
def stored(world, terraform):
    write_profiles(world, "ci")
    world.cloud.eks.tag_resource(resourceArn=ARN, tags={"env": "ci"})
    shutil.copy(ROOT / "tests/scenarios/released/terraform.tfstate", terraform.folder)
    return terraform


@under_both
def test_neither_an_upgrade_nor_a_new_input_fires_the_hook(world, stored):
    world.machine()
    before = stored.instances()["teardown"]["attributes"]["id"]

    for inputs in (STORED_INPUTS, STORED_INPUTS | {"node_groups": "delete", "require_tags": {"a": "b"}}):
        assert stored.run("apply", **inputs).code == 0
        assert stored.instances()["teardown"]["attributes"]["id"] == before
    assert world.gateway.calls == []


@under_both
def test_a_destroy_straight_from_stored_state(world, stored):
    machine = world.machine()
    # The state wins over variables of the same names.
    ambient = {f"LASTOUT_{it}": "other" for it in ("BINARY", "PLAN", "CLUSTER", "PROFILE", "ROLE_ARN")}

    assert (stored.run("destroy", env=ambient, **STORED_INPUTS).code, stored.resources()) == (0, [])

    assert not world.cloud.exists(machine.instance)
    assumed = {(it.params["RoleArn"], it.params["ExternalId"]) for it in world.aws_calls("sts:AssumeRole")}
    assert assumed == {(ROLE, "x-1")}


# The inputs


def test_node_groups_go_on_request_and_so_does_what_their_members_leak(world):
    terraform = Terraform(world, root_module())
    member = world.leftovers.node_group("system")
    leak = world.leftovers.interface({"cluster.k8s.amazonaws.com/name": "c1"}, on=member)
    assert terraform.run("apply", node_groups="delete").code == 0

    assert terraform.run("destroy").code == 0

    assert world.cloud.eks.list_nodegroups(clusterName="c1")["nodegroups"] == []
    assert not any(map(world.cloud.exists, [member, leak]))


def test_set_reaches_the_preflight_and_the_teardown_line_by_line(world, terraform):
    machine, said = world.machine(), world.folder / "said"
    inputs = {"node_groups": "delete", "preflight": "true"}
    refused = terraform.run("apply", set=['step.drain.max_graze = "5m"'], **inputs)
    assert (refused.code, "max_graze" in refused.err, "with its `set`" in words(refused.err)) == (1, True, True)

    command = json.dumps(["/bin/sh", "-c", 'printf %s "$1" > "$0"', str(said), "* $HOME `id`"])
    lines = ['step.note.action = "run"', f"step.note.command = {command}", 'step.note.before = ["balancers"]']
    assert terraform.run("apply", set=lines, **inputs).code == 0
    assert not said.exists()

    assert terraform.run("destroy").code == 0
    assert (said.read_text(), world.cloud.exists(machine.instance)) == ("* $HOME `id`", False)


@pytest.mark.parametrize("way", ["destroy", "count = 0"])
def test_required_tags_hold_the_teardown_until_the_cluster_has_them_all(world, terraform, way):
    machine, tags = world.machine(), {"teardown": "armed = yes", "env": "ci"}
    terraform.use(root_module(extra="count = 1"))
    assert terraform.run("apply", require_tags=tags).code == 0
    if way != "destroy":
        terraform.use(root_module(extra=way))
    verb = "destroy" if way == "destroy" else "apply"
    world.cloud.eks.tag_resource(resourceArn=ARN, tags={"env": "ci"})

    refused = terraform.run(verb, tears_down=True)
    assert (refused.code, refused.writes(), terraform.resources()) == (1, [], ["cluster", "teardown"])
    assert f"--resource-arn {ARN} --tags 'env=ci,teardown=armed = yes' --region eu-west-1" in words(refused.err)

    world.cloud.eks.tag_resource(resourceArn=ARN, tags=tags)
    assert terraform.run(verb, tears_down=True).code == 0
    assert not world.cloud.exists(machine.instance)


def test_the_external_id_goes_with_the_role(world, terraform):
    assert terraform.run("apply", role_arn=ROLE, external_id="x-1").code == 0
    assert terraform.run("destroy").code == 0
    assert {it.params["ExternalId"] for it in world.aws_calls("sts:AssumeRole")} == {"x-1"}


# The preflight


@under_both
def test_a_preflight_fails_is_replaced_and_goes_with_no_teardown(world, terraform):
    world.machine()
    (terraform.folder / "bad.toml").write_text('version = 1\n[step.a]\naction = "drain-node"\n')
    hooks = set()

    for inputs, code, said in [
        ({"binary": "/nowhere/lastout"}, 1, "set the module's input `binary`"),
        ({"plan": "bad.toml"}, 1, "drain-node"),
        ({"plan": "missing.toml"}, 1, "the module's `plan`"),
        ({}, 0, "can run the plan terraform."),
        ({"plan": "orphans"}, 0, "can run the plan orphans."),
        ({"preflight": "false", "binary": "/nowhere/lastout"}, 0, "preflight[0]: Destruction complete"),
    ]:
        applied = terraform.run("apply", **{"preflight": "true"} | inputs)
        assert (applied.code, said in words(applied.said)) == (code, True), inputs
        hook = terraform.instances()["teardown"]
        hooks.add((hook["attributes"]["id"], hook.get("status")))

    assert [status for _, status in hooks] == [None]
    assert world.gateway.calls == []


# What a failed destroy advises


def test_a_missing_binary_is_explained_and_the_advice_works(world, terraform):
    machine = world.machine()
    assert terraform.run("apply", binary="/moved/lastout").code == 0

    failed = terraform.run("destroy", binary=terraform.binary)
    assert (failed.code, terraform.resources()) == (1, ["cluster", "teardown"])
    assert """Cannot run "/moved/lastout", the module's `binary`""" in words(failed.err)
    assert "LASTOUT_OVERRIDE_BINARY=" in failed.err

    assert terraform.run("destroy", env={"LASTOUT_OVERRIDE_BINARY": terraform.binary}).code == 0
    assert not world.cloud.exists(machine.instance)


@pytest.mark.parametrize("role", [ROLE, ""], ids=["another role", "no role"])
def test_the_wrong_account_is_explained_and_the_advice_works(world, terraform, role):
    machine, stale = world.machine(), ROLE.replace("123456789012", "999999999999")
    assert terraform.run("apply", role_arn=stale, external_id="x-1").code == 0

    failed = terraform.run("destroy")
    assert (failed.code, failed.writes(), terraform.resources()) == (1, [], ["cluster", "teardown"])
    for part in ("needs credentials for account 123456789012", f"role_arn = {stale}", "LASTOUT_OVERRIDE_ROLE_ARN"):
        assert part in words(failed.err)

    env = {"LASTOUT_OVERRIDE_ROLE_ARN": role, "LASTOUT_OVERRIDE_EXTERNAL_ID": "x-2"}
    assert terraform.run("destroy", env=env).code == 0
    assert not world.cloud.exists(machine.instance)
    assert world.aws_calls("sts:AssumeRole")[-1].params["ExternalId"] == ("x-2" if role else "x-1")


def test_a_profile_that_is_gone_is_explained_and_the_advice_works(world, terraform):
    machine = world.machine()
    write_profiles(world, "new")
    assert terraform.run("apply", profile="old").code == 0

    failed = terraform.run("destroy")
    assert (failed.code, failed.writes()) == (1, [])
    assert "profile = old" in words(failed.err)
    assert "LASTOUT_OVERRIDE_PROFILE" in failed.err

    assert terraform.run("destroy", env={"LASTOUT_OVERRIDE_PROFILE": "new"}).code == 0
    assert not world.cloud.exists(machine.instance)
