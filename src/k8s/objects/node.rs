//! Nodes, and the mark that lastout puts on one that it is retiring.

use std::collections::BTreeMap;
use std::time::Duration;

use internment::ArcIntern;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::object::Object;
use crate::clock::has_lasted;

pub const TAINT: &str = "lastout.sh/retiring";
const ANNOTATION: &str = "lastout.sh/mark";
const EXCLUDE_FROM_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The value that tells lastout's `EXCLUDE_FROM_BALANCERS` label from somebody else's.
const OURS: &str = "lastout";

/// A Kubernetes Node.
pub type Node = Object<NodeSpec, NodeStatus>;

/// The fields of a Node's spec that lastout reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub unschedulable: bool,
    /// The taints are kept whole, because a merge patch has to send the list back.
    pub taints: ArcIntern<Vec<Value>>,
}

/// The fields of a Node's status that lastout reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub conditions: Vec<Condition>,
    pub(in crate::k8s) allocatable: Devices,
}

/// The names of the extended resources, such as `nvidia.com/gpu`, whose amount is not zero.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<String, Value>")]
pub(in crate::k8s) struct Devices(pub Vec<String>);

impl From<BTreeMap<String, Value>> for Devices {
    fn from(mut amounts: BTreeMap<String, Value>) -> Self {
        amounts.retain(|name, amount| name.contains('/') && *amount != 0 && *amount != "0");
        Self(amounts.into_keys().collect())
    }
}

/// A status condition of a Node, a NodeClaim or a PodDisruptionBudget.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: ArcIntern<String>,
    pub status: ArcIntern<String>,
    pub reason: ArcIntern<String>,
    #[serde(deserialize_with = "crate::clock::saturating")]
    pub last_transition_time: Option<Timestamp>,
}

/// lastout's record on a Node that it is retiring, kept as JSON in an annotation.
///
/// Released versions have written it, so fields are only ever added.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Mark {
    /// When the Node was marked.
    pub at: Timestamp,
    /// Somebody else had cordoned the node, so unmarking leaves it cordoned.
    #[serde(default)]
    pub was_cordoned: bool,
    /// When the Node's pods were gone and only volumes were left to wait for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drained_at: Option<Timestamp>,
    /// The step that chose the Node, if that step has a `select`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The selection of the step in `by`, to which the mark belongs. The first release did not
    /// write it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
    /// Whether a pod has been stopped, so that a recovery comes too late. Only set with `by`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_lost_pods: bool,
}

/// A step with a `select`, as a mark records it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Maker {
    pub step: String,
    pub selection: String,
}

impl Node {
    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| *condition.r#type == name)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| *ready.status == "True")
    }

    /// Whether the Node has been anything but Ready for at least `wait`.
    pub fn is_unready_for(&self, wait: Duration, now: Timestamp) -> bool {
        let ready = self.condition("Ready").filter(|ready| *ready.status != "True");
        ready.and_then(|it| it.last_transition_time).is_some_and(|at| has_lasted(at, wait, now))
    }

    /// When the control plane stopped hearing from the kubelet.
    pub fn silent_since(&self) -> Option<Timestamp> {
        self.condition("Ready").filter(|ready| *ready.status == "Unknown")?.last_transition_time
    }

    /// The Node's mark, if it is whole. If somebody has undone the cordon or the taint, pods may
    /// have come since, and this is `None`.
    pub fn mark(&self) -> Option<Mark> {
        self.written_mark().filter(|_| self.spec.unschedulable && self.has_taint())
    }

    /// What EKS runs it on, such as `fargate` or `hybrid`.
    pub fn compute_type(&self) -> Option<&str> {
        self.meta.label("eks.amazonaws.com/compute-type")
    }

    pub fn has_trace_of_mark(&self) -> bool {
        self.meta.annotation(ANNOTATION).is_some() || self.has_taint()
    }

    /// The mark to put on the Node now.
    pub fn new_mark(&self, at: Timestamp, maker: Option<&Maker>) -> Mark {
        let (by, selection) = maker.map(|it| (it.step.clone(), it.selection.clone())).unzip();
        let was_cordoned = self.is_cordoned_by_others();
        Mark { at, was_cordoned, drained_at: None, by, selection, has_lost_pods: false }
    }

    /// The mark `wanted`, with `now` as each time that it newly sets: the write may have been
    /// decided long before it is sent.
    pub fn starting_clocks_at(&self, now: Timestamp, wanted: Mark) -> Mark {
        let Some(old) = self.mark() else { return Mark { at: now, ..wanted } };
        let drained_at = old.drained_at.or(wanted.drained_at.and(Some(now)));
        Mark { drained_at: drained_at.map(|at| at.min(now)), ..wanted }
    }

    /// The merge patch that marks, cordons and taints the Node, and takes it out of load balancers.
    pub fn mark_patch(&self, mark: &Mark) -> Value {
        let mut taints = self.other_taints();
        taints.push(json!({"key": TAINT, "effect": "NoSchedule"}));
        let label = self.meta.label(EXCLUDE_FROM_BALANCERS).unwrap_or(OURS);
        json!({
            "metadata": {
                "labels": {EXCLUDE_FROM_BALANCERS: label},
                "annotations": {ANNOTATION: json!(mark).to_string()},
            },
            "spec": {"unschedulable": true, "taints": taints},
        })
    }

    /// The merge patch that undoes a mark. Somebody else's cordon or label stays.
    pub fn unmark_patch(&self) -> Value {
        let label = self.meta.label(EXCLUDE_FROM_BALANCERS).filter(|value| *value != OURS);
        let unschedulable = self.is_cordoned_by_others().then_some(true);
        json!({
            "metadata": {"labels": {EXCLUDE_FROM_BALANCERS: label}, "annotations": {ANNOTATION: null}},
            "spec": {"unschedulable": unschedulable, "taints": self.other_taints()},
        })
    }

    pub fn taint_keys(&self) -> impl Iterator<Item = &str> {
        self.spec.taints.iter().filter_map(|taint| taint.get("key")?.as_str())
    }

    /// The latest time at which the Node can have got this taint, as the API server recorded it.
    pub fn tainted_at(&self, key: &str) -> Option<Timestamp> {
        // Only this taint's time counts: Kubernetes answers a cordon with a taint of its own.
        let taints = self.spec.taints.iter().filter(|taint| has_key(taint, key));
        let added = taints.filter_map(|it| it.get("timeAdded")?.as_str()?.parse().ok());
        // A mark rewrites the whole list of taints, so the field managers' times then say nothing.
        let writers = self.meta.managed_fields.iter().filter(|_| !self.has_trace_of_mark());
        added.chain(writers.filter_map(|it| it.tainted_at)).max()
    }

    /// The mark in the Node's annotation, even if somebody has undone the cordon or the taint.
    pub fn written_mark(&self) -> Option<Mark> {
        serde_json::from_str(self.meta.annotation(ANNOTATION)?).ok()
    }

    fn is_cordoned_by_others(&self) -> bool {
        self.spec.unschedulable && self.written_mark().is_none_or(|mark| mark.was_cordoned)
    }

    fn has_taint(&self) -> bool {
        self.taint_keys().any(|key| key == TAINT)
    }

    fn other_taints(&self) -> Vec<Value> {
        self.spec.taints.iter().filter(|taint| !has_key(taint, TAINT)).cloned().collect()
    }
}

fn has_key(taint: &Value, key: &str) -> bool {
    taint.get("key").is_some_and(|it| it == key)
}
