//! The patches of freeze and thaw: changes to a spec that can be undone exactly. The original
//! values are saved on the object, in the same patch.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::object::Object;

/// The annotation that holds a frozen object's original values.
pub const ANNOTATION: &str = "lastout.sh/frozen";
/// The annotation that says when the teardown began, by AWS's clock. It tells a rerun which
/// snapshots are its own backups.
pub const SINCE: &str = "lastout.sh/frozen-since";
const VERSION: u32 = 1;

/// A JSON pointer under `/spec`, and the value that it is to have. Null removes the field.
pub type Change = (&'static str, Value);

/// The value of [`ANNOTATION`]. Released versions have written it, so fields are only ever added.
#[derive(Debug, Deserialize, Serialize)]
struct Originals {
    version: u32,
    /// The original values, by JSON pointer. Null stands for a field that was absent.
    fields: BTreeMap<String, Value>,
    /// The JSON objects that were made only to hold one of the changed fields.
    #[serde(default)]
    added: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "its annotation {ANNOTATION} is damaged, or from a later lastout; upgrade, or restore it by hand"
)]
/// The error for an object whose original values cannot be read back from its annotation.
pub struct Unreadable;

impl<Status> Object<Value, Status> {
    /// Whether a freeze has changed the object, and no thaw has undone that.
    pub fn is_frozen(&self) -> bool {
        self.meta.annotations.has(ANNOTATION)
    }

    /// The merge patch that makes these changes. `None` if the object has them all.
    pub fn freeze_patch(&self, changes: &[Change]) -> Result<Option<Value>, Unreadable> {
        let needed: Vec<_> =
            changes.iter().filter(|(pointer, value)| self.field(pointer) != value).collect();
        if needed.is_empty() {
            return Ok(None);
        }
        let fresh = Originals { version: VERSION, fields: BTreeMap::new(), added: BTreeSet::new() };
        let mut saved = self.saved()?.unwrap_or(fresh);
        let mut patch = json!({});
        for (pointer, value) in needed {
            // Saved once: what a later run finds there may be an earlier run's doing.
            if !saved.fields.contains_key(*pointer) {
                saved.fields.insert((*pointer).to_owned(), self.field(pointer).clone());
                let absent = parents(pointer).filter(|parent| self.field(parent).is_null());
                saved.added.extend(absent.map(str::to_owned));
            }
            set(&mut patch, pointer, value.clone());
        }
        set(&mut patch, "/metadata/annotations", json!({ANNOTATION: json!(saved).to_string()}));
        Ok(Some(patch))
    }

    /// Adds the teardown's start to a freeze's patch, if `since` is given and the object has none
    /// yet.
    pub fn with_start(&self, patch: Option<Value>, since: Option<Timestamp>) -> Option<Value> {
        let mut patch = patch?;
        if since.is_some() && !self.meta.annotations.has(SINCE) {
            json_patch::merge(&mut patch, &json!({"metadata": {"annotations": {SINCE: since}}}));
        }
        Some(patch)
    }

    /// The merge patch that undoes every freeze, if there was one.
    pub fn thaw_patch(&self) -> Result<Option<Value>, Unreadable> {
        let Some(saved) = self.saved()? else { return Ok(None) };
        let mut patch = json!({});
        let mut restored = json!({"spec": self.spec});
        for (pointer, original) in saved.fields {
            set(&mut patch, &pointer, original);
        }
        json_patch::merge(&mut restored, &patch);
        // Innermost first. A parent stays if somebody has put a field in it since.
        for parent in saved.added.iter().rev() {
            if restored.pointer(parent).is_some_and(|left| *left == json!({})) {
                set(&mut patch, parent, Value::Null);
                json_patch::merge(&mut restored, &patch);
            }
        }
        let marks = [ANNOTATION, SINCE].into_iter().filter(|key| self.meta.annotations.has(key));
        set(&mut patch, "/metadata/annotations", marks.map(|key| (key, Value::Null)).collect());
        Ok(Some(patch))
    }

    /// The value at a JSON pointer under `/spec`, or null if there is none.
    pub fn field(&self, pointer: &str) -> &Value {
        let found = pointer.strip_prefix("/spec").and_then(|rest| self.spec.pointer(rest));
        found.unwrap_or(&Value::Null)
    }

    /// The value that a field had before any freeze.
    pub fn unfrozen(&self, pointer: &str) -> Value {
        let saved = self.saved().ok().flatten().and_then(|mut it| it.fields.remove(pointer));
        saved.unwrap_or_else(|| self.field(pointer).clone())
    }

    fn saved(&self) -> Result<Option<Originals>, Unreadable> {
        let Some(text) = self.meta.annotation(ANNOTATION) else { return Ok(None) };
        let is_sound = |saved: &Originals| {
            saved.version == VERSION
                && saved.fields.keys().chain(&saved.added).all(|it| it.starts_with("/spec/"))
        };
        serde_json::from_str(text).ok().filter(is_sound).map(Some).ok_or(Unreadable)
    }
}

/// The parents of a pointer below `/spec`: for `/spec/a/b/c`, `/spec/a` and `/spec/a/b`.
fn parents(pointer: &str) -> impl Iterator<Item = &str> {
    pointer.match_indices('/').skip(2).filter_map(|(at, _)| pointer.get(..at))
}

/// Sets the value at a pointer. Unlike a merge, this keeps a null, which is how a merge patch
/// removes a field.
fn set(patch: &mut Value, pointer: &str, value: Value) {
    let mut place = patch;
    for key in pointer.split('/').skip(1) {
        if !place.is_object() {
            *place = json!({});
        }
        let Value::Object(fields) = place else { return };
        place = fields.entry(key).or_insert(Value::Null);
    }
    *place = value;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(object: &Value) -> Object<Value> {
        serde_json::from_value(object.clone()).unwrap()
    }

    fn freeze(object: &mut Value) {
        let changes = [
            ("/spec/limits/resources/cpu", json!("0")),
            ("/spec/ttl", Value::Null),
            ("/spec/list", json!([0])),
        ];
        json_patch::merge(object, &read(object).freeze_patch(&changes).unwrap().unwrap());
        assert_eq!(read(object).freeze_patch(&changes), Ok(None));
    }

    fn thaw(object: &mut Value) {
        json_patch::merge(object, &read(object).thaw_patch().unwrap().unwrap());
        assert_eq!(read(object).thaw_patch(), Ok(None));
    }

    #[test]
    fn thaw_gives_back_exactly_what_was_there_after_any_number_of_freezes() {
        for spec in [
            json!({}),
            json!({"limits": {}}),
            json!({"limits": {"resources": {"cpu": 100, "memory": "1Gi"}}, "ttl": 30, "list": [1, 2]}),
        ] {
            let mut object = json!({"metadata": {}, "spec": spec});
            freeze(&mut object);
            object["spec"]["limits"]["resources"]["cpu"] = json!("7");
            freeze(&mut object);
            thaw(&mut object);
            assert_eq!(object["spec"], spec);
        }
    }

    #[test]
    fn a_field_added_while_frozen_survives() {
        let mut object = json!({"metadata": {}, "spec": {}});
        freeze(&mut object);
        object["spec"]["limits"]["gpu"] = json!(1);
        thaw(&mut object);
        assert_eq!(object["spec"], json!({"limits": {"gpu": 1}}));
    }

    #[test]
    fn version_1_of_the_annotation_opens() {
        let saved = r#"{"version":1,"fields":{"/spec/limits/cpu":null,"/spec/ttl":30},"added":["/spec/limits"]}"#;
        let mut object = json!({"metadata": {"annotations": {ANNOTATION: saved}}, "spec": {"limits": {"cpu": "0"}}});
        thaw(&mut object);
        assert_eq!(object["spec"], json!({"ttl": 30}));
    }

    #[test]
    fn an_annotation_that_cannot_be_trusted_changes_nothing() {
        for saved in [
            "",
            "{}",
            r#"{"version":2,"fields":{}}"#,
            r#"{"version":1,"fields":{"/metadata/finalizers":null}}"#,
        ] {
            let object =
                read(&json!({"metadata": {"annotations": {ANNOTATION: saved}}, "spec": {}}));
            assert_eq!(object.thaw_patch(), Err(Unreadable));
            assert_eq!(object.freeze_patch(&[("/spec/a", json!(1))]), Err(Unreadable));
        }
    }
}
