//! Writes the redacted plan from which the CLIs render a saved plan. It holds the changes without their secrets, and
//! the schemas of the resource types that they use.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::log::mask::Mask;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    format_version: String,
    resource_changes: Vec<Value>,
    resource_drift: Vec<Value>,
    output_changes: Map<String, Value>,
    relevant_attributes: Vec<Value>,
}

#[derive(Deserialize)]
struct Schemas {
    format_version: String,
    #[serde(default)]
    provider_schemas: BTreeMap<String, Provider>,
}

#[derive(Serialize, Deserialize)]
struct Provider {
    #[serde(default)]
    resource_schemas: BTreeMap<String, Box<RawValue>>,
    #[serde(default)]
    data_source_schemas: BTreeMap<String, Box<RawValue>>,
}

pub(crate) fn write(plan: &Path, schemas: &Path, mask: &Mask, target: &Path) -> io::Result<()> {
    let mut plan: Plan = serde_json::from_reader(BufReader::new(File::open(plan)?))?;
    let mut schemas: Schemas = serde_json::from_reader(BufReader::new(File::open(schemas)?))?;
    let resources = || plan.resource_changes.iter().chain(&plan.resource_drift);
    let used: BTreeSet<_> = resources().filter_map(|resource| resource["type"].as_str()).collect();
    for provider in schemas.provider_schemas.values_mut() {
        provider.resource_schemas.retain(|kind, _| used.contains(kind.as_str()));
        provider.data_source_schemas.retain(|kind, _| used.contains(kind.as_str()));
    }

    for resource in
        plan.resource_changes.iter_mut().chain(&mut plan.resource_drift).chain(&mut plan.relevant_attributes)
    {
        hide_keys(resource, mask);
    }
    let resources =
        plan.resource_changes.iter_mut().chain(&mut plan.resource_drift).filter_map(|it| it.get_mut("change"));
    for change in resources.chain(plan.output_changes.values_mut()).filter_map(Value::as_object_mut) {
        let mut take = |name: &str| change.get_mut(name).map(Value::take).unwrap_or_default();
        let (mut before, mut after) = (take("before"), take("after"));
        let marks = ["before_sensitive", "after_sensitive"].map(|name| change.get(name).unwrap_or(&Value::Null));
        hide(&mut before, &mut after, marks, mask);
        change.extend([("before".into(), before), ("after".into(), after)]);
        change.get_mut("generated_config").into_iter().for_each(|code| mask.json(code));
    }
    for change in plan.resource_changes.iter_mut().chain(&mut plan.resource_drift).filter_map(|it| it.get_mut("change"))
    {
        // Mask only the keys inside attributes. The attribute names come from the schema, and the CLIs need them.
        let sides = change.as_object_mut().into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut);
        sides.flat_map(Map::values_mut).for_each(|attribute| hide_map_keys(attribute, mask));
    }
    for change in plan.output_changes.values_mut().filter_map(Value::as_object_mut) {
        change.values_mut().for_each(|side| hide_map_keys(side, mask));
    }
    let document = json!({
        "plan_format_version": plan.format_version,
        "resource_changes": plan.resource_changes,
        "resource_drift": plan.resource_drift,
        "output_changes": plan.output_changes,
        "relevant_attributes": plan.relevant_attributes,
        "provider_format_version": schemas.format_version,
        "provider_schemas": schemas.provider_schemas,
    });
    let mut file = BufWriter::new(File::create(target)?);
    serde_json::to_writer(&mut file, &document)?;
    file.flush()
}

/// Masks the instance keys and the import id of a resource, since either can be a secret.
fn hide_keys(resource: &mut Value, mask: &Mask) {
    for name in ["address", "previous_address", "module_address", "resource"] {
        if let Some(Value::String(address)) = resource.get_mut(name) {
            let (names, keys) = address.split_at(address.find('[').unwrap_or(address.len()));
            *address = format!("{names}{}", mask.text(keys));
        }
    }
    for pointer in ["/index", "/attribute", "/change/importing", "/change/replace_paths"] {
        resource.pointer_mut(pointer).into_iter().for_each(|value| mask.json(value));
    }
}

/// Blanks the values that either side marks as sensitive. It keeps their types and whether they change, because the
/// CLIs need both.
fn hide(before: &mut Value, after: &mut Value, marks: [&Value; 2], mask: &Mask) {
    if marks.contains(&&Value::Bool(true)) {
        let differs = before != after;
        blank(before, false);
        return blank(after, differs);
    }
    let keys = |value: &Value| -> Vec<String> {
        match value {
            Value::Object(fields) => fields.keys().map(|key| key.replace('~', "~0").replace('/', "~1")).collect(),
            Value::Array(items) => (0..items.len()).map(|index| index.to_string()).collect(),
            _ => Vec::new(),
        }
    };
    for key in keys(before).into_iter().chain(keys(after)).collect::<BTreeSet<_>>() {
        let (pointer, mut none) = (format!("/{key}"), [Value::Null, Value::Null]);
        let [no_before, no_after] = &mut none;
        let marks = marks.map(|mark| mark.pointer(&pointer).unwrap_or(&Value::Null));
        hide(
            before.pointer_mut(&pointer).unwrap_or(no_before),
            after.pointer_mut(&pointer).unwrap_or(no_after),
            marks,
            mask,
        );
    }
    for leaf in [before, after].into_iter().filter(|value| value.is_string()) {
        mask.json(leaf);
    }
}

fn hide_map_keys(value: &mut Value, mask: &Mask) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| hide_map_keys(item, mask)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| hide_map_keys(field, mask));
            *fields = std::mem::take(fields).into_iter().map(|(key, it)| (mask.text(&key).into_owned(), it)).collect();
        }
        _ => {}
    }
}

fn blank(value: &mut Value, is_changed: bool) {
    match value {
        Value::Null => {}
        Value::Bool(_) => *value = is_changed.into(),
        Value::Number(_) => *value = u8::from(is_changed).into(),
        Value::String(_) => *value = if is_changed { "(new sensitive value)" } else { "(sensitive value)" }.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| blank(item, is_changed)),
        Value::Object(fields) => fields.values_mut().for_each(|field| blank(field, is_changed)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_blanked_and_the_change_stays_visible() {
        let mut before = json!({"a/b": ["old", "open"], "same": {"pin": 1234}, "plain": "my needle"});
        let mut after = json!({"a/b": ["new", "open"], "same": {"pin": 1234}, "added": "hush"});
        let marks = [json!({"a/b": [true, false]}), json!({"same": true, "added": true})];
        hide(&mut before, &mut after, marks.each_ref(), &Mask::open(["needle".to_owned()], Default::default()));
        assert_eq!(before, json!({"a/b": ["(sensitive value)", "open"], "same": {"pin": 0}, "plain": "my ***"}));
        assert_eq!(
            after,
            json!({"a/b": ["(new sensitive value)", "open"], "same": {"pin": 0}, "added": "(new sensitive value)"})
        );
    }
}
