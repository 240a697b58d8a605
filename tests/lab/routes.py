"""Names a request to one of AWS's REST services, whose action is in its method and path, by botocore's models."""

import functools
import re
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

import botocore.session

# By service, what the lab calls the variable parts of a path, in order.
PATH_PARTS = {"eks": ("cluster", "child", "grandchild"), "route53": ("zone", "child", "grandchild")}


@functools.cache
def routes_of(service):
    model = botocore.session.get_session().get_service_model(service)
    routes = [(name, model.operation_model(name).http) for name in model.operation_names]
    # A fixed word wins over a variable in its place.
    routes.sort(key=lambda it: it[1]["requestUri"].count("{"))
    return [(name, http["method"], http["requestUri"].partition("?")[0].rstrip("/")) for name, http in routes]


def route(service, method, url, body):
    """Returns the action, and what the request names."""
    path = urlsplit(url).path.rstrip("/")
    for action, wanted, template in routes_of(service):
        if method == wanted and (found := re.fullmatch(re.sub(r"\{.*?\}", "([^/]+)", template), path)):
            names = ("resource",) if "/tags/" in template and service == "eks" else PATH_PARTS[service]
            params = dict(zip(names, map(unquote, found.groups()), strict=False))
            return action, params | (_changed_records(body) if action == "ChangeResourceRecordSets" else {})
    raise LookupError(f"{service} has no route {method} {path}")


def _changed_records(body):
    names = ElementTree.fromstring(body).findall(".//{*}ResourceRecordSet/{*}Name")
    return {f"Record.{at}": name.text.rstrip(".") for at, name in enumerate(names, 1)}
