//! Whether an owned resource can be deleted now, and if not, exactly what holds it.

use super::Inventory;
use crate::aws::{Detail, Interface, Resource};
use crate::engine::{Reason, Status, Why};

#[derive(Debug)]
pub enum Verdict {
    /// Once the rules that name it are revoked in these security groups.
    Free { named_in: Vec<Resource> },
    /// With any status but ready.
    Held(Status, Reason),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Holder {
    #[error("it has deletion protection; if it is to go, set deletion_protection.enabled to false")]
    BalancerProtection,
    #[error("it has deletion protection; if it is to go, set that to none")]
    GroupProtection,
    #[error("AWS is deleting it")]
    Deleting,
    /// These outlive their balancer by a minute or so.
    #[error("waiting for AWS to release {id} ({description})")]
    BalancerInterface { id: String, description: String },
    #[error("it is used by {0}")]
    ForeignInterface(String),
    #[error("it is used by {0}, which goes first")]
    Owned(String),
    #[error("it is used by {0}, which is not this cluster's")]
    Foreign(String),
    /// The CNI makes an interface first, and attaches it afterwards.
    #[error("it was made for {0}, which still runs")]
    RunningHost(String),
    #[error("waiting for AWS to detach it from {0}")]
    Attachment(String),
}

impl Verdict {
    pub const FREE: Self = Self::Free { named_in: Vec::new() };

    pub fn held(status: Status, reason: impl Why) -> Self {
        Self::Held(status, Reason::new(reason))
    }
}

impl From<Holder> for Verdict {
    fn from(holder: Holder) -> Self {
        let status = match holder {
            Holder::Deleting | Holder::BalancerInterface { .. } | Holder::Attachment(_) => {
                Status::Waiting
            }
            Holder::Owned(_) => Status::Queued,
            Holder::BalancerProtection
            | Holder::GroupProtection
            | Holder::ForeignInterface(_)
            | Holder::Foreign(_) => Status::Blocked,
            Holder::RunningHost(_) => Status::Kept,
        };
        Self::held(status, holder)
    }
}

impl Inventory {
    pub fn verdict(&self, resource: &Resource) -> Verdict {
        let holder = match &resource.detail {
            Detail::Balancer { .. } if self.is_protected(&resource.id) => {
                Some(Holder::BalancerProtection)
            }
            Detail::ScalingGroup { is_deleting: true, .. } => Some(Holder::Deleting),
            Detail::ScalingGroup { is_protected: true, .. } => Some(Holder::GroupProtection),
            Detail::TargetGroup { balancers } => {
                worst(balancers.iter().filter_map(|id| self.used_by(id)))
            }
            Detail::Interface(interface) => interface_holder(interface),
            Detail::SecurityGroup { .. } => self.group_holder(&resource.id),
            _ => None,
        };
        let naming = || match resource.detail {
            Detail::SecurityGroup { .. } => {
                self.all().filter(|it| it.has_rule_naming(&resource.id)).cloned().collect()
            }
            _ => Vec::new(),
        };
        holder.map_or_else(|| Verdict::Free { named_in: naming() }, Verdict::from)
    }

    fn group_holder(&self, group: &String) -> Option<Holder> {
        let uses_it = |resource: &&Resource| match &resource.detail {
            Detail::Balancer { groups, .. } | Detail::Interface(Interface { groups, .. }) => {
                groups.contains(group)
            }
            _ => false,
        };
        let balancers = self.all().filter(|it| matches!(it.detail, Detail::Balancer { .. }));
        worst(balancers.chain(&self.users).filter(uses_it).filter_map(|user| match &user.detail {
            Detail::Interface(_) if user.name.starts_with("ELB ") => {
                Some(Holder::BalancerInterface {
                    id: user.id.clone(),
                    description: user.name.clone(),
                })
            }
            Detail::Interface(interface) if !self.is_owned(&user.id) => {
                let about = Some(&user.name)
                    .filter(|name| !name.is_empty())
                    .map(|name| format!(" ({name})"));
                let host =
                    interface.attached_to.as_ref().map(|host| format!(", attached to {host}"));
                let parts = [Some(user.id.clone()), about, host];
                Some(Holder::ForeignInterface(parts.into_iter().flatten().collect()))
            }
            _ => self.used_by(&user.id),
        }))
    }

    /// `None` for a balancer that has just gone. If AWS has yet to let go, it says so.
    fn used_by(&self, user: &str) -> Option<Holder> {
        if self.is_owned(user) {
            return Some(Holder::Owned(user.to_owned()));
        }
        self.all().any(|it| it.id == user).then(|| Holder::Foreign(user.to_owned()))
    }

    pub fn is_owned(&self, id: &str) -> bool {
        self.owned.iter().any(|it| it.id == id)
    }
}

fn interface_holder(interface: &Interface) -> Option<Holder> {
    match (&interface.host, &interface.attached_to) {
        (Some(host), _) if !host.is_going() => Some(Holder::RunningHost(host.id.clone())),
        _ if interface.is_available => None,
        (_, host) => Some(Holder::Attachment(host.as_deref().unwrap_or("its user").to_owned())),
    }
}

fn worst(holders: impl Iterator<Item = Holder>) -> Option<Holder> {
    holders.max_by_key(|holder| match holder {
        Holder::BalancerInterface { .. } => 0,
        Holder::Owned(_) => 1,
        _ => 2,
    })
}
