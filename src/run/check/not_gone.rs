//! The reasons why an item is not seen gone, and the read of Kubernetes objects by UID.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;

use crate::engine::Fault;
use crate::item::{Reason, Veto};
use crate::k8s::{Kind, Kube, Meta, Ref};

/// A listing and a read by id get this long to agree.
pub const LAG: Duration = Duration::from_secs(5);

/// Why an item that a step has taken on, and no longer lists, is not done.
#[derive(Clone, Debug, thiserror::Error)]
pub enum NotGone {
    #[error("this run took it on, and it still exists, but {0}")]
    Unproven(Veto),
    #[error("it is no longer listed, but has not been seen gone")]
    Unconfirmed,
    #[error("this run took it on, and it still exists, though its step no longer finds it")]
    Lost,
    #[error("it is no longer selected, and nothing has deleted it")]
    Deselected,
    #[error("it cannot be read: {0}")]
    Unreadable(Fault),
    #[error("it was deleted, and has not been seen gone yet")]
    Stopping,
}

impl From<NotGone> for Reason {
    fn from(why: NotGone) -> Self {
        Self::NotGone(why.to_string())
    }
}

/// Returns those of `objects` that still exist, each with its current metadata.
pub async fn find<'a>(kube: &Kube, objects: &[&'a Ref]) -> Result<Vec<(&'a Ref, Meta)>, Fault> {
    let mut by_kind = BTreeMap::<&Kind, Vec<_>>::new();
    for Ref { kind, namespace, uid, .. } in objects {
        by_kind.entry(kind).or_default().push((namespace.as_deref(), uid.as_str()));
    }
    let found = try_join_all(by_kind.iter().map(|(kind, wanted)| kube.find(kind, wanted))).await?;
    let mut found: BTreeMap<_, _> =
        found.into_iter().flatten().map(|it| (it.uid.clone(), it)).collect();
    Ok(objects.iter().filter_map(|object| Some((*object, found.remove(&object.uid)?))).collect())
}
