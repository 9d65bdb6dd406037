//! Describes the difference between two states as a JSON plan, so that a state operation is reviewed, counted and
//! checked by policies as any plan is.
//!
//! It shows only each resource's address and id. Without the providers' schemas, it is unknown which of the other
//! attributes are sensitive.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;

use serde_json::{Value as Json, json};

use super::contents;
use crate::diff::Value;

struct Object {
    /// The fields of a JSON plan's resource change that name the resource.
    names: Json,
    id: Option<String>,
    is_tainted: bool,
    /// A hash of the type and the attributes, by which an object is recognized at another address.
    content: u64,
}

impl Object {
    fn change(&self, change: Json) -> Json {
        let mut entry = self.names.clone();
        entry["change"] = change;
        entry
    }

    fn shown(&self) -> Json {
        json!({"id": self.id})
    }
}

fn read(state: impl Read) -> serde_json::Result<BTreeMap<String, Object>> {
    let mut objects = BTreeMap::new();
    contents::read(state, |resource, instance| {
        let (address, mut hasher) = (resource.address(instance), DefaultHasher::new());
        let attributes = instance.attributes.as_ref().and_then(|it| serde_json::from_str::<Json>(it.get()).ok());
        (&resource.kind, attributes.unwrap_or_default().to_string()).hash(&mut hasher);
        let id = match resource.attributes(instance, &|_| false).child(&"id".into()) {
            Some(Value::Text(id)) => Some(id.clone()),
            _ => None,
        };
        let names = json!({
            "address": address, "module_address": resource.module, "type": resource.kind, "name": resource.name,
            "mode": if resource.is_managed() { "managed" } else { "data" },
        });
        objects.insert(address, Object { names, id, is_tainted: instance.is_tainted(), content: hasher.finish() });
    })?;
    Ok(objects)
}

/// Returns the plan that leads from `before` to `after`. A data source appears only if it is removed or moved.
pub fn as_plan(before: impl Read, after: impl Read) -> serde_json::Result<Json> {
    let (mut before, after, mut changes) = (read(before)?, read(after)?, Vec::new());
    let mut left = BTreeMap::<u64, Vec<String>>::new();
    for (address, object) in before.iter().rev().filter(|(address, _)| !after.contains_key(*address)) {
        left.entry(object.content).or_default().push(address.clone());
    }
    for (address, new) in &after {
        let unchanged = json!({"actions": ["no-op"], "before": new.shown(), "after": new.shown()});
        if let Some(old) = before.remove(address) {
            let is_edited = old.content != new.content;
            let side = |it: &Object, attributes| json!({"id": it.id, "tainted": it.is_tainted, "other attributes": is_edited.then_some(attributes)});
            if new.names["mode"] == "managed" && (is_edited || old.is_tainted != new.is_tainted) {
                changes.push(
                    new.change(json!({"actions": ["update"], "before": side(&old, "old"), "after": side(new, "new")})),
                );
            }
        } else if let Some(from) = left.get_mut(&new.content).and_then(Vec::pop) {
            before.remove(&from);
            let mut moved = new.change(unchanged);
            moved["previous_address"] = from.into();
            changes.push(moved);
        } else if new.names["mode"] == "managed" {
            let mut imported = new.change(unchanged);
            imported["change"]["importing"] = new.shown();
            changes.push(imported);
        }
    }
    let forgotten = |old: &Object| old.change(json!({"actions": ["forget"], "before": old.shown(), "after": null}));
    changes.extend(before.values().map(forgotten));
    Ok(json!({"format_version": "1.2", "variables": {}, "resource_changes": changes}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::review::{self, Change};

    fn state(resources: &[(&str, &str, Option<&str>)]) -> String {
        let resource = |&(name, id, status): &(&str, &str, Option<&str>)| {
            let instance = json!({"status": status, "attributes": {"id": id, "note": "hush"}});
            json!({"mode": "managed", "type": "a", "name": name, "instances": [instance]})
        };
        json!({"resources": Vec::from_iter(resources.iter().map(resource))}).to_string()
    }

    #[test]
    fn every_kind_of_operation_shows_in_a_review_without_attributes() {
        let before = state(&[("same", "1", None), ("old", "2", None), ("gone", "3", None), ("sick", "4", None)]);
        let after =
            state(&[("same", "1", None), ("new", "2", None), ("found", "5", None), ("sick", "4", Some("tainted"))]);
        let (plan, mut lines) = (as_plan(before.as_bytes(), after.as_bytes()).unwrap().to_string(), Vec::new());
        review::write(plan.as_bytes(), &|text| text.into(), &mut lines).unwrap();
        let changes = serde_json::Deserializer::from_slice(&lines).into_iter::<Change>().map(Result::unwrap);
        let described = Vec::from_iter(changes.map(|it| format!("{} {}", it.action, it.address)));
        assert_eq!(described, ["forget a.gone", "update a.sick", "import a.found", "move a.new"]);
        assert!(!plan.contains("hush"));
    }
}
