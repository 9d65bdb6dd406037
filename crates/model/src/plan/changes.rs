//! The change that a plan makes to each resource, in a form that can be compared with earlier applies.
//!
//! Invariant: values leave this module only as digests. The digest of a short secret can be guessed, so the server
//! encrypts them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufReader, Read};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::review::{ResourceChange, is_within};
use crate::diff::{Value, extend_path};

/// The limit on the list of changes. It is below the limit on a request's body.
const MAX_BYTES: usize = 3 << 20;
const MAX_ATTRIBUTES: usize = 20;
const MAX_DEPTH: usize = 4;

/// The attributes that identify the remote object that a resource stands for.
const IDENTIFYING_ATTRIBUTES: &[&str] =
    &["arn", "bucket", "filename", "fqdn", "id", "key", "name", "path", "secret_id", "self_link"];

crate::text_enum! {
    pub enum ChangeAction {
        Create = "create",
        Update = "update",
        Replace = "replace",
        /// The resource is destroyed or forgotten.
        Remove = "remove",
        /// The resource is only moved or imported.
        Keep = "keep",
    }
}

/// An attribute that changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribute {
    pub path: String,
    /// A digest of the value before the change.
    pub found: String,
    /// A digest of the planned value, or `None` if that is known only after the apply.
    pub wanted: Option<String>,
    /// Whether either value is a boolean, 0, 1 or empty. Unrelated resources often share such values.
    pub is_common: bool,
}

/// A digest of an attribute that identifies the remote object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identifier {
    pub name: String,
    pub digest: String,
    /// Whether the attribute is a path in the job's own folder. The same path is a different file in another workspace.
    pub is_local: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedChange {
    pub address: String,
    /// The resource's type.
    pub kind: String,
    #[serde(rename = "deed")]
    pub action: ChangeAction,
    pub moved_from: Option<String>,
    /// Whether someone asked for this change outside the code: by an import, a taint or `-replace`.
    pub is_requested: bool,
    /// Whether the refresh found the object changed or gone.
    pub has_drifted: bool,
    /// Whether the plan shows the id as known and unchanged.
    pub keeps_id: bool,
    /// The attributes that change. The list is empty for a new object.
    pub attributes: Vec<Attribute>,
    /// A digest of the whole object as planned.
    pub wanted: String,
    #[serde(rename = "marks")]
    pub identifiers: BTreeSet<Identifier>,
}

impl PlannedChange {
    pub fn has_vanished(&self) -> bool {
        self.has_drifted && self.action == ChangeAction::Create
    }

    pub fn changes_something(&self) -> bool {
        self.action != ChangeAction::Keep
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedChanges {
    pub list: Vec<PlannedChange>,
    /// Whether `list` was truncated.
    pub is_cut: bool,
    /// Whether the refresh found any object changed. That can be the reason why another object changes.
    pub has_drift: bool,
    /// A digest of the variables and settings that the engine worked with.
    pub variables: String,
    /// A digest of what the data sources returned.
    pub data: String,
    /// How many `check` blocks and conditions fail.
    pub failed_checks: u32,
}

/// An update after which the resource had a different id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdChange {
    pub address: String,
    pub from: String,
    pub to: String,
}

/// What an executor observed during an apply.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ApplyReport {
    /// Whether the engine made every planned change.
    pub is_complete: bool,
    pub id_changes: Vec<IdChange>,
    /// The plan of the convergence check.
    pub recheck: Option<PlannedChanges>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    resource_changes: Vec<ResourceChange>,
    resource_drift: Vec<ResourceChange>,
    variables: BTreeMap<String, Box<RawValue>>,
    prior_state: State,
    checks: Vec<Check>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Check {
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    values: Values,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Values {
    root_module: Module,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    resources: Vec<Resource>,
    child_modules: Vec<Module>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    address: String,
    mode: String,
    values: Option<Box<RawValue>>,
}

impl Module {
    fn collect_data_sources<'a>(&'a self, found: &mut BTreeMap<&'a str, &'a str>) {
        let sources = self.resources.iter().filter(|it| it.mode == "data");
        found.extend(sources.filter_map(|it| Some((it.address.as_str(), it.values.as_ref()?.get()))));
        self.child_modules.iter().for_each(|module| module.collect_data_sources(found));
    }
}

/// The value without its sensitivity marks, because a value may be sensitive in one workspace and not in another.
fn unmarked(value: &Value) -> Value {
    match value {
        Value::Secret(inner) => unmarked(inner),
        Value::List(items) => Value::List(items.iter().map(unmarked).collect()),
        Value::Map(fields) => Value::Map(fields.iter().map(|(key, field)| (key.clone(), unmarked(field))).collect()),
        other => other.clone(),
    }
}

/// The JSON from which a digest is computed. Digests are stored, so this format must not change.
fn digest_input(value: &Value) -> serde_json::Value {
    match value {
        Value::Null => serde_json::Value::Null,
        Value::Unknown | Value::Omitted(_) => false.into(),
        Value::Literal(text) | Value::Text(text) => text.as_str().into(),
        Value::Secret(inner) => digest_input(inner),
        Value::List(items) => items.iter().map(digest_input).collect(),
        Value::Map(fields) => fields.iter().map(|(key, field)| (key.clone(), digest_input(field))).collect(),
    }
}

fn has_unknown(value: &Value) -> bool {
    match value {
        Value::Unknown => true,
        Value::Secret(inner) => has_unknown(inner),
        Value::List(items) => items.iter().any(has_unknown),
        Value::Map(fields) => fields.values().any(has_unknown),
        _ => false,
    }
}

fn is_common(value: &Value) -> bool {
    match value {
        Value::Literal(text) | Value::Text(text) => matches!(text.as_str(), "" | "true" | "false" | "0" | "1"),
        Value::Secret(inner) => is_common(inner),
        Value::List(items) => items.is_empty(),
        Value::Map(fields) => fields.is_empty(),
        Value::Null | Value::Unknown | Value::Omitted(_) => true,
    }
}

fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    if let Value::Map(fields) = object { fields.get(name).unwrap_or(&Value::Null) } else { &Value::Null }
}

pub struct Reader<'a> {
    /// Masks secrets. It must return an owned text exactly when it masked something.
    pub mask: &'a dyn Fn(&str) -> Cow<str>,
    pub hash: &'a dyn Fn(&str) -> String,
    /// The folder that holds the job's own files.
    pub job_dir: &'a str,
}

impl Reader<'_> {
    fn digest(&self, value: &Value) -> String {
        (self.hash)(&digest_input(value).to_string())
    }

    /// Collects the attributes that differ. It does not descend into a sensitive value, whose keys are sensitive too.
    fn compare(&self, path: &str, depth: usize, sides: [&Value; 2], found: &mut Vec<Attribute>) {
        match sides {
            [before, after] if before == after || unmarked(before) == unmarked(after) => {}
            [Value::Map(old), Value::Map(new)] if depth < MAX_DEPTH => {
                for key in BTreeSet::from_iter(old.keys().chain(new.keys())) {
                    let path = extend_path(path, &key.as_str().into());
                    self.compare(&path, depth + 1, sides.map(|side| field(side, key)), found);
                }
            }
            // A list with one item on both sides is usually a nested block.
            [Value::List(old), Value::List(new)] if old.len() == 1 && new.len() == 1 && depth < MAX_DEPTH => {
                self.compare(&extend_path(path, &0.into()), depth + 1, [&old[0], &new[0]], found);
            }
            [before, after] => found.push(Attribute {
                path: path.chars().take(200).collect(),
                found: self.digest(before),
                wanted: (!has_unknown(after)).then(|| self.digest(after)),
                is_common: is_common(before) || is_common(after),
            }),
        }
    }

    fn identifier(&self, object: &Value, name: &str) -> Option<Identifier> {
        let Value::Text(text) = unmarked(field(object, name)) else { return None };
        let is_local = name == "filename" && (!text.starts_with('/') || text.starts_with(self.job_dir));
        let digest = (self.hash)(text.trim_start_matches("./"));
        (!text.is_empty()).then(|| Identifier { name: name.to_owned(), digest, is_local })
    }

    fn planned_change(&self, planned: &ResourceChange, has_drifted: bool) -> Option<PlannedChange> {
        let step = &planned.change;
        let moved_from = planned.previous_address.as_ref().filter(|previous| **previous != planned.address);
        let action = match step.actions.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["no-op"] if moved_from.is_none() => return None,
            ["no-op"] => ChangeAction::Keep,
            ["create"] => ChangeAction::Create,
            ["delete" | "forget"] => ChangeAction::Remove,
            [_, _] => ChangeAction::Replace,
            _ => ChangeAction::Update,
        };
        let [before, after] = step.values(false, &|text| matches!((self.mask)(text), Cow::Owned(_))).0;
        let mut attributes = Vec::new();
        if matches!(action, ChangeAction::Update | ChangeAction::Replace) {
            self.compare("", 0, [&before, &after], &mut attributes);
        }
        // A replacement makes every computed attribute unknown. Keep only the attributes that force it.
        let causes = Vec::from_iter(step.replace_paths.iter().filter_map(|steps| steps.first()?.as_str()));
        attributes.retain(|it| causes.is_empty() || causes.iter().any(|cause| is_within(&it.path, cause)));
        attributes.sort_by_key(|it| it.wanted.is_none());
        attributes.truncate(MAX_ATTRIBUTES);
        let [old_id, new_id] = [&before, &after].map(|side| unmarked(field(side, "id")));
        Some(PlannedChange {
            address: (self.mask)(&planned.address).into_owned(),
            kind: planned.kind.clone(),
            action,
            moved_from: moved_from.map(|address| (self.mask)(address).into_owned()),
            is_requested: step.importing.is_some()
                || matches!(planned.action_reason.as_str(), "replace_by_request" | "replace_because_tainted"),
            has_drifted,
            keeps_id: action == ChangeAction::Update && old_id != Value::Null && old_id == new_id,
            attributes,
            wanted: self.digest(&after),
            identifiers: IDENTIFYING_ATTRIBUTES.iter().filter_map(|name| self.identifier(&after, name)).collect(),
        })
    }

    /// Reads the changes from `plan`, the output of `show -json`. `settings` holds anything else that affects what the
    /// code does.
    pub fn read(&self, plan: impl Read, settings: &str) -> io::Result<PlannedChanges> {
        let plan: Plan = serde_json::from_reader(BufReader::new(plan))?;
        let is_real = |it: &&ResourceChange| it.change.actions != ["no-op"];
        let drift: HashMap<_, _> = plan.resource_drift.iter().filter(is_real).map(|it| (&it.address, it)).collect();
        let mut data = BTreeMap::new();
        plan.prior_state.values.root_module.collect_data_sources(&mut data);
        let mut changes = PlannedChanges {
            has_drift: !drift.is_empty(),
            variables: (self.hash)(&serde_json::to_string(&(&plan.variables, settings))?),
            data: (self.hash)(&serde_json::to_string(&data)?),
            failed_checks: plan.checks.iter().filter(|it| matches!(it.status.as_str(), "fail" | "error")).count()
                as u32,
            ..PlannedChanges::default()
        };
        let mut bytes = 0;
        for planned in plan.resource_changes.iter().filter(|it| it.mode == "managed" && it.deposed.is_none()) {
            let Some(change) = self.planned_change(planned, drift.contains_key(&planned.address)) else { continue };
            bytes += serde_json::to_vec(&change)?.len();
            changes.is_cut = bytes > MAX_BYTES;
            if changes.is_cut {
                break;
            }
            changes.list.push(change);
        }
        Ok(changes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn read(change: Json) -> PlannedChange {
        let plan = json!({"resource_changes": [{"address": "a.b", "mode": "managed", "type": "a", "change": change}]});
        let hash = |text: &str| format!("#{}", text.bytes().map(u64::from).sum::<u64>());
        let reader = Reader { mask: &|text| text.into(), hash: &hash, job_dir: "/stage" };
        reader.read(plan.to_string().as_bytes(), "").unwrap().list.remove(0)
    }

    fn paths(change: &PlannedChange) -> Vec<&str> {
        change.attributes.iter().map(|it| it.path.as_str()).collect()
    }

    #[test]
    fn an_update_names_what_changes_and_holds_no_value_or_secret_key() {
        let change = read(json!({
            "actions": ["update"],
            "before": {"id": "same", "tags": {"At": "monday", "Team": "x"}, "vault": {"hidden-key": "old"}},
            "after": {"id": "same", "tags": {"Team": "x"}, "vault": {"hidden-key": "swordfish"}},
            "after_unknown": {"tags": {"At": true}}, "after_sensitive": {"vault": true},
        }));
        assert_eq!(paths(&change), ["vault", "tags.At"]);
        assert!(change.keeps_id && change.attributes[1].wanted.is_none());
        let stored = json!(change).to_string();
        assert!(["monday", "swordfish", "hidden-key", "same"].iter().all(|text| !stored.contains(text)), "{stored}");
    }

    #[test]
    fn an_id_that_is_planned_as_unknown_is_not_kept() {
        let change = json!({"actions": ["update"], "before": {"id": "a"}, "after": {}, "after_unknown": {"id": true}});
        assert!(!read(change).keeps_id);
    }

    #[test]
    fn a_replacement_names_only_its_cause() {
        let change = read(json!({
            "actions": ["delete", "create"], "replace_paths": [["keepers"]],
            "before": {"id": "a", "keepers": {"at": "1"}}, "after": {"keepers": {"at": "2"}}, "after_unknown": {"id": true},
        }));
        assert_eq!((change.action, paths(&change)), (ChangeAction::Replace, vec!["keepers.at"]));
    }

    #[test]
    fn a_file_in_the_job_folder_is_local_to_its_workspace() {
        for (name, is_local) in [("out.txt", true), ("/stage/checkout/out.txt", true), ("/srv/out.txt", false)] {
            let change = read(json!({"actions": ["create"], "after": {"filename": name}}));
            assert_eq!(change.identifiers.first().unwrap().is_local, is_local, "{name}");
        }
    }
}
