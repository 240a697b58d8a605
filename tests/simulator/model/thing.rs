//! The things that exist in AWS.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

pub const CLUSTER: &str = "cluster/c1";

/// On a node group that EKS has failed to delete, or on a cluster that it reports as failed.
pub const FAILURE: &str = "model/failure";

/// On a protected instance whose protection is `disableApiStop`.
pub const STOP_PROTECTION: &str = "model/stop-protection";

/// On a volume whose attachment has that flag.
pub const DELETE_ON_TERMINATION: &str = "model/delete-on-termination";

pub const VPC: &str = "vpc-1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sort {
    Instance,
    Volume,
    Interface,
    SecurityGroup,
    Balancer,
    ClassicBalancer,
    TargetGroup,
    LaunchTemplate,
    InstanceProfile,
    ScalingGroup,
    NodeGroup,
    FargateProfile,
    Capability,
    Cluster,
    Snapshot,
    LogGroup,
    DnsRecord,
    OidcProvider,
    Stack,
    Endpoint,
    EndpointService,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Live,
    Going,
    Gone,
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Thing {
    /// As a report names it.
    pub id: String,
    pub sort: Sort,
    /// For an interface, its description.
    pub name: String,
    pub tags: BTreeMap<String, String>,
    pub vpc: &'static str,
    pub created: Timestamp,
    pub state: State,
    /// What it is attached to, or is a member of.
    pub host: Option<String>,
    /// Security groups, target groups, or a profile's role.
    pub uses: Vec<String>,
    /// An instance's profile, or an Auto Scaling group's launch template. AWS lets either be deleted.
    pub launched_with: Option<String>,
    /// The groups that its rules name.
    pub rules: Vec<String>,
    /// The instances that a target group or a classic balancer sends to.
    pub targets: Vec<String>,
    pub is_protected: bool,
    /// It is the cluster's, and its owner has given it the policy `Retain`.
    pub is_retained: bool,
    /// EC2's listings leave it out.
    pub is_hidden: bool,
    /// The truth, for the judge: whether a plan with a step for it is to remove it.
    pub is_ours: bool,
    /// Likewise: it may go only once the cluster has.
    pub awaits_cluster: bool,
    /// When it was made, or last changed hands.
    pub since: Duration,
}

impl Sort {
    /// Its word in `also`.
    pub fn request(self) -> Option<&'static str> {
        match self {
            Self::Volume => Some("volumes"),
            Self::Snapshot => Some("snapshots"),
            Self::LogGroup => Some("log-groups"),
            Self::DnsRecord => Some("dns-records"),
            Self::OidcProvider => Some("oidc-provider"),
            _ => None,
        }
    }
}

impl Thing {
    /// Whether it is a volume that EC2 deletes together with this instance.
    pub fn goes_with(&self, instance: &str) -> bool {
        self.host.as_deref() == Some(instance) && self.tags.contains_key(DELETE_ON_TERMINATION)
    }

    /// Empty if it is absent.
    pub fn tag(&self, key: &str) -> &str {
        self.tags.get(key).map_or("", String::as_str)
    }
}

pub const CLUSTER_TAG: &str = "kubernetes.io/cluster/c1";
