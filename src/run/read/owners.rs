//! What stands above an object: everything whose deletion would take it along.
//!
//! It is traced upwards, from the few objects that matter. Downwards, every kind would have to be
//! listed.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::context::PassContext;
use crate::engine::Fault;
use crate::k8s::Meta;
use crate::k8s::gitops::Reconciler;

#[derive(Default)]
pub struct Lineage {
    /// The UIDs of its owners, of theirs, and so on.
    pub above: BTreeSet<String>,
    /// One of those whose own owners could not be read, as `KIND NAME`.
    pub unknown: Option<String>,
    /// One of those that is being deleted or gone, likewise.
    pub going: Option<String>,
    pub has_pod: bool,
    /// When the oldest of its owners was made.
    pub top_created: Option<Timestamp>,
}

/// What can take an object along without being its owner.
#[derive(Default)]
pub struct Parents<'a> {
    /// Those that delete what they have applied.
    pub pruning: Vec<&'a Reconciler>,
    pub namespaces: Vec<Meta>,
}

impl PassContext<'_> {
    /// By owner references alone.
    pub async fn lineage(&self, object: &Meta) -> Result<Lineage, Fault> {
        self.lineage_among(object, &Parents::default()).await
    }

    pub(in crate::run) async fn lineage_among(
        &self,
        object: &Meta,
        parents: &Parents<'_>,
    ) -> Result<Lineage, Fault> {
        let (mut lineage, mut children) = (Lineage::default(), vec![object.clone()]);
        while let Some(child) = children.pop() {
            let appliers =
                parents.pruning.iter().filter(|it| it.applies(&child)).map(|it| &it.object.meta);
            let namespace =
                parents.namespaces.iter().find(|it| child.namespace.as_ref() == Some(&it.name));
            for parent in appliers.chain(namespace) {
                if lineage.above.insert(parent.uid.clone()) {
                    children.push(parent.clone());
                }
            }
            for owner in &child.owner_references {
                if !lineage.above.insert(owner.uid.clone()) {
                    continue;
                }
                lineage.has_pod |= owner.kind == "Pod";
                let name = Some(format!("{} {}", owner.kind, owner.name));
                let listed = self
                    .owners(&owner.api_version, &owner.kind, child.namespace.as_deref())
                    .await?;
                let found = listed.as_ref().map(|all| all.get(&owner.uid));
                let created = found.flatten().and_then(|it| it.creation_timestamp);
                lineage.top_created = lineage.top_created.into_iter().chain(created).min();
                match found {
                    None => lineage.unknown = name,
                    Some(Some(found)) if !found.is_deleting() => children.push(found.clone()),
                    Some(found) => {
                        lineage.going = name;
                        children.extend(found.cloned());
                    }
                }
            }
        }
        Ok(lineage)
    }
}
