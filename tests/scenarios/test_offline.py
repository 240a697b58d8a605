"""Commands that need no network. They run with an empty environment."""

import json
import re
import subprocess
import tomllib

import jsonschema
import pytest

from lab.manual import PAGES
from lab.runs import BINARY, ROOT

FILES = sorted([*(ROOT / "plans").glob("*.toml"), *(ROOT / "examples").rglob("*.toml")])
PLANS = {str(path.relative_to(ROOT)): path.read_text() for path in FILES} | {
    f"{page.relative_to(ROOT)}-{at}": text
    for page in PAGES
    for at, text in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL))
}


def lastout(*arguments, **options):
    return subprocess.run([BINARY, *arguments], env={}, capture_output=True, text=True, check=False, **options)


@pytest.fixture(scope="module")
def schema():
    return json.loads(lastout("schema").stdout)


@pytest.mark.parametrize("name", PLANS)
def test_every_plan_in_the_project_is_valid(name, schema):
    done = lastout("validate", "-", input=PLANS[name])
    assert (done.returncode, done.stderr) == (0, "")
    jsonschema.validate(tomllib.loads(PLANS[name]), schema)


def test_the_schema_has_exactly_the_keys_that_the_compiler_reads(schema):
    def compiler_knows(table):
        refusal = lastout("validate", "-", input=f"{table}\nzzzz = 1\n").stderr
        return set(re.search(r"the keys here are (.*)", refusal)[1].split(", "))

    step, common = schema["definitions"]["step"], set(schema["definitions"]["common_keys"]["enum"])
    actions = {
        rule["if"]["properties"]["action"]["const"]: rule["then"].get("properties", {}) for rule in step["allOf"]
    }
    named = re.search(r"use one of (.*)", lastout("validate", "-", input='step.a.action = "zzzz"').stderr)[1]
    assert named.split(", ") == list(actions) == step["properties"]["action"]["enum"]
    for action, keys in actions.items():
        assert compiler_knows(f'[step.a]\naction = "{action}"') == common | set(keys)
    assert compiler_knows("") == set(schema["properties"])
    assert compiler_knows("[cluster]") == set(schema["properties"]["cluster"]["properties"])
    assert compiler_knows("[defaults]") == set(schema["definitions"]["shared"]["properties"])
    select = compiler_knows('[step.a]\naction = "drain-nodes"\n[step.a.select]')
    assert select == set(actions["drain-nodes"]["select"]["properties"])


@pytest.mark.parametrize(
    "step", [{"action": "freeze", "min_age": "1m"}, {"action": "freeze", "timeout": 5}, {"action": "x"}]
)
def test_the_schema_refuses_mistakes(schema, step):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"version": 1, "step": {"a": step}}, schema)


@pytest.mark.parametrize("shipped", ["full", "ephemeral", "terraform", "orphans"])
def test_init_writes_a_pinned_plan_and_never_overwrites(tmp_path, shipped):
    arn = "arn:aws:eks:us-east-1:012345678901:cluster/ci"
    assert lastout("init", f"--from={shipped}", f"--cluster={arn}", cwd=tmp_path).returncode == 0
    written = (tmp_path / "lastout.toml").read_text()
    assert tomllib.loads(written)["cluster"] == {"name": "ci", "region": "us-east-1", "account": "012345678901"}
    assert lastout("validate", "lastout.toml", cwd=tmp_path).returncode == 0

    assert lastout("init", cwd=tmp_path).returncode == 2
    assert (tmp_path / "lastout.toml").read_text() == written
    assert lastout("init", "-", f"--from={shipped}").stdout == PLANS[f"plans/{shipped}.toml"]


def test_help_has_examples_for_every_command_and_completions_know_them_all():
    commands = re.findall(r"^  ([a-z-]+)  ", lastout("--help").stdout.split("Options:")[0], re.MULTILINE)
    assert {"plan", "apply", "help"} < set(commands)
    script = lastout("completions", "bash").stdout
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for command in set(commands) - {"help"}:
        assert f"lastout {command}" in lastout(command, "--help").stdout.split("Example")[1]
        assert f"lastout,{command})" in script


def test_a_live_plan_is_granted_less_than_a_teardown():
    rules = json.loads(lastout("iam-policy", "orphans", "--rbac").stdout)["items"][0]["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch", "create"}
    assert [rule["resources"] for rule in rules if "create" in rule["verbs"]] == [["events"]]
    assert "DeleteCluster" not in lastout("iam-policy", "terraform").stdout
    assert "DeleteVolume" not in lastout("iam-policy", "full").stdout
