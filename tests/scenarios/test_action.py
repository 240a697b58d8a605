"""The GitHub Action's own step, run as the runner runs it."""

import hashlib
import io
import json
import os
import re
import shutil
import signal
import subprocess
import tarfile
import tomllib
from pathlib import Path

import pytest
import yaml

from lab.plumbing import Server
from lab.runs import BINARY, ROOT, Run, offline, retire

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
TOKEN = "ghs_a-dummy-token"
ARCHIVE = "lastout-x86_64-unknown-linux-musl.tar.gz"
HOSTILE = """x'; touch pwned #"$(touch pwned)" `touch pwned` * \\n"""


def prepare(runner, given, server="http://127.0.0.1:1"):
    """The command line and the environment that the runner would give the action's step."""
    (step,) = ACTION["runs"]["steps"]
    assert given.keys() <= ACTION["inputs"].keys()
    inputs = {name: it.get("default", "") for name, it in ACTION["inputs"].items()} | given
    context = {f"inputs.{name}": value for name, value in inputs.items()} | {"github.action_repository": "a/b"}
    env = {name: context[re.match(r"\$\{\{ (\S+)", value)[1]] for name, value in step["env"].items()}
    runner.mkdir()
    (runner / "step.sh").write_text(step["run"])
    env |= {
        "PATH": os.defpath,
        "GITHUB_ACTIONS": "true",
        "GITHUB_ACTION_PATH": ROOT,
        "GITHUB_SERVER_URL": server,
        "GITHUB_API_URL": f"{server}/api",
        "GITHUB_OUTPUT": runner / "output",
        "GITHUB_PATH": runner / "path",
        "GITHUB_STEP_SUMMARY": runner / "summary",
        "RUNNER_TEMP": runner,
        "RUNNER_OS": "Linux",
        "RUNNER_ARCH": "X64",
    }
    return ["bash", "--noprofile", "--norc", "-e", "-o", "pipefail", runner / "step.sh"], env


def outputs_in(runner):
    return dict(line.split("=", 1) for line in (runner / "output").read_text().splitlines())


class Step(Run):
    def __init__(self, world, **given):
        self.runner = world.folder / f"runner-{next(world.numbers)}"
        shell, env = prepare(self.runner, {"binary": BINARY} | given)
        world.await_pods()
        super().__init__(world, shell, command=env["INPUT_COMMAND"], env=env)
        self.only_reports = env["INPUT_DRY_RUN"] == "true"

    @property
    def outputs(self):
        outputs = outputs_in(self.runner)
        assert outputs.keys() == ACTION["outputs"].keys()
        return outputs

    @property
    def counts(self):
        return [self.outputs[name] for name in ("clean", "terminated", "remaining")]

    @property
    def summary(self):
        return (self.runner / "summary").read_text()


class Rehearsal:
    """The step with no cluster. Its lastout only records how it was started, and so does its curl before it runs."""

    def __init__(self, folder, server="http://127.0.0.1:1", env=None, **given):
        self.folder, self.runner, tools = folder, folder / "runner", folder / "tools"
        tools.mkdir()
        for name, then in {"lastout": "", "curl": f'exec {shutil.which("curl")} "$@"'}.items():
            (tools / name).write_text(recorder(name) + then)
            (tools / name).chmod(0o755)
        shell, of_step = prepare(self.runner, {"binary": "tools/lastout"} | given, server)
        env = of_step | {"HOME": folder, "PATH": f"{tools}:{os.defpath}"} | (env or {})
        done = subprocess.run(shell, env=env, cwd=folder, capture_output=True, text=True, timeout=60, check=False)
        self.code, self.said, self.outputs = done.returncode, done.stdout + done.stderr, outputs_in(self.runner)

    def recorded(self, name):
        """The `arguments` or `environment` of a program, as in `curl.arguments`. None if it never started."""
        file = self.folder / name
        return file.read_text().split("\0")[:-1] if file.exists() else None


def recorder(name):
    return f"""#!/bin/sh\nprintf '%s\\0' "$@" >>"$HOME/{name}.arguments"\nenv -0 >>"$HOME/{name}.environment"\n"""


class Releases:
    """Plays GitHub. As there, a private release is served only by the API, which redirects to a store elsewhere."""

    def __init__(self):
        packed, script = io.BytesIO(), recorder("lastout").encode()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            entry = tarfile.TarInfo("lastout")
            entry.size, entry.mode = len(script), 0o755
            archive.addfile(entry, io.BytesIO(script))
        sums = f"{hashlib.sha256(packed.getvalue()).hexdigest()}  {ARCHIVE}\n".encode()
        self.files = {f"{ARCHIVE}.sig": b"", ARCHIVE: packed.getvalue(), "SHA256SUMS": sums}
        self.is_private, self.sent_to_store = False, []
        self.site, self.store = Server(self.answer), Server(self.serve)

    def answer(self, request):
        api, accepts = "/api/repos/a/b/releases", request.headers["Accept"]
        ids = dict(enumerate(self.files, 100))
        if request.headers["Authorization"] == f"Bearer {TOKEN}":
            if request.path == f"{api}/tags/v{VERSION}":
                assets = [{"id": number, "name": name, "uploader": {"id": 1}} for number, name in ids.items()]
                return 200, {}, json.dumps({"id": 7, "name": ARCHIVE, "assets": assets}).encode()
            places = {f"{api}/assets/{it}": ids[it] for it in ids if accepts == "application/octet-stream"}
        else:
            places = {f"/a/b/releases/download/v{VERSION}/{it}": it for it in self.files if not self.is_private}
        if request.path in places:
            return 302, {"Location": f"{self.store.url}/{places[request.path]}"}, b""
        return 404, {}, b"{}"

    def serve(self, request):
        self.sent_to_store.append(str(request.headers))
        return 200, {}, self.files[request.path.removeprefix("/")]


@pytest.fixture
def releases():
    releases = Releases()
    yield releases
    releases.site.close()
    releases.store.close()


def test_preview_teardown_and_scan(world):
    machine, plan = world.machine(), world.plan_file(retire())

    preview = Step(world, plan=plan, cluster="c1").wait()
    assert (preview.code, preview.counts) == (0, ["false", "0", "2"])
    assert machine.instance in preview.summary

    teardown = Step(world, command="apply", plan=plan, cluster="c1", region="eu-west-1", account="123456789012").wait()
    assert (teardown.code, teardown.counts) == (0, ["true", "1", "0"])
    assert json.loads(Path(teardown.outputs["report"]).read_text())["totals"]["terminated"] == 1
    assert "```mermaid\nflowchart TD" in teardown.summary
    assert "::error" not in teardown.said

    scan = Step(world, command="scan", region="eu-west-1, us-east-1").wait()
    assert (scan.code, scan.counts) == (0, ["true", "0", "0"])


def test_a_failure_has_outputs_annotations_and_a_summary(world):
    machines = [world.machine() for _ in range(12)]
    for machine in machines:
        world.cloud.protect(machine.instance)

    step = Step(world, command="apply", plan=world.plan_file(retire()), cluster="c1").wait()

    assert (step.code, step.counts) == (1, ["false", "0", "12"])
    annotations = re.findall(r"^::error title=lastout::(.*)$", step.err, re.MULTILINE)
    assert len(annotations) == 10
    assert "termination protection" in annotations[1]
    assert "```mermaid" in step.summary
    assert all(machine.instance in step.summary for machine in machines)


@pytest.mark.parametrize(
    "inputs",
    [{"cluster": ""}, {"cluster": "c1; touch x"}, {"command": "remove"}, {"plan": "--aws-only"}, {"binary": "/none"}],
)
def test_a_bad_input_fails_with_its_outputs_set(world, inputs):
    step = Step(world, **{"command": "apply", "cluster": "c1"} | inputs).wait()
    assert (step.code, step.outputs["clean"], world.gateway.calls) == (2, "false", [])
    assert "::error title=lastout::" in step.said


def test_a_cancelled_job_reaches_the_binary(world):
    world.pod("kube-system/slow", world.machine(), stops_in=600)
    step = Step(world, command="apply", plan=world.plan_file(retire()), cluster="c1")
    step.until_it_says("stop kube-system/slow")
    step.process.send_signal(signal.SIGINT)

    assert (step.wait().code, step.counts) == (130, ["false", "0", "1"])
    assert "interrupted by SIGINT" in step.summary


def test_a_saved_plan_and_then_a_reap(world):
    world.create_cluster({"env": "ci", "team": "a b"})
    machine, saved = world.machine(), world.folder / "the review.json"
    quick = '# To save time.\r\ndefaults.settle = "500ms"\r\n\r\nstep.drain.max_grace = "5m"\r\n'

    review = Step(world, plan="terraform", set=quick, cluster="c1", saved=saved).wait()
    assert (review.code, machine.instance in review.summary) == (0, True)
    applied = Step(world, command="apply", saved=saved, cluster="c1", account="123456789012").wait()
    assert (applied.code, applied.counts, world.cloud.has_cluster("c1")) == (0, ["true", "1", "0"], True)

    world.orphan()
    reap = {"command": "reap", "set": quick, "tags": "env=ci\nteam=a b\n", "region": "eu-west-1,us-east-1"}
    listing = Step(world, **reap, **{"dry-run": "true", "max-clusters": "1"}).wait()
    assert (listing.code, listing.outputs["clean"], "c1" in listing.summary) == (0, "false", True)
    reaped = Step(world, **reap).wait()
    assert (reaped.code, reaped.counts, world.cloud.has_cluster("c1")) == (0, ["true", "1", "0"], False)
    assert [it["cluster"] for it in json.loads(Path(reaped.outputs["report"]).read_text())["reaped"]] == ["c1"]


TARGET = {"cluster": "c1", "region": "r", "account": "1"}
TARGET_FLAGS = ["--cluster=c1", "--account=1", "--region=r"]
COMMAND_LINES = [
    (TARGET, ["plan", *TARGET_FLAGS, "--", "full"]),
    (TARGET | {"command": "thaw"}, ["thaw", *TARGET_FLAGS]),
    (TARGET | {"command": "wake"}, ["wake", *TARGET_FLAGS]),
    ({"command": "wake", "timeout": f" {HOSTILE}\n"}, ["wake", f"--timeout={HOSTILE}"]),
    (TARGET | {"command": "scan", "region": "all"}, ["scan", "--account=1", "--all-regions"]),
    (TARGET | {"command": "validate", "set": "a=1"}, ["validate", "--set=a=1", "--", "full"]),
    ({"saved": HOSTILE, "plan": HOSTILE}, ["plan", f"--out={HOSTILE}", "--", HOSTILE]),
    ({"command": "apply", "saved": "-x", "set": " \r\n"}, ["apply", "--saved=-x"]),
    (
        {"command": "apply", "set": f"a = 1\r\n\r\n \t\n--aws-only\n{HOSTILE}"},
        ["apply", "--set=a = 1", "--set=--aws-only", f"--set={HOSTILE}", "--yes", "--", "full"],
    ),
    (
        {"command": "reap", "tags": f"a=b\r\n\nc={HOSTILE}\n", "older-than": "8h", "max-clusters": "3"},
        ["reap", "--tag=a=b", f"--tag=c={HOSTILE}", "--older-than=8h", "--max-clusters=3", "--yes", "--", "full"],
    ),
    (
        {"command": "reap", "plan": "orphans", "deleted": "true", "dry-run": "true", "region": "all"},
        ["reap", "--all-regions", "--deleted", "--", "orphans"],
    ),
    ({"command": "scan", "region": "a, b"}, ["scan", "--region=a,b"]),
    ({"command": "scan", "region": " a ,\r\n# not c, d\nb,\n"}, ["scan", "--region=a,b"]),
    ({"command": "scan", "region": "all\n"}, ["scan", "--all-regions"]),
    ({"set": '# why\n\n  a = "#1"  \n\t# b = 2\n'}, ["plan", '--set=a = "#1"', "--", "full"]),
    ({"command": "apply", "saved": "x\n", "set": "# nothing\n"}, ["apply", "--saved=x"]),
    ({"command": "reap", "tags": "# ours\n a=b \n"}, ["reap", "--tag=a=b", "--yes", "--", "full"]),
    (
        {"command": "plan\n", "plan": "ephemeral\n", "cluster": " c1\n", "account": "1 "},
        ["plan", "--cluster=c1", "--account=1", "--", "ephemeral"],
    ),
    ({"ignore-not-found": "true"}, ["plan", "--ignore-not-found", "--", "full"]),
    ({"command": "apply", "ignore-not-found": "true"}, ["apply", "--ignore-not-found", "--yes", "--", "full"]),
    ({"command": "verify", "ignore-not-found": "true"}, ["verify", "--ignore-not-found"]),
    ({"command": "destroy", "terraform-args": "# none\n"}, ["destroy", "--yes"]),
    (
        TARGET | {"command": "destroy", "dry-run": "true", "set": "a=1", "chdir": f"{HOSTILE}\n", "terraform": "tofu"},
        ["destroy", *TARGET_FLAGS, "--set=a=1", f"--chdir={HOSTILE}", "--terraform=tofu", "--dry-run"],
    ),
    (
        {"command": "destroy", "terraform-args": f" -var-file=a b.tfvars\r\n\n# why\n-var\nx={HOSTILE}\n"},
        ["destroy", "--yes", "--", "-var-file=a b.tfvars", "-var", f"x={HOSTILE}"],
    ),
]


@pytest.mark.parametrize(("inputs", "arguments"), COMMAND_LINES)
def test_inputs_become_arguments_and_stay_text(tmp_path, inputs, arguments):
    step = Rehearsal(tmp_path, **inputs)
    assert (step.code, step.recorded("lastout.arguments")) == (0, arguments)
    assert step.outputs == {"binary": str(tmp_path / "tools/lastout")}
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"command": "apply", "saved": "x", "set": "a=1"}, "applied as it was reviewed"),
        ({"command": "apply", "dry-run": "true"}, "dry-run is not an input of apply"),
        ({"command": "apply", "tags": "env=ci"}, "tags is not an input of apply"),
        ({"command": "apply", "older-than": "8h"}, "older-than is not an input of apply"),
        ({"command": "reap", "cluster": "c1"}, "cluster is not an input of reap"),
        ({"command": "reap", "saved": "x"}, "saved is not an input of reap"),
        ({"command": "thaw", "set": "a=1"}, "set is not an input of thaw"),
        ({"command": "apply", "timeout": "5m"}, "timeout is not an input of apply"),
        *(({"command": "reap", "dry-run": it}, "dry-run must be true or false") for it in ("", "True", "false\nx")),
        ({"command": "reap", "deleted": "yes"}, "deleted must be true or false"),
        ({"ignore-not-found": "yes"}, "ignore-not-found must be true or false"),
        ({"command": "reap", "ignore-not-found": "true"}, "ignore-not-found is not an input of reap"),
        *(({it: "x"}, f"{it} is not an input of plan") for it in ("chdir", "terraform", "terraform-args")),
        ({"command": "destroy", "plan": "ephemeral"}, "plan is not an input of destroy"),
        ({"command": "destroy", "saved": "x"}, "saved is not an input of destroy"),
        ({"command": "destroy", "ignore-not-found": "true"}, "ignore-not-found is not an input of destroy"),
        ({"command": "reap", "region": " , "}, "region names no region"),
        ({"command": "apply", "saved": " \n"}, "saved names no file"),
        ({"command": "plan\n::warning::x"}, "command must be"),
        ({"binary": "", "token": "a\nX-Other: b"}, "token must have no space"),
    ],
)
def test_an_input_that_does_not_fit_starts_nothing(tmp_path, inputs, cause):
    step = Rehearsal(tmp_path, **inputs)
    assert (step.code, step.recorded("lastout.arguments"), step.recorded("curl.arguments")) == (2, None, None)
    assert re.fullmatch(f"::error title=lastout::.*{cause}.*\n", step.said)
    assert (step.outputs.keys(), step.outputs["clean"]) == (ACTION["outputs"].keys(), "false")


def test_the_destroy_of_a_pull_request_deletes_volumes(tmp_path):
    workflow = yaml.safe_load((ROOT / "examples/workflows/pull-request.yml").read_text())
    (inputs,) = [it["with"] for it in workflow["jobs"]["cluster"]["steps"] if "/lastout@" in it.get("uses", "")]

    lines = [it for it in Rehearsal(tmp_path, **inputs).recorded("lastout.arguments") if it.startswith("--set=")]

    assert "(delete-volumes, after drain" in offline(tmp_path, "validate", "terraform", *lines).out


@pytest.mark.parametrize("token", ["", TOKEN])
@pytest.mark.parametrize("is_intact", [True, False])
def test_a_release_is_run_only_if_it_matches_its_checksum(tmp_path, releases, is_intact, token):
    releases.files[ARCHIVE] += b"" if is_intact else b"\0"
    step = Rehearsal(tmp_path, releases.site.url, command="validate", binary="", token=token)
    expected = (0, ["validate", "--", "full"], False) if is_intact else (1, None, True)
    assert (step.code, step.recorded("lastout.arguments"), "checksum" in step.said) == expected


def test_install_puts_it_on_the_path_and_runs_nothing(tmp_path, releases):
    step = Rehearsal(tmp_path, releases.site.url, command="install", binary="")
    binary = Path(step.outputs["binary"])
    assert (step.code, step.recorded("lastout.arguments"), binary.read_text()) == (0, None, recorder("lastout"))
    (folder,) = (step.runner / "path").read_text().splitlines()
    assert shutil.which("lastout", path=folder) == str(binary)


def test_the_token_reaches_the_api_and_nothing_else(tmp_path, releases):
    releases.is_private = True
    (tmp_path / ".curlrc").write_text("location-trusted\nverbose\n")

    step = Rehearsal(tmp_path, releases.site.url, {"github_token": "exported"}, binary="", token=TOKEN)

    assert (step.code, step.recorded("lastout.arguments"), len(releases.sent_to_store)) == (
        0,
        ["plan", "--", "full"],
        2,
    )
    assert "RUNNER_OS=Linux" in step.recorded("lastout.environment")
    assert TOKEN not in step.said + "".join(releases.sent_to_store)
    # Among these files are the command lines and environments of curl and lastout.
    assert [it for it in tmp_path.rglob("*") if it.is_file() and TOKEN.encode() in it.read_bytes()] == []


@pytest.mark.parametrize(
    ("token", "cause"),
    [("", "set token if the repository is private"), ("wrong", "the token can read a/b"), (TOKEN, "has no SHA256SUMS")],
)
def test_a_private_release_that_cannot_be_had_says_why(tmp_path, releases, token, cause):
    releases.is_private = True
    del releases.files["SHA256SUMS"]
    step = Rehearsal(tmp_path, releases.site.url, command="install", binary="", token=token)
    assert (step.code, cause in step.said, step.outputs["binary"]) == (1, True, "")
    assert not (step.runner / "path").exists()


def test_the_examples_and_the_manual_know_the_actions_inputs():
    workflows = [yaml.safe_load(it.read_text()) for it in (ROOT / "examples/workflows").glob("*.yml")]
    steps = [step for it in workflows for job in it["jobs"].values() for step in job["steps"]]
    used = {name for step in steps if "/lastout@" in step.get("uses", "") for name in step["with"]}
    assert {"saved", "tags"} <= used <= ACTION["inputs"].keys()
    manual = (ROOT / "docs/reference/github-action.md").read_text()
    assert [name for name in [*ACTION["inputs"], *ACTION["outputs"]] if f"- `{name}`" not in manual] == []
