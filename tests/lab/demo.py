"""The demo: a dead Karpenter, its orphans and a neighbour, before and after `lastout apply`."""

import os
import sys

from .nodes import Host
from .world import World


def say(text):
    print(f"\n=== {text}\n", flush=True)


def show_aws(world):
    print("EKS clusters:", ", ".join(world.cloud.eks.list_clusters()["clusters"]))
    for reservation in world.cloud.ec2.describe_instances()["Reservations"]:
        (instance,) = reservation["Instances"]
        tags = {tag["Key"]: tag["Value"] for tag in instance["Tags"]}
        print(f"  {instance['InstanceId']}  {instance['State']['Name']:10}  of cluster {tags['eks:eks-cluster-name']}")
    print("Load balancers:", len(world.cloud.elbv2.describe_load_balancers()["LoadBalancers"]), flush=True)


def lastout(world, *arguments):
    say(" ".join(["lastout", *arguments]))
    return world.run(*arguments, stdout=None, stderr=None).code


def machines_of_a_dead_karpenter(world: World) -> list[Host]:
    if world.plane.flavour != "real":
        world.install_karpenter("dead")
        return [world.machine() for _ in range(3)]
    say("Karpenter's own controller launches three machines, and is then killed")
    world.install_karpenter("alive")
    world.steady_pool("steady")
    hosts = world.provision("app/worker", "steady", replicas=3)
    world.karpenter.kill()
    return hosts


def demo(world):
    web, database, dead = machines_of_a_dead_karpenter(world)
    world.deployment("app/web", web, replicas=2)
    volume = world.stateful("app/db", database)
    world.cloud.tag(volume, world.remains.csi_tags())
    world.bystanders.add(volume)
    world.pod("app/stuck", dead)
    world.await_pods()
    world.kubelets.silence(dead, seconds_ago=300)
    world.orphan()
    world.orphan(state="stopped")
    world.leftovers.balancer("ingress", "app/web")
    world.leftovers.controller_is_alive = True

    say("AWS before. Cluster c1 has three nodes, one of them dead, and two orphans. c2 is a neighbour")
    show_aws(world)
    codes = [lastout(world, "plan", "full", "--cluster=c1"), lastout(world, "apply", "full", "--cluster=c1", "--yes")]
    say("AWS after")
    show_aws(world)
    codes.append(lastout(world, "verify", "--cluster=c1"))
    broken = world.verdict()
    say(f"The judge, going by the lab's own records: {broken or 'every promise was kept'}")
    return int(any(codes) or bool(broken))


if __name__ == "__main__":
    say("Starting etcd, the Kubernetes servers and an AWS emulator on 127.0.0.1")
    with World.standalone("real" if os.environ.get("LAB_KARPENTER") else "v1") as world:
        sys.exit(demo(world))
