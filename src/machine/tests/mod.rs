mod moves;
mod simulation;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::aws::Veto;
use crate::k8s::kind;
use crate::plan::{self, Budgets, DrainPolicy};
use crate::run::{Act, Record};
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
