//! The spec of a pod or a pod template, and the few questions that lastout asks of it.

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::node::TAINT;

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub priority_class_name: String,
    termination_grace_period_seconds: Option<i64>,
    tolerations: Vec<Toleration>,
    pub containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    pub image: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    host_path: Option<HostPath>,
    persistent_volume_claim: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct HostPath {
    path: String,
}

impl PodSpec {
    pub(super) fn grace(&self) -> Duration {
        let seconds = self.termination_grace_period_seconds;
        seconds
            .map_or(DEFAULT_GRACE, |seconds| Duration::from_secs(seconds.try_into().unwrap_or(1)))
    }

    /// Every CSI node plugin registers through the kubelet's plugin folder.
    pub(super) fn may_be_storage_plugin(&self) -> bool {
        let mut paths = self.volumes.iter().filter_map(|volume| volume.host_path.as_ref());
        paths.any(|it| it.path.contains("/plugins"))
            || self.containers.iter().any(|it| it.image.contains("csi") || it.name.contains("csi"))
    }

    pub(super) fn has_claim(&self) -> bool {
        self.volumes.iter().any(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some())
    }

    pub(super) fn tolerates_mark(&self) -> bool {
        self.tolerations.iter().any(|it| {
            let key_fits = it.key == TAINT || (it.key.is_empty() && it.operator == "Exists");
            key_fits && it.value.is_empty() && matches!(it.effect.as_str(), "" | "NoSchedule")
        })
    }
}
