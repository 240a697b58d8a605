"""The scenarios that `tests/run` runs with the played add-ons, now with the real ones."""

from test_addon_argo_cd import *  # noqa: F403
from test_addon_balancers import *  # noqa: F403
from test_addon_dns import *  # noqa: F403
from test_addon_keda import *  # noqa: F403
from test_addon_kyverno import *  # noqa: F403
from test_beside_addons import *  # noqa: F403
