//! Pods. A cluster may have 150,000, so each is reduced to a few fields as it is read, and the pods
//! of one workload share what they have in common.

use std::sync::Arc;
use std::time::Duration;

use internment::ArcIntern;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::kind::{self, Ref};
use super::object::{Meta, Object};
use super::pod_spec::PodSpec;
use crate::k8s::addons::controller::Controller;
use crate::k8s::addons::gitops;
use crate::k8s::addons::karpenter::GENERATIONS;
use crate::k8s::client::reflector::Reflected;
use crate::labels::Labels;

/// A pod, reduced to what a drain and the checks need.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Object<PodSpec, PodStatus>")]
pub struct Pod {
    /// The pod's `namespace/name`.
    pub path: Arc<str>,
    pub uid: Arc<str>,
    pub node_name: ArcIntern<String>,
    pub labels: ArcIntern<Labels>,
    pub traits: ArcIntern<Traits>,
    pub created: Option<Timestamp>,
    /// Boxed, since few pods have one at a time.
    deletion: Option<Box<Deletion>>,
}

#[derive(Clone, Debug)]
struct Deletion {
    deadline: Timestamp,
    grace: Option<Duration>,
}

/// What the pods of one workload have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, and no state machine")]
pub struct Traits {
    /// Only the namespace, owners, finalizers, field managers and unreadable fields.
    pub meta: Meta,
    /// The UID of the pod's first owner, which would put it back.
    pub owner: Option<ArcIntern<String>>,
    pub phase: String,
    pub priority_class: String,
    /// The termination grace period that the pod's spec asks for.
    pub grace: Duration,
    /// The controller that the pod is, as far as its names and images tell.
    pub controller: Option<Controller>,
    pub is_static: bool,
    pub is_daemon: bool,
    pub is_applied_by_gitops: bool,
    pub may_be_storage_plugin: bool,
    pub has_claim: bool,
    pub tolerates_mark: bool,
    /// The annotations by which the pod asks not to be evicted, and until when each is in force.
    opt_outs: Vec<(&'static str, Timestamp)>,
}

/// The fields of a pod's status that lastout reads.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    phase: String,
    #[serde(deserialize_with = "crate::clock::saturating")]
    start_time: Option<Timestamp>,
}

impl From<Object<PodSpec, PodStatus>> for Pod {
    fn from(Object { meta, spec, status }: Object<PodSpec, PodStatus>) -> Self {
        let opt_out = |key| Some((key, end_of_opt_out(meta.annotation(key)?, status.start_time)?));
        let path = meta.path().into();
        let traits = Traits {
            owner: meta.owner_references.first().map(|owner| owner.uid.clone().into()),
            phase: status.phase,
            grace: spec.grace(),
            controller: Controller::guess(&meta.name, &meta.labels, &spec),
            is_static: meta.is_owned_by("Node")
                || meta.annotation("kubernetes.io/config.mirror").is_some(),
            is_daemon: meta.is_owned_by("DaemonSet"),
            is_applied_by_gitops: gitops::is_applied(&meta),
            may_be_storage_plugin: spec.may_be_storage_plugin() || meta.name.contains("csi"),
            has_claim: spec.has_claim(),
            tolerates_mark: spec.tolerates_mark(),
            opt_outs: GENERATIONS.iter().filter_map(|it| opt_out(it.pod_opt_out)).collect(),
            priority_class: spec.priority_class_name,
            meta: Meta {
                namespace: meta.namespace,
                owner_references: meta.owner_references,
                finalizers: meta.finalizers,
                managed_fields: meta.managed_fields,
                unreadable: meta.unreadable,
                ..Meta::default()
            },
        };
        Self {
            path,
            uid: meta.uid.into(),
            node_name: ArcIntern::new(spec.node_name),
            labels: ArcIntern::new(meta.labels),
            traits: ArcIntern::new(traits),
            created: meta.creation_timestamp,
            deletion: meta.deletion_timestamp.map(|deadline| {
                let grace = meta.deletion_grace_period_seconds.map(Duration::from_secs);
                Box::new(Deletion { deadline, grace })
            }),
        }
    }
}

/// When an opt-out annotation ends. Its value is `"true"`, or a duration since the pod's start. Any
/// other value is no opt-out.
fn end_of_opt_out(value: &str, started: Option<Timestamp>) -> Option<Timestamp> {
    if value == "true" {
        return Some(Timestamp::MAX);
    }
    let lasts = value.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive)?;
    Some(started.and_then(|at| at.checked_add(lasts).ok()).unwrap_or(Timestamp::MAX))
}

impl Reflected for Pod {
    type Spec = PodSpec;
    type Status = PodStatus;

    fn key(&self) -> Arc<str> {
        Arc::clone(&self.path)
    }
}

impl Pod {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.traits.meta.namespace.as_deref()
    }

    /// The pod's metadata, without labels and annotations.
    pub fn meta(&self) -> Meta {
        let (name, uid) = (self.name().to_owned(), self.uid.to_string());
        Meta { name, uid, deletion_timestamp: self.deadline(), ..self.traits.meta.clone() }
    }

    pub fn reference(&self) -> Ref {
        Ref {
            kind: kind::POD,
            namespace: self.traits.meta.namespace.clone(),
            name: self.name().to_owned(),
            uid: self.uid.to_string(),
            unreadable: self.traits.meta.unreadable.clone(),
        }
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion.is_some()
    }

    /// When the pod's grace period ends, if it is terminating.
    pub fn deadline(&self) -> Option<Timestamp> {
        Some(self.deletion.as_ref()?.deadline)
    }

    /// The grace period that the pod's deletion gave it.
    pub fn granted(&self) -> Option<Duration> {
        self.deletion.as_ref()?.grace
    }

    /// When the kubelet will kill the pod. That is its deadline, except for a grace of centuries,
    /// where the API server's own sum overflows.
    pub fn killed_at(&self) -> Option<Timestamp> {
        let (deadline, grace) = (self.deadline()?, self.granted().unwrap_or_default());
        let earliest = self.created.map(|at| at.checked_add(grace).unwrap_or(Timestamp::MAX));
        Some(deadline).max(earliest)
    }

    /// Whether the pod is deleted with no grace left, so that the kubelet is done with it.
    pub fn is_past_deletion(&self) -> bool {
        self.granted() == Some(Duration::ZERO)
    }

    /// Whether another delete would change nothing. A pod can also be past deletion without any
    /// finalizer: the API server deletes it in two stages, and a webhook may fail the second.
    pub fn is_held_by_a_finalizer(&self) -> bool {
        self.is_past_deletion() && !self.traits.meta.finalizers.is_empty()
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.traits.phase.as_str(), "Succeeded" | "Failed") || self.is_past_deletion()
    }

    /// The annotation by which the pod asks not to be evicted now.
    pub fn opt_out(&self, now: Timestamp) -> Option<&'static str> {
        self.traits.opt_outs.iter().find(|(_, until)| now < *until).map(|(key, _)| *key)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn siblings_share_their_traits_and_labels_whatever_else_is_noted_on_them() {
        let labels = json!({"app": "web", "example.com/blank": ""});
        let [one, other] = ["one", "other"].map(|name| {
            let meta = json!({"name": name, "namespace": "a", "labels": labels, "annotations": {"ip": name}});
            serde_json::from_value::<Pod>(json!({"metadata": meta})).unwrap()
        });
        assert!(
            std::ptr::eq(&raw const *one.traits, &raw const *other.traits)
                && one.labels == other.labels
        );
        assert_eq!((json!(one.labels.to_map()), one.labels.get("app")), (labels, Some("web")));
        assert_eq!(other.reference().to_string(), "pod/a/other");
    }
}
