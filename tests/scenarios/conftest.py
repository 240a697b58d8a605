"""Gives each scenario a world, and judges it afterwards."""

import contextlib
import os

import pytest

from lab import plumbing
from lab.addons.played import PlayedAddons
from lab.crds import WITH_REAL_KARPENTER
from lab.gateway import Gateway
from lab.plane import Plane
from lab.world import World

# How much of each run's standard error a failure shows.
TAIL = int(os.environ.get("LAB_TAIL", 6000))
# These start first, so that no worker is left with one at the end.
SLOW = ("test_destroy_provider", "test_faults", "test_crashes")


class Planes:
    """One control plane at a time, kept from scenario to scenario while the flavour allows."""

    def __init__(self):
        self.current = None

    def get(self, flavour):
        if self.current and self.current.flavour != flavour:
            self.close()
        self.current = self.current or Plane(flavour, is_frugal=True)
        return self.current

    def close(self):
        if self.current:
            self.current.close()
        self.current = None


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("flavour"):
        metafunc.parametrize("flavour", marker.args)


def flavour_of(item):
    return item.callspec.params.get("flavour", "v1") if hasattr(item, "callspec") else "v1"


def rank_of(item):
    return SLOW.index(item.path.stem) if item.path.stem in SLOW else len(SLOW)


# Before xdist reads the groups.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A change of flavour costs a new control plane, so one worker takes all the scenarios of an uncommon one."""
    if not os.environ.get("LAB_EVERY_STACK"):
        items[:] = [it for it in items if not it.get_closest_marker("long")]
    items.sort(key=lambda it: (flavour_of(it) == "v1", flavour_of(it), rank_of(it)))
    for item in [it for it in items if flavour_of(it) != "v1" and not it.get_closest_marker("xdist_group")]:
        item.add_marker(pytest.mark.xdist_group(flavour_of(item)))


@pytest.fixture
def flavour():
    return "v1"


@pytest.fixture
def region():
    return "eu-west-1"


@pytest.fixture(scope="session")
def planes():
    planes = Planes()
    yield planes
    planes.close()


@pytest.fixture(scope="session")
def gateway():
    return Gateway()


@pytest.fixture(scope="session")
def roots(tmp_path_factory):
    """In place of the system's, which take a fifth of a short run to parse. No server's certificate is from it."""
    return plumbing.Authority(tmp_path_factory.mktemp("roots") / "pki").ca


@pytest.fixture
def worlds(request, planes, gateway, roots, flavour, region):
    """Makes one world after another, for a scenario that compares them. It has to judge them itself."""
    has_node_controllers = flavour in WITH_REAL_KARPENTER or request.node.get_closest_marker("node_controllers")

    @contextlib.contextmanager
    def make():
        plumbing.FAILURES.clear()
        world = (World.with_node_controllers if has_node_controllers else World)(planes.get(flavour), gateway, region)
        world.extra_environment["SSL_CERT_FILE"] = roots
        try:
            yield world.populate()
        finally:
            world.close()
            # Only a restart puts a changed CRD, or a broken lab, right again.
            if plumbing.FAILURES or world.plane.is_spent:
                planes.close()
            else:
                world.plane.reset()

    return make


@pytest.fixture
def unjudged_world(worlds):
    with worlds() as world:
        yield world


@pytest.fixture
def world(unjudged_world):
    return unjudged_world


@pytest.fixture
def addons(world):
    """Played ones. The scenario needs the flavour `addons`."""
    return PlayedAddons(world)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    world = item.funcargs.get("world")
    try:
        result = yield
        if world:
            assert world.verdict() == []
        return result
    finally:
        for run in world.runs if world else []:
            item.add_report_section("call", f"lastout {run.command}, exit {run.code}", run.err[-TAIL:])
        if world and (log := world.karpenter.log()):
            item.add_report_section("call", "Karpenter", log[-TAIL:])
        for program, log in item.funcargs["addons"].logs() if "addons" in item.funcargs else []:
            item.add_report_section("call", program, log[-TAIL:])


def pytest_terminal_summary(terminalreporter):
    """How many of the differential test's stacks lastout has refused."""
    passed = terminalreporter.stats.get("passed", [])
    answers = {it.nodeid: answer for it in passed for name, answer in it.user_properties if name == "refused"}
    if answers:
        refused = sorted(name.partition("[")[2].partition("]")[0] for name, answer in answers.items() if answer)
        terminalreporter.write_line(f"lastout refused {len(refused)} of {len(answers)} stacks: {' '.join(refused)}")
