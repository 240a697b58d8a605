//! The JSON Schema of `--format json`, derived from the report's types.

use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::document::Report;

pub fn schema() -> Value {
    SchemaSettings::draft07()
        .for_serialize()
        .into_generator()
        .into_root_schema_for::<Report>()
        .to_value()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// What a schema says, a line each, whichever way it is spelt: `/steps/[]/name is string`.
    fn facts(root: &Value, at: &Value, path: &str) -> BTreeSet<String> {
        let each = |key: &str| {
            at[key]
                .as_array()
                .cloned()
                .unwrap_or_else(|| at.get(key).into_iter().cloned().collect())
        };
        let mut found = BTreeSet::new();
        // A problem holds problems, and a report reports.
        if path.ends_with("/related/[]/related") || path.ends_with("/reaped/[]/report") {
            return found;
        }
        let values = [each("enum"), each("const")].concat();
        found.extend(values.iter().map(|value| format!("{path} may be {value}")));
        found.extend(
            each("type")
                .iter()
                .filter(|_| values.is_empty())
                .map(|name| format!("{path} is {name}")),
        );
        found.extend(each("required").iter().map(|key| format!("{path} has {key}")));
        let referred = at["$ref"].as_str().map(|it| root.pointer(&it[1..]).unwrap().clone());
        for other in [each("anyOf"), each("oneOf"), each("allOf")].concat().iter().chain(&referred)
        {
            found.extend(facts(root, other, path));
        }
        let fields =
            at["properties"].as_object().into_iter().flatten().map(|(key, it)| (key.as_str(), it));
        for (key, field) in fields.chain(at.get("items").map(|it| ("[]", it))) {
            found.extend(facts(root, field, &format!("{path}/{key}")));
        }
        found
    }

    /// `schema.json` is the first release's, and never changes.
    #[test]
    fn every_field_keeps_its_released_type_and_values() {
        let (released, derived) =
            (serde_json::from_str(include_str!("schema.json")).unwrap(), schema());
        let (released, derived) = (facts(&released, &released, ""), facts(&derived, &derived, ""));
        assert!(released.contains(r#"/steps/[]/items/[]/status may be "kept""#));
        assert_eq!(released.difference(&derived).collect::<Vec<_>>(), [""; 0]);
        // Fields and values may be added. Another type for an old field would break its readers.
        let is_old = |path: &str| released.iter().any(|it| it.starts_with(&format!("{path} ")));
        let retyped = derived
            .difference(&released)
            .filter(|it| it.split_once(" is ").is_some_and(|(path, _)| is_old(path)));
        assert_eq!(retyped.collect::<Vec<_>>(), [""; 0]);
    }
}
