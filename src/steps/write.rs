//! The writes that steps other than the retiring ones decide on.

use std::rc::Rc;

use serde_json::Value;

use crate::aws::{Child, Cluster, Owned, Resource};
use crate::engine::{Class, Failures, Fault, Findings, Task, each};
use crate::inventory::{Inventory, Verdict};
use crate::k8s::{Deletion, Meta, Ref};
use crate::target::Target;

pub enum Write {
    Delete(Ref),
    /// Removes these finalizers from an object that is being deleted.
    Release(Ref, Meta, Vec<String>),
    /// A merge patch, for the object at this version.
    Patch(Ref, String, Value),
    SaveVolume(Meta),
    UnsaveVolume(Meta),
    /// With the security groups whose rules name it.
    DeleteResource(Rc<Owned<Resource>>, Vec<Resource>),
    DeleteChild(Rc<Owned<Cluster>>, Child),
    DeleteCluster(Owned<Cluster>),
}

pub async fn carry_out(tasks: Vec<Task<Write>>, target: &Target) -> Failures {
    let is_same_cluster = if tasks.iter().any(|task| task.work.is_in_aws()) {
        target.may_delete().await
    } else {
        Ok(())
    };
    each(tasks, async |write: Write| {
        is_same_cluster.clone()?;
        write.send(target).await
    })
    .await
}

impl Write {
    fn is_in_aws(&self) -> bool {
        match self {
            Self::DeleteResource(..) | Self::DeleteChild(..) | Self::DeleteCluster(_) => true,
            Self::Delete(_)
            | Self::Release(..)
            | Self::Patch(..)
            | Self::SaveVolume(_)
            | Self::UnsaveVolume(_) => false,
        }
    }

    async fn send(self, target: &Target) -> Result<(), Fault> {
        match self {
            Self::Delete(object) => {
                target.kube()?.delete(&object, Deletion::default()).await.map(drop)
            }
            Self::Release(object, seen, names) => {
                target.kube()?.remove_finalizers(&object, &seen, &names).await
            }
            Self::Patch(object, version, patch) => {
                target.kube()?.update(&object, &version, patch).await
            }
            Self::SaveVolume(volume) => target.kube()?.save_volume(&volume).await,
            Self::UnsaveVolume(volume) => target.kube()?.unsave_volume(&volume).await,
            Self::DeleteResource(resource, named_in) => {
                for holder in &named_in {
                    target.aws.revoke_rules(holder, &resource).await?;
                }
                target.aws.delete(&resource).await
            }
            Self::DeleteChild(cluster, child) => target.aws.delete_child(&cluster, &child).await,
            Self::DeleteCluster(cluster) => {
                target.aws.delete_cluster(&cluster).await.map_err(|fault| {
                    // EKS calls that "in use" too, but a capability never goes by itself.
                    if fault.message.to_lowercase().contains("capabilit") {
                        fault.with_class(Class::Permanent)
                    } else {
                        fault
                    }
                })
            }
        }
    }
}

/// Lists an owned resource as the inventory has judged it.
pub fn list_resource(
    findings: &mut Findings<Write>,
    resource: &Rc<Owned<Resource>>,
    verdict: Verdict,
) {
    let subject = resource.subject();
    match verdict {
        Verdict::Free { named_in } => {
            let holders: Vec<_> = named_in.iter().map(|group| group.id.as_str()).collect();
            let reason = match holders.as_slice() {
                [] => "delete".to_owned(),
                holders => {
                    format!("revoke the rules that name it in {}, then delete", holders.join(", "))
                }
            };
            findings.ready(subject, reason, Write::DeleteResource(Rc::clone(resource), named_in));
        }
        Verdict::Waiting(reason) => findings.waiting(subject, reason),
        Verdict::After(reason) => findings.queued(subject, reason),
        Verdict::Blocked(reason) => findings.blocked(subject, reason),
        Verdict::Kept(reason) => findings.kept(subject, reason),
    }
}

/// Lists a whole inventory.
pub fn list_inventory(inventory: &Inventory) -> Findings<Write> {
    let mut findings = near_misses(inventory);
    for resource in &inventory.owned {
        list_resource(&mut findings, resource, inventory.verdict(resource));
    }
    findings
}

pub fn near_misses(inventory: &Inventory) -> Findings<Write> {
    let mut findings = Findings::default();
    for (resource, veto) in &inventory.near_misses {
        findings.kept(resource.subject(), veto.to_string());
    }
    findings
}
