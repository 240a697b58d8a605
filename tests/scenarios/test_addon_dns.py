"""The contract of external-dns. `tests/addons` runs the same scenarios on the real one."""

import pytest

from lab.addons import samples
from lab.addons.catalogue import EXTERNAL_DNS
from lab.dns import Zone
from lab.plumbing import until
from lab.world import World

pytestmark = pytest.mark.flavour("addons")

OF_WEB = {("web", "A"), ("web", "AAAA"), ("a-web", "TXT"), ("aaaa-web", "TXT")}
OF_APEX = {("", "A"), ("", "AAAA")}


def publish(world: World, name: str, host: str) -> None:
    """A Service that has a balancer's address, and asks for that host."""
    samples.balanced_service(world.kube, name, {samples.HOSTNAME: host})
    address = {"hostname": f"k8s-1.{world.cloud.region}.elb.amazonaws.com"}
    world.kube.patch("Service", name, {"status": {"loadBalancer": {"ingress": [address]}}}, "/status")


def records(zone: Zone) -> dict[tuple[str, str], dict]:
    found = zone.route53.list_resource_record_sets(HostedZoneId=zone.id)["ResourceRecordSets"]
    found = [it for it in found if it["Type"] not in ("NS", "SOA")]
    return {(it["Name"].removesuffix("example.com.").rstrip("."), it["Type"]): it for it in found}


def test_external_dns_keeps_its_records_in_step_only_while_its_pod_runs(world, addons):
    zone, machine = Zone(world), world.machine()
    addons.install(EXTERNAL_DNS, machine, policy="sync", interval="1s", txtOwnerId="c1")
    publish(world, "app/web", "web.example.com")
    publish(world, "app/apex", "example.com")
    until(lambda: records(zone).keys() == OF_WEB | OF_APEX, "the records")
    assert samples.finalizers(world.kube, "Service", "app/web") == []

    zone.change("DELETE", [it for key, it in records(zone).items() if key in OF_WEB])
    until(lambda: records(zone).keys() == OF_WEB | OF_APEX, "the records to come back")

    addons.drain(machine)
    world.kube.delete("Service", "app/web")
    world.kube.delete("Service", "app/apex")
    addons.give_them_time()
    assert records(zone).keys() == OF_WEB | OF_APEX

    addons.uncordon(machine)
    # No TXT record in the zone can claim its apex.
    until(lambda: records(zone).keys() == OF_APEX, "the claimed records to go")
    addons.give_them_time()
    assert records(zone).keys() == OF_APEX


def test_with_upsert_only_the_records_outlive_their_service_and_the_release(world, addons):
    zone, variables = Zone(world), [{"name": "CLUSTER", "value": "c1"}]
    addons.install(EXTERNAL_DNS, policy="upsert-only", interval="1s", txtOwnerId="$(CLUSTER)", env=variables)
    publish(world, "app/web", "web.example.com")
    until(lambda: records(zone).keys() == OF_WEB, "the records")

    world.kube.delete("Service", "app/web")
    publish(world, "app/shop", "shop.example.com")
    until(lambda: ("shop", "A") in records(zone), "it to look again")
    addons.uninstall(EXTERNAL_DNS)

    until(lambda: not addons.runtime.containers, "its pod to stop")
    assert records(zone).keys() > OF_WEB
    claim = '"heritage=external-dns,external-dns/owner=c1,external-dns/resource=service/app/web"'
    assert records(zone)["a-web", "TXT"]["ResourceRecords"] == [{"Value": claim}]
