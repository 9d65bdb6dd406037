//! Lists a workspace's plain settings among its other attributes in the OpenAPI document.
//!
//! `utoipa` describes a flattened struct as a separate schema under `allOf`, and cannot derive the schema of a patch.
//! This module derives both the request's and the response's properties from the schema of [`Settings`].

use furrow_model::workspace::Settings;
use serde_json::{Map, Value, json};

/// Replaces each reference to `Settings` or `SettingsPatch` with the settings themselves.
pub fn inline_settings(document: &mut Value) {
    let Some(schemas) = document["components"]["schemas"].as_object_mut() else { return };
    let [settings, triggers, environment, _] =
        ["Settings", "Triggers", "Environment", "SettingsPatch"].map(|name| schemas.remove(name));
    let own = settings.iter().filter_map(|it| it["allOf"].as_array()).flatten();
    let parts = triggers.iter().chain(&environment).chain(own);
    let described: Map<_, _> = parts.filter_map(|part| part["properties"].as_object()).flatten().map(owned).collect();
    let names = Settings::default().to_attributes();
    inline(document, &names.keys().filter_map(|name| described.get_key_value(name)).map(owned).collect());
}

fn owned((name, value): (&String, &Value)) -> (String, Value) {
    (name.clone(), value.clone())
}

fn inline(node: &mut Value, settings: &Map<String, Value>) {
    match (attributes_beside(node, "Settings"), attributes_beside(node, "SettingsPatch")) {
        (Some(attributes), _) => *node = response_schema(attributes, settings),
        (_, Some(attributes)) => *node = request_schema(attributes, settings),
        _ => match node {
            Value::Object(fields) => fields.values_mut().for_each(|field| inline(field, settings)),
            Value::Array(items) => items.iter_mut().for_each(|item| inline(item, settings)),
            _ => {}
        },
    }
}

/// If `node` describes a struct into which `flattened` is flattened, returns the schema of its other fields.
fn attributes_beside(node: &Value, flattened: &str) -> Option<Value> {
    let [reference, attributes] = node["allOf"].as_array()?.as_slice() else { return None };
    (reference["$ref"] == format!("#/components/schemas/{flattened}")).then(|| attributes.clone())
}

/// A response has every setting. The descriptions tell what to send, so only the request's schema has them.
fn response_schema(mut attributes: Value, settings: &Map<String, Value>) -> Value {
    for (name, schema) in settings {
        attributes["properties"][name] = without(schema, &["default", "description"]);
    }
    if let Some(required) = attributes["required"].as_array_mut() {
        required.extend(settings.keys().map(|name| json!(name)));
    }
    attributes
}

/// A request may leave out any setting or send `null` for it. The setting then keeps its value, not its default.
fn request_schema(mut attributes: Value, settings: &Map<String, Value>) -> Value {
    for (name, schema) in settings {
        let mut schema = without(schema, &["default"]);
        if schema["type"].is_string() {
            schema["type"] = json!([schema["type"], "null"]);
        }
        attributes["properties"][name] = schema;
    }
    attributes
}

fn without(schema: &Value, keywords: &[&str]) -> Value {
    schema.as_object().into_iter().flatten().filter(|(name, _)| !keywords.contains(&name.as_str())).map(owned).collect()
}
