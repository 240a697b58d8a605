"""A small cluster whose teardown uses every action, with names for its writes and for its end state."""

import base64
import gzip
import json

from .leftovers import CNI_INSTANCE
from .plumbing import until
from .runs import steps

PLAN = steps(
    "delete-load-balancers",
    "delete-resources",
    "delete-workloads",
    "drain-nodes",
    "terminate-orphans",
    "delete-volumes",
    "remove-provisioners",
    "delete-karpenter",
    "delete-node-groups",
    "sweep-leftovers",
    "delete-cluster",
    delete_load_balancers='takeover_after = "500ms"',
    delete_resources='kinds = ["widgets.example.com"]\nforce_finalizers = ["example.com/hold"]\nforce_after = "0s"',
    head='[defaults]\ntimeout = "120s"',
)
KINDS = "Node NodeClaim NodePool EC2NodeClass Pod Deployment StatefulSet Secret Ingress TargetGroupBinding Widget"
KINDS += " PersistentVolume PersistentVolumeClaim VolumeAttachment ValidatingWebhookConfiguration"

# What a clean run writes, in order, by the step that does it. A test holds this to the truth.
WRITES = {
    "freeze": [
        "PATCH kustomizations/root",
        "DELETE validatingwebhookconfigurations/hook.karpenter.sh",
        "PATCH nodepools/default",
    ],
    "delete-load-balancers": [
        "DELETE ingresses/web",
        "DELETE targetgroupbindings/web-binding",
        "elasticloadbalancing:DeleteLoadBalancer",
        "elasticloadbalancing:DeleteTargetGroup",
        "ec2:RevokeSecurityGroupIngress",
        "ec2:DeleteSecurityGroup",
        "PATCH ingresses/web finalizer",
        "PATCH targetgroupbindings/web-binding finalizer",
    ],
    "delete-resources": ["PATCH persistentvolumes/pv-db-data", "DELETE widgets/held", "PATCH widgets/held finalizer"],
    "delete-workloads": ["DELETE statefulsets/db"],
    "drain-nodes": [
        "PATCH nodes/node-1",
        "DELETE pods/addon",
        "PATCH nodes/node-1 clock",
        "ec2:CreateTags",
        "ec2:TerminateInstances",
        "DELETE pods/cni",
        "DELETE nodes/node-1",
        "PATCH nodes/node-1 finalizer",
        "DELETE nodeclaims/claim-1",
        "PATCH nodeclaims/claim-1 finalizer",
    ],
    "terminate-orphans": ["ec2:TerminateInstances orphan"],
    "delete-volumes": [
        "ec2:DeleteVolume",
        "DELETE persistentvolumeclaims/db-data",
        "DELETE persistentvolumes/pv-db-data",
        "PATCH persistentvolumes/pv-db-data finalizer",
    ],
    "remove-provisioners": [
        "DELETE nodepools/default",
        "DELETE ec2nodeclasses/default",
        "iam:RemoveRoleFromInstanceProfile",
        "iam:DeleteInstanceProfile",
        "ec2:DeleteLaunchTemplate",
        "PATCH ec2nodeclasses/default finalizer",
    ],
    "delete-karpenter": [
        "DELETE secrets/cert",
        "DELETE secrets/sh.helm.release.v1.scaler.v1",
        "DELETE deployments/scaler",
    ],
    "delete-node-groups": ["eks:DeleteNodegroup", "eks:DeleteFargateProfile", "autoscaling:DeleteAutoScalingGroup"],
    "sweep-leftovers": ["ec2:DeleteNetworkInterface"],
    "delete-cluster": ["eks:DeleteCluster"],
}
END_STATE = {
    "aws": ["retained volume", "nodes' group"],
    "cluster": False,
    "Node": ["base"],
    "PersistentVolume": ["pv-kept"],
    "PersistentVolumeClaim": ["app/kept"],
    "suspended": True,
}


class Ordeal:
    def __init__(self, world):
        self.world, make, kube = world, world.leftovers, world.kube
        machine, self.orphan = world.machine(), world.orphan()
        world.pod("kube-system/addon", machine)
        static = {"kubernetes.io/config.mirror": "x"}
        world.pod("kube-system/cni", machine, annotations=static)
        # The volume detaches only once the drain has started its clock, so that every run makes that write.
        world.storage.is_alive, world.storage.detach_seconds = False, 0

        def wake_the_csi_driver():
            world.storage.is_alive = world.storage.is_alive or "drained_at" in str(kube.get("Node", machine.node))

        world.every(0.3, wake_the_csi_driver)
        balancer, nodes = make.balancer("ingress", "app/web"), make.security_group("nodes", {})
        make.allow(nodes, balancer.group)
        karpenters = {"kubernetes.io/cluster/c1": "owned", "karpenter.k8s.aws/ec2nodeclass": "default"}
        self.resources = {
            "retained volume": world.volume("app/kept", "Retain"),
            "nodes' group": nodes,
            "volume": world.stateful("app/db", machine),
            "interface": make.interface({CNI_INSTANCE: machine.instance}, on=machine.instance, lingers=0.5),
            "profile": make.instance_profile(
                "c1_1", tags=karpenters | {"topology.kubernetes.io/region": world.cloud.region}
            ),
            "template": make.launch_template({"karpenter.k8s.aws/cluster": "c1"}),
            "managed member": make.node_group("system"),
            **{it: it for it in [*balancer.ids, *make.scaling_group(), machine.instance, self.orphan.instance]},
        }
        world.bystanders.update([self.resources["retained volume"], nodes])
        make.fargate_profile("pods")
        kube.create("Kustomization", "flux-system/root", spec={})
        kube.create("Widget", "app/held", meta={"finalizers": ["example.com/hold"]}, spec={})
        self.install_release()
        world.dead_webhook("hook.karpenter.sh", ["nodepools"], ["UPDATE"])

    def install_release(self):
        """As Helm would leave it, without the second that Helm takes."""
        release = {"meta.helm.sh/release-name": "scaler", "meta.helm.sh/release-namespace": "karpenter"}
        labels = {"helm.sh/chart": "karpenter-1.5.0"}
        self.world.deployment(
            "karpenter/scaler",
            replicas=0,
            image="karpenter/controller",
            meta={"annotations": release, "labels": labels},
        )
        self.world.kube.create("Secret", "karpenter/cert", meta={"annotations": release})
        record = base64.b64encode(gzip.compress(json.dumps({"chart": {"metadata": {"name": "karpenter"}}}).encode()))
        meta = {"labels": {"owner": "helm", "name": "scaler"}}
        self.world.kube.create(
            "Secret", "karpenter/sh.helm.release.v1.scaler.v1", meta=meta, stringData={"release": record.decode()}
        )

    def name(self, write):
        """Of an AWS call, or of a request to the API server."""
        if hasattr(write, "service"):
            return write.name + (" orphan" if self.orphan.instance in write.params.values() else "")
        note = (
            " finalizer" if b"/metadata/finalizers" in write.body else " clock" if b"drained_at" in write.body else ""
        )
        return f"{write.command} {'/'.join(write.path.split('?')[0].split('/')[-2:])}{note}"

    def on_write(self, handler):
        """`handler(name, forward)` answers each of lastout's writes, to either API."""
        self.world.on_aws(r"\w+:(?!Describe|List|Get).*", lambda call, forward: handler(self.name(call), forward))
        self.world.on_kube("PATCH|DELETE|POST", lambda request, forward: handler(self.name(request), forward))

    def end_state(self):
        world = self.world
        until(lambda: not world.cloud.timers, "AWS to come to rest")
        state = {kind: world.kube.names(kind) for kind in KINDS.split()}
        return {kind: names for kind, names in state.items() if names} | {
            "aws": [role for role, resource in self.resources.items() if world.cloud.exists(resource)],
            "cluster": world.cloud.has_cluster("c1"),
            "suspended": world.kube.get("Kustomization", "flux-system/root")["spec"].get("suspend"),
        }
