"""`action = "run"`: real programs, their environment, their output and their end."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest
import yaml

from lab.plumbing import stamp, until
from lab.runs import offline

ROLE = "arn:aws:iam::123456789012:role/teardown"
PATH = {"PATH": os.environ["PATH"]}
NO_SHELL = ["a b", "$HOME", "; touch x", "*", ""]

# Keeps what it was given in the file that its first argument names.
WITNESS = """
import json, os, pathlib, stat, subprocess, sys
config = pathlib.Path(os.environ["KUBECONFIG"])
seen = {"arguments": sys.argv[2:], "env": dict(os.environ), "config": config.read_text(), "stdin": sys.stdin.read()}
seen["modes"] = [stat.S_IMODE(it.stat().st_mode) for it in config.parent.iterdir()]
if "tokenFile" in seen["config"]:
    seen["releases"] = subprocess.check_output(["helm", "list", "--all-namespaces", "--short"], text=True).split()
pathlib.Path(sys.argv[1]).write_text(json.dumps(seen))
"""
PATIENT = """
import json, os, pathlib, subprocess, sys, time
token = pathlib.Path(json.loads(pathlib.Path(os.environ["KUBECONFIG"]).read_text())["users"][0]["user"]["tokenFile"])
first = token.read_text()
while token.read_text() == first:
    time.sleep(0.2)
subprocess.run(["helm", "list", "--all-namespaces", "--short"], stdout=open(sys.argv[1], "w"), check=True)
"""
NOISY = r"""
import os
os.write(1, b"\x1b[2J\x1b]0;title\x07red \xc2\x9b \xe2\x80\xae\n::error::forged\r::warning::too\n ##[error]x\n")
os.write(2, b"::endgroup::\n<script> not \xff\xfe UTF-8\n")
os.write(1, b"x" * 2_000_000 + b"\n")
os.write(1, b"".join(b"line %d\n" % at for at in range(300)))
os.write(1, b"the bucket is full <script>\x1b[0m")
os._exit(7)
"""
# Its child ignores SIGTERM. The bounded sleep lets both end even if lastout fails to end them.
STUBBORN = """
(trap '' TERM INT; exec sleep 200) &
echo "$$ $! $KUBECONFIG" >"$0.part" && mv "$0.part" "$0"
echo waiting for the snap''shot
wait
"""


def step(name, command, **keys):
    keys = {"action": "run", "command": command} | keys
    return f"[step.{name}]\n" + "".join(f"{key} = {json.dumps(it, default=str)}\n" for key, it in keys.items())


def extending(plan, *steps):
    return f'version = 1\nextends = "{plan}"\n' + "".join(steps)


def cause(run, name):
    """All that the JSON report says about why that step failed."""
    (found,) = [it for it in run.report["steps"] if it["name"] == name]
    return "; ".join([found["cause"], *(it["reason"] for it in found["items"])])


def is_running(pid):
    try:
        return "State:\tZ" not in Path("/proc", pid, "status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_a_program_gets_the_cluster_and_the_identity_of_the_run(world):
    world.machine()
    world.helm_install("karpenter/karpenter")
    first, last, checked = (world.folder / name for name in ("first", "last", "checked"))
    check = ["sh", "-c", 'echo >>"$0"; test -e "$1"', checked, first]
    plan = extending(
        "full",
        step("backup", [sys.executable, "-c", WITNESS, first, *NO_SHELL], check=check, before=["balancers"]),
        step("notify", [sys.executable, "-c", WITNESS, last], after=["cluster"]),
    )

    preview = world.run("plan", world.plan_file(plan), "--cluster=c1", env=PATH)
    assert (preview.code, "'; touch x'" in preview.out) == (0, True)
    assert not any(it.exists() for it in (first, last, checked))

    elsewhere = {"KUBECONFIG": world.folder / "another", "LASTOUT_REGION": None, "AWS_REGION": "us-east-1", "MINE": "1"}
    run = world.apply(plan, f"--role-arn={ROLE}", "--region=eu-west-1", "-vv", env=PATH | elsewhere)

    assert (run.code, world.cloud.has_cluster("c1")) == (0, False)
    before, after = json.loads(first.read_text()), json.loads(last.read_text())
    assert (before["arguments"], before["stdin"], before["releases"]) == (NO_SHELL, "", ["karpenter"])
    assert checked.read_text() == "\n\n"
    given = {"LASTOUT_CLUSTER": "c1", "LASTOUT_REGION": "eu-west-1", "AWS_REGION": "eu-west-1", "MINE": "1"}
    for env in (before["env"], after["env"]):
        assert given.items() <= env.items()
        assert env["AWS_ACCESS_KEY_ID"] != world.key
        assert env["AWS_SECRET_ACCESS_KEY"] == world.secret_of(env["AWS_ACCESS_KEY_ID"])
        assert env["AWS_SESSION_TOKEN"] not in run.said
        assert not Path(env["KUBECONFIG"]).parent.exists()
    (user,) = yaml.safe_load(before["config"])["users"]
    assert (list(user["user"]), set(before["modes"])) == (["tokenFile"], {0o600})
    assert not Path(user["user"]["tokenFile"]).exists()
    (nowhere,) = yaml.safe_load(after["config"])["clusters"]
    assert nowhere["cluster"]["server"].startswith("https://127.0.0.1:0/")


def test_the_token_is_renewed_while_the_program_runs(world):
    def short_lived(_, forward):
        status, headers, body = forward()
        return status, headers, re.sub(rb"(?<=<Expiration>)[^<]*", stamp(-70).encode(), body)

    # A token is renewed a minute before its credentials expire, if not sooner.
    world.on_aws("sts:AssumeRole", short_lived)
    world.helm_install("karpenter/karpenter")
    releases = world.folder / "releases"
    patient = step("patient", [sys.executable, "-c", PATIENT, releases], timeout="2m", retries=0)

    run = world.apply(f"version = 1\n{patient}", f"--role-arn={ROLE}", env=PATH)

    assert (run.code, releases.read_text()) == (0, "karpenter\n")


def test_output_stays_text_and_its_last_lines_explain_the_failure(world):
    world.spare(world.machine())
    # In a file, so that the preview of the command cannot pass for its output.
    script = world.folder / "noisy.py"
    script.write_text(NOISY)
    plan = world.plan_file(extending("full", step("backup", [sys.executable, script], before=["balancers"], retries=0)))

    for form in ("text", "json", "markdown"):
        summary = world.folder / f"summary-{form}"
        env = {"GITHUB_ACTIONS": "true", "RUNNER_TEMP": world.folder, "GITHUB_STEP_SUMMARY": summary}
        run = world.run("apply", plan, "--cluster=c1", "--yes", f"--format={form}", env=env)

        assert run.code == 1
        for text in (run.out, run.err, summary.read_text()):
            ours = r"error title=lastout::|group::|endgroup::$"
            assert not re.search(rf"[\x07\x1b\x9b\u202e]|##\[|^\s*::(?!{ours})", text, re.MULTILINE)
            assert max(map(len, text.splitlines())) < 20_000
            assert "the bucket is full" in text
        assert len(re.findall("^::group::", run.err, re.MULTILINE)) == run.err.splitlines().count("::endgroup::")
        assert all(it in run.err for it in ("forged", "UTF-8", "line 0\n", "line 299\n"))
        assert ("line 100" in run.out, len(run.out) < 50_000) == (False, True)
        assert "<script>" not in summary.read_text()
        if form == "json":
            assert re.search(r"\b7\b.*line 299.*the bucket is full", cause(run, "backup"), re.DOTALL)
            assert run.outcome("balancers") == "blocked"


def test_retries_checks_and_a_missing_program(world):
    tries = {name: world.folder / name for name in ("flaky", "hopeless", "unconfirmed")}
    third_time_lucky = ["sh", "-c", 'echo >>"$0"; test "$(wc -l <"$0")" -ge 3']
    (world.folder / "plain").write_text("#!/bin/sh\n")
    plan = extending(
        "terraform",
        step("flaky", [*third_time_lucky, tries["flaky"]], retries=2),
        step("hopeless", [*third_time_lucky, tries["hopeless"]], retries=1),
        step("unconfirmed", ["sh", "-c", 'echo >>"$0"', tries["unconfirmed"]], check=["false"], retries=0),
        step("done-before", ["touch", world.folder / "again"], check=["true"]),
        step("missing", ["no-such-program"], before=["balancers"]),
        step("unexecutable", [world.folder / "plain"]),
    )

    run = world.apply(plan, env=PATH)

    assert (run.code, run.outcome("flaky"), run.outcome("balancers")) == (1, "done", "blocked")
    assert {run.outcome(it) for it in ("hopeless", "unconfirmed", "missing", "unexecutable")} == {"failed"}
    assert [len(it.read_text()) for it in tries.values()] == [3, 2, 1]
    assert (run.outcome("done-before"), (world.folder / "again").exists()) == ("done", False)
    assert "check" in cause(run, "unconfirmed")
    assert ("no-such-program" in cause(run, "missing"), "tried" in cause(run, "missing")) == (True, False)


def test_a_timeout_or_a_signal_ends_the_whole_process_group(world):
    for ending, code in [(None, 1), (signal.SIGTERM, 143), (signal.SIGINT, 130)]:
        record = world.folder / f"record-{code}"
        backup = step("backup", ["sh", "-c", STUBBORN, record], before=["balancers"], timeout="2m" if ending else "3s")
        run = world.start_apply(extending("full", backup), env=PATH)
        *pids, config = until(lambda record=record: record.exists() and record.read_text(), "the program").split()
        if ending:
            assert all(map(is_running, pids))
            run.process.send_signal(ending)

        assert run.wait().code == code
        until(lambda pids=pids: not any(map(is_running, pids)), "the program and its child to end", 20)
        assert not Path(config).parent.exists()
        if not ending:
            assert re.search("timed out.*waiting for the snapshot", cause(run, "backup"), re.DOTALL)


def test_validate_shows_the_command_as_text_and_runs_nothing(tmp_path):
    plan = extending(
        "full", step("backup", ["/bin/sh", "-c", ">ran\n::error::\x1b[2J"], check=["/bin/sh", "-c", ">ran"])
    )
    (tmp_path / "plan.toml").write_text(plan)
    for form in ("text", "json", "markdown"):
        done = offline(tmp_path, "validate", "plan.toml", f"--format={form}")
        assert (done.code, "/bin/sh" in done.out.replace("\\", ""), done.calls) == (0, True, 0), done.out + done.err
        assert not re.search(r"\x1b|^\s*::", done.out, re.MULTILINE)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "keys", [{"command": []}, {"command": "velero backup"}, {"command": [""]}, {"command": ["a\0"]}, {"check": []}]
)
def test_a_command_must_be_a_list_that_names_a_program(tmp_path, keys):
    (tmp_path / "plan.toml").write_text(extending("full", step("backup", **{"command": ["true"]} | keys)))
    done = offline(tmp_path, "validate", "plan.toml")
    assert (done.code, "lastout::plan::bad_value" in done.err) == (2, True), done.err
