//! Writes. Each is tied to the object that was observed, by UID or by version.

use kube::api::{
    DeleteParams, EvictParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy,
};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::read::{HttpRequest, Kube};
use crate::engine::{Call, Fault};
use crate::k8s::objects::kind::{Kind, Ref};
use crate::k8s::objects::object::{MANAGER, Meta};
use crate::run::Permit;

/// How to delete.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeleteOptions<'a> {
    /// `None` leaves a pod its own grace period.
    pub grace_seconds: Option<u32>,
    /// Refuse if the object has changed at all since this version.
    pub unchanged_since: Option<&'a str>,
}

/// The answer to a delete: the object if it lingers, or else a status.
#[derive(Deserialize)]
struct Deleted {
    #[serde(default)]
    metadata: Meta,
}

impl DeleteOptions<'_> {
    fn params(self, object: &Ref) -> DeleteParams {
        let resource_version = self.unchanged_since.map(str::to_owned);
        DeleteParams {
            grace_period_seconds: self.grace_seconds,
            // Named because a Job's default is to leave its pods behind.
            propagation_policy: Some(PropagationPolicy::Background),
            preconditions: Some(Preconditions { uid: Some(object.uid.clone()), resource_version }),
            ..DeleteParams::default()
        }
    }
}

impl Kube {
    /// Returns what is left of the object: its finalizers, if it has any.
    pub async fn delete(
        &self,
        permit: &Permit,
        object: &Ref,
        how: DeleteOptions<'_>,
    ) -> Result<Meta, Fault> {
        let request = object.requests().delete(&object.name, &how.params(object));
        Ok(self.write::<Deleted>(permit, Call::on("delete", object), request).await?.metadata)
    }

    pub(in crate::k8s) async fn create(
        &self,
        permit: &Permit,
        kind: &Kind,
        namespace: &str,
        object: &Value,
    ) -> Result<(), Fault> {
        let request = kind
            .requests(Some(namespace))
            .create(&PostParams::default(), object.to_string().into_bytes());
        self.write::<IgnoredAny>(permit, Call::on("create", kind.resource()), request)
            .await
            .map(drop)
    }

    pub async fn evict(
        &self,
        permit: &Permit,
        pod: &Ref,
        how: DeleteOptions<'_>,
    ) -> Result<(), Fault> {
        let params =
            EvictParams { delete_options: Some(how.params(pod)), ..EvictParams::default() };
        let request = pod.requests().evict(&pod.name, &params);
        self.write::<IgnoredAny>(permit, Call::on("evict", pod), request).await.map(drop)
    }

    /// A merge patch that holds only if nobody has written since `version`.
    pub async fn update(
        &self,
        permit: &Permit,
        object: &Ref,
        version: &str,
        mut patch: Value,
    ) -> Result<(), Fault> {
        json_patch::merge(&mut patch, &json!({"metadata": {"resourceVersion": version}}));
        self.patch(permit, object, &Patch::Merge(patch)).await
    }

    /// Removes the named finalizers and no others. `seen` is the object as last observed.
    pub async fn remove_finalizers(
        &self,
        permit: &Permit,
        object: &Ref,
        seen: &Meta,
        names: &[String],
    ) -> Result<(), Fault> {
        let slots =
            seen.finalizers.iter().enumerate().rev().filter(|(_, name)| names.contains(name));
        let removals = slots.flat_map(|(slot, name)| {
            let path = format!("/metadata/finalizers/{slot}");
            [
                json!({"op": "test", "path": path, "value": name}),
                json!({"op": "remove", "path": path}),
            ]
        });
        self.edit(permit, object, removals.collect()).await
    }

    /// Gives up lastout's claim to the fields that it has written, so that a server-side apply may change them.
    pub async fn disown_fields(
        &self,
        permit: &Permit,
        object: &Ref,
        seen: &Meta,
    ) -> Result<(), Fault> {
        let ours: Vec<_> = seen
            .managed_fields
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, entry)| entry.manager == MANAGER)
            .collect();
        let mut operations = vec![
            json!({"op": "test", "path": "/metadata/resourceVersion", "value": seen.resource_version}),
        ];
        if ours.len() == seen.managed_fields.len() {
            // The API server reads an empty list as "no change".
            operations
                .push(json!({"op": "replace", "path": "/metadata/managedFields", "value": [{}]}));
        } else {
            let paths = ours.iter().map(|(slot, _)| format!("/metadata/managedFields/{slot}"));
            operations.extend(paths.map(|path| json!({"op": "remove", "path": path})));
        }
        self.edit(permit, object, operations).await
    }

    /// A JSON patch behind a test of the UID.
    pub(in crate::k8s) async fn edit(
        &self,
        permit: &Permit,
        object: &Ref,
        mut operations: Vec<Value>,
    ) -> Result<(), Fault> {
        if operations.is_empty() {
            return Ok(());
        }
        operations.insert(0, json!({"op": "test", "path": "/metadata/uid", "value": object.uid}));
        let patch = serde_json::from_value(operations.into());
        self.patch(
            permit,
            object,
            &Patch::Json(patch.map_err(|it| Fault::permanent(it.to_string()))?),
        )
        .await
    }

    async fn write<T: DeserializeOwned>(
        &self,
        _: &Permit,
        call: Call,
        request: HttpRequest,
    ) -> Result<T, Fault> {
        // A thousand writes may wait at the gate, and only those that pass need the room to be sent.
        self.limiter.write(call, async { Box::pin(self.send(request)).await }).await
    }

    async fn patch(
        &self,
        permit: &Permit,
        object: &Ref,
        patch: &Patch<Value>,
    ) -> Result<(), Fault> {
        let request = object.requests().patch(&object.name, &PatchParams::default(), patch);
        self.write::<IgnoredAny>(permit, Call::on("patch", object), request).await.map(drop)
    }
}
