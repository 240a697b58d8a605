"""Faults that pass do not keep a run from ending clean. One that lasts ends it with exit 1 and the cause.

Each case's name ends in its seed: `LAB_EXHAUSTIVE=1 tests/run -k "faults_that_pass and 17"` runs it again.
"""

import json
import random
import sys
import time

import pytest

from lab.gateway import Call
from lab.mischief import Mischief
from lab.ordeal import END_STATE, PLAN, WRITES, Ordeal
from lab.plumbing import sample, until
from lab.proxy import status
from lab.runs import bare, retire

EVERY_WRITE = [write for writes in WRITES.values() for write in writes]


@pytest.mark.parametrize("seed", sample(range(160), 4))
def test_faults_that_pass(world, seed):
    ordeal, mischief = Ordeal(world), Mischief(world, seed)

    run = world.apply(PLAN)

    assert run.code == 0, f"seed {seed}: {[fault.__name__ for fault in mischief.faults]}"
    assert ordeal.end_state() == END_STATE
    assert mischief.struck


@pytest.mark.parametrize("seed", sample(range(160, 200), 2))
def test_a_fault_that_lasts(world, seed):
    """From a random write on: that write fails, a whole API does, or the cluster is replaced by a namesake."""
    chance, ordeal = random.Random(seed), Ordeal(world)
    # The last write has nothing after it, and the tagging of interfaces is allowed to fail.
    start = chance.choice([write for write in EVERY_WRITE[:-1] if write != "ec2:CreateTags"])
    kind = chance.choice(["refusal", "aws", "namesake"] + ["kubernetes"] * (EVERY_WRITE.index(start) < 30))
    has_begun = []

    def begin(name, forward):
        if name == start and kind == "refusal":
            return status(403, "Forbidden", "the cause") if " " in name.partition(":")[0] else refusal(name)
        if name == start and not has_begun:
            has_begun.append(True)
            if kind == "namesake":
                world.cluster.created += 1
            elif kind == "aws":
                world.fail_aws(".*", "ServiceUnavailable", 503, message="the cause")
            else:
                world.on_kube("", lambda *_: status(503, "ServiceUnavailable", "the cause"))
        return forward()

    ordeal.on_write(begin)
    run = world.apply(PLAN.replace('"120s"', '"25s"'))

    assert run.code == 1, f"seed {seed}: {kind} at {start}"
    assert ("a new cluster named c1" if kind == "namesake" else "the cause") in run.out
    assert world.cloud.has_cluster("c1")


def refusal(name):
    return Call(name.partition(":")[0], "", {}, "", "").error("AccessDenied", "the cause", 403)


def test_a_restart_of_the_api_server(world):
    world.pod("kube-system/slow", world.machine(), stops_in=600, terminationGracePeriodSeconds=10)
    run = world.start_apply(bare(head='[defaults]\nretries = 100\ntimeout = "140s"'))
    until(lambda: world.kubelets.stopping, "the pod to be asked to stop")
    with world.paused():
        world.plane.stop_api_server()
        run.until_it_says("will retry")
        world.plane.resume_api_server()

    assert run.wait().code == 0


def test_a_credential_plugins_short_lived_tokens_are_renewed(world):
    world.pod("kube-system/slow", world.machine(), stops_in=14)
    world.plane.accepts_token = lambda token: time.time() < float(token.removeprefix("until-"))
    script = """
import datetime, json, time
end = time.time() + 6
at = datetime.datetime.fromtimestamp(end, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
status = {"token": f"until-{end}", "expirationTimestamp": at}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-Sc", script]}
    config = world.plane.kubeconfig("plugin", user={"exec": plugin | {"interactiveMode": "Never"}})

    assert world.apply(retire(), "--kubeconfig", config).code == 0


def test_an_aws_session_that_expires_stops_the_run_at_once_and_a_rerun_finishes(world):
    with world.midway(bare()) as run:
        expiry = world.fail_aws("ec2:.*", "RequestExpired")
        run.wait()

    assert (run.code, expiry.hits) == (1, 1)
    assert "credentials have expired" in json.dumps(run.report)
    expiry.lift()
    assert world.apply(bare()).code == 0


def test_heavy_throttling_of_three_hundred_instances(world):
    """Half of all calls are throttled, and from the first termination on, every call for 20 s."""
    for at in range(300):
        world.orphan(zone=at % 2)
    world.delete_cluster()
    chance, storm = random.Random(0), []

    def throttle(call, forward):
        storm.extend([time.time() + 20] if call.action == "TerminateInstances" and not storm else [])
        is_throttled = chance.random() < 0.5 or (storm and time.time() < storm[0])
        return call.error("RequestLimitExceeded", status=503) if is_throttled else forward()

    world.on_aws("ec2:(DescribeInstances|TerminateInstances)", throttle)
    run = world.apply(retire(head='[defaults]\ntimeout = "140s"\nbackoff = "250ms"'))

    assert (run.code, run.report["totals"]["terminated"]) == (0, 300)
    assert {len(call.values("InstanceId")) for call in world.aws_calls("ec2:TerminateInstances")} == {300}
    assert len(world.gateway.calls) < 200
    assert "will retry: ec2:TerminateInstances: RequestLimitExceeded" in run.said
