"""Holds lastout to an IAM policy and to a ClusterRole."""

import fnmatch

from .gateway import ACCOUNT

OPERATORS = {"StringEquals", "Null", "ForAllValues:StringEquals"}
# By the prefix of an id, the type that its ARN has.
EC2_TYPES = {"i": "instance", "vol": "volume", "snap": "snapshot", "eni": "network-interface", "sg": "security-group"}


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
    condition = statement.get("Condition", {})
    assert condition.keys() <= OPERATORS, f"the lab cannot evaluate {condition}"
    wanted = {**condition.get("StringEquals", {}), **dict.fromkeys(condition.get("Null", {}))}
    has_tags = all(
        (key := name.removeprefix("aws:ResourceTag/")) in tags and value in (None, tags[key])
        for name, value in wanted.items()
        for tags in (cloud.ec2_state.tags[it] for it in _ec2_ids(call))
    )
    keys = condition.get("ForAllValues:StringEquals", {}).get("aws:TagKeys")
    writes_only_those = keys is None or call.tag_keys <= set(keys)
    is_covered = all(any(fnmatch.fnmatchcase(arn, it) for it in statement["Resource"]) for arn in _arns_of(cloud, call))
    return call.name in statement["Action"] and has_tags and writes_only_those and is_covered


def _ec2_ids(call):
    single = [call.params[it] for it in ("VolumeId", "SnapshotId") if it in call.params]
    return call.values("InstanceId") + call.values("ResourceId") + single if call.service == "ec2" else []


def _arns_of(cloud, call):
    """What IAM would match against a statement's resources, where the lab knows."""
    params, place = call.params, f"{cloud.region}:{ACCOUNT}"
    if call.service == "eks" and "child" in params:
        kind = call.action.removeprefix("Describe").removeprefix("Delete").lower()
        yield f"{cloud.arn_prefix}:eks:{place}:{kind}/{params['cluster']}/{params['child']}/0"
    elif call.service == "eks" and "cluster" in params:
        yield f"{cloud.arn_prefix}:eks:{place}:cluster/{params['cluster']}"
    if "logGroupName" in params:
        yield f"{cloud.arn_prefix}:logs:{place}:log-group:{params['logGroupName']}:log-stream:"
    if "zone" in params:
        yield f"{cloud.arn_prefix}:route53:::hostedzone/{params['zone']}"
    yield from (params[it] for it in ("OpenIDConnectProviderArn", "resourceArn") if it in params)
    for name in _ec2_ids(call):
        kind = EC2_TYPES[name.partition("-")[0]]
        # A snapshot's ARN has no account.
        yield f"{cloud.arn_prefix}:ec2:{cloud.region}:{'' if kind == 'snapshot' else ACCOUNT}:{kind}/{name}"
