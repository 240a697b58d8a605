//! The JSON Schema of a plan, for editors. A test holds it to the keys that the compiler reads.

use serde_json::{Value, json};

use super::action::{Catalogue, Definition};
use super::source::SHIPPED;

/// The part of the schema that is the same for every action.
const COMMON: &str = include_str!("schema.json");

/// The whole schema, as `lastout schema` prints it.
pub fn schema<A: Catalogue>() -> Value {
    let names: Vec<_> = A::ACTIONS.iter().map(|action| action.name).collect();
    let rules: Vec<_> = A::ACTIONS.iter().map(|it| rule(it)).collect();
    let step = json!({"properties": {"action": {"enum": names}}, "allOf": rules});

    let extends = json!({"enum": SHIPPED.iter().map(|(name, _)| name).collect::<Vec<_>>()});
    let own = json!({"properties": {"extends": extends}, "definitions": {"step": step}});
    let mut schema = serde_json::from_str(COMMON).unwrap_or_default();
    json_patch::merge(&mut schema, &own);
    schema
}

/// The `if` and `then` that give a step with this action its own keys, and forbid all others.
fn rule<A>(action: &Definition<A>) -> Value {
    let mut then = (action.keys)();
    let own = then.get("properties").and_then(Value::as_object);
    let mut allowed = vec![json!({"$ref": "#/definitions/common_keys"})];
    allowed.extend(own.map(|keys| json!({"enum": keys.keys().collect::<Vec<_>>()})));
    json_patch::merge(&mut then, &json!({"propertyNames": {"anyOf": allowed}}));
    json!({"if": {"required": ["action"], "properties": {"action": {"const": action.name}}}, "then": then})
}

/// The schemas of the usual kinds of value.
pub mod key {
    use serde_json::{Value, json};

    pub fn duration(description: &str) -> Value {
        json!({"$ref": "#/definitions/duration", "description": description})
    }

    /// A list of at least `fewest` strings, none of them empty.
    pub fn names(fewest: usize, description: &str) -> Value {
        let name = json!({"type": "string", "minLength": 1});
        json!({"type": "array", "items": name, "minItems": fewest, "description": description})
    }

    pub fn labels() -> Value {
        json!({"type": "string", "description": "A label selector, as for kubectl -l."})
    }
}
