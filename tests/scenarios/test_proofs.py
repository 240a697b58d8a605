"""That EKS does not know a name is no proof that its cluster is dead, nor is one tag proof of who made a thing."""

import re

import pytest

from lab.cloud import Cluster, tag_list
from lab.leftovers import CNI_CLUSTER, CNI_INSTANCE
from lab.runs import retire

ARN = "arn:aws:eks:eu-west-1:123456789012:cluster/c1"
EVIDENCE = {"aws:eks:cluster-name": "c1"}


def server(world, cluster="c1", network=None, **launch):
    """An instance of the cluster that is neither Karpenter's nor a node group's."""
    subnet = (network or world.network).subnets[0]
    instance = world.cloud.launch(subnet, {f"kubernetes.io/cluster/{cluster}": "owned"}, **launch)
    world.bystanders.add(instance)
    return instance


def self_managed(world, cluster):
    """A cluster that was never EKS's, in the other VPC. Returns the workers, which its own Karpenter launched."""
    for _ in range(3):
        server(world, cluster, world.other_network)
    return [world.bystander(world.generation.tags(cluster, "default"), world.other_network) for _ in range(2)]


def leak(world, cluster="c1", network=None):
    return world.leftovers.interface({CNI_INSTANCE: "i-0dead", CNI_CLUSTER: cluster}, network=network)


def orphans(world, cluster, *flags):
    return world.run("apply", world.plan_file("orphans"), f"--cluster={cluster}", "--yes", "--format=json", *flags)


def test_scan_offers_no_command_for_a_cluster_that_shows_signs_of_life(world):
    world.orphan()
    world.delete_cluster()
    self_managed(world, "rke")

    scan, text = world.run("scan", "--format=json"), world.run("scan")

    assert (scan.code, [it["cluster"] for it in scan.report["clusters"] if it["command"]]) == (1, ["c1"])
    assert re.findall(r"lastout apply \w+ --cluster (\S+)", text.said) == [ARN]


def test_of_two_names_that_eks_does_not_know_only_the_dead_one_is_cleaned(world):
    orphan = world.orphan()
    world.delete_cluster()
    self_managed(world, "rke")

    dead, living = orphans(world, "c1"), orphans(world, "rke")

    assert (dead.code, list(dead.items("done"))) == (0, [orphan.instance])
    assert (living.code, living.writes()) == (3, [])


def test_a_stopped_instance_is_a_sign_of_life_and_near_evidence_does_not_outweigh_it(world):
    world.spare(world.orphan())
    stopped = server(world, state="stopped")
    world.leftovers.security_group("in-another-vpc", EVIDENCE, world.other_network)
    world.leftovers.security_group("of-another-cluster", {"aws:eks:cluster-name": "c2"})
    world.delete_cluster()

    runs = [orphans(world, "c1"), orphans(world, ARN), orphans(world, "c1", f"--vpc={world.network.vpc}")]

    assert [run.code for run in runs] == [3, 3, 3]
    assert stopped in runs[0].err


@pytest.mark.parametrize("evidence", ["instance", "security group", "interface", "the user's word"])
def test_evidence_of_eks_outweighs_a_sign_of_life(world, evidence):
    orphan, _ = world.orphan(), server(world)
    world.delete_cluster()
    assert orphans(world, "c1").code == 3

    arguments = ["c1"]
    if evidence == "instance":
        world.cloud.tag(orphan.instance, EVIDENCE)
    elif evidence == "security group":
        world.leftovers.security_group("eks-cluster-sg-c1-1", EVIDENCE)
    elif evidence == "interface":
        world.leftovers.interface(EVIDENCE, description="Amazon EKS c1")
    else:
        arguments = [ARN, f"--vpc={world.network.vpc}"]
    run = orphans(world, *arguments)

    assert (run.code, orphan.instance in run.items("done")) == (0, True)


def test_a_vpc_narrows_a_run_to_the_dead_one_of_two_namesakes(world):
    goes = [world.orphan().instance, leak(world), world.leftovers.backend_group()]
    world.delete_cluster()
    self_managed(world, "c1")
    world.bystanders.add(leak(world, network=world.other_network))
    world.bystanders.add(world.leftovers.backend_group(network=world.other_network))
    # These are in no VPC, so they may be the living cluster's.
    world.bystanders.update(world.leftovers.launch_resources_of("c1"))

    assert orphans(world, "c1").code == 3
    assert orphans(world, "c1", f"--vpc={world.network.vpc}").code == 0

    assert [it for it in goes if world.cloud.exists(it)] == []


def test_a_wrong_vpc_is_not_summed_up_as_nothing_left(world):
    world.orphan()
    world.delete_cluster()

    for command in (["verify"], ["plan", "orphans"]):
        run = world.run(*command, "--cluster=c1", "--vpc=vpc-0123456789abcdef0", "--format=json")
        assert "Check the VPC's id" in run.report["summary"]
        assert "nothing is left" not in run.report["summary"]


def test_a_vpc_must_be_well_formed_and_agree_with_the_plan_and_with_eks(world):
    world.machine()
    right, wrong = world.network.vpc, world.other_network.vpc

    def pinned(vpc):
        return retire(head=f'[cluster]\nvpc = "{vpc}"')

    def code(plan, *flags):
        return world.run("apply", world.plan_file(plan), "--cluster=c1", "--yes", *flags).code

    mistakes = [code(retire(), f"--vpc={it}") for it in ("default", "vpc-*", world.network.subnets[0])]
    mistakes += [code(pinned("default")), code(pinned(right), f"--vpc={wrong}")]
    assert (mistakes, world.gateway.calls) == ([2] * 5, [])
    assert [code(retire(), f"--vpc={wrong}"), code(pinned(wrong))] == [3, 3]
    assert code(pinned(right), f"--vpc={right}") == 0


def test_the_cnis_tags_on_an_interface_that_it_did_not_make_prove_nothing(world):
    make, instance = world.leftovers, world.machine().instance
    users = [
        make.interface({CNI_INSTANCE: instance, CNI_CLUSTER: "c1"}, description="the licence server's address"),
        make.interface({CNI_INSTANCE: instance}, description=""),
    ]
    leaks = [leak(world), make.interface({CNI_INSTANCE: instance}), make.branch_interface()]
    world.bystanders.update([*users, leak(world, "c2"), make.branch_interface("c2")])

    run = world.apply("terraform")

    assert (run.code, [it for it in users + leaks if world.cloud.exists(it)]) == (0, users)
    assert run.items("kept").keys() >= set(users)


def test_the_balancer_controllers_cluster_tag_alone_proves_nothing(world):
    make, tags = world.leftovers, {"elbv2.k8s.aws/cluster": "c1"}
    made = world.cloud.elbv2.create_target_group(
        Name="shop", Protocol="HTTP", Port=80, VpcId=world.network.vpc, Tags=tag_list(tags)
    )
    users = [made["TargetGroups"][0]["TargetGroupArn"], make.security_group("shop", tags)]
    controllers = [*make.balancer("ingress", "app/web", with_object=False).ids, make.backend_group()]
    world.bystanders.update([*users, make.backend_group("c2")])

    run = world.apply("terraform")

    assert (run.code, [it for it in users + controllers if world.cloud.exists(it)]) == (0, users)
    assert run.items("kept").keys() >= set(users)


def test_the_command_that_verify_prints_repeats_the_users_evidence(world):
    orphan = world.orphan()
    server(world)
    world.cloud.forget_cluster("c1")

    run = world.run("verify", f"--cluster={ARN}", f"--vpc={world.network.vpc}", "--format=json")
    _, *command = run.report["clusters"][0]["command"].split()

    assert (world.run(*command, "--yes").code, world.cloud.exists(orphan.instance)) == (0, False)


def test_after_a_teardown_no_hint_points_at_the_living_neighbour(world):
    world.machine()
    assert world.apply("full").code == 0

    for run in (world.run("verify", "--cluster=c1", "--format=json"), world.apply("full")):
        assert (run.code, run.report["target"]["near_misses"]) == (0, [])
        assert not re.search(r"\bc2\b", run.said)


def test_verify_does_not_sum_up_a_cluster_that_exists_as_it_does_a_deleted_one(world):
    # A name like no other here, or a hint alone would make the difference.
    name, role = "staging", "arn:aws:iam::123456789012:role/node"
    world.cloud.create_cluster(name, Cluster("https://127.0.0.1:1", "", world.other_network.vpc))
    world.cloud.eks.create_nodegroup(
        clusterName=name, nodegroupName="empty", subnets=world.other_network.subnets, nodeRole=role
    )

    standing = world.run("verify", f"--cluster={name}", "--format=json")
    world.cloud.forget_cluster(name)
    gone = world.run("verify", f"--cluster={name}", "--ignore-not-found", "--format=json")

    assert (gone.code, standing.report["error"]) == (0, None)
    assert standing.report["summary"] != gone.report["summary"]
