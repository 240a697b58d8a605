//! Everything in AWS other than instances that a cluster's controllers make.

use std::sync::Arc;

use aws_sdk_ec2::types::IpPermission;
use jiff::Timestamp;

use super::{Aws, Instance, Owned, Tags};
use crate::engine::{Fault, Subject};
use crate::run::Permit;

#[derive(Clone, Debug)]
pub struct Resource {
    /// Its id or ARN. For what has only a name, the kind and the name.
    pub id: String,
    pub name: String,
    pub tags: Tags,
    pub vpc: Option<String>,
    pub created: Option<Timestamp>,
    pub detail: Detail,
}

#[derive(Clone, Debug)]
pub enum Detail {
    Balancer { is_classic: bool, dns: String, groups: Vec<String> },
    TargetGroup { balancers: Vec<String> },
    Interface(Interface),
    SecurityGroup { ingress: Vec<IpPermission>, egress: Vec<IpPermission> },
    LaunchTemplate { is_managed: bool },
    InstanceProfile { path: String, roles: Vec<String> },
    Volume(Volume),
    ScalingGroup { is_deleting: bool, is_protected: bool },
}

#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub is_available: bool,
    /// An AWS service made it, and will release it.
    pub is_managed: bool,
    pub attached_to: Option<String>,
    pub groups: Vec<String>,
    /// The instance that it is attached to or was made for, if EC2 still knows that.
    pub host: Option<Arc<Instance>>,
}

#[derive(Clone, Debug, Default)]
pub struct Volume {
    pub gib: i32,
    pub is_managed: bool,
    pub state: VolumeState,
    pub attached_to: Vec<String>,
    /// It goes with its instance, as a root volume does.
    pub is_disposable: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VolumeState {
    /// Also while it is being created.
    #[default]
    InUse,
    Available,
    Deleting,
}

impl Resource {
    pub fn kind(&self) -> &'static str {
        match self.detail {
            Detail::Balancer { .. } => "load balancer",
            Detail::TargetGroup { .. } => "target group",
            Detail::Interface(_) => "network interface",
            Detail::SecurityGroup { .. } => "security group",
            Detail::LaunchTemplate { .. } => "launch template",
            Detail::InstanceProfile { .. } => "instance profile",
            Detail::Volume(_) => "volume",
            Detail::ScalingGroup { .. } => "Auto Scaling group",
        }
    }

    pub fn subject(&self) -> Subject {
        let about = match &self.detail {
            Detail::Volume(Volume { gib, .. }) => format!("{gib} GiB"),
            _ if self.id.contains(&self.name) => String::new(),
            _ => self.name.clone(),
        };
        Subject::new(self.kind(), &self.id)
            .about(about)
            .created(self.created)
            .with_handle(self.clone())
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.get(key)
    }
}

impl Aws {
    pub async fn delete(&self, permit: &Permit, resource: &Owned<Resource>) -> Result<(), Fault> {
        match &resource.detail {
            Detail::Balancer { is_classic: true, .. } => {
                self.delete_classic_balancer(permit, resource).await
            }
            Detail::Balancer { is_classic: false, .. } => {
                self.delete_balancer(permit, resource).await
            }
            Detail::TargetGroup { .. } => self.delete_target_group(permit, resource).await,
            Detail::Interface(_) => self.delete_interface(permit, resource).await,
            Detail::SecurityGroup { .. } => self.delete_security_group(permit, resource).await,
            Detail::LaunchTemplate { .. } => self.delete_launch_template(permit, resource).await,
            Detail::InstanceProfile { roles, .. } => {
                self.delete_instance_profile(permit, resource, roles).await
            }
            Detail::Volume(_) => self.delete_volume(permit, resource).await,
            Detail::ScalingGroup { .. } => self.delete_scaling_group(permit, resource).await,
        }
    }
}
