"""The Terraform module, under the real terraform and the real tofu."""

import json
import shutil

import pytest

from lab.hooked import ROLE, hooked, root_module, write_profiles
from lab.operators import install_operator
from lab.runs import ROOT
from lab.terraform import ARN, Terraform, words

under_both = pytest.mark.parametrize("program", ["terraform", "tofu"])


@pytest.fixture
def program():
    return "terraform"


@pytest.fixture
def terraform(world, program):
    return hooked(world, program)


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
    assert "termination protection" in failed.err

    world.cloud.protect(machine.instance, False)
    assert (terraform.run("destroy", plan=plan).code, terraform.resources()) == (0, [])
    assert not (terraform.folder / "injected").exists()


def test_a_destroy_whose_cluster_is_already_gone(world, terraform):
    machine = world.machine()
    assert terraform.run("apply").code == 0
    world.delete_cluster()
    assert terraform.run("destroy").code == 0
    assert not world.cloud.exists(machine.instance)


def test_inputs_that_cannot_work_are_refused_before_the_hook_exists(terraform, world):
    url = "http://127.0.0.1:1/lastout?key=hush"
    download = {"binary_url": url, "binary_sha256": "a" * 64}
    for inputs, said in [
        ({"cluster_arn": "c1"}, "not its name"),
        ({"node_groups": "remove"}, 'node_groups is "keep" or "delete"'),
        ({"node_groups": "delete", "plan": "full"}, "cannot go with `plan`"),
        ({"external_id": "x-1"}, "it needs role_arn"),
        ({"require_tags": {"a=b": "c"}}, "In require_tags"),
        ({"require_tags": {"a": "b,c=d"}}, "In require_tags"),
        ({"require_tags": {"a": None}}, "In require_tags"),
        ({"set": ["a = 1\nb = 2"]}, "one line of TOML"),
        ({"volumes": "all"}, 'volumes is "keep" or "delete"'),
        ({"outside": "retain"}, 'outside is "keep" or "delete"'),
        ({"volumes": "delete", "plan": "prepare"}, "adds a step to a shipped teardown"),
        ({"outside": "keep", "plan": "own.toml"}, "sets it in its finalize-resources step"),
        ({"binary_url": url}, "go together"),
        ({"binary_sha256": "a" * 64}, "go together"),
        (download | {"binary_sha256": f"{'a' * 64}  lastout"}, "64 hexadecimal digits"),
        (download | {"binary_url": f'{url}"'}, "must begin with https://"),
        (download | {"binary": "/bin/lastout"}, "each name the lastout to run"),
    ]:
        refused = terraform.run("apply", **inputs)
        assert (refused.code, said in words(refused.err)) == (1, True), inputs
        assert "teardown: Creating" not in refused.out
        assert "hush" not in refused.err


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
    before = stored.instances()

    assert stored.run("apply", **STORED_INPUTS).code == 0
    assert [it["attributes"]["id"] for it in stored.instances().values()] == [
        before[it]["attributes"]["id"] for it in stored.instances()
    ]

    new = {"node_groups": "delete", "volumes": "delete", "outside": "keep", "require_tags": {"a": "b"}}
    new |= {"binary_url": "http://127.0.0.1:1/lastout", "binary_sha256": "a" * 64, "preflight": "false"}
    assert stored.run("apply", **STORED_INPUTS | new).code == 0
    hook = stored.instances()["teardown"]["attributes"]
    assert hook["id"] == before["teardown"]["attributes"]["id"]
    # `lastout destroy` reads these lines too. The user's come last, and so win.
    volumes, *rest = hook["input"]["value"]["LASTOUT_HOOK_SET"].splitlines()
    assert ("delete-volumes" in volumes, rest) == (True, ['step.resources.outside="keep"', *STORED_INPUTS["set"]])

    # To remove the block is how the manual says to drop a hook.
    stored.use(root_module().partition('module "lastout"')[0])
    assert (stored.run("apply").code, stored.resources()) == (0, ["cluster"])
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


@pytest.mark.parametrize("node_groups", ["keep", "delete"])
def test_volumes_databases_and_node_groups_go_on_request(world, node_groups):
    terraform = Terraform(world, root_module())
    volume, retained = world.stateful("app/db", world.machine()), world.volume("app/archive", "Retain")
    member = world.leftovers.node_group("system")
    leak = world.leftovers.interface({"cluster.k8s.amazonaws.com/name": "c1"}, on=member)
    world.bystanders.update([retained, member, leak] if node_groups == "keep" else [retained])
    # Its operator has no other node, so the hook would refuse without `outside`.
    install_operator(world, "app/rds", world.machine(), "DBInstance", "app/orders")
    lines = ['defaults.settle = "500ms"']
    inputs = {"node_groups": node_groups, "volumes": "delete", "outside": "delete", "set": lines}
    assert terraform.run("apply", **inputs).code == 0

    assert terraform.run("destroy").code == 0

    assert (world.cloud.exists(volume), world.kube.names("DBInstance")) == (False, [])
    assert [world.cloud.exists(it) for it in (member, leak)] == [node_groups == "keep"] * 2


def test_set_reaches_the_preflight_and_the_teardown_line_by_line(world, terraform):
    machine, said = world.machine(), world.folder / "said"
    inputs = {"node_groups": "delete", "preflight": "true"}
    refused = terraform.run("apply", set=['step.drain.max_graze = "5m"'], **inputs)
    assert (refused.code, "max_graze" in refused.err, "with its `set`" in words(refused.err)) == (1, True, True)

    command = json.dumps(["/bin/sh", "-c", 'printf %s "$1" > "$0"', str(said), "* $HOME `id`"])
    lines = ['step.note.action = "run"', f"step.note.command = {command}", 'step.note.before = ["balancers"]']
    lines.append('defaults.settle = "500ms"')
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


# What a failed destroy advises


def test_a_missing_binary_and_a_missing_profile_are_explained_and_the_advice_works(world, terraform):
    machine = world.machine()
    write_profiles(world, "new")
    assert terraform.run("apply", binary="/moved/lastout", profile="old").code == 0

    failed = terraform.run("destroy", binary=terraform.binary)
    assert (failed.code, terraform.resources()) == (1, ["cluster", "teardown"])
    assert """Cannot run "/moved/lastout", the module's `binary`""" in words(failed.err)
    assert "LASTOUT_OVERRIDE_BINARY=" in failed.err

    env = {"LASTOUT_OVERRIDE_BINARY": terraform.binary}
    failed = terraform.run("destroy", env=env)
    assert (failed.code, failed.writes()) == (1, [])
    assert "profile = old" in words(failed.err)
    assert "LASTOUT_OVERRIDE_PROFILE" in failed.err

    assert terraform.run("destroy", env=env | {"LASTOUT_OVERRIDE_PROFILE": "new"}).code == 0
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
