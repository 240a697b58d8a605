"""A hosted zone, and a played external-dns that keeps it in step with the Services."""

import contextlib
import time

from botocore.exceptions import ClientError


class Zone:
    def __init__(self, world):
        self.cloud, self.route53 = world.cloud, world.cloud.route53
        made = self.route53.create_hosted_zone(Name="example.com", CallerReference="lab")
        self.id = made["HostedZone"]["Id"].rpartition("/")[2]
        # By the id of a host: its records.
        self.records = {}

    def publish(self, name, balancer, owner="c1", txt="cname-{}"):
        """An alias for the balancer and, with an owner, the TXT record that claims it. Returns the host's id."""
        (found,) = self.cloud.elbv2.describe_load_balancers(LoadBalancerArns=[balancer.id])["LoadBalancers"]
        target = {"HostedZoneId": found["CanonicalHostedZoneId"], "DNSName": f"{found['DNSName']}."}
        records = [
            {"Name": f"{name}.example.com.", "Type": "A", "AliasTarget": target | {"EvaluateTargetHealth": True}}
        ]
        if owner:
            claim = f'"heritage=external-dns,external-dns/owner={owner},external-dns/resource=service/app/{name}"'
            values = {"TTL": 300, "ResourceRecords": [{"Value": claim}]}
            records.append({"Name": f"{txt.format(name)}.example.com.", "Type": "TXT", **values})
        self.change("CREATE", records)
        self.records[host := f"dns/{self.id}/{name}.example.com"] = records
        return host

    def ids(self, host):
        """Of the host, and of its TXT record."""
        return [f"dns/{self.id}/{it['Name'].rstrip('.')}" for it in self.records[host]]

    def change(self, action, records):
        changes = [{"Action": action, "ResourceRecordSet": it} for it in records]
        self.route53.change_resource_record_sets(HostedZoneId=self.id, ChangeBatch={"Changes": changes})


def install_external_dns(world, on, *flags):
    """Its Deployment alone, which does nothing."""
    image, arguments = "registry.k8s.io/external-dns/external-dns:v0.20.0", ["--source=service", "--provider=aws"]
    main = {"name": "main", "image": image, "args": [*arguments, *flags]}
    world.deployment("app/names", on, containers=[main])
    return "deployment/app/names"


def play_external_dns(world, zone, host, service, looks_after):
    """It next looks so many seconds after the Service has gone, and removes the records if its pod still runs."""
    gone_at, pending = [], [zone.records[host]]

    def tick():
        if not gone_at and not world.kube.get("Service", service):
            gone_at.append(time.time())
        if pending and gone_at and time.time() > gone_at[0] + looks_after and world.kubelets.runs("names-"):
            with contextlib.suppress(ClientError):
                zone.change("DELETE", pending.pop())

    world.every(0.1, tick)
