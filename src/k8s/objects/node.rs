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
const OURS: &str = "lastout";

pub type Node = Object<NodeSpec, NodeStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub unschedulable: bool,
    /// Whole, because a merge patch has to send the list back.
    pub taints: ArcIntern<Vec<Value>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    pub conditions: Vec<Condition>,
    pub(in crate::k8s) allocatable: Devices,
}

/// The extended resources, such as `nvidia.com/gpu`, of which there are any.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<String, Value>")]
pub(in crate::k8s) struct Devices(pub Vec<String>);

impl From<BTreeMap<String, Value>> for Devices {
    fn from(amounts: BTreeMap<String, Value>) -> Self {
        let some = amounts
            .into_iter()
            .filter(|(name, amount)| name.contains('/') && *amount != 0 && *amount != "0");
        Self(some.map(|(name, _)| name).collect())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: ArcIntern<String>,
    pub status: ArcIntern<String>,
    pub reason: ArcIntern<String>,
    #[serde(deserialize_with = "crate::clock::saturating")]
    pub last_transition_time: Option<Timestamp>,
}

/// The value of the annotation. Released versions have written it, so fields are only ever added.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Mark {
    pub at: Timestamp,
    /// Somebody else had cordoned the node, so unmarking leaves it cordoned.
    #[serde(default)]
    pub was_cordoned: bool,
    /// When its pods were gone and only volumes were left to wait for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drained_at: Option<Timestamp>,
    /// The step with a `select` that took it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// With `by`: that step's selection, to which the mark belongs. The first release did not write it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<String>,
    /// With `by`: a pod has been stopped, so a recovery now comes too late.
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

    /// Whether it has been anything but Ready for so long.
    pub fn is_unready_for(&self, wait: Duration, now: Timestamp) -> bool {
        let ready = self.condition("Ready").filter(|ready| *ready.status != "True");
        ready.and_then(|it| it.last_transition_time).is_some_and(|at| has_lasted(at, wait, now))
    }

    /// When the control plane stopped hearing from the kubelet.
    pub fn silent_since(&self) -> Option<Timestamp> {
        self.condition("Ready").filter(|ready| *ready.status == "Unknown")?.last_transition_time
    }

    /// `None` also if somebody has undone a part of it: pods may have come since.
    pub fn mark(&self) -> Option<Mark> {
        self.written_mark().filter(|_| self.spec.unschedulable && self.has_taint())
    }

    pub fn has_trace_of_mark(&self) -> bool {
        self.meta.annotation(ANNOTATION).is_some() || self.has_taint()
    }

    /// The mark to put on it now.
    pub fn new_mark(&self, at: Timestamp, maker: Option<&Maker>) -> Mark {
        let (by, selection) = maker.map(|it| (it.step.clone(), it.selection.clone())).unzip();
        let was_cordoned =
            self.spec.unschedulable && self.written_mark().is_none_or(|old| old.was_cordoned);
        Mark { at, was_cordoned, drained_at: None, by, selection, has_lost_pods: false }
    }

    /// `wanted`, with `now` on each clock that it starts: it may have been decided long before.
    pub fn starting_clocks_at(&self, now: Timestamp, wanted: Mark) -> Mark {
        let Some(old) = self.mark() else { return Mark { at: now, ..wanted } };
        let drained_at = old.drained_at.or(wanted.drained_at.and(Some(now)));
        Mark { drained_at: drained_at.map(|at| at.min(now)), ..wanted }
    }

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

    pub fn unmark_patch(&self) -> Value {
        let label = self.meta.label(EXCLUDE_FROM_BALANCERS).filter(|value| *value != OURS);
        let stays_cordoned =
            self.spec.unschedulable && self.written_mark().is_none_or(|it| it.was_cordoned);
        json!({
            "metadata": {"labels": {EXCLUDE_FROM_BALANCERS: label}, "annotations": {ANNOTATION: null}},
            "spec": {"unschedulable": stays_cordoned.then_some(true), "taints": self.other_taints()},
        })
    }

    pub fn taint_keys(&self) -> impl Iterator<Item = &str> {
        self.spec.taints.iter().filter_map(|taint| taint.get("key")?.as_str())
    }

    /// The latest that it can have got this taint, as far as the API server recorded.
    pub fn tainted_at(&self, key: &str) -> Option<Timestamp> {
        // Not another's time: Kubernetes answers a cordon with a taint of its own.
        let taints = self.spec.taints.iter().filter(|it| it.get("key").is_some_and(|it| it == key));
        let added = taints.filter_map(|it| it.get("timeAdded")?.as_str()?.parse().ok());
        // A mark rewrites the whole list.
        let writers = self.meta.managed_fields.iter().filter(|_| !self.has_trace_of_mark());
        added.chain(writers.filter_map(|it| it.tainted_at)).max()
    }

    /// Also if somebody has undone a part of it.
    pub fn written_mark(&self) -> Option<Mark> {
        serde_json::from_str(self.meta.annotation(ANNOTATION)?).ok()
    }

    fn has_taint(&self) -> bool {
        self.spec.taints.iter().any(is_our_taint)
    }

    fn other_taints(&self) -> Vec<Value> {
        self.spec.taints.iter().filter(|taint| !is_our_taint(taint)).cloned().collect()
    }
}

fn is_our_taint(taint: &Value) -> bool {
    taint.get("key").is_some_and(|key| key == TAINT)
}
