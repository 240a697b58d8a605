"""Balancers, interfaces, profiles, node groups and the cluster: nothing is left, and `verify` shows it."""

import pytest
from botocore.exceptions import ClientError

from lab.crds import EVERY_GENERATION
from lab.crowd import crowded
from lab.runs import bare, steps


def balancers_only(keys='takeover_after = "2s"'):
    return steps("delete-load-balancers", "drain-nodes", "terminate-orphans", delete_load_balancers=keys)


def delete_network(world):
    for subnet in world.network.subnets:
        world.cloud.ec2.delete_subnet(SubnetId=subnet)
    world.cloud.ec2.delete_vpc(VpcId=world.network.vpc)


@pytest.mark.parametrize("controllers", ["alive", "dead"])
@pytest.mark.parametrize("plan", ["ephemeral", "full"])
def test_after_a_teardown_the_vpc_can_be_deleted(world, plan, controllers):
    world.bystanders.remove(world.neighbour)
    world.cloud.finish(world.neighbour)
    goes, group, volumes = crowded(world)
    goes += [*group, world.leftovers.node_group("system")]
    world.leftovers.fargate_profile("pods")
    world.bystanders.update(volumes if plan == "full" else [])
    world.await_pods()
    world.karpenter.start(controllers)
    world.leftovers.controller_is_alive = world.storage.is_alive = controllers == "alive"
    assert world.run("verify", "--cluster=c1").code == 1
    with pytest.raises(ClientError, match="DependencyViolation"):
        delete_network(world)

    shipped = world.plan_file(plan).read_text().replace('# detach_timeout = "2m"', 'detach_timeout = "2s"')
    run = world.apply(shipped)

    assert run.code == 0
    assert [it for it in goes if world.cloud.exists(it)] == []
    assert [world.cloud.exists(it) for it in volumes] == [plan == "full"] * 2
    sizes = {it["id"]: it["about"] for step in run.report["steps"] for it in step["items"] if it["status"] == "kept"}
    assert [sizes.get(it) for it in volumes] == (["8 GiB", "20 GiB"] if plan == "full" else [None, None])
    assert "karpenter" not in world.helm("list", "--all-namespaces", "--short")
    assert world.run("verify", "--cluster=c1").code == 0
    delete_network(world)
    again = world.apply(shipped)
    assert (again.code, again.writes()) == (0, [])


def test_when_the_cluster_went_first_scan_finds_it_and_orphans_clears_it(world):
    goes, group, volumes = crowded(world)
    world.await_pods()
    world.delete_cluster()
    world.bystanders.update(group + volumes)

    scan = world.run("scan", "--region=eu-west-1", "--region=us-east-1", "--format=json")
    (found,) = scan.report["clusters"]
    assert (scan.code, found["cluster"]) == (1, "c1")
    assert found["command"] == f"lastout apply full --cluster {world.arn}"
    assert scan.items("remaining").keys() >= {world.machines[0].instance, group[0], *goes[:-2], goes[-1]}
    assert f"{world.machines[0].instance} (instance, running m5.large, 60m old)" in world.run("scan").out

    run = world.apply("orphans")

    # This plan has no step for the Auto Scaling group, on which `verify` fails.
    assert (run.code, list(run.items("blocked"))) == (1, [group[0]])
    assert f"lastout apply full --cluster {world.arn}" in run.items("blocked")[group[0]]
    assert [it for it in goes if world.cloud.exists(it)] == []
    assert volumes[1] in run.items("kept")
    verify = world.run("verify", "--cluster=c1", "--format=json")
    assert (verify.code, list(verify.items("remaining"))) == (1, [group[0]])


def test_scan_of_all_regions_reports_what_it_can_when_one_is_denied(world):
    world.orphan()
    world.delete_cluster()
    world.on_aws(
        "ec2:.*", lambda call, forward: call.error("UnauthorizedOperation") if call.region == "us-east-1" else forward()
    )
    regions = "".join(f"<item><regionName>{name}</regionName></item>" for name in ("eu-west-1", "us-east-1"))
    world.on_aws(
        "ec2:DescribeRegions",
        lambda *_: (
            200,
            {},
            f"<DescribeRegionsResponse><regionInfo>{regions}</regionInfo></DescribeRegionsResponse>".encode(),
        ),
    )

    run = world.run("scan", "--all-regions")

    assert run.code == 1
    assert f"lastout apply orphans --cluster {world.arn}" in run.out
    assert "could not scan us-east-1" in run.err


def test_a_dead_controllers_work_is_done_before_its_finalizers_are_removed(world):
    balancer = world.leftovers.balancer("ingress", "app/web")
    world.dead_webhook("vingress.elbv2.k8s.aws", ["ingresses", "targetgroupbindings"], ["UPDATE"])
    world.kube.create("Service", "app/plain", spec={"ports": [{"port": 80}]})
    world.keep("Service", "app/plain")
    theirs = world.leftovers.balancer("ingress", "app/web", "c2")
    nodes = world.leftovers.security_group("nodes", {"kubernetes.io/cluster/c1": "owned"})
    world.leftovers.allow(nodes, balancer.group, theirs.group)
    world.bystanders.update([nodes, *theirs.ids])

    assert world.apply(balancers_only()).code == 0

    assert not any(map(world.cloud.exists, balancer.ids))
    assert world.kube.names("Ingress") == world.kube.names("TargetGroupBinding") == []
    assert world.aws_calls("ec2:DeleteSecurityGroup")[-1].time < world.kube_writes("patch", "ingresses")[0].time
    (rule,) = world.cloud.ec2.describe_security_groups(GroupIds=[nodes])["SecurityGroups"][0]["IpPermissions"]
    assert [pair["GroupId"] for pair in rule["UserIdGroupPairs"]] == [theirs.group]


@pytest.mark.parametrize("controller_is_alive", [True, False])
def test_a_protected_balancer_is_reported_and_stays_whole(world, controller_is_alive):
    world.machine()
    world.leftovers.controller_is_alive = controller_is_alive
    protected, other = (
        world.leftovers.balancer("ingress", "app/shop", protected=True),
        world.leftovers.balancer("gateway", "app/web"),
    )
    world.bystanders.update(protected.ids)
    for kind, name, _ in protected.objects:
        world.keep(kind, name)

    run = world.apply("full")

    assert run.code == 1
    assert "deletion protection" in run.items("blocked")[protected.id]
    assert protected.id in run.items("remaining")[protected.group]
    assert not any(map(world.cloud.exists, other.ids))
    assert (world.alive(), world.cloud.has_cluster("c1")) == ([], True)


def test_a_finalizer_stays_while_its_balancer_cannot_be_proved_ours(world):
    stranger = world.leftovers.balancer("ingress", "app/web", "another-name")
    world.bystanders.update(stranger.ids)
    world.leftovers.add_object(
        stranger,
        "Ingress",
        "app/web",
        "ingress.k8s.aws/resources",
        {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}},
    )
    dns = world.cloud.elbv2.describe_load_balancers()["LoadBalancers"][0]["DNSName"]
    world.kube.patch("Ingress", "app/web", {"status": {"loadBalancer": {"ingress": [{"hostname": dns}]}}}, "/status")

    run = world.apply(balancers_only())

    assert stranger.id in run.items("blocked")["ingress/app/web"]


def test_shared_and_doubly_claimed_things_survive_with_a_reason(world):
    make, shared = world.leftovers, {"kubernetes.io/cluster/c1": "shared"}
    reasons = {
        make.security_group("k8s-elb-shared", shared): "shared",
        make.security_group("eks-cluster-sg-c1", {"kubernetes.io/cluster/c1": "owned"}): "do not show",
        make.backend_group(network=world.other_network): world.other_network.vpc,
        make.launch_template(
            {"karpenter.k8s.aws/cluster": "c1", "kubernetes.io/cluster/c2": "owned"}
        ): "c2 claims it too",
        make.launch_template({"eks:eks-cluster-name": "c1"}): "do not show",
        make.scaling_group(members=0, tags=shared)[0]: "shared",
        make.scaling_group(members=0, network=world.other_network)[0]: world.other_network.vpc,
        make.launch_resources_of("c1", region="us-east-1")[0]: "region",
        world.volume("app/shared", tags=shared): "shared",
        world.volume("app/retained", "Retain", tags={"kubernetes.io/cluster/c1": "owned"}): "not Delete",
    }
    world.bystanders.update(reasons)

    run = world.apply("ephemeral")

    assert run.code == 0
    assert {
        it: run.items("kept").get(it) for it, reason in reasons.items() if reason not in run.items("kept").get(it, "")
    } == {}


def test_what_cannot_go_is_reported_with_what_holds_it(world):
    group = world.leftovers.backend_group()
    holder = world.leftovers.interface({}, on=world.neighbour, groups=[group], description="bastion")
    world.delete_cluster()

    run = world.apply("orphans")

    assert (run.code, run.writes()) == (1, [])
    assert run.items("blocked") == {group: f"it is used by {holder} (bastion), attached to {world.neighbour}"}


@pytest.mark.flavour(*EVERY_GENERATION)
@pytest.mark.parametrize("karpenter", ["alive", "dead"])
def test_profiles_and_templates_go_with_their_node_class(world, karpenter):
    made = world.leftovers.launch_resources_of("c1")
    tags = {"kubernetes.io/cluster/c1": "owned", "topology.kubernetes.io/region": "eu-west-1"}
    world.bystanders.update([world.leftovers.instance_profile(name, tags=tags) for name in ("c1_nodes", "c1_123")])
    world.install_karpenter(karpenter)

    assert world.apply(bare()).code == 0

    assert not any(map(world.cloud.exists, made))
    (deletion,) = world.kube_writes(
        "delete", world.generation.node_class.lower() + ("s" if world.generation.is_alpha else "es")
    )
    assert all(deletion.time < call.time for call in world.aws_writes())


def test_karpenters_release_goes_from_any_namespace_and_no_other_release_does(world):
    for _revision in range(2):
        world.helm_install("app/scaler", nameOverride="scaler")
    world.helm_install("kube-system/remote", clusterName="c2")
    world.helm_install("karpenter/platform", chart="platform")

    run = world.apply(steps("drain-nodes", "terminate-orphans", "delete-karpenter"))

    assert run.code == 0
    assert world.helm("list", "--all-namespaces", "--short").split() == ["platform", "remote"]
    kinds = (
        "Deployment",
        "Service",
        "ServiceAccount",
        "PodDisruptionBudget",
        "Role",
        "ClusterRole",
        "ClusterRoleBinding",
        "Secret",
    )
    names = [name for kind in kinds for name in world.kube.names(kind) if not name.startswith("kube-system/sh.helm")]
    assert [name for name in names if "scaler" in name and "autoscaler" not in name] == []
    assert len([name for name in names if "remote" in name]) == 7
    assert "karpenter/karpenter" not in names
    assert "karpenter/karpenter-dashboards" in world.kube.names("ConfigMap")
    assert world.kube_writes("delete")[-1].resource == "deployments"


def test_children_go_first_and_an_update_is_outwaited(world):
    world.cloud.deletion_seconds = 2
    member = world.leftovers.node_group("system")
    group = world.leftovers.scaling_group(members=2)
    for name in ("one", "two"):
        world.leftovers.fargate_profile(name)
    world.cluster.status = "UPDATING"
    world.on_aws(
        "eks:DeleteCluster", lambda _, forward: (forward(), setattr(world.cluster, "status", "ACTIVE"))[0], times=1
    )

    assert world.apply("full").code == 0

    assert not world.cloud.has_cluster("c1")
    assert len(world.aws_calls("eks:DeleteFargateProfile")) == 2
    assert all(
        world.cloud.terminated_at[it] < world.aws_calls("eks:DeleteCluster")[0].time for it in [member, *group[1:]]
    )
    assert world.aws_calls("ec2:TerminateInstances") == []


def test_a_child_that_fails_to_delete_and_a_protected_group_are_named(world):
    world.leftovers.node_group("system")
    world.cloud.undeletable.add("system")
    group = world.leftovers.scaling_group()
    world.cloud.protected.add(group[0].split("/")[1])
    world.bystanders.update(group)

    run = world.apply("full")

    assert (run.code, world.aws_calls("eks:DeleteCluster")) == (1, [])
    assert "dependent object" in run.items("blocked")["node-group/system"]
    assert "deletion protection" in run.items("blocked")[group[0]]


def test_an_old_karpenter_whose_config_map_names_another_cluster_stays(world):
    world.install_karpenter()
    world.kube.create("ConfigMap", "karpenter/karpenter-global-settings", data={"aws.clusterName": "c2"})
    world.keep("Deployment", "karpenter/karpenter")
    assert "deployment/karpenter/karpenter" in world.apply(bare()).items("kept")


def test_it_will_not_delete_the_node_group_that_it_runs_on(world):
    world.leftovers.node_group("system")
    world.pod("app/lastout-job", world.base)
    assert world.apply("full", env={"HOSTNAME": "lastout-job", "POD_NAMESPACE": "app"}).code == 3


def test_a_balancer_that_still_serves_is_not_swept_for_its_tag_alone(world):
    """Its controller was given a name that is no cluster's."""
    balancer = world.leftovers.balancer("ingress", "app/web", with_object=False)
    world.cloud.elbv2.register_targets(TargetGroupArn=balancer.target_group, Targets=[{"Id": world.neighbour}])
    world.bystanders.update(balancer.ids)
    world.delete_cluster()

    run = world.apply(steps("sweep-leftovers", sweep_leftovers='timeout = "10s"'))

    assert (run.code, run.writes()) == (0, [])
    assert [it for it in balancer.ids if world.neighbour not in run.items("kept").get(it, "")] == []
