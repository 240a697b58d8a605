"""What a person in a hurry has to see in a terminal, and what must not mislead them."""

import re

from test_terminal import until_shown

from lab.dns import Zone, install_external_dns
from lab.karpenter import is_frozen
from lab.manual import paste
from lab.runs import steps, with_also
from lab.screens import commands, printed, prose, shown
from lab.terminal import COLUMNS, Terminal
from lab.watching import set_condition

OUTLIVE = "its records will outlive the cluster"


def overflowing(text):
    """The lines that the terminal has to break, and that are more than one command or id."""
    long = [it for it in text.splitlines() if len(it) > COLUMNS]
    return [it for it in long if not re.fullmatch(r" *(\(?`[^`]+`\S*|(To [^:]+: )?lastout .*|\S+)", it)]


def test_data_loss_and_blockers_stand_just_above_the_prompt_and_no_kind_of_note_is_folded_away(world):
    machines = [world.machine() for _ in range(3)]
    volume = world.stateful("app/db", machines[0])
    world.cloud.protect(machines[1].instance)
    for at in range(12):
        world.kube.create("Widget", f"app/held-{at}", meta={"finalizers": ["example.com/hold"]}, spec={})
    Zone(world).publish("web", world.leftovers.balancer("network", "app/web"))
    install_external_dns(world, world.base, "--policy=upsert-only", "--txt-owner-id=c1")
    widgets = 'action = "delete-resources"\nkinds = ["widgets.example.com"]\nbefore = ["workloads"]'
    plan = world.plan_file(f'version = 1\nextends = "ephemeral"\n[step.widgets]\n{widgets}\n')

    terminal = Terminal(world, "apply", plan, "--cluster=c1")
    lines = until_shown(terminal, r"Type the cluster's name.*:$")
    terminal.type("no")

    assert (terminal.wait(), terminal.run.writes(), overflowing(printed(terminal))) == (3, [], [])
    nearest = prose("\n".join(terminal.lines(is_masked=False)[: len(lines)][-14:]))
    assert f"destroys the data of 1 volume: {volume}" in nearest
    assert f"{machines[1].instance} is blocked: it has termination protection" in nearest
    assert re.search(r"This keeps 1 DNS record, which only this run could remove \(--set .*dns-records", nearest)
    assert [it for it in ("(and 11 more like this)", OUTLIVE) if it not in prose(printed(terminal))] == []
    removing = shown(world, "plan", world.plan_file(with_also("ephemeral", "dns-records")), "--cluster=c1")
    assert ("dns/" in removing, OUTLIVE in prose(removing)) == (True, False)


def test_a_thaw_is_not_said_to_keep_a_cluster_whose_workloads_are_gone(world):
    machine = world.machine()
    world.deployment("app/web", machine)
    world.cloud.protect(machine.instance)

    terminal = Terminal(world, "apply", world.plan_file("full"), "--cluster=c1", "--yes")

    assert terminal.wait() == 1
    said = printed(terminal)
    (thaw,), (rerun,) = commands(said, "lastout thaw "), commands(said, "lastout apply ")
    assert ("To keep the cluster" in said, f"stays deleted: {thaw}" in prose(said)) == (False, True)
    assert (world.arn in rerun, overflowing(said), world.kube.names("Deployment", "app")) == (True, [], [])
    explained = shown(world, "explain", "--cluster=c1")
    for command in [*commands(explained, "lastout "), thaw]:
        assert paste(world, command, types="").wait().code == 0, command
    assert not is_frozen(world.kube.get("NodePool", "default"))


def test_the_keys_that_explain_advises_make_a_plan_that_retires_the_machine(world):
    sick, healthy = world.machine(), world.machine()
    world.pod("app/web", sick, annotations={"karpenter.sh/do-not-disrupt": "true"})
    set_condition(world, sick, "DiskPressure", "True", seconds_ago=3600)

    said = shown(world, "explain", sick.node, "--cluster=c1")

    keys = re.findall(r"`([\w.]+ = [^`\n]+)`", said)
    assert ([it.split()[0] for it in keys], overflowing(said)) == (["select.conditions", "force_after"], [])
    preview = world.plan(steps("drain-nodes", drain_nodes="\n".join(keys)))
    assert (preview.code, sick.instance in preview.items("remaining")) == (0, True), preview.said
    assert healthy.instance not in preview.items("remaining")
