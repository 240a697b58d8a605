"""What the load balancer controller needs of AWS, where moto lacks it or gets it wrong."""

import re

from ..fleet import Answer, LaunchRules, Moto
from ..gateway import Call


class BalancerRules(LaunchRules):
    """The rules of a world with add-ons. Each is named after its action."""

    def CreateLoadBalancer(self, call: Call, moto: Moto) -> Answer:
        """It must name groups that exist, and its interface then holds them."""
        cloud, groups = self.cloud, call.values("SecurityGroups")
        if not all(map(cloud.exists, groups)):
            return call.error("InvalidSecurityGroup", "One or more security groups are invalid")
        answer = moto()
        if made := re.search(rb"<LoadBalancerArn>(.*?)<", answer[2]):
            subnet = call.params.get("SubnetMappings.member.1.SubnetId") or call.values("Subnets")[0]
            interface = cloud.ec2_state.create_network_interface(
                cloud.ec2_state.get_subnet(subnet), None, group_ids=groups, description=f"ELB {call.params['Name']}"
            )
            cloud.balancer_interfaces[made[1].decode()] = interface.id
        return answer

    def ModifyLoadBalancerAttributes(self, call: Call, moto: Moto) -> Answer:
        for name in [name for name, value in call.params.items() if value == "deletion_protection.enabled"]:
            is_protected = call.params[name.removesuffix("Key") + "Value"] == "true"
            (self.cloud.protected.add if is_protected else self.cloud.protected.discard)(call.params["LoadBalancerArn"])
        return moto()

    def RevokeSecurityGroupIngress(self, call: Call, moto: Moto) -> Answer:
        """AWS needs no description to find a rule, and moto does."""
        holder = self.cloud.ec2_state.get_security_group_from_id(call.params["GroupId"])
        sources = {it.source_group.get("GroupId"): it.source_group for it in (holder.ingress_rules if holder else [])}
        for name, source in [it for it in call.params.items() if re.search(r"Groups\.\d+\.GroupId$", it[0])]:
            if description := sources.get(source, {}).get("Description"):
                call.params.setdefault(name.removesuffix("GroupId") + "Description", description)
        return moto()
