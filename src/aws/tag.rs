//! The tags by which controllers and AWS say whose a thing is.

/// The tags of an AWS resource.
pub type Tags = crate::labels::Labels;

pub const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster/";
pub const POOL_TAGS: [&str; 2] = ["karpenter.sh/nodepool", "karpenter.sh/provisioner-name"];
pub const NODE_GROUP_TAG: &str = "eks:nodegroup-name";
pub const SCALING_GROUP_TAG: &str = "aws:autoscaling:groupName";
pub const AUTO_MODE_TAG: &str = "eks:kubernetes-node-pool-name";

pub const EKS_CLUSTER_TAG: &str = "eks:cluster-name";
pub const CLASS_TAG: &str = "karpenter.k8s.aws/ec2nodeclass";
pub const REGION_TAG: &str = "topology.kubernetes.io/region";
pub const KARPENTER_CLUSTER_TAG: &str = "eks:eks-cluster-name";
pub const TEMPLATE_CLUSTER_TAG: &str = "karpenter.k8s.aws/cluster";
pub const BALANCER_CLUSTER_TAG: &str = "elbv2.k8s.aws/cluster";
pub const CNI_CLUSTER_TAG: &str = "cluster.k8s.amazonaws.com/name";
pub const CNI_INSTANCE_TAG: &str = "node.k8s.amazonaws.com/instance_id";
pub const CSI_CLUSTER_TAG: &str = "ebs.csi.aws.com/cluster-name";

/// The tag that keeps a thing from being deleted, with any value. lastout writes it, and users may.
pub const KEEP_TAG: &str = "lastout.sh/keep";
/// The tag that marks a thing as deletable once the cluster named in its value is gone. A run
/// writes it after passing its guards, when it is about to delete that cluster and has found the
/// thing to be the cluster's.
pub const DELETABLE_TAG: &str = "lastout.sh/released";
/// A tag that only AWS can write, so it shows that the cluster of that name was EKS's.
pub const EVIDENCE_TAG: &str = "aws:eks:cluster-name";

/// The tags by which the load balancer controller names the object behind a resource, and its kind.
pub const STACK_TAGS: [(&str, &str); 4] = [
    ("service.k8s.aws/stack", "service"),
    ("ingress.k8s.aws/stack", "ingress"),
    ("gateway.k8s.aws.alb/stack", "gateway"),
    ("gateway.k8s.aws.nlb/stack", "gateway"),
];

/// The tags by which EKS Auto Mode names the object behind a resource, and its kind. It writes
/// [`KARPENTER_CLUSTER_TAG`] beside them.
pub const AUTO_MODE_STACK_TAGS: [(&str, &str); 4] = [
    ("service.eks.amazonaws.com/stack", "service"),
    ("ingress.eks.amazonaws.com/stack", "ingress"),
    ("gateway.eks.amazonaws.com.alb/stack", "gateway"),
    ("gateway.eks.amazonaws.com.nlb/stack", "gateway"),
];

/// The tags by which eksctl names the cluster on what it makes: the present one, and an older one.
pub const EKSCTL_TAGS: [&str; 2] =
    ["alpha.eksctl.io/cluster-name", "eksctl.cluster.k8s.io/v1alpha1/cluster-name"];

/// Tags whose value is a cluster's name.
const NAMING_TAGS: [&str; 11] = [
    DELETABLE_TAG,
    KARPENTER_CLUSTER_TAG,
    TEMPLATE_CLUSTER_TAG,
    BALANCER_CLUSTER_TAG,
    CNI_CLUSTER_TAG,
    CSI_CLUSTER_TAG,
    "ingress.k8s.aws/cluster",
    EKS_CLUSTER_TAG,
    EVIDENCE_TAG,
    "karpenter.sh/managed-by",
    "KubernetesCluster",
];

/// Every cluster that these tags name, some more than once.
pub fn clusters_named(tags: &Tags) -> impl Iterator<Item = &str> {
    let by_key = tags.keys().filter_map(|key| key.strip_prefix(CLUSTER_TAG_PREFIX));
    by_key.chain(NAMING_TAGS.iter().filter_map(|key| tags.get(key)))
}
