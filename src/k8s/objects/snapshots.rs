//! The deletion policy of each EBS snapshot, from its `VolumeSnapshotContent`.

use serde_json::Value;

use super::object::Object;
use super::storage::is_ec2_id;
use crate::engine::Fault;
use crate::k8s::client::read::Kube;

/// The name of the CRD of `VolumeSnapshotContent`.
pub const CONTENTS: &str = "volumesnapshotcontents.snapshot.storage.k8s.io";

/// The ids of the EBS snapshots whose deletion policy is not `Delete`.
pub async fn retained(kube: &Kube) -> Result<Vec<String>, Fault> {
    let Some(crd) = kube.crd(CONTENTS).await? else { return Ok(Vec::new()) };
    let contents = kube.list::<Object<Value, Value>>(&crd.kind()).await?;
    let is_retained = |spec: &Value| spec.get("deletionPolicy").is_none_or(|it| it != "Delete");
    // A content that was imported names its snapshot in its spec.
    let handles = contents.iter().filter(|it| is_retained(&it.spec)).flat_map(|content| {
        [content.status.get("snapshotHandle"), content.spec.pointer("/source/snapshotHandle")]
    });
    let ids = handles.flatten().filter_map(Value::as_str);
    Ok(ids.filter(|id| is_ec2_id("snap-", id)).map(str::to_owned).collect())
}
