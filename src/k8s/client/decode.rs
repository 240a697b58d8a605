//! Lenient decoding: reads what it can of an object that does not parse, so that no list is
//! spoiled.
//!
//! Leaving the object out would be worse than failing: a Node's instance would pass for an orphan.
//! So it stays, with `Meta::unreadable` set, and the run writes to no such object.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The field of `metadata` that becomes `Meta::unreadable`. The API server drops unknown fields
/// there, so no object brings this one along.
const FIELD: &str = "lastoutUnreadable";

/// Decodes an object without the fields that do not parse. A value with no name is an error.
pub fn decode_lenient<T: DeserializeOwned>(object: &Value) -> serde_json::Result<T> {
    let error = match T::deserialize(object) {
        Ok(whole) => return Ok(whole),
        Err(error) => error,
    };
    if !object.pointer("/metadata/name").is_some_and(Value::is_string) {
        return Err(error);
    }
    let (mut kept, mut lost) = (json!({"metadata": {}}), Vec::new());
    merge_readable::<T>(object, &mut Vec::new(), &mut kept, &mut lost);
    let damage = format!("{}: {error}", lost.join(", "));
    json_patch::merge(&mut kept, &json!({"metadata": {FIELD: damage}}));
    T::deserialize(kept)
}

/// Adds `part`, which stands at `path`, to `kept` if the result still parses. If not, it tries each
/// of the part's fields, and names in `lost` those that fail.
fn merge_readable<'a, T: DeserializeOwned>(
    part: &'a Value,
    path: &mut Vec<&'a str>,
    kept: &mut Value,
    lost: &mut Vec<String>,
) {
    let mut grown = kept.clone();
    let nested = path.iter().rfold(part.clone(), |inner, key| json!({*key: inner}));
    json_patch::merge(&mut grown, &nested);
    match part.as_object() {
        _ if T::deserialize(&grown).is_ok() => *kept = grown,
        None => lost.push(path.join(".")),
        Some(fields) => {
            for (key, field) in fields {
                path.push(key);
                merge_readable::<T>(field, path, kept, lost);
                path.pop();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::Node;

    fn node(conditions: &Value) -> Node {
        let spec = json!({"providerID": "aws:///a/i-1"});
        let status = json!({"conditions": conditions});
        decode_lenient(&json!({"metadata": {"name": "n"}, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn all_but_the_bad_field_is_read_and_that_is_named() {
        let node = node(&json!("many"));
        assert_eq!((&*node.meta.name, &*node.spec.provider_id), ("n", "aws:///a/i-1"));
        assert!(node.meta.unreadable.unwrap().starts_with("status.conditions: invalid type"));
    }

    #[test]
    fn the_last_day_of_the_calendar_is_no_damage() {
        let node = node(&json!([{"type": "Ready", "lastTransitionTime": "9999-12-31T23:59:59Z"}]));
        assert_eq!((node.meta.unreadable, node.status.conditions.len()), (None, 1));
    }

    #[test]
    fn what_has_no_name_is_no_object() {
        assert!(decode_lenient::<Node>(&json!({"metadata": 3})).is_err());
    }
}
