"""Gives each scenario a world, and judges it afterwards."""

import os

import pytest

from lab import plumbing
from lab.gateway import Gateway
from lab.plane import Plane
from lab.world import World

# How much of each run's standard error a failure shows.
TAIL = int(os.environ.get("LAB_TAIL", 6000))


class Planes:
    """One control plane at a time, kept from scenario to scenario while the flavour allows."""

    def __init__(self):
        self.current = None

    def get(self, flavour):
        if self.current and self.current.flavour != flavour:
            self.close()
        self.current = self.current or Plane(flavour)
        return self.current

    def close(self):
        if self.current:
            self.current.close()
        self.current = None


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("flavour"):
        metafunc.parametrize("flavour", marker.args)


def pytest_collection_modifyitems(items):
    def flavour_of(item):
        return getattr(item, "callspec", None) and item.callspec.params.get("flavour", "v1")

    items.sort(key=lambda item: ((flavour_of(item) or "v1") != "v1", flavour_of(item) or "v1"))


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


@pytest.fixture
def unjudged_world(request, planes, gateway, flavour, region):
    plumbing.FAILURES.clear()
    has_node_controllers = flavour == "real" or request.node.get_closest_marker("node_controllers")
    world = (World.with_node_controllers if has_node_controllers else World)(planes.get(flavour), gateway, region)
    try:
        yield world.populate()
    finally:
        world.close()
        # Only a restart puts a changed CRD, or a broken lab, right again.
        if plumbing.FAILURES or world.plane.is_spent:
            planes.close()
        else:
            world.plane.reset()


@pytest.fixture
def world(unjudged_world):
    return unjudged_world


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
