//! Proof that a resource is this cluster's to delete.
//!
//! Only this module can make an [`Owned`]. EC2's filters are patterns, so they merely narrow a
//! listing: every comparison that counts is made here, exactly.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use jiff::Timestamp;

use super::{Cluster, Detail, Instance, Interface, Resource, Tags};
use crate::plan::{ClusterName, Region};

const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster/";
pub const POOL_TAGS: [&str; 2] = ["karpenter.sh/nodepool", "karpenter.sh/provisioner-name"];
pub(super) const NODE_GROUP_TAG: &str = "eks:nodegroup-name";
pub(super) const SCALING_GROUP_TAG: &str = "aws:autoscaling:groupName";
const AUTO_MODE_TAG: &str = "eks:kubernetes-node-pool-name";

const EKS_CLUSTER_TAG: &str = "eks:cluster-name";
const CLASS_TAG: &str = "karpenter.k8s.aws/ec2nodeclass";
const REGION_TAG: &str = "topology.kubernetes.io/region";
pub const KARPENTER_CLUSTER_TAG: &str = "eks:eks-cluster-name";
const TEMPLATE_CLUSTER_TAG: &str = "karpenter.k8s.aws/cluster";
const BALANCER_CLUSTER_TAG: &str = "elbv2.k8s.aws/cluster";
pub const CNI_CLUSTER_TAG: &str = "cluster.k8s.amazonaws.com/name";
pub(super) const CNI_INSTANCE_TAG: &str = "node.k8s.amazonaws.com/instance_id";
pub(super) const CSI_CLUSTER_TAG: &str = "ebs.csi.aws.com/cluster-name";

/// Only AWS can write it, so it shows that the cluster of that name was EKS's.
pub const EVIDENCE_TAG: &str = "aws:eks:cluster-name";

/// The tags by which the load balancer controller names the object behind a resource, and its kind.
pub const STACK_TAGS: [(&str, &str); 4] = [
    ("service.k8s.aws/stack", "service"),
    ("ingress.k8s.aws/stack", "ingress"),
    ("gateway.k8s.aws.alb/stack", "gateway"),
    ("gateway.k8s.aws.nlb/stack", "gateway"),
];

/// Tags whose value is a cluster's name.
const NAMING_TAGS: [&str; 10] = [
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

const BALANCER_CONTROLLER: &str = "a load balancer controller";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owned<T>(T);

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Why a resource that looks like the cluster's is left alone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Veto {
    #[error("it lacks the tag {0}=owned")]
    NoClusterTag(String),
    #[error("it is tagged {key}={value}, not owned")]
    NotOwned { key: String, value: String },
    #[error("its tags do not show that {0} made it")]
    OtherMaker(&'static str),
    #[error("it is not tagged for the region {0}")]
    OtherRegion(Region),
    #[error("it may hold data, and no PersistentVolume says that this may go")]
    Data,
    #[error("its group {0} is not this cluster's")]
    OtherGroup(String),
    #[error("it has no Karpenter pool tag")]
    NoPoolTag,
    #[error("it belongs to the group {0}")]
    GroupMember(String),
    #[error("AWS manages it, as it does for EKS Auto Mode")]
    Managed,
    #[error("the cluster {0} claims it too")]
    OtherCluster(String),
    #[error("it is in {found}, and the cluster is in {expected}")]
    OtherVpc { found: String, expected: String },
    #[error(
        "{sign} runs in {vpc} under the cluster's name, and nothing there shows that this cluster was EKS's"
    )]
    Alive { vpc: String, sign: String },
    #[error("it is in no VPC, so it may belong to a cluster of the same name that runs in {0}")]
    Namesake(String),
}

impl Veto {
    /// Whether somebody has said that it is not the cluster's alone. Other vetoes only lack proof.
    pub fn is_a_claim(&self) -> bool {
        matches!(self, Self::NotOwned { .. } | Self::OtherCluster(_))
    }
}

/// The cluster as pinned at the start of a run.
#[derive(Clone, Debug)]
pub struct Scope {
    pub name: ClusterName,
    pub region: Region,
    /// `None` if EKS did not know the cluster.
    pub created: Option<Timestamp>,
    pub vpc: Option<String>,
    /// By VPC, a sign of life that no evidence of EKS explains. Empty while EKS knows the cluster.
    pub alive: BTreeMap<String, String>,
}

impl Scope {
    pub fn cluster_tag(&self) -> String {
        format!("{CLUSTER_TAG_PREFIX}{}", self.name)
    }

    /// An instance of the cluster's that neither Karpenter nor EKS has made: a control plane or a
    /// worker of a cluster that may never have been EKS's.
    pub fn is_sign_of_life(&self, instance: &Instance) -> bool {
        let is_explained = instance.pool().is_some()
            || instance.node_group().is_some()
            || instance.is_managed
            || instance.tags.has(AUTO_MODE_TAG);
        instance.tags.has(&self.cluster_tag()) && !is_explained && !instance.is_going()
    }

    /// `None` for a namesake.
    pub fn own_cluster(&self, cluster: Cluster) -> Option<Owned<Cluster>> {
        (cluster.name == self.name && Some(cluster.created) == self.created)
            .then_some(Owned(cluster))
    }

    pub fn own_instance(&self, instance: &Instance) -> Result<Owned<Instance>, Veto> {
        let tags = &instance.tags;
        if instance.is_managed || tags.has(AUTO_MODE_TAG) {
            return Err(Veto::Managed);
        }
        self.has_cluster_tag(tags)?;
        if let Some(group) = instance.node_group().or(instance.scaling_group()) {
            return Err(Veto::GroupMember(group.to_owned()));
        }
        if instance.pool().is_none() {
            return Err(Veto::NoPoolTag);
        }
        self.has_no_rival(tags)?;
        // An instance loses its VPC with its interfaces, while it is still shutting down.
        if instance.vpc.is_some() || !instance.is_going() {
            self.is_in_vpc(instance.vpc.as_deref())?;
        }
        Ok(Owned(instance.clone()))
    }

    /// For a Node of this cluster that is to be replaced, or an instance whose group is to go.
    pub fn own_member(
        &self,
        instance: &Instance,
        groups: &[Resource],
    ) -> Result<Owned<Instance>, Veto> {
        let is_ours = |group: &Resource| match self.own(group) {
            Err(Veto::GroupMember(_)) => group.tag(EKS_CLUSTER_TAG) == Some(self.name.as_str()),
            other => other.is_ok(),
        };
        let name = instance.scaling_group().ok_or(Veto::NoPoolTag)?;
        if instance.is_managed {
            return Err(Veto::Managed);
        }
        if !groups.iter().any(|group| group.name == name && is_ours(group)) {
            return Err(Veto::OtherGroup(name.to_owned()));
        }
        self.is_unshared(&instance.tags)?;
        self.is_in_vpc(instance.vpc.as_deref())?;
        Ok(Owned(instance.clone()))
    }

    /// Never a volume: no tag says whether its data may go.
    pub fn own(&self, resource: &Resource) -> Result<Owned<Resource>, Veto> {
        let Resource { tags, name, .. } = resource;
        let names_us = |key| resource.tag(key) == Some(self.name.as_str());
        let has = |key: &str| tags.has(key);
        let tagged_and = |more: bool| more && self.has_cluster_tag(tags).is_ok();
        let from_a_pool = tagged_and(POOL_TAGS.into_iter().any(has));
        let for_a_pods_groups = tagged_and(
            resource.tag("eks:eni:owner") == Some("eks-vpc-resource-controller")
                && name.to_lowercase().starts_with("aws-k8s-"),
        );
        // Users add the controller's cluster tag to their own resources, so that it may change them.
        let from_a_stack = names_us(BALANCER_CLUSTER_TAG)
            && (STACK_TAGS.iter().any(|(key, _)| has(key))
                || resource.tag("elbv2.k8s.aws/resource") == Some("backend-sg"));
        self.is_unshared(tags)?;
        let (maker, is_proven) = match &resource.detail {
            Detail::Volume(_) => return Err(Veto::Data),
            Detail::Interface(Interface { is_managed: true, .. })
            | Detail::LaunchTemplate { is_managed: true } => {
                return Err(Veto::Managed);
            }
            Detail::Balancer { .. } | Detail::TargetGroup { .. } => {
                (BALANCER_CONTROLLER, from_a_stack || tagged_and(has("kubernetes.io/service-name")))
            }
            Detail::SecurityGroup { .. } => {
                (BALANCER_CONTROLLER, from_a_stack || tagged_and(name.starts_with("k8s-elb-")))
            }
            Detail::Interface(_) => (
                "the CNI or Karpenter",
                (resource.is_the_cnis()
                    && (names_us(CNI_CLUSTER_TAG) || self.owns_host_of(resource)))
                    || for_a_pods_groups
                    || from_a_pool,
            ),
            Detail::LaunchTemplate { .. } => {
                let for_a_class = names_us(KARPENTER_CLUSTER_TAG) && has(CLASS_TAG);
                ("Karpenter", names_us(TEMPLATE_CLUSTER_TAG) || for_a_class || from_a_pool)
            }
            Detail::InstanceProfile { path, .. } => {
                // IAM is global, and clusters' names repeat from region to region.
                if resource.tag(REGION_TAG) != Some(self.region.as_str()) {
                    return Err(Veto::OtherRegion(self.region.clone()));
                }
                let named_for = cluster_in_profile_name(path, name, self.region.as_str());
                ("Karpenter", tagged_and(has(CLASS_TAG) && named_for == Some(self.name.as_str())))
            }
            Detail::ScalingGroup { .. } => match resource.tag(NODE_GROUP_TAG) {
                Some(group) => return Err(Veto::GroupMember(group.to_owned())),
                None => ("this cluster", tagged_and(true)),
            },
        };
        if !is_proven {
            return Err(Veto::OtherMaker(maker));
        }
        if resource.vpc.is_some() {
            self.is_in_vpc(resource.vpc.as_deref())?;
        } else if let Some(vpc) = self.alive.keys().next() {
            return Err(Veto::Namesake(vpc.clone()));
        }
        Ok(Owned(resource.clone()))
    }

    /// `released` are the handles of the PersistentVolumes whose reclaim policy is `Delete`.
    pub fn own_volume(
        &self,
        volume: &Resource,
        released: &BTreeSet<&str>,
    ) -> Result<Owned<Resource>, Veto> {
        self.is_unshared(&volume.tags)?;
        if volume.as_volume().is_some_and(|it| it.is_managed) {
            return Err(Veto::Managed);
        }
        let is_released = volume.as_volume().is_some() && released.contains(volume.id.as_str());
        is_released.then(|| Owned(volume.clone())).ok_or(Veto::Data)
    }

    /// Whether a resource is the cluster's or a near miss, and so worth a line in a report.
    pub fn concerns(&self, resource: &Resource) -> bool {
        clusters_named(&resource.tags).any(|name| name == self.name.as_str())
            || self.owns_host_of(resource)
    }

    fn owns_host_of(&self, resource: &Resource) -> bool {
        let Detail::Interface(Interface { host: Some(host), .. }) = &resource.detail else {
            return false;
        };
        resource.tag(CNI_INSTANCE_TAG) == Some(&host.id) && self.own_instance(host).is_ok()
    }

    fn is_unshared(&self, tags: &Tags) -> Result<(), Veto> {
        match self.has_cluster_tag(tags) {
            Err(veto @ Veto::NotOwned { .. }) => Err(veto),
            _ => self.has_no_rival(tags),
        }
    }

    fn has_cluster_tag(&self, tags: &Tags) -> Result<(), Veto> {
        let key = self.cluster_tag();
        match tags.get(&key) {
            Some("owned") => Ok(()),
            Some(value) => Err(Veto::NotOwned { key, value: value.to_owned() }),
            None => Err(Veto::NoClusterTag(key)),
        }
    }

    fn has_no_rival(&self, tags: &Tags) -> Result<(), Veto> {
        let rival = clusters_named(tags).find(|name| *name != self.name.as_str());
        rival.map_or(Ok(()), |name| Err(Veto::OtherCluster(name.to_owned())))
    }

    fn is_in_vpc(&self, found: Option<&str>) -> Result<(), Veto> {
        match &self.vpc {
            Some(expected) if found != Some(expected) => Err(Veto::OtherVpc {
                found: found.unwrap_or("no known VPC").to_owned(),
                expected: expected.clone(),
            }),
            _ => match found.and_then(|vpc| self.alive.get_key_value(vpc)) {
                Some((vpc, sign)) => Err(Veto::Alive { vpc: vpc.clone(), sign: sign.clone() }),
                None => Ok(()),
            },
        }
    }
}

/// Every cluster that these tags name, some more than once.
pub fn clusters_named(tags: &Tags) -> impl Iterator<Item = &str> {
    let by_key = tags.keys().filter_map(|key| key.strip_prefix(CLUSTER_TAG_PREFIX));
    by_key.chain(NAMING_TAGS.iter().filter_map(|key| tags.get(key)))
}

/// Karpenter's profiles lie under `/karpenter/REGION/CLUSTER/`. Older ones are named `CLUSTER_HASH`.
pub(super) fn cluster_in_profile_name<'a>(
    path: &'a str,
    name: &'a str,
    region: &str,
) -> Option<&'a str> {
    if path != "/" {
        return Some(path.strip_prefix(&format!("/karpenter/{region}/"))?.split_once('/')?.0);
    }
    let (cluster, hash) = name.rsplit_once('_')?;
    hash.parse::<u64>().is_ok().then_some(cluster)
}

impl Resource {
    /// The CNI tags every interface on its node, a user's too, but describes only those that it made.
    pub fn is_the_cnis(&self) -> bool {
        self.name.starts_with("aws-K8S-")
    }
}

impl Instance {
    pub fn node_group(&self) -> Option<&str> {
        self.tags.get(NODE_GROUP_TAG)
    }

    pub fn scaling_group(&self) -> Option<&str> {
        self.tags.get(SCALING_GROUP_TAG)
    }

    /// May be blank: one Karpenter release wrote it so.
    pub fn pool(&self) -> Option<&str> {
        POOL_TAGS.iter().find_map(|key| self.tags.get(key))
    }
}
