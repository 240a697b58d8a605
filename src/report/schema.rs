//! The JSON Schema of `--format json`, derived from the report's types.

use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::document::Report;

pub fn schema() -> Value {
    let generator = SchemaSettings::draft07().for_serialize().into_generator();
    generator.into_root_schema_for::<Report>().to_value()
}
