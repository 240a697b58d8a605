"""What would hold up the cluster or its VPC goes, or is named with what holds it."""

import json

import pytest

from lab.dns import Zone, install_external_dns
from lab.leftovers import CNI_CLUSTER, CNI_INSTANCE
from lab.runs import steps

EFS_HANDLE = "fs-0123456789abcdef0::fsap-0123456789abcdef0"


def test_one_run_frees_a_failed_node_group_and_deletes_a_capability(world):
    make, remains = world.leftovers, world.remains
    member, ssh = make.node_group("system"), remains.remote_access_group("system")
    leaked = make.interface({CNI_INSTANCE: member}, on=member, lingers=0, groups=[ssh])
    capability = remains.capability()
    remains.twins(remains.capability, lambda it: make.interface({CNI_CLUSTER: it}))
    world.bystanders.add(make.node_group("system", "c2"))
    # Until EKS has given up, the interface cannot be swept.
    failed = ("c1", "system"), "DELETE_FAILED"
    in_use = world.on_aws(
        "ec2:DeleteNetworkInterface",
        lambda call, forward: (
            forward() if failed in world.cloud.child_status.items() else call.error("InvalidNetworkInterface.InUse")
        ),
    )

    run = world.apply("full")

    assert (run.code, world.cloud.has_cluster("c1")) == (0, False)
    assert list(filter(world.cloud.exists, [member, ssh, leaked])) == []
    assert run.items("done").keys() >= {"node-group/system", capability}
    assert (len(world.aws_calls("eks:DeleteNodegroup")), in_use.hits > 0) == (2, True)


def test_what_cilium_eks_and_auto_mode_leave_goes_in_the_same_run(world):
    remains, machine = world.remains, world.machine()
    interfaces = [remains.cilium_interface(), remains.cilium_interface(None, machine.instance, on=machine.instance)]
    own, auto = remains.cluster_group(), remains.auto_mode_balancer()
    # So EKS cannot delete its own.
    world.leftovers.allow(auto[-1], own)
    remains.twins(remains.cilium_interface, remains.cluster_group, remains.auto_mode_balancer)
    world.bystanders |= {
        remains.cilium_interface(None, world.neighbour),
        remains.cilium_interface(network=world.other_network),
        world.leftovers.security_group("a-users", {"eks:eks-cluster-name": "c1"}),
    }
    assert interfaces[0] in world.run("verify", "--cluster=c1", "--format=json").items("remaining")

    run = world.apply("full")

    assert (run.code, list(filter(world.cloud.exists, [*interfaces, own, *auto]))) == (0, [])
    deletes = [it for it in world.aws_writes() if {own, *auto} & set(it.params.values())]
    assert world.aws_calls("eks:DeleteCluster")[0].time + world.cloud.deletion_seconds < deletes[0].time
    assert world.run("verify", "--cluster=c1", f"--vpc={world.network.vpc}").code == 0


def test_the_group_of_an_earlier_cluster_of_that_name_is_not_taken_for_this_ones(world):
    own, earlier = world.remains.cluster_group(), world.remains.cluster_group(is_reported=False)
    world.bystanders.add(earlier)

    run = world.apply("full")

    assert (run.code, world.cloud.exists(own), earlier in run.items("kept")) == (0, False, True)


def test_eks_own_group_is_not_clean_while_a_stranger_holds_it(world):
    group = world.remains.cluster_group()
    stranger = world.leftovers.interface({}, groups=[group], description="a user's")
    world.remains.twins(world.remains.cluster_group)

    run = world.apply("full")

    assert (run.code, world.cloud.has_cluster("c1")) == (1, False)
    assert stranger in run.items("blocked")[group]
    for command in (["verify", "--cluster=c1"], ["scan"]):
        read = world.run(*command, "--format=json")
        assert (read.code, group in read.items("remaining") | read.items("blocked")) == (1, True)

    world.cloud.ec2.delete_network_interface(NetworkInterfaceId=stranger)
    assert (world.apply("orphans").code, world.cloud.exists(group)) == (0, False)


@pytest.mark.parametrize("services", ["readable", "denied"])
def test_a_balancer_behind_an_endpoint_service_is_blocked_at_once(world, services):
    held, free = (world.leftovers.balancer("network", f"app/{it}", with_object=False) for it in ("held", "free"))
    # No endpoint service can stand before an ALB.
    alb = world.leftovers.balancer("ingress", "app/web", with_object=False)
    service = world.remains.endpoint_service(held.id)
    world.bystanders.update([service, *world.leftovers.balancer("network", "app/free", "c2").ids])
    if services == "denied":
        world.fail_aws("ec2:DescribeVpcEndpointServiceConfigurations", "UnauthorizedOperation", 403)

    run = world.apply(steps("delete-load-balancers", "drain-nodes", "terminate-orphans"))

    blocked, cause = ([held], service) if services == "readable" else ([held, free], "DescribeVpcEndpointService")
    assert (run.code, [it for it in (held, free, alb) if any(map(world.cloud.exists, it.ids))]) == (1, blocked)
    assert [it.id for it in blocked if cause not in run.items("blocked")[it.id]] == []
    assert [it for it in world.aws_writes() if held.id in it.params.values()] == []
    # The step's timeout is 40 s.
    assert run.ended - run.started < 30


def test_what_stays_is_named_and_so_is_what_holds_the_vpc(world):
    remains, zone, vpc = world.remains, Zone(world), world.network.vpc
    world.create_cluster(tags={"aws:cloudformation:stack-name": "platform"})
    world.leftovers.controller_is_alive = True
    removable = {remains.snapshot(), remains.csi_volume(), *remains.log_groups(), remains.oidc_provider()}
    host = zone.publish("web", world.leftovers.balancer("network", "app/web"))
    install_external_dns(world, world.base, "--policy=upsert-only", "--interval=1s", "--txt-owner-id=c1")
    labels = {"app.kubernetes.io/name": "karpenter"}
    main = {"name": "main", "image": "app", "env": [{"name": "INTERRUPTION_QUEUE", "value": "Karpenter-c1"}]}
    world.deployment("karpenter/karpenter", world.base, meta={"labels": labels}, labels=labels, containers=[main])
    world.volume("app/files", "Retain", driver="efs.csi.aws.com", handle=EFS_HANDLE)
    stack, guard_duty = remains.stack(part="nodegroup-ng"), remains.guard_duty()
    theirs = remains.twins(remains.snapshot, remains.log_groups, remains.oidc_provider, remains.stack)
    world.bystanders |= {*removable, *zone.ids(host), stack, *guard_duty}

    preview, run = world.plan("full"), world.apply("full")
    verify = world.run("verify", "--cluster=c1", f"--vpc={vpc}", "--format=json")

    assert (run.code, verify.code) == (0, 0)
    for it in (preview, run):
        kept = it.items("kept")
        assert [name for name in [*removable, host] if "aws " not in kept.get(name, "")] == []
        assert {stack, "stack/platform", "queue/Karpenter-c1"} - kept.keys() == set()
        assert (theirs & kept.keys(), EFS_HANDLE in json.dumps(it.report["steps"])) == (set(), True)
    # Only the cluster knew its issuer.
    still_proved = [name for name in [*removable, stack] if ":oidc-provider/" not in name]
    assert [name for name in still_proved if "aws " not in verify.items("kept").get(name, "")] == []
    assert theirs & verify.items("kept").keys() == set()
    for it in (run, verify):
        assert (it.report["vpc"]["id"], it.holders()["GuardDuty"] >= set(guard_duty[:2])) == (vpc, True)
    text = world.run("verify", "--cluster=c1", f"--vpc={vpc}").out
    assert [it for it in ("GuardDuty", *guard_duty[:2]) if it not in text] == []
