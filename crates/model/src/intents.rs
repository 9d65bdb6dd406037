//! What a plan means to do to each resource, in a form that can be held against earlier applies.
//!
//! Invariant: values leave here only as digests. Those of short secrets can be guessed, so the server encrypts them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufReader, Read};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::diff::{Value, extend_path};
use crate::review::{Planned, is_within};

/// Below the limit of a request's body.
const MAX_BYTES: usize = 3 << 20;
const MAX_ATTRIBUTES: usize = 20;
const DEEPEST: usize = 4;

/// Attributes that tell which remote object a resource stands for.
const NAMING: &[&str] = &["arn", "bucket", "filename", "fqdn", "id", "key", "name", "path", "secret_id", "self_link"];

crate::text_enum! {
    pub enum Deed {
        Create = "create",
        Update = "update",
        Replace = "replace",
        /// Destroyed or forgotten.
        Remove = "remove",
        /// Only moved or imported.
        Keep = "keep",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attribute {
    pub path: String,
    pub found: String,
    /// `None` if it is known only after the apply.
    pub wanted: Option<String>,
    /// A boolean or an empty value, which unrelated resources share all the time.
    pub is_common: bool,
}

/// A digest of an attribute that names the remote object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub name: String,
    pub digest: String,
    /// A path among the job's own files, which means another file in another workspace.
    pub is_local: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    pub address: String,
    /// The resource's type.
    pub kind: String,
    pub deed: Deed,
    pub moved_from: Option<String>,
    /// Someone asked for this change apart from the code: by an import, a taint or `-replace`.
    pub is_requested: bool,
    /// The refresh found the object changed or gone.
    pub has_drifted: bool,
    /// The plan shows the id as known and unchanged.
    pub keeps_id: bool,
    /// Those that change. Empty for a new object.
    pub attributes: Vec<Attribute>,
    /// Of the whole object as it is to be.
    pub wanted: String,
    pub marks: BTreeSet<Mark>,
}

impl Intent {
    pub fn has_vanished(&self) -> bool {
        self.has_drifted && self.deed == Deed::Create
    }

    pub fn changes_something(&self) -> bool {
        self.deed != Deed::Keep
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intents {
    pub list: Vec<Intent>,
    /// The plan has more than `list`.
    pub is_cut: bool,
    /// Whether the refresh found any object changed, which can be why another changes.
    pub has_drift: bool,
    /// Of the variables that the engine worked with.
    pub variables: String,
    /// Of what the data sources returned.
    pub data: String,
    /// How many `check` blocks and conditions fail.
    pub failed_checks: u32,
}

/// An update after which the resource had another id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdChange {
    pub address: String,
    pub from: String,
    pub to: String,
}

/// What an apply has shown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Aftermath {
    /// The engine did all that was planned.
    pub is_complete: bool,
    pub id_changes: Vec<IdChange>,
    /// The plan of the convergence check.
    pub recheck: Option<Intents>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    resource_changes: Vec<Planned>,
    resource_drift: Vec<Planned>,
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
    fn data<'a>(&'a self, found: &mut BTreeMap<&'a str, &'a str>) {
        let sources = self.resources.iter().filter(|it| it.mode == "data");
        found.extend(sources.filter_map(|it| Some((it.address.as_str(), it.values.as_ref()?.get()))));
        self.child_modules.iter().for_each(|module| module.data(found));
    }
}

/// Without its marks, since one workspace may call sensitive what another does not.
fn plain(value: &Value) -> Value {
    match value {
        Value::Secret(inner) => plain(inner),
        Value::List(items) => Value::List(items.iter().map(plain).collect()),
        Value::Map(fields) => Value::Map(fields.iter().map(|(key, field)| (key.clone(), plain(field))).collect()),
        other => other.clone(),
    }
}

/// Stored digests are made of this, so it must not change.
fn spell(value: &Value) -> serde_json::Value {
    match value {
        Value::Null => serde_json::Value::Null,
        Value::Unknown => false.into(),
        Value::Bare(text) | Value::Text(text) => text.as_str().into(),
        Value::Secret(inner) => spell(inner),
        Value::List(items) => items.iter().map(spell).collect(),
        Value::Map(fields) => fields.iter().map(|(key, field)| (key.clone(), spell(field))).collect(),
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
        Value::Bare(text) | Value::Text(text) => matches!(text.as_str(), "" | "true" | "false" | "0" | "1"),
        Value::Secret(inner) => is_common(inner),
        Value::List(items) => items.is_empty(),
        Value::Map(fields) => fields.is_empty(),
        Value::Null | Value::Unknown => true,
    }
}

fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    if let Value::Map(fields) = object { fields.get(name).unwrap_or(&Value::Null) } else { &Value::Null }
}

pub struct Reader<'a> {
    /// Returns an owned text if it hid anything.
    pub mask: &'a dyn Fn(&str) -> Cow<str>,
    pub hash: &'a dyn Fn(&str) -> String,
    /// The folder that holds the job's own files.
    pub stage: &'a str,
}

impl Reader<'_> {
    fn digest(&self, value: &Value) -> String {
        (self.hash)(&spell(value).to_string())
    }

    /// Stops at a secret, whose keys are secret too.
    fn compare(&self, path: &str, depth: usize, sides: [&Value; 2], found: &mut Vec<Attribute>) {
        match sides {
            [before, after] if before == after || plain(before) == plain(after) => {}
            [Value::Map(old), Value::Map(new)] if depth < DEEPEST => {
                for key in BTreeSet::from_iter(old.keys().chain(new.keys())) {
                    let path = extend_path(path, &key.as_str().into());
                    self.compare(&path, depth + 1, sides.map(|side| field(side, key)), found);
                }
            }
            // A nested block.
            [Value::List(old), Value::List(new)] if old.len() == 1 && new.len() == 1 && depth < DEEPEST => {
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

    fn mark(&self, object: &Value, name: &str) -> Option<Mark> {
        let Value::Text(text) = plain(field(object, name)) else { return None };
        let is_local = name == "filename" && (!text.starts_with('/') || text.starts_with(self.stage));
        let digest = (self.hash)(text.trim_start_matches("./"));
        (!text.is_empty()).then(|| Mark { name: name.to_owned(), digest, is_local })
    }

    fn intent(&self, planned: &Planned, has_drifted: bool) -> Option<Intent> {
        let step = &planned.change;
        let moved_from = planned.previous_address.as_ref().filter(|previous| **previous != planned.address);
        let deed = match step.actions.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["no-op"] if moved_from.is_none() => return None,
            ["no-op"] => Deed::Keep,
            ["create"] => Deed::Create,
            ["delete" | "forget"] => Deed::Remove,
            [_, _] => Deed::Replace,
            _ => Deed::Update,
        };
        let [before, after] = step.values(false, &|text| matches!((self.mask)(text), Cow::Owned(_))).0;
        let mut attributes = Vec::new();
        if matches!(deed, Deed::Update | Deed::Replace) {
            self.compare("", 0, [&before, &after], &mut attributes);
        }
        // A replacement makes every computed attribute unknown, and those are not its cause.
        let causes = Vec::from_iter(step.replace_paths.iter().filter_map(|steps| steps.first()?.as_str()));
        attributes.retain(|it| causes.is_empty() || causes.iter().any(|cause| is_within(&it.path, cause)));
        attributes.sort_by_key(|it| it.wanted.is_none());
        attributes.truncate(MAX_ATTRIBUTES);
        let [old_id, new_id] = [&before, &after].map(|side| plain(field(side, "id")));
        Some(Intent {
            address: (self.mask)(&planned.address).into_owned(),
            kind: planned.kind.clone(),
            deed,
            moved_from: moved_from.map(|address| (self.mask)(address).into_owned()),
            is_requested: step.importing.is_some()
                || matches!(planned.action_reason.as_str(), "replace_by_request" | "replace_because_tainted"),
            has_drifted,
            keeps_id: deed == Deed::Update && old_id != Value::Null && old_id == new_id,
            attributes,
            wanted: self.digest(&after),
            marks: NAMING.iter().filter_map(|name| self.mark(&after, name)).collect(),
        })
    }

    /// `plan` is the output of `show -json`. `settings` is whatever else decides what the code does.
    pub fn read(&self, plan: impl Read, settings: &str) -> io::Result<Intents> {
        let plan: Plan = serde_json::from_reader(BufReader::new(plan))?;
        let is_real = |it: &&Planned| it.change.actions != ["no-op"];
        let drift: HashMap<_, _> = plan.resource_drift.iter().filter(is_real).map(|it| (&it.address, it)).collect();
        let mut data = BTreeMap::new();
        plan.prior_state.values.root_module.data(&mut data);
        let mut intents = Intents {
            has_drift: !drift.is_empty(),
            variables: (self.hash)(&serde_json::to_string(&(&plan.variables, settings))?),
            data: (self.hash)(&serde_json::to_string(&data)?),
            failed_checks: plan.checks.iter().filter(|it| matches!(it.status.as_str(), "fail" | "error")).count()
                as u32,
            ..Intents::default()
        };
        let mut bytes = 0;
        for planned in plan.resource_changes.iter().filter(|it| it.mode == "managed" && it.deposed.is_none()) {
            let Some(intent) = self.intent(planned, drift.contains_key(&planned.address)) else { continue };
            bytes += serde_json::to_vec(&intent)?.len();
            intents.is_cut = bytes > MAX_BYTES;
            if intents.is_cut {
                break;
            }
            intents.list.push(intent);
        }
        Ok(intents)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn read(change: Json) -> Intent {
        let plan = json!({"resource_changes": [{"address": "a.b", "mode": "managed", "type": "a", "change": change}]});
        let hash = |text: &str| format!("#{}", text.bytes().map(u64::from).sum::<u64>());
        let reader = Reader { mask: &|text| text.into(), hash: &hash, stage: "/stage" };
        reader.read(plan.to_string().as_bytes(), "").unwrap().list.remove(0)
    }

    fn paths(intent: &Intent) -> Vec<&str> {
        intent.attributes.iter().map(|it| it.path.as_str()).collect()
    }

    #[test]
    fn an_update_names_what_changes_and_holds_no_value_or_secret_key() {
        let intent = read(json!({
            "actions": ["update"],
            "before": {"id": "same", "tags": {"At": "monday", "Team": "x"}, "vault": {"hidden-key": "old"}},
            "after": {"id": "same", "tags": {"Team": "x"}, "vault": {"hidden-key": "swordfish"}},
            "after_unknown": {"tags": {"At": true}}, "after_sensitive": {"vault": true},
        }));
        assert_eq!(paths(&intent), ["vault", "tags.At"]);
        assert!(intent.keeps_id && intent.attributes[1].wanted.is_none());
        let stored = json!(intent).to_string();
        assert!(["monday", "swordfish", "hidden-key", "same"].iter().all(|text| !stored.contains(text)), "{stored}");
    }

    #[test]
    fn an_id_that_is_planned_as_unknown_is_not_kept() {
        let change = json!({"actions": ["update"], "before": {"id": "a"}, "after": {}, "after_unknown": {"id": true}});
        assert!(!read(change).keeps_id);
    }

    #[test]
    fn a_replacement_names_only_its_cause() {
        let intent = read(json!({
            "actions": ["delete", "create"], "replace_paths": [["keepers"]],
            "before": {"id": "a", "keepers": {"at": "1"}}, "after": {"keepers": {"at": "2"}}, "after_unknown": {"id": true},
        }));
        assert_eq!((intent.deed, paths(&intent)), (Deed::Replace, vec!["keepers.at"]));
    }

    #[test]
    fn a_file_in_the_checkout_is_no_other_workspaces() {
        for (name, is_local) in [("out.txt", true), ("/stage/checkout/out.txt", true), ("/srv/out.txt", false)] {
            let intent = read(json!({"actions": ["create"], "after": {"filename": name}}));
            assert_eq!(intent.marks.first().unwrap().is_local, is_local, "{name}");
        }
    }
}
