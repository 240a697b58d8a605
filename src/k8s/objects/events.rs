//! Kubernetes Events: the cluster's own, and the one that lastout writes when it retires a machine.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::kind::{self, Ref};
use super::object::Meta;
use crate::cause::Cause;
use crate::engine::Fault;
use crate::k8s::client::read::Kube;
use crate::run::Permit;

/// Where the Events of cluster-scoped objects live.
const NAMESPACE: &str = "default";

// A Kubernetes Event, as a report shows it. A doc comment here would change the JSON schema.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct Event {
    #[schemars(with = "Option<String>")]
    pub time: Option<Timestamp>,
    /// `kind/name` or `kind/namespace/name`.
    pub object: String,
    pub reason: String,
    pub message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    metadata: Meta,
    involved_object: Involved,
    reason: String,
    message: String,
    #[serde(deserialize_with = "crate::clock::saturating")]
    last_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
struct Involved {
    #[serde(default)]
    kind: String,
    #[serde(flatten)]
    meta: Meta,
}

impl Kube {
    /// Lists every Event, the oldest first.
    pub async fn events(&self) -> Result<Vec<Event>, Fault> {
        let event = |Stored { metadata, involved_object, reason, message, last_timestamp }| {
            let Involved { kind, meta } = involved_object;
            let object = format!("{}/{}", kind.to_lowercase(), meta.path());
            Event { time: last_timestamp.or(metadata.creation_timestamp), object, reason, message }
        };
        let mut events: Vec<_> = self.list(&kind::EVENT).await?.into_iter().map(event).collect();
        events.sort_by_key(|event| event.time);
        Ok(events)
    }

    /// Writes an Event about a machine's retirement. It is named after the machine, so there is one
    /// however often this is called.
    pub async fn announce_retirement(
        &self,
        permit: &Permit,
        machine: &str,
        record: Option<&Ref>,
        message: &str,
    ) -> Result<(), Fault> {
        let involved = match record {
            Some(Ref { kind, name, uid, .. }) => {
                json!({"apiVersion": kind.api_version(), "kind": kind.name, "name": name, "uid": uid})
            }
            None => json!({"kind": "Instance", "name": machine}),
        };
        let now = self.clock.now().kubernetes.strftime("%FT%TZ").to_string();
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("lastout.{}", machine.replace('/', "."))},
            "involvedObject": involved,
            "type": "Normal",
            "reason": "Retired",
            "message": message,
            "source": {"component": "lastout"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        match self.create(permit, &kind::EVENT, NAMESPACE, &event).await {
            Err(fault) if fault.cause == Cause::AlreadyExists => Ok(()),
            created => created,
        }
    }
}
