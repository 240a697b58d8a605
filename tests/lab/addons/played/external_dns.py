"""Plays external-dns with the TXT registry, for Services and Ingresses that name a host by annotation."""

import time
from collections.abc import Iterator

from ...kube import name_of
from ..samples import HOSTNAME
from .program import Program

# The lab reads no alias's zone.
BALANCERS_ZONE = "Z0LAB"


class ExternalDns(Program):
    """Looks once when it starts and once in each interval, and changes only records that its TXT records claim."""

    looks_at = 0.0

    def reconcile(self) -> None:
        if time.time() < self.looks_at:
            return
        interval, route53 = self.flag("interval"), self.world.cloud.route53
        self.looks_at = time.time() + int(interval[:-1]) * {"s": 1, "m": 60}[interval[-1]]
        for zone in route53.list_hosted_zones()["HostedZones"]:
            listed = route53.list_resource_record_sets(HostedZoneId=zone["Id"])["ResourceRecordSets"]
            present = {(it["Name"], it["Type"]): it for it in listed}
            wanted = {
                (it["Name"], it["Type"]): it for it in self.wanted() if f".{it['Name']}".endswith(f".{zone['Name']}")
            }
            changes = [("CREATE", wanted[it]) for it in wanted.keys() - present.keys()]
            if self.flag("policy") == "sync":
                changes += [
                    ("DELETE", present[it]) for it in (set(self.claimed(listed)) & present.keys()) - wanted.keys()
                ]
            if changes:
                batch = {"Changes": [{"Action": action, "ResourceRecordSet": it} for action, it in changes]}
                route53.change_resource_record_sets(HostedZoneId=zone["Id"], ChangeBatch=batch)

    def claim(self) -> str:
        return f'"heritage=external-dns,external-dns/owner={self.flag("txt-owner-id")},'

    def wanted(self) -> Iterator[dict]:
        for kind, item in [(source, it) for source in ("Service", "Ingress") for it in self.kube.list(source)]:
            host = item["metadata"].get("annotations", {}).get(HOSTNAME)
            for address in item["status"]["loadBalancer"].get("ingress", [])[:1] if host else []:
                alias = {"HostedZoneId": BALANCERS_ZONE, "DNSName": address["hostname"], "EvaluateTargetHealth": True}
                text = f'{self.claim()}external-dns/resource={kind.lower()}/{name_of(item)}"'
                for family in ("A", "AAAA"):
                    yield {"Name": f"{host}.", "Type": family, "AliasTarget": alias}
                    values = {"TTL": 300, "ResourceRecords": [{"Value": text}]}
                    yield {"Name": f"{family.lower()}-{host}.", "Type": "TXT", **values}

    def claimed(self, records: list[dict]) -> Iterator[tuple[str, str]]:
        for record in records:
            if record["Type"] == "TXT" and record["ResourceRecords"][0]["Value"].startswith(self.claim()):
                family, _, host = record["Name"].partition("-")
                yield from [(record["Name"], "TXT"), (host, family.upper())]
