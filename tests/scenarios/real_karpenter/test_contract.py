"""The scenarios that `tests/run` runs with the played Karpenter, now with the real one."""

from test_beside_karpenter import *  # noqa: F403
from test_karpenter import *  # noqa: F403
