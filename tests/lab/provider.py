"""Terraform's real AWS provider, and what EKS does for a cluster that it creates, where moto does not."""

import json
import re
import subprocess
import time

from .cloud import Network
from .fleet import LaunchRules
from .gateway import LAB_KEY
from .install import provider_mirror
from .leftovers import CNI_CLUSTER, CNI_INSTANCE
from .plumbing import until
from .strict import edit_json

CLUSTER_TAG = {"kubernetes.io/cluster/c1": "owned"}


def start_provider(world):
    """Returns the variables that attach Terraform to it.

    Left to itself, Terraform hashes the 1.3 GB for each command, and starts it afresh for each walk of the graph.
    """
    (program,) = provider_mirror().glob("*/hashicorp/aws/*/*/terraform-provider-aws*")
    logs = ("SDK", "SDK_PROTO", "SDK_MUX", "SDK_FRAMEWORK", "SDK_HELPER_SCHEMA", "PROVIDER_AWS")
    env = world.environment() | {"GOGC": "400", "TMPDIR": world.folder} | {f"TF_LOG_{it}": "off" for it in logs}
    said = world.folder / "provider.out"
    with said.open("w") as out:
        process = subprocess.Popen([program, "-debug"], env=env, stdout=out, stderr=subprocess.DEVNULL)
    world.closers += [process.kill, process.wait]
    address = until(lambda: re.search(r"TF_REATTACH_PROVIDERS='(.*)'", said.read_text()), "the AWS provider")
    return {"TF_REATTACH_PROVIDERS": address[1], "GOGC": "400"}


def provider_block(world):
    """With the lab's own key, so that the judge does not take the provider's calls for lastout's."""
    return f"""
provider "aws" {{
  region                  = "{world.cloud.region}"
  access_key              = "{LAB_KEY}"
  secret_key              = "lab"
  skip_metadata_api_check = true

  endpoints {{
    ec2 = "{world.gateway.url}"
    eks = "{world.gateway.url}"
    iam = "{world.gateway.url}"
    sts = "{world.gateway.url}"
  }}
}}
"""


class ProviderRules(LaunchRules):
    """Takes c1 out of the world, for Terraform to create on the lab's control plane, in a VPC of its own."""

    def __init__(self, world):
        super().__init__(world.cloud)
        self.world, self.members = world, []
        world.delete_cluster()
        world.kube.delete("Node", world.base.node)
        world.gateway.rules = self

    def CreateCluster(self, call, moto):
        world, asked = self.world, json.loads(call.body)
        assert asked["name"] == "c1"
        subnets = asked["resourcesVpcConfig"]["subnetIds"]
        world.network = Network(self.cloud.ec2_state.get_subnet(subnets[0]).vpc_id, subnets)
        group = self.cloud.ec2_state.create_security_group("eks-cluster-sg-c1-1", "EKS's", world.network.vpc).id
        self.cloud.tag(group, CLUSTER_TAG | {"aws:eks:cluster-name": "c1"})
        cluster = world.cluster
        cluster.vpc, cluster.security_group, cluster.created = world.network.vpc, group, time.time()
        answer = moto()
        # moto's issuer and endpoint are at amazonaws.com, and providers dial both.
        self.cloud.eks_state.clusters["c1"].identity = {"oidc": {"issuer": f"{cluster.endpoint}/id/C1"}}
        call.params["cluster"] = "c1"
        return self.DescribeCluster(call, lambda: answer)

    def DescribeCluster(self, call, moto):
        def add_what_was_asked(document):
            config = document["cluster"]["resourcesVpcConfig"]
            config |= self.cloud.eks_state.clusters[call.params["cluster"]].resources_vpc_config | config

        return edit_json(super().DescribeCluster(call, moto), add_what_was_asked)

    def CreateNodegroup(self, call, moto):
        """Launches the members, with the security groups of the launch template or else with EKS's own."""
        asked = json.loads(call.body)
        template = self.cloud.ec2_state.launch_templates.get(asked.get("launchTemplate", {}).get("id"))
        groups = template.latest_version().data["SecurityGroupIds"] if template else [self.world.cluster.security_group]
        tags = CLUSTER_TAG | {"eks:cluster-name": "c1", "eks:nodegroup-name": asked["nodegroupName"]}
        for at in range(asked["scalingConfig"]["desiredSize"]):
            subnet = asked["subnets"][at % len(asked["subnets"])]
            instance = self.cloud.launch(subnet, tags, groups=groups)
            zone = {"topology.kubernetes.io/zone": self.cloud.ec2_state.get_subnet(subnet).availability_zone}
            labels = zone | {"kubernetes.io/os": "linux", "eks.amazonaws.com/nodegroup": asked["nodegroupName"]}
            self.members.append(self.world.foreign_node(f"member-{at}", instance, labels))
        return moto()

    def DeleteNodegroup(self, call, moto):
        """Terraform deletes what lastout has deleted already."""
        cluster = self.cloud.eks_state.clusters.get(call.params["cluster"])
        if not cluster or call.params["child"] not in cluster.nodegroups:
            return call.error("ResourceNotFoundException", "No node group found", 404)
        return super().DeleteNodegroup(call, moto)

    def DeleteCluster(self, call, moto):
        """Answers as if to a repeated call, once the cluster is gone. That spares the provider its slow polling."""
        answer = super().DeleteCluster(call, moto)
        while answer[0] == 200 and self.cloud.has_cluster(call.params["cluster"]):
            time.sleep(0.05)
            self.cloud.tick()
        return call.error("ResourceNotFoundException", "No cluster found", 404) if answer[0] == 200 else answer


def wreck(world, member, node_security_group):
    """Fills the cluster with what is in nobody's state, with no controller alive to remove it. Returns the ids."""
    groups, leftovers = [node_security_group], world.leftovers
    machines = [world.machine(groups=groups), world.machine(zone=1, groups=groups)]
    orphans = [world.orphan(groups=groups), world.orphan(zone=1, groups=groups)]
    world.deployment("app/web", machines[0])
    balancer = leftovers.balancer("network", "app/web")
    leftovers.allow(node_security_group, balancer.group)
    # Each stays attached until its instance is gone.
    leaks = [
        leftovers.interface({CNI_CLUSTER: "c1", CNI_INSTANCE: it.instance}, on=it.instance, lingers=0, groups=groups)
        for it in (machines[0], member)
    ]
    return [it.instance for it in machines + orphans] + balancer.ids + leaks
