//! How far an apply got with each resource, and whether the state records the result.

use std::collections::BTreeMap;
use std::io::Read;

use super::Counts;
use super::events::{Diagnostic, Event};
use crate::state::contents;

/// How many diagnostics of each severity are kept. The log has all of them.
const MAX_DIAGNOSTICS: usize = 50;

crate::text_enum! {
    pub enum Progress {
        InFlight = "in-flight",
        Finished = "finished",
        Failed = "failed",
    }
}

/// The last operation that an apply began on one resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub address: String,
    pub action: String,
    pub progress: Progress,
    pub id: Option<String>,
    /// How long the operation has taken.
    pub seconds: u64,
    /// The id that the resource had before a replacement.
    old_id: Option<String>,
}

/// The ids of a state's managed resources, by address.
pub type Instances = BTreeMap<String, Option<String>>;

impl Change {
    /// Whether the apply has destroyed an older object at this address.
    pub fn replaces(&self) -> bool {
        self.old_id.is_some()
    }

    /// Whether the apply may have created an object that the state does not record.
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

/// What a step's events have reported so far.
#[derive(Default)]
pub struct Tracker {
    /// The changes, by address.
    pub changes: BTreeMap<String, Change>,
    /// The diagnostics, with errors first.
    pub diagnostics: Vec<Diagnostic>,
    pub finished: Counts,
}

impl Tracker {
    /// Reads one line of events. A line that is not an event is skipped, because an executor may have stopped in the
    /// middle of one.
    pub fn take(&mut self, line: &[u8]) {
        let Ok(event) = serde_json::from_slice::<Event>(line) else { return };
        event.count_into(&mut self.finished);
        if let Some(new) = event.diagnostic.filter(|new| !self.diagnostics.contains(new))
            && self.diagnostics.iter().filter(|kept| kept.is_error() == new.is_error()).count() < MAX_DIAGNOSTICS
        {
            self.diagnostics.push(new);
            self.diagnostics.sort_by_key(|diagnostic| !diagnostic.is_error());
        }
        let Some(hook) = event.hook.filter(|hook| hook.action != "read") else { return };
        let progress = match event.kind.as_str() {
            "apply_start" | "apply_progress" => Progress::InFlight,
            "apply_complete" => Progress::Finished,
            "apply_errored" => Progress::Failed,
            _ => return,
        };
        let (address, seconds) = (hook.resource.addr, hook.elapsed_seconds.unwrap_or_default() as u64);
        let change = match self.changes.remove(&address) {
            // With `create_before_destroy`, the old object is deleted last. Keep the record of the new object.
            Some(created) if created.action == "create" && hook.action == "delete" => created,
            before => {
                let (id, old_id) = before.map_or((None, None), |before| match before.action == hook.action {
                    true => (before.id, before.old_id),
                    false => (None, before.id),
                });
                Change {
                    address: address.clone(),
                    action: hook.action,
                    progress,
                    id: hook.id_value.or(id),
                    seconds,
                    old_id,
                }
            }
        };
        self.changes.insert(address, change);
    }
}

pub fn read_instances(state: impl Read) -> Result<Instances, serde_json::Error> {
    let mut instances = Instances::new();
    contents::read(state, |resource, instance| {
        if resource.is_managed() && instance.deposed.is_none() {
            instances.insert(resource.address(instance), instance.id());
        }
    })?;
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
        let mut tracker = Tracker::default();
        events.iter().map(event).chain(["{\"cut".into()]).for_each(|line| tracker.take(line.as_bytes()));
        let resource =
            |name, id| json!({"mode": "managed", "type": "a", "name": name, "instances": [{"attributes": {"id": id}}]});
        let saved = json!({"module": "module.m", "mode": "managed", "type": "a", "name": "saved",
                           "instances": [{"index_key": "k", "attributes": {"id": "1"}}]});
        let state = json!({"resources": [saved, resource("replaced", "old"), resource("swapped", "old")]});
        let state = read_instances(state.to_string().as_bytes()).unwrap();

        let results = tracker
            .changes
            .values()
            .map(|change| format!("{} {} {}", change.address, change.progress, change.is_missing_from(&state)));
        let wanted = [
            "a.failed failed false",
            "a.flying in-flight true",
            "a.replaced in-flight true",
            "a.swapped finished true",
            "a.unsaved finished true",
            "module.m.a.saved[\"k\"] finished false",
        ];
        assert_eq!(results.collect::<Vec<_>>(), wanted);
    }
}
