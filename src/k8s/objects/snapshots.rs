//! The deletion policy of each EBS snapshot, from its `VolumeSnapshotContent`.

use serde_json::Value;

use super::object::Object;
use crate::engine::Fault;
use crate::k8s::client::read::Kube;

pub const CONTENTS: &str = "volumesnapshotcontents.snapshot.storage.k8s.io";

/// The ids of the EBS snapshots whose deletion policy is not `Delete`.
pub async fn retained(kube: &Kube) -> Result<Vec<String>, Fault> {
    let Some(crd) = kube.crd(CONTENTS).await? else { return Ok(Vec::new()) };
    let contents = kube.list::<Object<Value, Value>>(&crd.kind()).await?;
    let retained = contents
        .iter()
        .filter(|it| it.spec.get("deletionPolicy").is_none_or(|policy| policy != "Delete"));
    // One that was imported names its snapshot in its spec.
    let handles = retained.flat_map(|it| {
        [it.status.get("snapshotHandle"), it.spec.pointer("/source/snapshotHandle")]
    });
    // EC2 would take anything else for a pattern.
    let is_an_id = |id: &&str| {
        id.strip_prefix("snap-").is_some_and(|it| it.chars().all(|c| c.is_ascii_alphanumeric()))
    };
    Ok(handles.flatten().filter_map(Value::as_str).filter(is_an_id).map(str::to_owned).collect())
}
