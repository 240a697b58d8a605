"""Holds lastout to an IAM policy and to a ClusterRole."""

import fnmatch

from .gateway import ACCOUNT


def enforce_policy(world, policy):
    """Returns the list to which the name of each denied call is added."""
    denied = []

    def check(call, forward):
        if call.name == "sts:GetCallerIdentity" or any(_allows(world.cloud, it, call) for it in policy["Statement"]):
            return forward()
        denied.append(call.name)
        return call.error("UnauthorizedOperation" if call.service == "ec2" else "AccessDenied", call.name, 403)

    world.on_aws(".*", check)
    return denied


def enforce_role(world, rbac):
    """`rbac` is the list that `iam-policy --rbac` prints."""
    role, binding = rbac["items"]
    world.kube.delete("ClusterRoleBinding", "lastout")
    world.kube.create("ClusterRole", "lastout", rules=role["rules"])
    subjects = [{"kind": "User", "name": "lastout"}]
    world.kube.create("ClusterRoleBinding", "lastout", roleRef=binding["roleRef"], subjects=subjects)


def _allows(cloud, statement, call):
    condition, arn = statement.get("Condition", {}), _arn_of(cloud, call)
    wanted = {**condition.get("StringEquals", {}), **dict.fromkeys(condition.get("Null", {}))}
    ids = call.values("InstanceId") + [call.params[it] for it in ("VolumeId", "SnapshotId") if it in call.params]
    has_tags = all(
        (key := name.removeprefix("aws:ResourceTag/")) in tags and value in (None, tags[key])
        for name, value in wanted.items()
        for tags in (cloud.ec2_state.tags[it] for it in ids)
    )
    is_covered = not arn or any(fnmatch.fnmatchcase(arn, it) for it in statement["Resource"])
    return call.name in statement["Action"] and has_tags and is_covered


def _arn_of(cloud, call):
    """What IAM would match against a statement's resources, where the lab knows."""
    params, place = call.params, f"{cloud.region}:{ACCOUNT}"
    if call.service == "eks" and "child" in params:
        kind = call.action.removeprefix("Describe").removeprefix("Delete").lower()
        return f"{cloud.arn_prefix}:eks:{place}:{kind}/{params['cluster']}/{params['child']}/0"
    if call.service == "eks" and "cluster" in params:
        return f"{cloud.arn_prefix}:eks:{place}:cluster/{params['cluster']}"
    if "logGroupName" in params:
        return f"{cloud.arn_prefix}:logs:{place}:log-group:{params['logGroupName']}:log-stream:"
    if "zone" in params:
        return f"{cloud.arn_prefix}:route53:::hostedzone/{params['zone']}"
    return params.get("OpenIDConnectProviderArn")
