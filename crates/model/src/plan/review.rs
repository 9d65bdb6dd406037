//! A plan as a reviewer reads it. Each line is one change in JSON, the most dangerous come first, and no sensitive
//! value is included.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read, Write};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::diff::{self, Row, Value};
use crate::variables::finder::Finder;

crate::text_enum! {
    /// The sections of a review, in the order in which they are shown.
    #[derive(PartialOrd, Ord)]
    pub enum Section {
        Destructive = "destructive",
        Resources = "resources",
        Outputs = "outputs",
        /// What has changed outside the engine since the last apply.
        Drift = "drift",
    }
}

crate::text_enum! {
    #[derive(PartialOrd, Ord)]
    pub enum Action {
        Destroy = "destroy",
        Replace = "replace",
        Forget = "forget",
        Update = "update",
        Create = "create",
        /// One of Terraform's `action` blocks.
        Invoke = "invoke",
        Import = "import",
        Move = "move",
        Read = "read",
    }
}

/// One change in a review. A reader can choose `R` to leave the rows unparsed.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Change<R = Vec<Row>> {
    pub section: Section,
    pub action: Action,
    /// The address of a resource, or the name of an output.
    pub address: String,
    /// The module's address, which is empty for the root module.
    pub module: String,
    pub moved_from: Option<String>,
    pub is_imported: bool,
    /// The key of an object that an earlier replacement left behind.
    pub deposed: Option<String>,
    /// Sentences that explain why and how the change is made.
    pub notes: Vec<String>,
    /// The paths of the attributes that force a replacement.
    pub forced_by: Vec<String>,
    pub rows: R,
}

impl<R> Change<R> {
    /// The values of [`Filter::kind`] that match this change.
    pub fn kinds(&self) -> Vec<&'static str> {
        match self.section {
            Section::Outputs => vec!["output"],
            Section::Drift => vec!["drift"],
            Section::Destructive | Section::Resources => {
                let also = [(Action::Import, self.is_imported), (Action::Move, self.moved_from.is_some())];
                let also = also.into_iter().filter(|&(action, holds)| holds && action != self.action).map(|it| it.0);
                [self.action].into_iter().chain(also).map(Action::as_str).collect()
            }
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    resource_changes: Vec<ResourceChange>,
    resource_drift: Vec<ResourceChange>,
    output_changes: BTreeMap<String, ObjectChange>,
    action_invocations: Vec<Invocation>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Invocation {
    address: String,
    config_values: Option<Box<RawValue>>,
    config_sensitive: Json,
    config_unknown: Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ResourceChange {
    pub address: String,
    pub mode: String,
    #[serde(rename = "type")]
    pub kind: String,
    module_address: String,
    pub previous_address: Option<String>,
    pub deposed: Option<String>,
    pub action_reason: String,
    pub change: ObjectChange,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ObjectChange {
    pub actions: Vec<String>,
    before: Option<Box<RawValue>>,
    after: Option<Box<RawValue>>,
    after_unknown: Json,
    before_sensitive: Json,
    after_sensitive: Json,
    pub replace_paths: Vec<Vec<Json>>,
    pub importing: Option<serde::de::IgnoredAny>,
}

fn explain_reason(code: &str) -> Option<&'static str> {
    Some(match code {
        "replace_because_tainted" => "It is tainted.",
        "replace_by_request" => "The run asked for it.",
        "replace_by_triggers" => "Something in its replace_triggered_by changes.",
        "delete_because_no_resource_config" => "It is no longer in the code.",
        "delete_because_no_module" => "Its module is no longer in the code.",
        "delete_because_wrong_repetition" => "Its use of count or for_each has changed.",
        "delete_because_count_index" => "Its index is now beyond count.",
        "delete_because_each_key" => "Its key is no longer in for_each.",
        "delete_because_no_move_target" => "It was moved to an address that is not in the code.",
        "read_because_config_unknown" | "read_because_dependency_pending" => "It depends on what the apply changes.",
        _ => return None,
    })
}

impl ObjectChange {
    fn has_marks(&self) -> bool {
        has_mark(&self.before_sensitive) || has_mark(&self.after_sensitive)
    }

    /// Returns the values before and after, and the sensitive texts of which an unmarked copy was found.
    pub(crate) fn values(&self, is_output: bool, has_secret: &dyn Fn(&str) -> bool) -> ([Value; 2], BTreeSet<String>) {
        let [mut before, mut after] = [&self.before, &self.after]
            .map(|json| json.as_ref().map_or(Value::Null, |json| Value::of_json(json.get())));
        after.mark(&self.after_unknown, |value| *value = Value::Unknown);
        for marks in [&self.before_sensitive, &self.after_sensitive] {
            before.mark(marks, Value::hide);
            after.mark(marks, Value::hide);
        }
        let mut copied = BTreeSet::new();
        if is_output {
            before.hide_where(has_secret);
            after.hide_where(has_secret);
        } else {
            copied = diff::hide_copies(&mut [&mut before, &mut after], has_secret);
        }
        ([before, after], copied)
    }
}

/// The path that `steps` lead to. It stops at a sensitive value, whose keys are sensitive too.
fn path_within(steps: &[Json], values: &mut [Value; 2]) -> String {
    let (mut path, mut places) = (String::new(), Vec::from_iter(values));
    for step in steps {
        if places.iter().any(|place| matches!(place, Value::Secret(_))) {
            break;
        }
        path = diff::extend_path(&path, step);
        places = places.into_iter().filter_map(|place| place.child(step)).collect();
    }
    path
}

pub(crate) fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

fn describe(planned: ResourceChange, section: Section, mask: &dyn Fn(&str) -> Cow<str>) -> Option<Change> {
    let (step, mut notes) = (&planned.change, Vec::from_iter(explain_reason(&planned.action_reason)));
    let moved_from = planned.previous_address.filter(|previous| *previous != planned.address);
    let action = match step.actions.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["no-op"] if step.importing.is_some() => Action::Import,
        ["no-op"] if moved_from.is_some() => Action::Move,
        ["no-op"] => return None,
        ["create"] => Action::Create,
        ["read"] => Action::Read,
        ["invoke"] => Action::Invoke,
        ["delete"] => Action::Destroy,
        ["forget"] => Action::Forget,
        ref both @ [first, _] => {
            notes.push(match first {
                _ if both.contains(&"forget") => "The old object is forgotten, and not destroyed.",
                "create" => "The new object is created first.",
                _ => "The old object is destroyed first.",
            });
            Action::Replace
        }
        _ => Action::Update,
    };
    notes.extend((action == Action::Forget).then_some("It leaves the state, and is not destroyed."));
    notes.extend(planned.deposed.is_some().then_some("An earlier replacement left this object behind."));

    let mut values = step.values(section == Section::Outputs, &|text| matches!(mask(text), Cow::Owned(_))).0;
    let mut forced_by: Vec<_> = step.replace_paths.iter().map(|steps| path_within(steps, &mut values)).collect();
    forced_by.dedup();
    let mut rows = match action {
        Action::Import => diff::listing(&values[1], diff::MAX_ROWS),
        _ => diff::between(&values[0], &values[1]),
    };
    for row in rows.iter_mut().filter(|row| row.sign != diff::Sign::Same) {
        row.forces_replacement = forced_by.iter().any(|path| is_within(&row.path, path) || is_within(path, &row.path));
    }
    rows.sort_by_key(|row| !row.forces_replacement);
    if rows.is_empty() && section == Section::Drift && moved_from.is_none() {
        return None;
    }
    notes.extend(
        (rows.is_empty() && action == Action::Update && moved_from.is_none())
            .then_some("No value changes, only what is sensitive."),
    );

    let destroys = section == Section::Resources && action <= Action::Replace;
    let masked = |text: String| mask(&text).into_owned();
    Some(Change {
        section: if destroys { Section::Destructive } else { section },
        action,
        address: masked(planned.address),
        module: masked(planned.module_address),
        moved_from: moved_from.map(masked),
        is_imported: step.importing.is_some(),
        deposed: planned.deposed,
        notes: notes.into_iter().map(str::to_owned).collect(),
        forced_by,
        rows,
    })
}

fn has_mark(marks: &Json) -> bool {
    match marks {
        Json::Array(items) => items.iter().any(has_mark),
        Json::Object(fields) => fields.values().any(has_mark),
        mark => *mark == true,
    }
}

/// Extends `mask` so that it also masks the texts in `more`.
fn extend_mask<'a>(mask: &'a dyn Fn(&str) -> Cow<str>, more: &'a Finder) -> impl Fn(&str) -> Cow<str> + 'a {
    move |text| match mask(text) {
        masked if more.finds(&masked) => more.mask(&masked).into_owned().into(),
        masked => masked,
    }
}

/// Converts the output of `show -json` to a review. `mask` must return an owned text exactly when it masked something.
///
/// Returns the sensitive texts that have unmarked copies, which the engine's own rendering would show.
pub fn write(plan: impl Read, mask: &dyn Fn(&str) -> Cow<str>, mut target: impl Write) -> io::Result<BTreeSet<String>> {
    let mut plan: Plan = serde_json::from_reader(BufReader::new(plan))?;
    plan.resource_changes.extend(plan.action_invocations.into_iter().map(|it| {
        let (after, after_sensitive, after_unknown) = (it.config_values, it.config_sensitive, it.config_unknown);
        let change = ObjectChange {
            actions: vec!["invoke".into()],
            after,
            after_sensitive,
            after_unknown,
            ..ObjectChange::default()
        };
        ResourceChange { address: it.address, change, ..ResourceChange::default() }
    }));
    // An unmarked copy can be passed on to any resource or output, even from one that does not change.
    let steps = plan.resource_changes.iter().chain(&plan.resource_drift).map(|planned| &planned.change);
    let marked = steps.filter(|step| step.has_marks());
    let copied: BTreeSet<_> = marked.flat_map(|step| step.values(false, &|_| false).1).collect();
    let copies = Finder::new(&Vec::from_iter(&copied));
    let mask = extend_mask(mask, &copies);
    let outputs = plan.output_changes.into_iter().map(|(address, change)| ResourceChange {
        address,
        change,
        ..ResourceChange::default()
    });
    let sections = [
        (Section::Resources, plan.resource_changes),
        (Section::Outputs, outputs.collect()),
        (Section::Drift, plan.resource_drift),
    ];
    let all = sections.into_iter().flat_map(|(section, list)| list.into_iter().map(move |planned| (planned, section)));
    let mut changes: Vec<_> = all.filter_map(|(planned, section)| describe(planned, section, &mask)).collect();
    // The sort is stable to keep the engines' order of addresses, in which `[2]` comes before `[10]`.
    changes.sort_by(|a, b| (a.section, &a.module, a.action).cmp(&(b.section, &b.module, b.action)));
    for change in changes {
        serde_json::to_writer(&mut target, &change)?;
        writeln!(target)?;
    }
    target.flush().map(|()| copied)
}

/// Selects changes. A change must match every field that is not empty.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// A part of the address, of an attribute's name or of a value, in any letter case.
    pub search: String,
    /// One of [`Change::kinds`].
    pub kind: String,
    /// A whole address.
    pub address: String,
}

#[derive(Default)]
pub struct Excerpt {
    /// How many changes of each kind the whole plan has.
    pub kinds: BTreeMap<&'static str, usize>,
    /// How many changes match the filter.
    pub total: usize,
    pub changes: Vec<Change>,
}

/// Reads a review as a stream. Of the changes that match `filter`, it keeps those whose position is in `range`.
pub fn read(review: impl Read, filter: &Filter, range: std::ops::Range<usize>) -> io::Result<Excerpt> {
    let (mut excerpt, search) = (Excerpt::default(), filter.search.trim().to_lowercase());
    for line in BufReader::new(review).lines() {
        let line = line?;
        let change: Change<&RawValue> = serde_json::from_str(&line)?;
        let kinds = change.kinds();
        kinds.iter().for_each(|kind| *excerpt.kinds.entry(kind).or_default() += 1);
        let matches_search = |text: &String| text.to_lowercase().contains(&search);
        let is_in_rows = || {
            let rows: Vec<Row> = serde_json::from_str(change.rows.get()).unwrap_or_default();
            let texts = rows
                .iter()
                .flat_map(|row| row.lines.iter().map(|line| &line.text).chain(&row.before).chain(&row.after));
            rows.iter().map(|row| &row.path).chain(texts).any(matches_search)
        };
        if (filter.kind.is_empty() || kinds.contains(&filter.kind.as_str()))
            && (filter.address.is_empty() || filter.address == change.address)
            && (matches_search(&change.address) || change.moved_from.iter().any(matches_search) || is_in_rows())
        {
            if range.contains(&excerpt.total) {
                excerpt.changes.push(serde_json::from_str(&line)?);
            }
            excerpt.total += 1;
        }
    }
    Ok(excerpt)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_copy_is_hidden_wherever_it_is_passed_and_no_move_or_action_is_dropped() {
        let source =
            json!({"actions": ["no-op"], "after": {"in": "hush", "out": "hush"}, "after_sensitive": {"in": true}});
        let plan = json!({
            "resource_changes": [{"address": "a.source", "change": source}],
            "resource_drift": [{"address": "a.new", "previous_address": "a.old", "change": {"actions": ["update"]}}],
            "output_changes": {"url": {"actions": ["create"], "after": "db://hush"}},
            "action_invocations": [{"address": "action.a.b", "config_values": {"key": "hush"}}],
        });
        let mut review = Vec::new();
        assert_eq!(
            write(plan.to_string().as_bytes(), &|text| text.into(), &mut review).unwrap(),
            ["hush".into()].into()
        );
        assert!(!str::from_utf8(&review).unwrap().contains("hush"));
        let kinds = read(&review[..], &Filter::default(), 0..0).unwrap().kinds;
        assert_eq!(kinds, [("drift", 1), ("invoke", 1), ("output", 1)].into());
    }

    #[test]
    fn dangerous_changes_come_first_and_the_keys_of_a_secret_stay_hidden() {
        let plan = json!({"resource_changes": [
            {"address": "a.same", "change": {"actions": ["no-op"]}},
            {"address": "a.new", "change": {"actions": ["create"], "after": {"size": 1, "none": []}, "after_unknown": {"id": true}}},
            {"address": "module.m.a.b", "module_address": "module.m", "previous_address": "a.b", "change": {
                "actions": ["delete", "create"], "before": {"keys": {"hush": 1}, "a": 1}, "after": {"keys": {"hush": 2}, "a": 2},
                "after_sensitive": {"keys": true}, "replace_paths": [["keys", "hush"]]}},
        ]});
        let mut review = Vec::new();
        write(plan.to_string().as_bytes(), &|text| text.into(), &mut review).unwrap();
        assert!(!str::from_utf8(&review).unwrap().contains("hush"));

        let all = read(&review[..], &Filter::default(), 0..9).unwrap();
        assert_eq!(all.kinds, [("create", 1), ("move", 1), ("replace", 1)].into());
        let rows =
            all.changes.iter().flat_map(|change| &change.rows).map(|row| (row.path.as_str(), row.forces_replacement));
        assert_eq!(rows.collect::<Vec<_>>(), [("keys", true), ("a", false), ("id", false), ("size", false)]);
        let found = read(&review[..], &Filter { search: "SIZE".into(), ..Filter::default() }, 0..9).unwrap();
        assert_eq!((found.total, found.changes[0].address.as_str()), (1, "a.new"));
    }
}
