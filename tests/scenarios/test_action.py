"""The GitHub Action's own step, run as the runner runs it."""

import hashlib
import io
import json
import os
import re
import signal
import tarfile
import tomllib
from pathlib import Path

import pytest
import yaml

from lab.plumbing import Server
from lab.runs import BINARY, ROOT, Run, retire

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]


class Step(Run):
    def __init__(self, world, server="http://127.0.0.1:1", **given):
        (step,) = ACTION["runs"]["steps"]
        inputs = {name: it.get("default", "") for name, it in ACTION["inputs"].items()} | {"binary": BINARY} | given
        context = {f"inputs.{name}": value for name, value in inputs.items()} | {"github.action_repository": "a/b"}
        env = {name: context[re.match(r"\$\{\{ (\S+)", value)[1]] for name, value in step["env"].items()}
        self.runner = world.folder / f"runner-{next(world.numbers)}"
        self.runner.mkdir()
        (self.runner / "step.sh").write_text(step["run"])
        env |= {
            "PATH": os.defpath,
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": ROOT,
            "GITHUB_SERVER_URL": server,
            "GITHUB_OUTPUT": self.runner / "output",
            "GITHUB_STEP_SUMMARY": self.runner / "summary",
            "RUNNER_TEMP": self.runner,
            "RUNNER_OS": "Linux",
            "RUNNER_ARCH": "X64",
        }
        world.await_pods()
        shell = ["bash", "--noprofile", "--norc", "-e", "-o", "pipefail", self.runner / "step.sh"]
        super().__init__(world, shell, command=inputs["command"], env=env)

    @property
    def outputs(self):
        outputs = dict(line.split("=", 1) for line in (self.runner / "output").read_text().splitlines())
        assert outputs.keys() == ACTION["outputs"].keys()
        return outputs

    @property
    def counts(self):
        return [self.outputs[name] for name in ("clean", "terminated", "remaining")]

    @property
    def summary(self):
        return (self.runner / "summary").read_text()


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

    scan = Step(world, command="scan", region="eu-west-1,us-east-1").wait()
    assert (scan.code, scan.counts) == (0, ["true", "0", "0"])


def test_a_failure_has_outputs_annotations_and_a_summary(world):
    machines = [world.machine() for _ in range(12)]
    for machine in machines:
        world.cloud.protect(machine.instance)

    step = Step(world, command="apply", plan=world.plan_file(retire()), cluster="c1").wait()

    assert (step.code, step.counts) == (1, ["false", "0", "12"])
    annotations = re.findall(r"^::error title=lastout::(.*)$", step.err, re.MULTILINE)
    assert len(annotations) == 10
    assert "disableApiTermination" in annotations[1]
    assert "```mermaid" in step.summary
    assert all(machine.instance in step.summary for machine in machines)


@pytest.mark.parametrize(
    "inputs",
    [{"cluster": ""}, {"cluster": "c1; touch x"}, {"command": "destroy"}, {"plan": "--aws-only"}, {"binary": "/none"}],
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


@pytest.mark.parametrize("is_intact", [True, False])
def test_a_release_is_run_only_if_it_matches_its_checksum(world, is_intact):
    packed, script = io.BytesIO(), f'#!/bin/sh\nexec "{BINARY}" "$@"\n'.encode()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        entry = tarfile.TarInfo("lastout")
        entry.size, entry.mode = len(script), 0o755
        archive.addfile(entry, io.BytesIO(script))
    name, digest = "lastout-x86_64-unknown-linux-musl.tar.gz", hashlib.sha256(packed.getvalue() if is_intact else b"")
    files = {name: packed.getvalue(), "SHA256SUMS": f"{digest.hexdigest()}  {name}\n".encode()}
    server = Server(lambda request: (200, {}, files[request.path.removeprefix(f"/a/b/releases/download/v{VERSION}/")]))
    world.closers.append(server.close)

    step = Step(world, server.url, command="validate", binary="").wait()

    assert (step.code, "valid teardown plan" in step.out, "checksum" in step.out) == (
        1 - is_intact,
        is_intact,
        not is_intact,
    )
