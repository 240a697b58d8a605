"""`extends`, `before` and `--set`: a team's plan is its difference from a shipped one."""

import json
import re
import shlex

import pytest

from lab.runs import offline
from lab.watching import drain

TEAM = """version = 1
extends = "full"

[step.backup]
action = "run"
command = ["true"]
before = ["balancers"]

[step.drain]
max_grace = "5m"
"""
GUARDED = """version = 1
kind = "live"
extends = "orphans"

[cluster]
name = "c1"
region = "eu-west-1"
account = "123456789012"
vpc = "vpc-0123456789abcdef0"
require_tags = { env = "ci" }
max_instances = 5
"""
COMMANDS = {
    "plan": ["--cluster=c1"],
    "apply": ["--cluster=c1", "--yes"],
    "validate": [],
    "watch": ["--cluster=c1"],
    "reap": ["--tag=env=ci"],
    "iam-policy": [],
}


def validate(folder, plan, *flags):
    (folder / "team.toml").write_text(plan)
    return offline(folder, "validate", "team.toml", *flags)


def graph(done):
    assert done.code == 0, done.err
    return {it["name"]: (it["action"], set(it["after"])) for it in json.loads(done.out)["steps"]}


def test_the_merged_plan_is_the_shipped_one_and_the_difference(tmp_path):
    shipped = graph(offline(tmp_path, "validate", "full", "--format=json"))
    merged = graph(validate(tmp_path, TEAM, "--format=json"))
    assert merged.keys() - shipped.keys() == {"backup"}
    assert [name for name in shipped if merged[name] != shipped[name]] == ["balancers"]
    assert "backup" in merged["balancers"][1]

    by_flag = '--set=step.backup = { action = "run", command = ["true"], before = ["balancers"] }'
    assert graph(offline(tmp_path, "validate", "full", by_flag, "--format=json")) == merged


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ('max_grase = "5m"', "unknown_key"),
        ("detach_timeout = 90", "bad_duration"),
        ('before = ["nothing"]', "unknown_dependency"),
        ('before = ["balancers"] # of the drain', "cycle"),
        ('on_failure = "continue"', "unsafe_order"),
        ('[step.cluster]\nafter = ["backup"]', "unsafe_order"),
    ],
)
def test_a_diagnostic_quotes_what_the_user_wrote(tmp_path, line, code):
    done = validate(tmp_path, f"{TEAM}{line}\n")
    assert (done.code, f"lastout::plan::{code}" in done.err) == (2, True), done.err
    assert (line.splitlines()[-1] in done.err, "team.toml" in done.err) == (True, True), done.err


@pytest.mark.parametrize("base", ["fulll", "./team.toml", ""])
def test_only_a_shipped_plan_can_be_extended(tmp_path, base):
    done = validate(tmp_path, TEAM.replace('"full"', f'"{base}"'))
    assert (done.code, f'extends = "{base}"' in done.err) == (2, True), done.err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_that_takes_a_plan_takes_set(tmp_path, command):
    done = offline(tmp_path, command, "orphans", *COMMANDS[command], "--set", 'step.orphans.min_agee="1h"')
    assert (done.code, done.calls, "lastout::plan::unknown_key" in done.err) == (2, 0, True), done.err
    assert ('step.orphans.min_agee="1h"' in done.err, "--set" in done.err) == (True, True), done.err


@pytest.mark.parametrize(
    "setting", ["step.drain.max_grace=5m", "step.drain", "", 'step.drian.max_grace="5m"', "a=1\nb=2", "::x=\x1b[2J"]
)
def test_a_set_that_is_not_one_setting_of_the_plan_is_refused(tmp_path, setting):
    done = offline(tmp_path, "validate", "full", f"--set={setting}")
    assert (done.code, "--set" in done.err, "\x1b" in done.err) == (2, True, False), done.err


@pytest.mark.parametrize(
    "setting",
    [
        'kind="teardown"',
        'cluster.name="c2"',
        'cluster.region="us-east-1"',
        'cluster.account="111111111111"',
        'cluster.vpc="vpc-0fedcba9876543210"',
        'cluster.require_tags.env="prod"',
        "cluster.max_instances=6",
        "cluster={max_instances=6}",
    ],
)
def test_set_cannot_loosen_a_guard(tmp_path, setting):
    done = validate(tmp_path, GUARDED, "--set", setting)
    assert (done.code, setting in done.err) == (2, True), done.err


def test_set_can_tighten_a_guard_and_changes_the_policy(tmp_path):
    assert validate(tmp_path, GUARDED, "--set=cluster.max_instances=4", '--set=cluster.require_tags.a="b"').code == 0
    policies = [offline(tmp_path, "iam-policy", "full", *it) for it in ([], ['--set=step.leftovers.also=["volumes"]'])]
    assert ["ec2:DeleteVolume" in it.out for it in policies] == [False, True]


def test_the_last_word_is_the_last_set_and_advice_gives_one_that_works(world):
    machine = world.machine()
    world.pod("app/slow", machine, terminationGracePeriodSeconds=7200)
    team = ["plan", world.plan_file(TEAM), "--cluster=c1"]
    grace = [f'--set=step.drain.max_grace="{it}"' for it in ("7m", "9m")]
    assert "`max_grace` (5m)" in world.run(*team).out
    assert "`max_grace` (9m)" in world.run(*team, *grace).out
    assert world.run(*team, '--set=cluster.require_tags.env="ci"').code == 3

    world.is_live = True
    world.kube.patch("Node", machine.node, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})
    plan = drain('pools = ["default"]').replace("step.drain", "step.retire")
    held = world.apply(plan)
    assert held.code == 1
    advice = shlex.split(re.search(r"--set '[^']*force_after[^']*'", held.items("blocked")[machine.instance])[0])
    assert advice[1].startswith("step.retire.force_after")

    # As advised, and then with the wait cut short.
    forced = world.apply(plan, *advice, '--set=step.retire.force_after="1s"')
    assert (forced.code, machine.instance in forced.items("done")) == (0, True)
