"""`plan --out` and `apply --saved`: what was reviewed is the most that a run removes."""

import json

import pytest

from lab.runs import ROOT, offline

# Written by the first release that could save a plan. Every later one has to open it.
RELEASED = (ROOT / "tests/scenarios/released/saved.json").read_text()


def apply_saved(world, saved):
    """Standard input is closed, so a prompt would refuse the run."""
    return world.run("apply", "--saved", saved, "--format=json")


def test_a_saved_plan_covers_churn_refuses_what_is_new_and_serves_a_rerun(world):
    machine, saved = world.machine(), world.folder / "saved.json"
    volume = world.stateful("app/db", machine)
    world.helm_install("karpenter/karpenter")
    plan, secrets = world.plan_file("ephemeral"), {"AWS_SESSION_TOKEN": "a-session-token"}

    assert world.run("plan", plan, "--cluster=c1", "--out", saved, env=secrets).code == 0

    reviewed = saved.read_text()
    assert json.loads(reviewed)["version"] == 1
    assert all(it in reviewed for it in (machine.instance, volume, "123456789012"))
    assert [it for it in (world.key, world.secret, "a-session-token", "k8s-aws-v1") if it in reviewed] == []
    plan.unlink()

    world.deployment("app/late", replicas=0)
    late_volume = world.volume("app/late-data")
    refused = apply_saved(world, saved)
    assert (refused.code, refused.report["error"]["code"], refused.writes()) == (3, "lastout::refused", [])
    assert ("app/late" in refused.err, late_volume in refused.err) == (True, True)

    world.kube.delete("Deployment", "app/late")
    world.kube.patch("PersistentVolume", "pv-late-data", {"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
    world.bystanders.add(late_volume)
    replacement = world.machine(zone=1)
    world.cloud.protect(replacement.instance)
    failed = apply_saved(world, saved)
    assert (failed.code, replacement.instance in failed.items("blocked")) == (1, True)
    assert f"--saved {saved}" in failed.err.partition("To go on: ")[2]

    world.cloud.protect(replacement.instance, False)
    assert apply_saved(world, saved).code == 0
    assert not any(map(world.cloud.exists, [machine.instance, replacement.instance, volume]))
    assert not world.cloud.has_cluster("c1")
    again = apply_saved(world, saved)
    assert (again.code, again.writes(), saved.read_text()) == (0, [], reviewed)


def test_a_saved_plan_is_for_one_cluster_and_not_for_its_namesake(world):
    world.machine()
    world.deployment("app/web", replicas=0)
    saved = world.folder / "saved.json"
    assert world.plan("full", "--out", saved).code == 0
    reviewed = saved.read_text()

    assert world.plan("full", "--out", world.folder / "no/such/folder").code != 0
    assert world.plan("full", "--out", saved, "--account=111111111111").code == 3
    assert saved.read_text() == reviewed
    assert world.run("apply", "--saved", saved, "--cluster=c2").code == 2

    world.kube.delete("Deployment", "app/web")
    world.deployment("app/web", replicas=0)
    remade = apply_saved(world, saved)
    assert (remade.code, "deployment/app/web" in remade.err, remade.writes()) == (3, True, [])

    world.kube.delete("Deployment", "app/web")
    world.create_cluster()
    namesake = apply_saved(world, saved)
    assert (namesake.code, "c1" in namesake.report["error"]["message"], namesake.writes()) == (3, True, [])


@pytest.mark.parametrize("text", [RELEASED, RELEASED.replace("\n", "\r\n")], ids=["as written", "CRLF"])
def test_a_file_that_a_release_saved_still_opens(tmp_path, text):
    (tmp_path / "saved.json").write_text(text)
    done = offline(tmp_path, "apply", "--saved=saved.json")
    assert (done.code, "AccessDenied" in done.err) == (1, True), done.err


DAMAGED = {
    "empty": "",
    "cut short": RELEASED[: len(RELEASED) // 2],
    "another cluster": RELEASED.replace('"c1"', '"c2"'),
    "another item": RELEASED.replace("app/db", "app/dc"),
    "another plan": RELEASED.replace("delete-volumes", "delete-workloads"),
    "other JSON": "[1]",
    "deep JSON": "[" * 100_000,
    "a plan": (ROOT / "plans/full.toml").read_text(),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_file_is_refused_before_any_call(tmp_path, damage):
    (tmp_path / "saved.json").write_text(DAMAGED[damage])
    done = offline(tmp_path, "apply", "--saved=saved.json")
    assert (done.code, done.calls, "saved.json" in done.err) == (2, 0, True), done.err


def test_a_huge_file_is_refused_at_the_limit(tmp_path):
    with (tmp_path / "saved.json").open("w") as file:
        file.truncate(150 << 20)
    done = offline(tmp_path, "apply", "--saved=saved.json")
    assert (done.code, done.calls, "64 MiB" in done.err) == (2, 0, True), done.err


def test_a_file_of_a_newer_version_says_so(tmp_path):
    (tmp_path / "saved.json").write_text(json.dumps(json.loads(RELEASED) | {"version": 2, "items": "in a new form"}))
    done = offline(tmp_path, "apply", "--saved=saved.json")
    assert (done.code, done.calls, "version 2" in done.err) == (2, 0, True), done.err


@pytest.mark.parametrize("more", [["full"], ["--set", 'defaults.timeout="1m"']])
def test_a_saved_plan_takes_no_other_plan_and_no_set(tmp_path, more):
    (tmp_path / "saved.json").write_text(RELEASED)
    done = offline(tmp_path, "apply", "--saved=saved.json", *more)
    assert (done.code, done.calls) == (2, 0), done.err
