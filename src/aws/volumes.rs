//! EC2: volumes.

use aws_sdk_ec2::types::{Filter, VolumeAttachmentState, VolumeState as SdkState};

use super::calls::{by_values, ec2_tags, filter, flattened, timestamp, whole};
use super::error::classify;
use super::ownership::CSI_CLUSTER_TAG;
use super::{Aws, Detail, Owned, Resource, Scope, Volume, VolumeState};
use crate::engine::Call;
use crate::engine::Fault;
use crate::run::Permit;

impl Aws {
    /// Those tagged for this cluster, some of them twice; or without a cluster, the unattached.
    /// Root volumes and the like, which go with their instance, are left out.
    pub async fn volumes(&self, scope: Option<&Scope>) -> Result<Vec<Resource>, Fault> {
        let queries = match scope {
            None => vec![filter("status", &["available"])],
            Some(scope) => vec![
                filter("tag-key", &[scope.cluster_tag()]),
                filter(format!("tag:{CSI_CLUSTER_TAG}"), &[scope.name.as_str()]),
            ],
        };
        let lasts = |it: &Resource| it.as_volume().is_some_and(|volume| !volume.is_disposable);
        flattened(queries.into_iter().map(|filter| self.list_volumes(vec![filter], lasts))).await
    }

    pub async fn volumes_by_id(&self, ids: &[String]) -> Result<Vec<Resource>, Fault> {
        by_values("volume-id", ids, async |filters| self.list_volumes(filters, |_| true).await)
            .await
    }

    pub async fn volumes_attached_to(&self, instances: &[String]) -> Result<Vec<Resource>, Fault> {
        by_values("attachment.instance-id", instances, async |filters| {
            self.list_volumes(filters, |_| true).await
        })
        .await
    }

    async fn list_volumes(
        &self,
        filters: Vec<Filter>,
        keep: impl Fn(&Resource) -> bool,
    ) -> Result<Vec<Resource>, Fault> {
        self.pages_keeping("ec2:DescribeVolumes", keep, async |token| {
            let request = self
                .ec2
                .describe_volumes()
                .set_filters(Some(filters.clone()))
                .include_managed_resources(true);
            let page =
                request.max_results(500).set_next_token(token).send().await.map_err(classify)?;
            let mut volumes = page.volumes;
            if let Some(all) = &mut volumes {
                all.retain(|it| it.state != Some(SdkState::Deleted));
            }
            Ok((whole(volumes, volume)?, page.next_token))
        })
        .await
    }

    pub(super) async fn delete_volume(
        &self,
        permit: &Permit,
        volume: &Owned<Resource>,
    ) -> Result<(), Fault> {
        self.send(
            permit,
            Call::on("ec2:DeleteVolume", &volume.id),
            self.ec2.delete_volume().volume_id(&volume.id).send(),
        )
        .await
    }
}

impl Resource {
    pub fn as_volume(&self) -> Option<&Volume> {
        if let Detail::Volume(volume) = &self.detail { Some(volume) } else { None }
    }
}

fn volume(it: aws_sdk_ec2::types::Volume) -> Option<Resource> {
    let (id, state) = (it.volume_id?, it.state?);
    let mut attachments = it.attachments.unwrap_or_default();
    attachments.retain(|it| it.state != Some(VolumeAttachmentState::Detached));
    let detail = Detail::Volume(Volume {
        gib: it.size.unwrap_or_default(),
        state: match state {
            SdkState::Available | SdkState::Error => VolumeState::Available,
            SdkState::Deleting => VolumeState::Deleting,
            _ => VolumeState::InUse,
        },
        is_managed: it.operator.and_then(|it| it.managed) == Some(true),
        is_disposable: attachments.iter().any(|it| it.delete_on_termination == Some(true)),
        attached_to: attachments.into_iter().filter_map(|it| it.instance_id).collect(),
    });
    let created = it.create_time.and_then(timestamp);
    Some(Resource { name: id.clone(), id, tags: ec2_tags(it.tags), vpc: None, created, detail })
}
