"""Plays the AWS Load Balancer Controller's side in AWS."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...cloud import tag_list

if TYPE_CHECKING:
    from ...world import World

CLUSTER, SHARED_GROUP = {"elbv2.k8s.aws/cluster": "c1"}, "k8s-traffic-c1-0"
OWN_RULE = "elbv2.k8s.aws/targetGroupBinding=shared"


@dataclass(frozen=True)
class Stack:
    """The balancer, target group and security group of one object."""

    kind: str
    name: str
    tag: str

    @property
    def aws_name(self) -> str:
        return f"k8s-{hashlib.sha256(repr(self).encode()).hexdigest()[:10]}"


class Stacks:
    """It finds all in AWS again after a restart, but trusts its memory of the shared group."""

    def __init__(self, world: "World") -> None:
        self.world, self.ec2, self.elbv2 = world, world.cloud.ec2, world.cloud.elbv2
        self.shared_group: str | None = None

    def groups(self, by: str, value: str) -> list[dict]:
        return self.ec2.describe_security_groups(Filters=[{"Name": by, "Values": [value]}])["SecurityGroups"]

    def group(self, name: str, tags: dict[str, str]) -> str:
        found = self.groups("group-name", name)
        return found[0]["GroupId"] if found else self.world.leftovers.security_group(name, tags)

    def balancers(self, stack: Stack) -> list[dict]:
        listed = self.elbv2.describe_load_balancers()["LoadBalancers"]
        return [it for it in listed if it["LoadBalancerName"] == stack.aws_name]

    def target_groups(self, stack: Stack) -> list[dict]:
        listed = self.elbv2.describe_target_groups()["TargetGroups"]
        return [it for it in listed if it["TargetGroupName"] == stack.aws_name]

    def provide(self, stack: Stack, is_protected: bool) -> tuple[str, str]:
        """Returns the balancer's address and the target group's ARN."""
        network, name, tags = self.world.network, stack.aws_name, CLUSTER | {stack.tag: stack.name}
        kind, protocol = ("network", "TCP") if stack.kind == "Service" else ("application", "HTTP")
        shared = CLUSTER | {"elbv2.k8s.aws/resource": "backend-sg"}
        self.shared_group = self.shared_group or self.group(SHARED_GROUP, shared)
        groups, common = [self.group(name, tags), self.shared_group], {"Name": name, "Tags": tag_list(tags)}
        if not self.target_groups(stack):
            self.elbv2.create_target_group(Protocol=protocol, Port=80, VpcId=network.vpc, **common)
        targets = self.target_groups(stack)[0]["TargetGroupArn"]
        if not (found := self.balancers(stack)):
            made = self.elbv2.create_load_balancer(Type=kind, Subnets=network.subnets, SecurityGroups=groups, **common)
            found, forward = made["LoadBalancers"], [{"Type": "forward", "TargetGroupArn": targets}]
            arn = found[0]["LoadBalancerArn"]
            self.elbv2.create_listener(LoadBalancerArn=arn, Protocol=protocol, Port=80, DefaultActions=forward)
        if is_protected:
            self.protect(found[0], "true")
        return found[0]["DNSName"], targets

    def protect(self, balancer: dict, value: str) -> None:
        attributes = [{"Key": "deletion_protection.enabled", "Value": value}]
        self.elbv2.modify_load_balancer_attributes(LoadBalancerArn=balancer["LoadBalancerArn"], Attributes=attributes)

    def remove(self, stack: Stack) -> None:
        for balancer in self.balancers(stack):
            self.protect(balancer, "false")
            self.elbv2.delete_load_balancer(LoadBalancerArn=balancer["LoadBalancerArn"])
        for targets in self.target_groups(stack):
            self.elbv2.delete_target_group(TargetGroupArn=targets["TargetGroupArn"])
        for group in self.groups("group-name", stack.aws_name):
            self.ec2.delete_security_group(GroupId=group["GroupId"])

    def remove_shared_group(self) -> None:
        """Like the real one, it fails for ever if somebody else has deleted it."""
        if self.shared_group:
            self.ec2.delete_security_group(GroupId=self.shared_group)
            self.shared_group = None

    def admit_to_nodes(self, sources: set[str]) -> None:
        """Makes its own rules in the nodes' groups name just these."""
        for group in self.groups("tag-key", "kubernetes.io/cluster/c1"):
            pairs = [pair for rule in group["IpPermissions"] for pair in rule["UserIdGroupPairs"]]
            present = {it["GroupId"] for it in pairs if it.get("Description") == OWN_RULE}
            for source in sources ^ present:
                rule = {"IpProtocol": "tcp", "FromPort": 80, "ToPort": 80}
                rule |= {"UserIdGroupPairs": [{"GroupId": source, "Description": OWN_RULE}]}
                ec2 = self.ec2
                change = (
                    ec2.authorize_security_group_ingress if source in sources else ec2.revoke_security_group_ingress
                )
                change(GroupId=group["GroupId"], IpPermissions=[rule])
