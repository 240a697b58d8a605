//! Kubernetes' objects, and what the API server does with a change: versions, finalizers, grace.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Actor, World};

/// Kind, plural, API version, and whether it has a namespace.
pub const KINDS: &[(&str, &str, &str, bool)] = &[
    ("Namespace", "namespaces", "v1", false),
    ("Node", "nodes", "v1", false),
    ("Pod", "pods", "v1", true),
    ("Event", "events", "v1", true),
    ("Service", "services", "v1", true),
    ("Secret", "secrets", "v1", true),
    ("PersistentVolume", "persistentvolumes", "v1", false),
    ("PersistentVolumeClaim", "persistentvolumeclaims", "v1", true),
    ("Deployment", "deployments", "apps/v1", true),
    ("StatefulSet", "statefulsets", "apps/v1", true),
    ("Job", "jobs", "batch/v1", true),
    ("DaemonSet", "daemonsets", "apps/v1", true),
    ("PodDisruptionBudget", "poddisruptionbudgets", "policy/v1", true),
    ("Ingress", "ingresses", "networking.k8s.io/v1", true),
    ("VolumeAttachment", "volumeattachments", "storage.k8s.io/v1", false),
    ("ClusterRole", "clusterroles", "rbac.authorization.k8s.io/v1", false),
    ("ClusterRoleBinding", "clusterrolebindings", "rbac.authorization.k8s.io/v1", false),
    ("APIService", "apiservices", "apiregistration.k8s.io/v1", false),
    ("CustomResourceDefinition", "customresourcedefinitions", "apiextensions.k8s.io/v1", false),
    (
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
        "admissionregistration.k8s.io/v1",
        false,
    ),
    ("NodePool", "nodepools", "karpenter.sh/v1", false),
    ("NodeClaim", "nodeclaims", "karpenter.sh/v1", false),
    ("EC2NodeClass", "ec2nodeclasses", "karpenter.k8s.aws/v1", false),
    ("Provisioner", "provisioners", "karpenter.sh/v1alpha5", false),
    ("Machine", "machines", "karpenter.sh/v1alpha5", false),
    ("AWSNodeTemplate", "awsnodetemplates", "karpenter.k8s.aws/v1alpha1", false),
    ("Kustomization", "kustomizations", "kustomize.toolkit.fluxcd.io/v1", true),
    ("Application", "applications", "argoproj.io/v1alpha1", true),
    ("VolumeSnapshotContent", "volumesnapshotcontents", "snapshot.storage.k8s.io/v1", false),
    ("Gateway", "gateways", "gateway.networking.k8s.io/v1", true),
    ("Widget", "widgets", "example.com/v1", true),
];

/// Go counts nanoseconds in 64 bits, so a longer grace wraps around.
const LONGEST_GRACE: i64 = i64::MAX / 1_000_000_000;

/// One version of an object.
pub struct Object {
    pub kind: &'static str,
    /// `namespace/name`, or the name alone.
    pub path: String,
    value: Value,
    text: OnceLock<String>,
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.value
    }
}

impl Object {
    pub fn json(&self) -> &str {
        self.text.get_or_init(|| self.value.to_string())
    }

    /// As a report names it.
    pub fn id(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.path)
    }

    pub fn uid(&self) -> &str {
        text(&self["metadata"]["uid"])
    }

    pub fn namespace(&self) -> &str {
        text(&self["metadata"]["namespace"])
    }

    pub fn label(&self, key: &str) -> &str {
        text(&self["metadata"]["labels"][key])
    }

    pub fn annotation(&self, key: &str) -> &str {
        text(&self["metadata"]["annotations"][key])
    }

    pub fn is_deleting(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        each(&self["metadata"]["finalizers"]).any(|it| it == name)
    }

    pub fn owners(&self) -> impl Iterator<Item = &Value> {
        each(&self["metadata"]["ownerReferences"])
    }

    pub fn is_owned_by(&self, owner: &Self) -> bool {
        self.owners().any(|it| it["uid"] == owner.uid())
    }

    pub fn as_owner(&self) -> Value {
        let name = &self["metadata"]["name"];
        json!([{"apiVersion": self["apiVersion"], "kind": self.kind, "name": name, "uid": self.uid()}])
    }

    pub fn node_name(&self) -> &str {
        text(&self["spec"]["nodeName"])
    }

    /// Of a Node or a claim. Empty if it names none.
    pub fn instance(&self) -> &str {
        let id = self["spec"]["providerID"].as_str().unwrap_or(text(&self["status"]["providerID"]));
        id.rsplit('/').next().unwrap()
    }

    pub fn is_ready(&self) -> bool {
        each(&self["status"]["conditions"])
            .any(|it| it["type"] == "Ready" && it["status"] == "True")
    }

    pub fn has_taint(&self, key: &str) -> bool {
        each(&self["spec"]["taints"]).any(|it| it["key"] == key)
    }
}

/// Empty if it is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

type Change = (&'static str, Arc<Object>);

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<&'static str, BTreeMap<String, Arc<Object>>>,
    /// A version is a place in this.
    history: Vec<Change>,
    watchers: Vec<(String, UnboundedSender<Change>)>,
    /// By UID.
    deleted_by: BTreeMap<String, Actor>,
}

impl Store {
    pub fn version(&self) -> usize {
        self.history.len()
    }

    pub fn watch(&mut self, kind: &str, after: usize) -> UnboundedReceiver<Change> {
        let (sender, receiver) = unbounded_channel();
        for change in self.history[after..].iter().filter(|(_, it)| it.kind == kind) {
            sender.send(change.clone()).unwrap();
        }
        self.watchers.push((kind.to_owned(), sender));
        receiver
    }

    pub fn end_watches(&mut self) {
        self.watchers.clear();
    }

    /// Every object that there was in this version.
    pub fn as_of(&self, kind: &str, version: usize) -> Vec<Arc<Object>> {
        if version == self.version() {
            return self
                .objects
                .get(kind)
                .into_iter()
                .flat_map(BTreeMap::values)
                .cloned()
                .collect();
        }
        let changes = self.history[..version].iter().filter(|(_, it)| it.kind == kind);
        let last: BTreeMap<_, _> = changes.map(|change| (&change.1.path, change)).collect();
        last.into_values()
            .filter(|(what, _)| *what != "DELETED")
            .map(|(_, it)| Arc::clone(it))
            .collect()
    }
}

impl World {
    pub fn get(&self, kind: &str, path: &str) -> Option<Arc<Object>> {
        self.store.objects.get(kind)?.get(path).cloned()
    }

    pub fn list(&self, kind: &str) -> Vec<Arc<Object>> {
        self.store.as_of(kind, self.store.version())
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.list(kind).iter().map(|it| it.path.clone()).collect()
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.store.objects.values().flat_map(BTreeMap::values)
    }

    pub fn create(&mut self, kind: &str, path: &str, body: &Value) -> Arc<Object> {
        let &(kind, _, version, _) = KINDS.iter().find(|it| it.0 == kind).unwrap();
        let (namespace, name) =
            path.split_once('/').map_or((None, path), |(at, name)| (Some(at), name));
        let uid = format!("uid-{}", self.next_number());
        let mut metadata = json!({"name": name, "uid": uid, "creationTimestamp": self.stamp(0)});
        if let Some(namespace) = namespace {
            metadata["namespace"] = namespace.into();
        }
        let head = json!({"apiVersion": version, "kind": kind, "metadata": metadata});
        self.judge.born.insert(uid, self.now);
        self.commit("ADDED", kind, path, merged(head, body))
    }

    /// A merge patch. It does nothing to an object that is gone.
    pub fn patch(&mut self, kind: &str, path: &str, changes: &Value) {
        if let Some(old) = self.get(kind, path) {
            self.replace(&old, merged(old.value.clone(), changes));
        }
    }

    pub fn replace(&mut self, old: &Arc<Object>, value: Value) -> Arc<Object> {
        let meta = &value["metadata"];
        let is_over =
            meta["deletionGracePeriodSeconds"] == 0 && each(&meta["finalizers"]).next().is_none();
        if value == old.value {
            return Arc::clone(old);
        }
        self.commit(if is_over { "DELETED" } else { "MODIFIED" }, old.kind, &old.path, value)
    }

    pub fn delete(&mut self, kind: &str, path: &str) {
        if let Some(object) = self.get(kind, path) {
            self.delete_within(&object, None);
        }
    }

    /// A second delete can only shorten the grace.
    pub fn delete_within(&mut self, object: &Arc<Object>, grace: Option<i64>) -> Arc<Object> {
        let own = object["spec"]["terminationGracePeriodSeconds"].as_i64().unwrap_or(30);
        let is_graceful = object.kind == "Pod" && !object.node_name().is_empty();
        let grace = if is_graceful { grace.unwrap_or(own) } else { 0 };
        if object["metadata"]["deletionGracePeriodSeconds"]
            .as_i64()
            .is_some_and(|before| before <= grace)
        {
            return Arc::clone(object);
        }
        if !object.is_deleting() {
            self.store.deleted_by.insert(object.uid().to_owned(), self.actor);
            self.judge_deletion(object);
        }
        let end = self.stamp(if grace > LONGEST_GRACE { LONGEST_GRACE / 10 } else { -grace });
        let patch =
            json!({"metadata": {"deletionTimestamp": end, "deletionGracePeriodSeconds": grace}});
        self.replace(object, merged(object.value.clone(), &patch))
    }

    pub fn release(&mut self, object: &Object, finalizer: &str) {
        if let Some(now) =
            self.get(object.kind, &object.path).filter(|it| it.has_finalizer(finalizer))
        {
            let left: Vec<_> =
                each(&now["metadata"]["finalizers"]).filter(|it| *it != finalizer).collect();
            self.patch(object.kind, &object.path, &json!({"metadata": {"finalizers": left}}));
        }
    }

    /// Removes it at once, whatever holds it.
    pub fn erase(&mut self, kind: &str, path: &str) {
        self.patch(kind, path, &json!({"metadata": {"finalizers": null}}));
        if let Some(object) = self.get(kind, path) {
            self.delete_within(&object, Some(0));
        }
    }

    pub fn deleter_of(&self, uid: &str) -> Option<Actor> {
        self.store.deleted_by.get(uid).copied()
    }

    fn commit(
        &mut self,
        what: &'static str,
        kind: &'static str,
        path: &str,
        mut value: Value,
    ) -> Arc<Object> {
        value["metadata"]["resourceVersion"] = (self.store.version() + 1).to_string().into();
        let object = Arc::new(Object { kind, path: path.to_owned(), value, text: OnceLock::new() });
        let Store { objects, history, watchers, .. } = &mut self.store;
        let of_kind = objects.entry(kind).or_default();
        if what == "DELETED" {
            of_kind.remove(path);
        } else {
            of_kind.insert(path.to_owned(), Arc::clone(&object));
        }
        history.push((what, Arc::clone(&object)));
        watchers.retain(|(wanted, sender)| {
            wanted != kind || sender.send((what, Arc::clone(&object))).is_ok()
        });
        self.stir();
        object
    }
}
