"""EC2 takes a resource if any of its values is among a filter's. moto wants one set inside the other."""

from moto.ec2 import utils

MOTOS = utils.is_filter_matching


def is_filter_matching(resource, name, wanted):
    if name == "tag-key":
        return not set(resource.get_filter_value(name)).isdisjoint(wanted)
    return MOTOS(resource, name, wanted)


def install():
    utils.is_filter_matching = is_filter_matching
