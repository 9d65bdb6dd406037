//! Adds the parts that all routes share to the OpenAPI document.

use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::error::Errors;
use crate::response::MEDIA_TYPE;

#[derive(OpenApi)]
#[openapi(
    info(title = "Furrow", description = "HCP Terraform's JSON:API, with Furrow's additions."),
    servers((url = "/api/v2")),
    components(schemas(Errors))
)]
pub struct Base;

pub fn complete(routes: &utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(routes);
    super::workspace_schema::inline_settings(&mut document);
    document["components"]["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    document["security"] = json!([{"token": []}]);
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for operation in item.as_object_mut().into_iter().flat_map(|item| item.values_mut()) {
            complete_operation(path, operation);
        }
    }
    document
}

fn complete_operation(path: &str, operation: &mut Value) {
    let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path = names.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
    let declared = operation["parameters"].as_array().cloned().unwrap_or_default();
    operation["parameters"] = in_path.chain(declared).collect();

    let refusal = json!({"$ref": "#/components/schemas/Errors"});
    operation["responses"]["default"] = json!({"description": "Why not", "content": {MEDIA_TYPE: {"schema": refusal}}});
    for (_, response) in operation["responses"].as_object_mut().into_iter().flatten() {
        use_media_type(response);
    }
    if let Some(request) = operation.get_mut("requestBody") {
        use_media_type(request);
    }
}

/// Gives the JSON:API media type to a body that has a schema. Engine files have no schema, and stay plain JSON.
fn use_media_type(body: &mut Value) {
    if let Some(content) = body.get_mut("content").and_then(Value::as_object_mut)
        && content.get("application/json").is_some_and(|json| json.get("schema").is_some())
        && let Some(described) = content.remove("application/json")
    {
        content.insert(MEDIA_TYPE.to_owned(), described);
    }
}
