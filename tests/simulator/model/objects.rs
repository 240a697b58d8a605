//! What the API server does with a change to an object: versions, finalizers and grace.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::basics::Actor;
use super::object::{KINDS, Object, Store, each, merged};
use super::world::World;

/// Go counts nanoseconds in 64 bits, so a longer grace wraps around.
const LONGEST_GRACE: i64 = i64::MAX / 1_000_000_000;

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

    /// Applies a merge patch, unless the object is gone.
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

    /// Deletes an object with this grace period, or its own. A second delete can only shorten it.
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

    /// Removes one finalizer from an object.
    pub fn release(&mut self, object: &Object, finalizer: &str) {
        if let Some(now) =
            self.get(object.kind, &object.path).filter(|it| it.has_finalizer(finalizer))
        {
            let left: Vec<_> =
                each(&now["metadata"]["finalizers"]).filter(|it| *it != finalizer).collect();
            self.patch(object.kind, &object.path, &json!({"metadata": {"finalizers": left}}));
        }
    }

    /// Removes an object at once, whatever holds it.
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
