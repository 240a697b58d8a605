"""Has moto work out once what it would work out again for every call. No answer changes."""

import functools

from moto import backends
from moto.core import responses
from moto.eks import utils


def install() -> None:
    services = frozenset(backends.list_of_moto_modules())
    backends.list_of_moto_modules = lambda: services
    responses.method_names_from_class = functools.cache(responses.method_names_from_class)
    # A new session parses all of botocore's endpoints, to check the ARN of one role.
    utils.Session = functools.cache(utils.Session)
