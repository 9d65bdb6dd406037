//! How far an apply got with each resource, and whether a state knows of it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};

use serde::Deserialize;
use serde_json::Value;

use crate::events::Event;

crate::text_enum! {
    pub enum Progress {
        InFlight = "in-flight",
        Finished = "finished",
        Failed = "failed",
    }
}

/// The last thing that an apply began with one resource.
#[derive(Debug, PartialEq, Eq)]
pub struct Change {
    pub address: String,
    pub action: String,
    pub progress: Progress,
    pub id: Option<String>,
    /// The id that it had before a replacement.
    old_id: Option<String>,
}

/// The ids of a state's managed resources, by address.
pub type Instances = BTreeMap<String, Option<String>>;

impl Change {
    /// Whether something may exist that the state does not know of.
    pub fn is_missing_from(&self, state: &Instances) -> bool {
        let known = state
            .get(&self.address)
            .filter(|id| self.old_id.is_none() || **id != self.old_id || self.id == self.old_id);
        // A masked id cannot be compared.
        let is_another = |known: &Option<String>| {
            self.id.as_ref().is_some_and(|id| !id.contains("***") && known.as_ref() != Some(id))
        };
        self.action == "create" && self.progress != Progress::Failed && known.is_none_or(is_another)
    }
}

/// Reads an apply's events, which may stop anywhere. The changes are sorted by address.
pub fn read_changes(events: impl Read) -> io::Result<Vec<Change>> {
    let mut changes = BTreeMap::<String, Change>::new();
    for line in BufReader::new(events).split(b'\n') {
        let Ok(Event { kind, hook: Some(hook), .. }) = serde_json::from_slice(&line?) else { continue };
        let progress = match kind.as_str() {
            _ if hook.action == "read" => continue,
            "apply_start" => Progress::InFlight,
            "apply_complete" => Progress::Finished,
            "apply_errored" => Progress::Failed,
            _ => continue,
        };
        let address = hook.resource.addr;
        let before = changes.remove(&address);
        let change = match before {
            // With create_before_destroy, the old object goes last, and the new one is what matters.
            Some(created) if created.action == "create" && hook.action == "delete" => created,
            _ => {
                let (id, old_id) = before.map_or((None, None), |before| match before.action == hook.action {
                    true => (before.id, before.old_id),
                    false => (None, before.id),
                });
                Change { address: address.clone(), action: hook.action, progress, id: hook.id_value.or(id), old_id }
            }
        };
        changes.insert(address, change);
    }
    Ok(changes.into_values().collect())
}

pub fn read_instances(state: impl Read) -> Result<Instances, serde_json::Error> {
    #[derive(Deserialize)]
    struct State {
        resources: Option<Vec<Resource>>,
    }
    #[derive(Deserialize)]
    struct Resource {
        module: Option<String>,
        mode: String,
        #[serde(rename = "type", default)]
        kind: String,
        #[serde(default)]
        name: String,
        #[serde(default)]
        instances: Vec<Instance>,
    }
    #[derive(Deserialize)]
    struct Instance {
        index_key: Option<Value>,
        deposed: Option<String>,
        attributes: Option<Attributes>,
    }
    #[derive(Deserialize)]
    struct Attributes {
        #[serde(default)]
        id: Value,
    }

    let state: State = serde_json::from_reader(BufReader::new(state))?;
    let mut instances = Instances::new();
    for resource in state.resources.into_iter().flatten().filter(|resource| resource.mode == "managed") {
        let module = resource.module.map(|module| module + ".").unwrap_or_default();
        for instance in resource.instances.into_iter().filter(|instance| instance.deposed.is_none()) {
            let key = instance.index_key.map(|key| format!("[{key}]")).unwrap_or_default();
            let id = instance.attributes.and_then(|attributes| Some(attributes.id.as_str()?.to_owned()));
            instances.insert(format!("{module}{}.{}{key}", resource.kind, resource.name), id);
        }
    }
    Ok(instances)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_was_created_and_not_saved_is_missing() {
        let event = |&(kind, address, action, id): &(&str, &str, &str, Option<&str>)| {
            let hook = json!({"resource": {"addr": address}, "action": action, "id_value": id});
            json!({"@message": "", "type": format!("apply_{kind}"), "hook": hook}).to_string() + "\n"
        };
        let events = [
            ("complete", "module.m.a.saved[\"k\"]", "create", Some("1")),
            ("complete", "a.unsaved", "create", Some("2")),
            ("start", "a.flying", "create", None),
            ("errored", "a.failed", "create", None),
            ("start", "a.replaced", "delete", Some("old")),
            ("complete", "a.replaced", "delete", None),
            ("start", "a.replaced", "create", None),
            ("complete", "a.swapped", "create", Some("new")),
            ("start", "a.swapped", "delete", Some("old")),
        ];
        let changes = read_changes((events.iter().map(event).collect::<String>() + "{\"cut").as_bytes()).unwrap();
        let resource =
            |name, id| json!({"mode": "managed", "type": "a", "name": name, "instances": [{"attributes": {"id": id}}]});
        let saved = json!({"module": "module.m", "mode": "managed", "type": "a", "name": "saved",
                           "instances": [{"index_key": "k", "attributes": {"id": "1"}}]});
        let state = json!({"resources": [saved, resource("replaced", "old"), resource("swapped", "old")]});
        let state = read_instances(state.to_string().as_bytes()).unwrap();

        let told = changes
            .iter()
            .map(|change| format!("{} {} {}", change.address, change.progress, change.is_missing_from(&state)));
        let wanted = [
            "a.failed failed false",
            "a.flying in-flight true",
            "a.replaced in-flight true",
            "a.swapped finished true",
            "a.unsaved finished true",
            "module.m.a.saved[\"k\"] finished false",
        ];
        assert_eq!(told.collect::<Vec<_>>(), wanted);
    }
}
