"""A cluster with one of everything, beside a neighbour that has the same and a similar name."""

from .cloud import Cluster
from .leftovers import CNI_CLUSTER, CNI_INSTANCE, FRONTS


def fill(world, cluster, instance, network):
    """One of every kind. Returns the ids of what goes, and of the Auto Scaling group with its member."""
    make = world.leftovers
    balancers = [
        make.balancer(it, f"{'kube-system' if it == 'classic' else 'app'}/{it}", cluster, network=network)
        for it in FRONTS
    ]
    made = [it for balancer in balancers for it in balancer.ids] + make.launch_resources_of(cluster)
    made.append(make.backend_group(cluster, network))
    make.allow(balancers[0].group, made[-1])
    make.allow(made[-1], balancers[0].group)
    made.append(make.interface({CNI_INSTANCE: instance}, on=instance, network=network))
    made.append(make.interface({CNI_INSTANCE: "i-0dead", CNI_CLUSTER: cluster}, network=network))
    return made, make.scaling_group(cluster, network=network)


def crowded(world):
    """Cluster c1, and c10 beside it in another VPC. Returns what goes, c1's group, and its data volumes."""
    machine = world.machine()
    world.orphan()
    goes, group = fill(world, "c1", machine.instance, world.network)
    tagged = {"kubernetes.io/cluster/c1": "owned"}
    volumes = [world.stateful("app/db", machine), world.volume("app/idle", tags=tagged, gib=20)]
    world.helm_install("karpenter/karpenter")
    world.expect_pods("karpenter/karpenter", 1)

    world.cloud.create_cluster("c10", Cluster("https://127.0.0.1:1", "", world.other_network.vpc))
    neighbour = world.bystander(world.generation.tags("c10", "default"), world.other_network)
    for part in fill(world, "c10", neighbour, world.other_network):
        world.bystanders.update(part)
    world.bystanders.add(world.ebs_volume(tags={"kubernetes.io/cluster/c10": "owned"}))
    return goes, group, volumes


def large(world):
    """100 machines in two pools and 200 workloads in three namespaces, with one volume and one protected instance.

    Only the volume's StatefulSet has a pod. Returns the volume and the protected machine.
    """
    world.pool("batch")
    machines = [world.machine("default" if at < 70 else "batch") for at in range(100)]
    volume = world.stateful("app/db", machines[0])
    for at in range(199):
        world.deployment(f"{('app', 'argocd', 'flux-system')[at % 3]}/web-{at}", replicas=0)
    world.cloud.protect(machines[50].instance)
    return volume, machines[50]
