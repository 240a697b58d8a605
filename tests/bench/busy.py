"""Takes the same cluster down in an empty account and in accounts that other teams have filled."""

import collections
import os
from dataclasses import dataclass
from pathlib import Path

from lab.dns import Zone, install_external_dns, play_external_dns
from lab.gateway import Gateway
from lab.plumbing import until

from . import measure
from .cluster import Cluster, Size
from .estate import Counts, Estate
from .strangers import Strangers

FULL, TENTH = Counts(1000, 3000, 300, 10_000), Counts(100, 300, 30, 1000)


@dataclass(frozen=True)
class Account:
    strangers: Counts | None = None
    has_balancers_in_own_vpc: bool = False
    # Without `--domain-filter`, external-dns may have written in any zone of the account.
    has_domain_filter: bool = True


EMPTY = "empty"
ACCOUNTS = {
    EMPTY: Account(),
    "busy": Account(FULL),
    "same-vpc": Account(FULL, has_balancers_in_own_vpc=True),
    "tenth": Account(TENTH),
    "any-zone": Account(FULL, has_domain_filter=False),
}


def teardown(gateway: Gateway, name: str, nodes: int) -> measure.Teardown:
    account = ACCOUNTS[name]
    with Cluster.of(Size(nodes), gateway) as cluster:
        own = _publish_a_service(cluster, account)
        if account.strangers:
            _move_strangers_in(cluster, account)
        result = measure.lastout(cluster)
        assert not (left := list(filter(cluster.cloud.exists, own))), left
        # lastout goes on when a read that is only informative fails, and the time would then be of less work.
        # Only hundreds of zones that external-dns may write in are meant to go unread.
        said = cluster.runs[-1].said
        if account.has_domain_filter:
            assert "did not look at" not in said, said[-4000:]
        else:
            assert "Not looked at" in said, said[-4000:]
        if path := os.environ.get("BENCH_CALLS"):
            with Path(path).open("a") as file:
                file.write(f"\n{name}\n{_calls(cluster)}")
    return result


def _publish_a_service(cluster: Cluster, account: Account) -> list[str]:
    """Returns the ids of what it has in AWS. Its controllers are quick, since a wait would flatter the ratios."""
    zone, make = Zone(cluster), cluster.leftovers
    make.controller_is_alive, make.controller_seconds = True, 0
    host = zone.publish("web", balancer := make.balancer("network", "app/web"))
    domains = ["--domain-filter=example.com"] * account.has_domain_filter
    install_external_dns(cluster, cluster.base, "--interval=1s", "--policy=sync", "--txt-owner-id=c1", *domains)
    until(lambda: cluster.kubelets.runs("names-"), "external-dns to run")
    play_external_dns(cluster, zone, host, "app/web", looks_after=0)
    return [*balancer.ids, *zone.ids(host)]


def _move_strangers_in(cluster: Cluster, account: Account) -> None:
    elsewhere = cluster.other_network.vpc
    balancers_vpc = cluster.network.vpc if account.has_balancers_in_own_vpc else elsewhere
    strangers = Strangers(Estate(account.strangers, cluster.cloud.region, elsewhere, balancers_vpc), cluster.cloud)
    # Only the latest intercept answers, so this one has to apply the limits too.
    cluster.on_aws(".*", lambda call, lab: cluster.rate_limits.answer(call, lambda: strangers.answer(call, lab)))


def _calls(cluster: Cluster) -> str:
    """For each action, how many calls came and when, in seconds from the start. Calls close together make a span."""
    started, times = cluster.runs[-1].started, collections.defaultdict(list)
    for call in cluster.gateway.calls:
        times[call.name].append(call.time - started)
    lines = []
    for name, moments in times.items():
        spans = []
        for at in sorted(moments):
            if not spans or at - spans[-1][-1] > 0.5:
                spans.append([])
            spans[-1].append(at)
        shown = [f"{it[0]:.1f}" + (f"-{it[-1]:.1f} ({len(it)})" if it[1:] else "") for it in spans]
        lines.append(f"- {name}, {len(moments)}: {', '.join(shown)}\n")
    return "".join(lines)
