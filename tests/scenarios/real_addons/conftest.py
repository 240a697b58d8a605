"""The scenarios in this folder run the add-ons' own programs and charts."""

import pytest

from lab.addons.real import RealAddons


@pytest.fixture
def addons(world):
    return RealAddons(world)
