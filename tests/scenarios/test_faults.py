"""Faults on the real wire do not keep a run from ending clean. The simulator tries far more of them."""

import sys
import time

import pytest

from lab.mischief import Mischief
from lab.ordeal import END_STATE, PLAN, Ordeal
from lab.plumbing import until
from lab.runs import bare, retire


@pytest.mark.parametrize("seed", [0, 1])
def test_faults_that_pass(world, seed):
    ordeal, mischief = Ordeal(world), Mischief(world, seed)

    run = world.apply(PLAN)

    assert run.code == 0, f"seed {seed}: {[fault.__name__ for fault in mischief.faults]}"
    assert ordeal.end_state() == END_STATE
    assert mischief.struck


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
