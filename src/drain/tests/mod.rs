mod moves;
mod simulation;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::machine::{BoundPod, Machine, Tier};
use super::moves::Next;
use super::next::next_for_all;
use super::policy::{Budgets, DrainPolicy};
use crate::aws::{Instance, InstanceState, Veto};
use crate::k8s::karpenter::Claim;
use crate::k8s::storage::Attachment;
use crate::k8s::{Kind, Node, kind};
use crate::plan;
use crate::run::{Act, Presence, Record};
use crate::testing::{at, instance, scope};

fn object<T: DeserializeOwned>(name: &str, mut fields: Value) -> Arc<T> {
    let meta = json!({"name": name, "uid": name, "creationTimestamp": at(-3600)});
    json_patch::merge(&mut fields, &json!({"metadata": meta}));
    Arc::new(serde_json::from_value(fields).unwrap())
}

fn ready(status: &str, since: Timestamp) -> Value {
    json!({"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": since}]})
}

fn owned(id: &str, state: InstanceState) -> Presence {
    Presence::Owned(Rc::new(scope().own_instance(&Instance { state, ..instance(id) }).unwrap()))
}
