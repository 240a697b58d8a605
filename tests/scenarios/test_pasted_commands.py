"""A command that lastout prints in a terminal works when it is pasted into a shell with no region set."""

import json
import re

from lab.aws_cli import AwsCli
from lab.karpenter import is_frozen
from lab.manual import paste
from lab.operators import install_operator
from lab.plumbing import Server, until
from lab.runs import steps
from lab.screens import commands, printed, prose, shown
from lab.terminal import Terminal


def lastout(world, command):
    run = paste(world, command, types="c1").wait()
    assert run.code == 0, f"{command}\n{run.said}"
    return run


def settings(text, key):
    return sorted(set(re.findall(rf"--set '[\w.-]+\.{key}=[^'\n]*'", text)))


def test_the_aws_command_beside_each_kept_thing_removes_it(world):
    aws, remains = AwsCli(world), world.remains
    kept = [remains.csi_volume(), remains.snapshot(), *remains.log_groups(), remains.oidc_provider(), remains.stack()]
    kept.append(world.volume("app/ledger", "Retain", tags=remains.csi_tags()))

    said = shown(world, "apply", world.plan_file("full"), "--cluster=c1", "--yes")

    assert all(map(world.cloud.exists, kept))
    for command in commands(said, "aws "):
        aws.paste(command)
    until(lambda: not any(map(world.cloud.exists, kept)), "all of it to go", seconds=10)


def test_what_the_plan_terraform_keeps_goes_by_its_commands_once_the_cluster_is_gone(world):
    remains = world.remains
    kept = [remains.csi_volume(), remains.snapshot(), *remains.log_groups()]
    kept.append(world.volume("app/data", tags=remains.csi_tags()))
    remains.twins(remains.csi_volume, remains.snapshot, remains.log_groups)

    said = shown(world, "plan", "terraform", "--cluster=c1")
    world.delete_cluster()

    assert "kept: only until Terraform or anybody deletes its claim or namespace" in prose(said)
    advised = commands(said, "lastout ")
    assert {it.partition(" --set ")[0] for it in advised} == {f"lastout apply orphans --cluster {world.arn}"}
    assert all(map(world.cloud.exists, kept))
    assert [run.wait().code for run in [paste(world, it, types="c1") for it in advised]] == [0, 0, 0]
    assert list(filter(world.cloud.exists, kept)) == []


def test_the_command_beside_each_blocker_lifts_it(world, monkeypatch):
    aws, preview = AwsCli(world), ("plan", "full", "--cluster=c1")
    world.cloud.protect(world.machine().instance)
    world.cloud.protect_from_stop(world.machine().instance)
    world.remains.endpoint_service(world.leftovers.balancer("network", "app/web", with_object=False).id)
    world.cluster.is_protected = True

    def update(call, _):
        world.cloud.clusters[call.params["cluster"]].is_protected = json.loads(call.body)["deletionProtection"]
        return call.ok()

    monkeypatch.setattr(world.gateway.rules, "UpdateClusterConfig", update, raising=False)

    (unprotect,) = commands(shown(world, *preview, code=3), "aws ")
    aws.paste(unprotect)
    said = shown(world, *preview)
    lifts = commands(said, "aws ")
    for command in lifts:
        aws.paste(command)

    assert (len(lifts), world.plan("full").items("blocked")) == (3, {})


def test_after_a_refused_termination_the_command_and_the_rerun_finish_the_teardown(world):
    aws = AwsCli(world)
    world.cloud.protect(world.machine().instance)
    world.cloud.protect_from_stop(world.machine().instance)

    said = shown(world, "apply", world.plan_file("full"), "--cluster=c1", "--yes", code=1)

    lifts, (rerun,) = commands(said, "aws ec2 modify-instance-attribute "), commands(said, "lastout apply ")
    for command in lifts:
        aws.paste(command)
    lastout(world, rerun)
    assert (len(lifts), world.cloud.has_cluster("c1")) == (2, False)


def test_the_command_beside_a_file_system_or_an_access_point_deletes_just_that(world, monkeypatch):
    aws, asked = AwsCli(world), []
    server = Server(lambda it: asked.append(it.path + it.body.decode()) or (200, {}, b"{}"))
    world.closers.append(server.close)
    system, point, volume = (f"{it}-0123456789abcdef0" for it in ("fs", "fsap", "fsvol"))
    world.volume("app/files", "Retain", driver="efs.csi.aws.com", handle=f"{system}::{point}")
    world.volume("app/scratch", "Retain", driver="fsx.csi.aws.com", handle=system)
    world.volume("app/home", "Retain", driver="fsx.openzfs.csi.aws.com", handle=volume)
    said = shown(world, "plan", "full", "--cluster=c1")

    # The lab has neither service, so the commands go to a server that only listens.
    with monkeypatch.context() as patch:
        patch.setattr(world.gateway, "url", server.url)
        for command in commands(said, "aws "):
            aws.paste(command)

    assert sorted(re.findall(r"fs\w*-\w+", it) for it in asked) == [[system], [point], [volume]]


def test_the_rerun_of_a_cluster_that_reap_has_failed_on_works(world):
    world.create_cluster({"env": "ci"})
    world.cloud.protect(world.machine().instance)

    said = shown(world, "reap", world.plan_file("full"), "--tag=env=ci", "--yes", code=1)

    (lift,), (rerun,) = commands(said, "aws ec2 modify-instance-attribute "), commands(said, "lastout apply ")
    AwsCli(world).paste(lift)
    lastout(world, rerun)
    assert not world.cloud.has_cluster("c1")


def test_the_command_for_a_failed_and_protected_cluster_deletes_it(world):
    world.cluster.status, world.cluster.is_protected = "FAILED", True
    (delete,) = commands(shown(world, "plan", "full", "--cluster=c1", code=3), "aws ")
    # EKS does not enforce it on a failed cluster.
    world.cluster.is_protected = False

    AwsCli(world).paste(delete)

    assert world.cluster.status == "DELETING"


def test_the_setting_that_a_refusal_advises_lifts_it(world):
    install_operator(world, "app/rds", world.machine(), "DBInstance", "app/orders")

    choices = settings(shown(world, "plan", "terraform", "--cluster=c1", code=3), "outside")

    assert len(choices) == 2
    for choice in choices:
        lastout(world, f"lastout plan terraform --cluster=c1 --region=eu-west-1 {choice}")


def test_the_rerun_gets_past_each_obstacle_with_the_advised_setting(world):
    world.kube.create("Widget", "app/held", meta={"finalizers": ["example.com/hold"]}, spec={})
    world.dead_webhook("dead.example.com", ["nodepools"])
    widgets = 'kinds = ["widgets.example.com"]\nforce_after = "500ms"\ntimeout = "3s"'
    plan = world.plan_file(steps("delete-resources", "drain-nodes", "terminate-orphans", delete_resources=widgets))

    first = Terminal(world, "apply", plan, "--cluster=c1", "--yes")

    assert first.wait() == 1
    (rerun,), (webhook,) = commands(printed(first), "lastout apply "), settings(printed(first), "remove_dead_webhooks")
    assert "remain outside the cluster" not in prose(printed(first))
    # The line that stays from the progress has the advice too.
    progress = prose("\n".join(first.lines())).partition("freeze: failed")[0]
    assert webhook in progress
    second = paste(world, f"{rerun} {webhook}", types="").wait()
    (rerun,), (finalizer,) = commands(second.out, "lastout apply "), settings(second.out, "force_finalizers")
    lastout(world, f"{rerun} {finalizer}")
    assert world.kube.names("Widget") == world.kube.names("ValidatingWebhookConfiguration") == []


def test_a_failed_sleep_ends_with_a_wake_that_works(world):
    machine = world.machine()
    world.cloud.protect(machine.instance)

    said = shown(world, "apply", world.plan_file("sleep"), "--cluster=c1", "--yes", code=1)

    (wake,) = commands(said, "lastout wake ")
    assert (f"To wake it: {wake}" in prose(said), is_frozen(world.kube.get("NodePool", "default"))) == (True, True)
    lastout(world, wake)
    assert not is_frozen(world.kube.get("NodePool", "default"))


def test_the_preview_that_init_suggests_works(world):
    said = shown(world, "init", world.folder / "the team's.toml", "--cluster=c1", "--region=eu-west-1")

    (preview,) = commands(said, "lastout ")

    assert "for cluster c1" in lastout(world, preview).out
