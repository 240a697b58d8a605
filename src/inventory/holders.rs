//! Whether an owned resource can be deleted now, and if not, exactly what holds it.

use super::Inventory;
use crate::aws::{Detail, Interface, Resource};

/// From the least to the most hindered.
#[derive(Debug)]
pub enum Verdict {
    /// Once the rules that name it are revoked in these security groups.
    Free {
        named_in: Vec<Resource>,
    },
    /// AWS is about to release it.
    Waiting(String),
    /// Something else of the cluster's goes first.
    After(String),
    Blocked(String),
    Kept(String),
}

impl Inventory {
    pub fn verdict(&self, resource: &Resource) -> Verdict {
        let free = Verdict::Free { named_in: Vec::new() };
        match &resource.detail {
            Detail::Balancer { .. } if self.is_protected(&resource.id) => Verdict::Blocked(
                "it has deletion protection; if it is to go, set deletion_protection.enabled to false".to_owned(),
            ),
            Detail::ScalingGroup { is_deleting: true, .. } => Verdict::Waiting("AWS is deleting it".to_owned()),
            Detail::ScalingGroup { is_protected: true, .. } => {
                Verdict::Blocked("it has deletion protection; if it is to go, set that to none".to_owned())
            }
            Detail::TargetGroup { balancers } => worst(balancers.iter().map(|id| self.used_by(id))).unwrap_or(free),
            Detail::Interface(interface) => interface_verdict(interface).unwrap_or(free),
            Detail::SecurityGroup { .. } => self.group_holder(&resource.id).unwrap_or_else(|| Verdict::Free {
                named_in: self.all().filter(|it| it.has_rule_naming(&resource.id)).cloned().collect(),
            }),
            _ => free,
        }
    }

    fn group_holder(&self, group: &String) -> Option<Verdict> {
        let uses_it = |resource: &&Resource| match &resource.detail {
            Detail::Balancer { groups, .. } | Detail::Interface(Interface { groups, .. }) => {
                groups.contains(group)
            }
            _ => false,
        };
        let balancers = self.all().filter(|it| matches!(it.detail, Detail::Balancer { .. }));
        worst(balancers.chain(&self.users).filter(uses_it).map(|user| match &user.detail {
            // These outlive their balancer by a minute or so.
            Detail::Interface(_) if user.name.starts_with("ELB ") => {
                Verdict::Waiting(format!("waiting for AWS to release {} ({})", user.id, user.name))
            }
            Detail::Interface(interface) if !self.is_owned(&user.id) => {
                let about = Some(&user.name)
                    .filter(|name| !name.is_empty())
                    .map(|name| format!(" ({name})"));
                let host =
                    interface.attached_to.as_ref().map(|host| format!(", attached to {host}"));
                Verdict::Blocked(format!(
                    "it is used by {}{}{}",
                    user.id,
                    about.unwrap_or_default(),
                    host.unwrap_or_default()
                ))
            }
            _ => self.used_by(&user.id),
        }))
    }

    fn used_by(&self, user: &str) -> Verdict {
        if self.is_owned(user) {
            Verdict::After(format!("it is used by {user}, which goes first"))
        } else if self.all().any(|it| it.id == user) {
            Verdict::Blocked(format!("it is used by {user}, which is not this cluster's"))
        } else {
            // A balancer that has just gone. If AWS has yet to let go, it says so.
            Verdict::Free { named_in: Vec::new() }
        }
    }

    fn is_owned(&self, id: &str) -> bool {
        self.owned.iter().any(|it| it.id == id)
    }
}

fn interface_verdict(interface: &Interface) -> Option<Verdict> {
    match (&interface.host, &interface.attached_to) {
        // The CNI makes an interface first, and attaches it afterwards.
        (Some(host), _) if !host.is_going() => {
            Some(Verdict::Kept(format!("it was made for {}, which still runs", host.id)))
        }
        _ if interface.is_available => None,
        (_, host) => Some(Verdict::Waiting(format!(
            "waiting for AWS to detach it from {}",
            host.as_deref().unwrap_or("its user")
        ))),
    }
}

fn worst(verdicts: impl Iterator<Item = Verdict>) -> Option<Verdict> {
    verdicts.max_by_key(|verdict| match verdict {
        Verdict::Free { .. } => 0,
        Verdict::Waiting(_) => 1,
        Verdict::After(_) => 2,
        Verdict::Blocked(_) | Verdict::Kept(_) => 3,
    })
}
