//! Pods.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Object;
use super::karpenter::GENERATIONS;
use super::node::TAINT;

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

pub type Pod = Object<PodSpec, PodStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub priority_class_name: String,
    pub termination_grace_period_seconds: Option<i64>,
    pub tolerations: Vec<Toleration>,
    pub containers: Vec<Container>,
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Toleration {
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
pub struct Volume {
    host_path: Option<HostPath>,
    persistent_volume_claim: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct HostPath {
    path: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub start_time: Option<Timestamp>,
}

impl Pod {
    pub fn grace(&self) -> Duration {
        let seconds = self.spec.termination_grace_period_seconds;
        seconds
            .map_or(DEFAULT_GRACE, |seconds| Duration::from_secs(seconds.try_into().unwrap_or(1)))
    }

    /// Deleted with no grace left: the kubelet is done with it, and only a finalizer holds it.
    pub fn is_past_deletion(&self) -> bool {
        self.meta.is_deleting() && self.meta.deletion_grace_period_seconds == Some(0)
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed") || self.is_past_deletion()
    }

    pub fn is_static(&self) -> bool {
        self.meta.is_owned_by("Node")
            || self.meta.annotations.contains_key("kubernetes.io/config.mirror")
    }

    pub fn is_daemon(&self) -> bool {
        self.meta.is_owned_by("DaemonSet")
    }

    /// Every CSI node plugin registers through the kubelet's plugin folder.
    pub fn may_be_storage_plugin(&self) -> bool {
        let mut paths = self.spec.volumes.iter().filter_map(|volume| volume.host_path.as_ref());
        paths.any(|it| it.path.contains("/plugins"))
            || self.meta.name.contains("csi")
            || self
                .spec
                .containers
                .iter()
                .any(|it| it.image.contains("csi") || it.name.contains("csi"))
    }

    pub fn has_claim(&self) -> bool {
        self.spec
            .volumes
            .iter()
            .any(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some())
    }

    pub fn tolerates_mark(&self) -> bool {
        self.spec.tolerations.iter().any(|it| {
            let key_fits = it.key == TAINT || (it.key.is_empty() && it.operator == "Exists");
            key_fits && it.value.is_empty() && matches!(it.effect.as_str(), "" | "NoSchedule")
        })
    }

    /// The annotation by which it asks not to be evicted now: `"true"`, or a time since its start.
    pub fn opt_out(&self, now: Timestamp) -> Option<&'static str> {
        let is_in_force = |value: &str| {
            let lasts = value.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
            let age = self.status.start_time.map(|start| now.duration_since(start));
            value == "true" || lasts.is_some_and(|lasts| age.is_none_or(|age| age < lasts))
        };
        let mut keys = GENERATIONS.iter().map(|generation| generation.pod_opt_out);
        keys.find(|key| self.meta.annotation(key).is_some_and(is_in_force))
    }
}
