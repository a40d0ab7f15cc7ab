//! JSON Schemas made from the types, in the plain form that the most validators and models accept.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value as Json;

/// Describes what is written for a `T`.
pub fn of_output<T: JsonSchema>() -> Json {
    generate::<T>(SchemaSettings::draft2020_12().for_serialize())
}

/// Describes what is read as a `T`. It has no references, and says "optional" only by `required`:
/// the function calling of several models knows neither `$ref` nor a list of types.
pub fn of_input<T: JsonSchema>() -> Json {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    generate::<T>(settings.with_transform(RecursiveTransform(without_null)))
}

/// Narrows one field of `outer` to `inner`, whose definitions move to the root that they refer to.
pub fn with_field(mut outer: Json, field: &str, inner: Json) -> Json {
    let Json::Object(mut inner) = inner else { return outer };
    inner.shift_remove("$schema");
    if let Some(Json::Object(definitions)) = inner.shift_remove("$defs") {
        definitions.into_iter().for_each(|(name, definition)| outer["$defs"][name] = definition);
    }
    outer["properties"][field] = inner.into();
    outer
}

fn generate<T: JsonSchema>(settings: SchemaSettings) -> Json {
    let settings = settings.with_transform(RecursiveTransform(without_format));
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// `uint32` and its kin are no formats of the standard, and strict validators refuse them.
fn without_format(schema: &mut Schema) {
    schema.remove("format");
}

fn without_null(schema: &mut Schema) {
    if let Some(Json::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = &types[..] {
            let only = only.clone();
            schema.insert("type".into(), only);
        }
    }
    if schema.get("default").is_some_and(Json::is_null) {
        schema.remove("default");
    }
}
