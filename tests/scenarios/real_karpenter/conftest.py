"""The scenarios in this folder run Karpenter's own controller."""

import pytest

from lab import real_karpenter


@pytest.fixture
def flavour():
    real_karpenter.binary()
    real_karpenter.require_loopback_only()
    return "real"


@pytest.fixture(autouse=True)
def _alive(world):
    world.install_karpenter("alive")
