"""Where moto is kinder than AWS, these rules answer in its place. Each is named after its action."""

import json
import re
from xml.etree import ElementTree

from .gateway import ACCOUNT

MANAGED = "<operator><managed>true</managed></operator>"


def edit_xml(answer, edit):
    status, headers, body = answer
    if status != 200:
        return answer
    root = ElementTree.fromstring(re.sub(rb' xmlns="[^"]*"', b"", body))
    edit(root)
    return status, headers, ElementTree.tostring(root)


def edit_json(answer, edit):
    status, headers, body = answer
    if status != 200:
        return answer
    document = json.loads(body)
    edit(document)
    return status, headers, json.dumps(document).encode()


def without_instances(answer, is_hidden):
    def edit(root):
        for group in root.findall("reservationSet/item/instancesSet"):
            for instance in [it for it in group if is_hidden(it.findtext("instanceId"))]:
                group.remove(instance)

    return edit_xml(answer, edit)


class Rules:
    def __init__(self, cloud):
        self.cloud = cloud

    def DescribeInstances(self, call, moto):
        if sum(".Value." in name for name in call.params) > 200:
            return call.error("FilterLimitExceeded", "The maximum number of filter values is 200")

        def mark_managed(root):
            for instance in root.findall("reservationSet/item/instancesSet/item"):
                if instance.findtext("instanceId") in self.cloud.managed:
                    instance.append(ElementTree.fromstring(MANAGED))

        if not self.cloud.managed and not self.cloud.forgotten:
            return moto()
        unasked = set() if call.params.get("IncludeManagedResources") == "true" else self.cloud.managed
        return edit_xml(without_instances(moto(), (self.cloud.forgotten | unasked).__contains__), mark_managed)

    def TerminateInstances(self, call, _moto):
        cloud, ids = self.cloud, call.values("InstanceId")
        if unknown := [it for it in ids if it not in cloud.instances_by_id or it in cloud.forgotten]:
            return call.error("InvalidInstanceID.NotFound", f"The instance ID '{unknown[0]}' does not exist")
        if cloud.managed & set(ids):
            return call.error("OperationNotPermitted", "The instance is managed by an operator")
        instances = [cloud.instances_by_id[it] for it in ids]
        protected = [it for it in instances if True in (it.disable_api_termination, it.disable_api_stop)]
        # A protected instance saves its whole availability zone, and the lab has one subnet in each.
        for instance in instances:
            if all(it.subnet_id != instance.subnet_id for it in protected):
                cloud.shut_down(instance.id)
        if protected:
            attribute = "disableApiTermination" if protected[0].disable_api_termination is True else "disableApiStop"
            message = f"The instance '{protected[0].id}' may not be terminated. Modify its '{attribute}'"
            return call.error("OperationNotPermitted", message)
        state = "<instanceId>{}</instanceId><currentState><name>{}</name></currentState>"
        items = "".join(f"<item>{state.format(it, cloud.state(it))}</item>" for it in ids)
        return 200, {}, f"<{call.action}Response><instancesSet>{items}</instancesSet></{call.action}Response>".encode()

    def DescribeVolumes(self, call, moto):
        def add_fate(root):
            for attachment in root.findall("volumeSet/item/attachmentSet/item"):
                devices = self.cloud.instances_by_id[attachment.findtext("instanceId")].block_device_mapping
                for stated in attachment.findall("deleteOnTermination"):
                    attachment.remove(stated)
                is_disposable = devices[attachment.findtext("device")].delete_on_termination
                ElementTree.SubElement(attachment, "deleteOnTermination").text = str(bool(is_disposable)).lower()

        def hide_or_mark_managed(root):
            for volume in [
                it for it in root.findall("volumeSet/item") if it.findtext("volumeId") in self.cloud.managed
            ]:
                volume.append(ElementTree.fromstring(MANAGED))
                if call.params.get("IncludeManagedResources") != "true":
                    root.find("volumeSet").remove(volume)

        return edit_xml(moto(), lambda root: [add_fate(root), hide_or_mark_managed(root)])

    def DeleteSecurityGroup(self, call, moto):
        if self.cloud.is_in_use(group := call.params["GroupId"]):
            return call.error("DependencyViolation", f"resource {group} has a dependent object")
        return moto()

    def DeleteNetworkInterface(self, call, moto):
        name = call.params["NetworkInterfaceId"]
        interface = self.cloud.ec2_state.enis.get(name)
        if interface and (interface.instance or name in self.cloud.balancer_interfaces.values()):
            return call.error("InvalidNetworkInterface.InUse", f"Interface: [{name}] in use")
        return moto()

    def DeleteSubnet(self, call, moto):
        if any(it.subnet.id == call.params["SubnetId"] for it in self.cloud.ec2_state.enis.values()):
            return call.error("DependencyViolation", "The subnet has dependencies and cannot be deleted")
        return moto()

    def DeleteVpc(self, call, moto):
        if any(it.name != "default" for it in self.cloud.ec2_state.groups[call.params["VpcId"]].values()):
            return call.error("DependencyViolation", "The vpc has dependencies and cannot be deleted")
        return moto()

    def DescribeTags(self, call, moto):
        if len(call.values("ResourceArns") + call.values("LoadBalancerNames")) > 20:
            return call.error("ValidationError", "At most 20 resources can be described at a time")
        return moto()

    def DeleteLoadBalancer(self, call, moto):
        cloud, name = self.cloud, call.params.get("LoadBalancerArn") or call.params["LoadBalancerName"]
        if name in cloud.protected:
            return call.error("OperationNotPermitted", "deletion protection is enabled")
        if any(name in it.network_load_balancer_arns for it in cloud.ec2_state.configurations.values()):
            message = f"Load balancer '{name}' cannot be deleted because it is associated with another service"
            return call.error("ResourceInUse", message)

        def release_interface():
            cloud.ec2_state.enis.pop(cloud.balancer_interfaces.pop(name, None), None)

        cloud.later(cloud.deletion_seconds, release_interface)
        return moto()

    def ListInstanceProfiles(self, _call, moto):
        def drop_tags(root):
            for profile in root.findall(".//InstanceProfiles/member"):
                for tags in profile.findall("Tags"):
                    profile.remove(tags)

        return edit_xml(moto(), drop_tags)

    def RemoveRoleFromInstanceProfile(self, call, moto):
        try:
            return moto()
        except ValueError:
            return call.error("NoSuchEntity", "The role is not in that profile", 404)

    def TerminateInstanceInAutoScalingGroup(self, call, _moto):
        self.cloud.shut_down(call.params["InstanceId"])
        return call.ok()

    def DeleteAutoScalingGroup(self, call, moto):
        cloud, name = self.cloud, call.params["AutoScalingGroupName"]
        members = cloud.members("aws:autoscaling:groupName", name)
        if members and call.params.get("ForceDelete") != "true":
            return call.error("ResourceInUse", "The group still has instances")
        if name not in cloud.deleting_groups:
            cloud.deleting_groups.add(name)
            # The group goes first, and its members are still shutting down then.
            cloud.later(cloud.deletion_seconds, lambda: [moto(), *map(cloud.shut_down, members)])
        return call.ok()

    def DescribeAutoScalingGroups(self, _call, moto):
        def add_status(root):
            for group in root.findall(".//AutoScalingGroups/member"):
                name = group.findtext("AutoScalingGroupName")
                if name in self.cloud.deleting_groups:
                    ElementTree.SubElement(group, "Status").text = "Delete in progress"
                if name in self.cloud.protected:
                    ElementTree.SubElement(group, "DeletionProtection").text = "prevent-all-deletion"

        return edit_xml(moto(), add_status)

    def DescribeCluster(self, call, moto):
        def localise(document):
            # moto invents an endpoint at amazonaws.com, which no client may ever see.
            cluster = self.cloud.clusters[call.params["cluster"]]
            document["cluster"].update(
                endpoint=cluster.endpoint,
                certificateAuthority={"data": cluster.certificate_authority},
                resourcesVpcConfig={"vpcId": cluster.vpc},
                createdAt=cluster.created,
                status=cluster.status,
                deletionProtection=cluster.is_protected,
            )
            if cluster.security_group:
                document["cluster"]["resourcesVpcConfig"]["clusterSecurityGroupId"] = cluster.security_group

        return edit_json(moto(), localise)

    def DeleteCluster(self, call, moto):
        cloud, name = self.cloud, call.params["cluster"]
        if not cloud.has_cluster(name):
            return moto()
        cluster, state = cloud.clusters[name], cloud.eks_state.clusters[name]
        if cluster.is_protected:
            return call.error("InvalidRequestException", "Cluster has deletion protection enabled")
        if cluster.status == "UPDATING" or state.nodegroups or state.fargate_profiles or cluster.capabilities:
            return call.error("ResourceInUseException", "Cluster has an update in progress, or children", 409)
        if cluster.status != "DELETING":
            cloud.on_cluster_deletion(name)
            cluster.status = "DELETING"
            group = cluster.security_group
            cloud.later(cloud.deletion_seconds, lambda: [moto(), group and cloud.release_group(group)])
        return call.ok()

    def ListCapabilities(self, call, _moto):
        if not self.cloud.has_cluster(name := call.params["cluster"]):
            return call.error("ResourceNotFoundException", "No cluster found", 404)
        found = [self.capability(name, it) for it in self.cloud.clusters[name].capabilities]
        return 200, {}, json.dumps({"capabilities": found}).encode()

    def DescribeCapability(self, call, _moto):
        cluster, name = call.params.values()
        if not self.cloud.has_cluster(cluster) or name not in self.cloud.clusters[cluster].capabilities:
            return call.error("ResourceNotFoundException", "No capability found", 404)
        return 200, {}, json.dumps({"capability": self.capability(cluster, name)}).encode()

    def DeleteCapability(self, call, moto):
        cloud, (cluster, name) = self.cloud, call.params.values()
        statuses = cloud.clusters[cluster].capabilities if cloud.has_cluster(cluster) else {}
        if statuses.get(name) == "DELETING":
            return call.error("ResourceInUseException", "The capability is being deleted", 409)
        if name in statuses:
            statuses[name] = "DELETING"
            cloud.later(cloud.deletion_seconds, lambda: statuses.pop(name))
        return self.DescribeCapability(call, moto)

    def capability(self, cluster, name):
        cloud = self.cloud
        arn = f"{cloud.arn_prefix}:eks:{cloud.region}:{ACCOUNT}:capability/{cluster}/argocd/{name}/0"
        status, created = cloud.clusters[cluster].capabilities[name], cloud.clusters[cluster].created
        return {"capabilityName": name, "arn": arn, "type": "ARGOCD", "status": status, "createdAt": created}

    def ListNodegroups(self, call, moto):
        if self.cloud.has_cluster(call.params["cluster"]):
            return moto()
        return call.error("ResourceNotFoundException", "No cluster found", 404)

    ListFargateProfiles = ListNodegroups

    def DescribeNodegroup(self, call, moto):
        def add_status(document):
            (child,) = document.values()
            child["status"] = self.cloud.child_status.get(tuple(call.params.values()), "ACTIVE")
            issue = {"message": "its security group has a dependent object"}
            if group := self.cloud.remote_access_groups.get(tuple(call.params.values())):
                child["resources"]["remoteAccessSecurityGroup"] = group
                issue |= {"code": "Ec2SecurityGroupDeletionFailure", "resourceIds": [group]}
            if child["status"] == "DELETE_FAILED":
                child["health"] = {"issues": [issue]}

        return edit_json(moto(), add_status)

    DescribeFargateProfile = DescribeNodegroup

    def DeleteNodegroup(self, call, moto):
        cloud, key = self.cloud, tuple(call.params.values())

        def finish():
            members = set(cloud.members("eks:nodegroup-name", key[1])) & set(cloud.members("eks:cluster-name", key[0]))
            # Its own security group can go only after its members.
            group = cloud.remote_access_groups.get(key)
            if group and members - cloud.terminated_at.keys():
                for member in members:
                    cloud.shut_down(member)
                cloud.later(cloud.deletion_seconds, finish)
                return
            if key[1] in cloud.undeletable or (group and not cloud.release_group(group)):
                cloud.child_status[key] = "DELETE_FAILED"
                return
            del cloud.child_status[key]
            moto()
            for member in members:
                cloud.shut_down(member)

        if cloud.child_status.get(key) != "DELETING":
            cloud.child_status[key] = "DELETING"
            cloud.later(cloud.deletion_seconds, finish)
        return call.ok()

    def DeleteFargateProfile(self, call, moto):
        name = call.params["cluster"]
        profiles = self.cloud.eks_state.clusters[name].fargate_profiles
        if any(self.cloud.child_status.get((name, it)) == "DELETING" for it in profiles):
            return call.error("ResourceInUseException", "Another Fargate profile is being deleted", 409)
        return self.DeleteNodegroup(call, moto)
