//! Renders the API's reference from its OpenAPI document.

use std::collections::BTreeMap;

use super::table;
use crate::support::*;

/// Each page, with the beginnings of the path segments that it covers. The last segment that matches decides.
const PAGES: [(&str, &str); 11] = [
    ("governance", "freezes requirements inherited- explorer rehearsals"),
    ("variables", "vars all-vars missing-variables"),
    ("state", "state- json-state current-state recovery- resources inventory remote-state"),
    ("policies", "polic workflow"),
    (
        "automation",
        "assess current-assess drift- findings schedules notification- observed-dep run-triggers task workspace-tasks",
    ),
    ("registry", "registry- mirrored-"),
    ("version-control", "oauth- ssh- repositor deliveries pull-requests change-sets discovery- workspace-proposals"),
    ("runs", "runs plans applies comments logs events configuration- first-runs run-events cost- ingress-"),
    ("access", "account users team authentication- organization-memberships effective-access audit- oidc- ci- scim-"),
    ("workspaces", "workspaces deleted-workspaces import bulk-actions projects tags"),
    ("organizations", "organization agent admin ping"),
];

fn page_of(path: &str) -> &'static str {
    let covering = |segment: &str| PAGES.iter().find(|(_, starts)| starts.split(' ').any(|it| segment.starts_with(it)));
    // A relationship belongs to the object that has it.
    let own = path.split("/relationships/").next().unwrap();
    own.rsplit('/').find_map(covering).unwrap_or_else(|| panic!("Add {path} to PAGES.")).0
}

pub fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Describes a schema in a few words. `objects` is the link to the page of objects.
pub fn type_of(schema: &Value, objects: &str) -> String {
    if let Some(name) = schema["$ref"].as_str().and_then(|it| it.rsplit('/').next()) {
        let (wrapper, name) = name.split_once('_').unwrap_or(("", name));
        let link = format!("[{name}]({objects}#{})", name.to_lowercase());
        return if wrapper == "Many" { format!("list of {link}") } else { link };
    }
    let named = items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str).map(|name| match name {
        "array" => format!("list of {}", type_of(&schema["items"], objects)),
        "string" if schema["format"] == "date-time" => "time".to_owned(),
        other => other.to_owned(),
    });
    let choices = items(&schema["oneOf"]).map(|choice| type_of(choice, objects));
    let all = Vec::from_iter(named.chain(choices).filter(|name| name != "null"));
    if all.is_empty() { "any value".to_owned() } else { all.join(" or ") }
}

pub fn description(schema: &Value) -> String {
    let mut places = [schema].into_iter().chain(items(&schema["oneOf"]));
    places.find_map(|it| it["description"].as_str()).unwrap_or_default().to_owned()
}

fn body(message: &Value) -> Option<String> {
    let (kind, content) = entries(&message["content"]).next()?;
    Some(if content["schema"].is_null() { format!("`{kind}`") } else { type_of(&content["schema"], "objects.md") })
}

fn operation(method: &str, path: &str, operation: &Value) -> String {
    let summary = text_of(&operation["summary"]).trim_end_matches('.');
    let mut text = format!("## `{} {path}`\n\n{summary}. {}", method.to_uppercase(), description(operation));
    text = format!("{}\n\n", text.trim_end());
    text.extend(body(&operation["requestBody"]).map(|body| format!("- Request: {body}\n")));
    for (status, response) in entries(&operation["responses"]).filter(|(status, _)| *status != "default") {
        text += &format!("- Answer: {status}{}\n", body(response).map(|it| format!(", {it}")).unwrap_or_default());
    }
    let is_paging = |it: &Value| text_of(&it["name"]).starts_with("page[");
    if items(&operation["parameters"]).any(is_paging) {
        text += "- [Paged](../api.md#paging)\n";
    }
    let query = items(&operation["parameters"]).filter(|it| it["in"] == "query" && !is_paging(it));
    let rows = query.map(|it| [format!("`{}`", text_of(&it["name"])), description(it)]);
    format!("{text}\n{}", table(["Query parameter", "Meaning"], rows))
}

fn object(name: &str, schema: &Value) -> String {
    let parts = || [schema].into_iter().chain(items(&schema["allOf"]));
    let mut text = format!("## {name}\n\n");
    let included =
        parts().filter(|it| it["$ref"].is_string()).map(|it| format!("It has the fields of {}.", type_of(it, "")));
    text.extend([description(schema)].into_iter().chain(included).filter(|it| !it.is_empty()).map(|it| it + "\n\n"));
    let fields = parts().flat_map(|part| entries(&part["properties"]));
    text + &table(
        ["Field", "Type", "Meaning"],
        fields.map(|(name, it)| [format!("`{name}`"), type_of(it, ""), description(it)]),
    )
}

/// Returns the text of each page, by its name.
pub fn pages(document: &Value) -> BTreeMap<&'static str, String> {
    let mut pages = BTreeMap::<_, String>::new();
    for (path, methods) in entries(&document["paths"]) {
        let operations = entries(methods).map(|(method, it)| operation(method, path, it));
        pages.entry(page_of(path)).or_default().extend(operations);
    }
    let objects = entries(&document["components"]["schemas"]).filter(|(name, _)| !name.contains('_'));
    pages.insert("objects", objects.map(|(name, schema)| object(name, schema)).collect());
    pages
}
