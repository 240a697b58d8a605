"""Formats, the journal, and text from outside that must stay text."""

import json
import re
import subprocess

import pytest

from lab.runs import retire

HOSTILE = 'a\n::error::x ##[error]y \x9b2J | <script>"] \u202e'


def test_the_shipped_full_plan_as_a_user_runs_it(world):
    machine = world.machine()
    world.pod("kube-system/slow", machine, stops_in=12)

    run = world.run("apply", "full", "--cluster", "c1", "--yes")

    assert run.code == 0
    assert f"drain: {machine.instance}: waiting for kube-system/slow to stop" in run.err
    assert (
        run.out.splitlines()[-1]
        == "Clean: removed 1 instance, 1 EC2NodeClass, 1 NodePool, 1 cluster; changed 1 NodePool."
    )
    assert "\x1b" not in run.said


def test_graphs_show_every_step_and_edge(world):
    world.machine()
    plan = world.plan_file(retire())
    dot, mermaid = (world.run("plan", plan, "--cluster=c1", f"--format={it}").out for it in ("dot", "mermaid"))

    assert dot.startswith("digraph plan {")
    assert 's1 [label="drain-nodes\\n1 instance"]' in dot
    assert (
        re.findall(r"s(\d) -> s(\d)", dot)
        == re.findall(r"s(\d) --> s(\d)", mermaid)
        == [("0", "1"), ("1", "2"), ("2", "3")]
    )
    assert world.run("apply", plan, "--cluster=c1", "--yes", "--format=dot").code == 2


@pytest.mark.parametrize("form", ["text", "json", "markdown"])
def test_tags_and_messages_stay_text(world, form):
    stranger = world.bystander({"kubernetes.io/cluster/c1": HOSTILE})
    world.orphan()
    world.fail_aws("ec2:TerminateInstances", "OperationNotPermitted", message=HOSTILE)
    files = {name: world.folder / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "events")}
    flags = ["--cluster=c1", "--yes", f"--format={form}", "--events", files["events"], "-vv"]

    run = world.run(
        "apply", world.plan_file(retire()), *flags, env=files | {"GITHUB_ACTIONS": "true", "RUNNER_TEMP": world.folder}
    )

    assert run.code == 1
    for text in [run.out, run.err, *(file.read_text() for file in files.values())]:
        own = r"error title=lastout::|group::(\[\d/4\] [\w-]+|finish)$|endgroup::$"
        assert not re.search(rf"[\x1b\x9b\u202e]|##\[|^\s*::(?!{own})", text, re.MULTILINE)
    assert "\\<script\\>" in files["GITHUB_STEP_SUMMARY"].read_text()
    assert "<script>" not in files["GITHUB_STEP_SUMMARY"].read_text()
    if form == "json":
        assert HOSTILE in run.items("kept")[stranger]


def test_no_credential_is_printed_at_any_log_level(world):
    world.machine()
    world.helm_install("karpenter/karpenter")
    events, secrets = world.folder / "events", {"AWS_SESSION_TOKEN": "a-session-token"}

    run = world.apply("full", "--events", events, env=secrets | {"RUST_LOG": "trace"})

    assert run.code == 0
    assert "DEBUG" in run.err
    for secret in (world.key, world.secret, "a-session-token", "k8s-aws-v1", "Signature"):
        assert secret not in run.said + events.read_text()


def test_the_journal_has_every_write_before_it_is_sent_and_after(world):
    world.pod("app/web", world.machine())
    journal, on_file = world.folder / "events.jsonl", []
    journal.write_text('{"event": "from an earlier run"}\n')

    def look_at_the_journal(_, forward):
        on_file.append(json.loads(journal.read_text().splitlines()[-1]))
        return forward()

    world.on_aws("ec2:TerminateInstances", look_at_the_journal)
    run = world.apply("full", "--events", journal)

    assert (on_file[0]["event"], on_file[0]["call"]) == (
        "write_started",
        f"ec2:TerminateInstances {world.machines[0].instance}",
    )
    events = [json.loads(line)["event"] for line in journal.read_text().splitlines()]
    assert events[0] == "from an earlier run"
    assert events.count("write_started") == events.count("write_ended") == len(run.writes())
    assert world.apply("full", "--events", world.folder / "no/such/folder").code == 2


def test_an_error_is_a_json_document_too(world):
    run = world.run("validate", world.plan_file(retire(drain_nodes="timout = 3")), "--format=json")
    assert (run.code, run.report["exit_code"], run.report["clean"]) == (2, 2, False)
    assert [it["code"] for it in run.report["error"]["related"]] == ["lastout::plan::unknown_key"]


def test_a_closed_pipe_or_a_full_disk_does_not_stop_a_teardown(world):
    world.machine()
    run = world.start_apply(retire(), "--events=/dev/full", "-v", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    run.process.stdout.close()
    run.process.stderr.close()
    assert run.wait().code == 0

    with open("/dev/full", "w") as full:
        unwritten = world.run("validate", "full", stdout=full)
    assert (unwritten.code, "cannot write the result" in unwritten.err) == (1, True)
