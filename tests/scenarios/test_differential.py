"""Real Terraform and Helm destroy each stack twice, without lastout and with it, and the same things must be gone.

CI runs a sample. `tests/differential` runs every stack.
"""

import dataclasses
import os

import pytest

from lab.addons.catalogue import BALANCER_CONTROLLER
from lab.stacks import EVERY_SHAPE, Outcome, Shape, Stack
from lab.terraform import words

pytestmark = [pytest.mark.flavour("addons"), pytest.mark.xdist_group("differential")]

SAMPLE = [
    Shape("pinned", "argo", "first"),
    Shape("pinned", "argo", "between"),
    Shape("pinned", "argo", "destroy"),
    Shape("tainted", "address", "first"),
]
# A plain destroy does not depend on the hook, so each worker makes it once.
PLAIN: dict[Shape, Outcome] = {}


def told(destroy):
    """What lastout and Terraform's errors say, without Terraform's plan."""
    return (
        "\n".join(it.partition("(local-exec):")[2] for it in destroy.out.splitlines() if "(local" in it) + destroy.err
    )


def plain_outcome(worlds, shape):
    shape = dataclasses.replace(shape, hook=None)
    if shape not in PLAIN:
        with worlds() as world:
            stack = Stack(world, shape)
            PLAIN[shape] = stack.outcome(stack.destroy())
    return PLAIN[shape]


def follow_the_advice(stack, refusal, plain):
    """Checks that the stack is one that may be refused, and destroys it as the refusal says."""
    shape, is_orphaned = stack.shape, "database" in plain.outside
    assert shape.hook == "first" or is_orphaned
    if shape.holder == "address":
        assert "Terraform destroys them first" in refusal
        stack.move_hook("between")
        return stack.destroy()
    assert (shape.place in ("pinned", "tainted"), "LASTOUT_OVERRIDE_OUTSIDE=keep" in refusal) == (True, True)
    return stack.destroy(LASTOUT_OVERRIDE_OUTSIDE="keep" if is_orphaned else "delete")


@pytest.mark.parametrize("shape", EVERY_SHAPE if os.environ.get("LAB_EVERY_STACK") else SAMPLE, ids=str)
def test_a_destroy_with_lastout_removes_the_same_or_refuses_before_any_write(worlds, shape, record_property):
    plain = plain_outcome(worlds, shape)
    # A ScaledObject in no release hangs the uninstall of KEDA.
    assert plain.succeeded == (shape.holder != "hand")

    with worlds() as world:
        stack = Stack(world, shape)
        destroy = stack.destroy()
        # `lastout destroy` may refuse no stack.
        if is_refused := shape.hook != "destroy" and "lastout refused" in destroy.said:
            assert (destroy.code, destroy.writes()) == (1, [])
            destroy = follow_the_advice(stack, words(destroy.said), plain)
        record_property("refused", is_refused)
        assert (destroy.code, stack.terraform.resources()) == (0, []), told(destroy)
        outcome = stack.outcome(destroy)

        # `delete` is no choice for EBS volumes: lastout saves one that its own delete would prune, and says so.
        is_saved = is_refused and shape.holder in ("argo", "flux") and f"1 volume ({stack.volume})" in destroy.said
        assert outcome.outside == plain.outside | ({"volume"} if is_saved else set()), told(destroy)
        assert outcome.objects <= plain.objects, told(destroy)
        assert world.verdict() == []


def test_a_scaled_object_in_no_release_does_not_fail_a_destroy(world):
    stack = Stack(world, Shape("group", "hand", "last"))

    assert (stack.destroy().code, stack.terraform.resources()) == (0, [])

    assert len(stack.addons.databases) == 1


def test_what_the_kubernetes_provider_must_find_is_left_to_it_even_beside_a_dead_controller(world):
    stack = Stack(world, Shape("group", "address", "first"))
    stack.addons.kill_long_ago(BALANCER_CONTROLLER)

    destroy = stack.destroy()

    assert (destroy.code, stack.terraform.resources()) == (0, []), told(destroy)
    assert "balancer" not in stack.outcome(destroy).outside
