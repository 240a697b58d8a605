"""A preview that a person can approve: the target, the data, the blockers, and then the rest."""

import re

from lab.crowd import large

DATA, BLOCKED = "Data that will be destroyed", "Blocked"


def preview(world, plan, *flags):
    run = world.run("plan", plan, "--cluster=c1", *flags)
    assert run.code == 0
    # Markdown escapes punctuation.
    return run.out.replace("\\", "")


def assert_in_order(text, *parts):
    assert re.search(".*".join(map(re.escape, parts)), text, re.DOTALL), text


def test_a_large_cluster_fits_in_60_lines_with_its_data_and_blockers_first(world):
    volume, protected = large(world)
    everything = [it.instance for it in world.machines] + [f"/web-{at}" for at in range(199)]

    for form in ("text", "markdown"):
        folded = preview(world, "ephemeral", f"--format={form}")
        assert len(folded.splitlines()) <= 60, folded
        assert_in_order(folded, "c1", "eu-west-1", "123456789012", DATA, volume, BLOCKED, protected.instance, "freeze")
        assert re.search(f"{volume}(?=.*8 GiB)(?=.*claim app/db-data)", folded)
        assert re.search(r"\b30 instances\b.*\bbatch\b", folded)
        assert re.search(r"\b66 Deployments\b.*\bflux-system\b", folded)
        assert "--all" in folded

    whole = preview(world, "ephemeral", "--all")
    assert [it for it in everything if not re.search(rf"{it}\b", whole)] == []

    asked = len(world.aws_calls("ec2:DescribeInstanceAttribute"))
    run = world.plan("ephemeral")
    assert run.items("blocked").keys() == {protected.instance}
    listed = run.items("remaining") | run.items("blocked")
    assert [it for it in everything if not any(name.endswith(it) for name in listed)] == []
    # Of each instance, its protection from termination and from a stop.
    assert len(world.aws_calls("ec2:DescribeInstanceAttribute")) - asked == 2 * 100


def test_stop_protection_is_a_blocker_as_termination_protection_is(world):
    protected, other = world.orphan(), world.orphan(zone=1)
    world.cloud.protect_from_stop(protected.instance)

    assert "--no-disable-api-stop" in world.plan("orphans").items("blocked")[protected.instance]
    run = world.apply("orphans")

    assert (run.code, list(run.items("blocked")), list(run.items("done"))) == (
        1,
        [protected.instance],
        [other.instance],
    )


def test_small_groups_data_and_blockers_are_never_folded(world):
    machine, orphan = world.machine(), world.orphan()
    world.cloud.protect(orphan.instance)
    world.deployment("app/web", replicas=0)
    kept = world.volume("app/kept", "Retain")

    small = preview(world, "full")
    assert_in_order(small, BLOCKED, orphan.instance, "termination protection", "deployment/app/web", machine.instance)
    assert (DATA in small, "--all" in small, kept in small) == (False, False, True)

    volumes = [world.volume(f"app/data-{at}", gib=at + 1) for at in range(35)]
    protected = [orphan, *(world.orphan() for _ in range(35))]
    for it in protected:
        world.cloud.protect(it.instance)
    for form in ("text", "markdown"):
        data, _, rest = preview(world, "ephemeral", f"--format={form}").partition(DATA)[2].partition(BLOCKED)
        for at, volume in enumerate(volumes):
            assert re.search(rf"{volume}(?=.*\b{at + 1} GiB)(?=.*claim app/data-{at}\b)", data)
        assert (kept in data, "persistentvolume/pv-data-34" in rest) == (False, False)
        assert [it.instance for it in protected if it.instance not in rest.partition("freeze")[0]] == []

    assert "persistentvolume/pv-data-34" in preview(world, "ephemeral", "--format=markdown", "--all")

    world.fail_aws("ec2:DescribeInstanceAttribute", "UnauthorizedOperation", 403)
    unseeing = world.plan("full")
    assert (unseeing.code, unseeing.items("blocked")) == (0, {})
    assert len(unseeing.warnings("did not look at termination protection")) == 1
    assert "did not look at termination protection" in preview(world, "full")
