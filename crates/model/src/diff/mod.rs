//! The difference between two values, as rows that a person can read.
//!
//! Invariant: no row holds any part of a [`Value::Secret`], or of the value that it is compared with.

mod value;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use similar::{Algorithm, DiffOp, TextDiff};
pub use value::{Value, hide_copies};
pub(crate) use value::{json_reader, read_value};

const SENSITIVE: &str = "(sensitive)";
const UNKNOWN: &str = "(known after apply)";
const OMITTED: &str = "(too large to show: the rest is left out)";
/// The most rows and lines that are made of one value.
pub const MAX_ROWS: usize = 10_000;
/// A longer text is cut.
const MAX_TEXT_BYTES: usize = 1 << 20;
/// These attributes are shown even when unchanged, because they identify the object that a change belongs to.
const IDENTIFYING_KEYS: [&str; 4] = ["id", "key", "name", "Sid"];
/// After this time, the diff of a long list or text falls back to a coarser result.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);
/// Longer paths are cut. Each row repeats the keys above it, so a long key over a long list would fill the memory.
const MAX_PATH_BYTES: usize = 1024;

crate::text_enum! {
    pub enum Sign {
        Added = "added",
        Removed = "removed",
        Changed = "changed",
        Same = "same",
    }
}

/// The difference in one value. Strings are quoted, so none can be mistaken for `(sensitive)` or `(known after apply)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Row {
    pub path: String,
    pub sign: Sign,
    pub before: Option<String>,
    pub after: Option<String>,
    /// The line-by-line diff of a text with several lines. It takes the place of `before` and `after`.
    pub lines: Vec<Line>,
    /// Whether the path leads into a string that holds JSON.
    #[serde(default)]
    pub in_json: bool,
    #[serde(default)]
    pub forces_replacement: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub sign: Sign,
    pub text: String,
}

/// The rows in which two values differ. `Value::Null` stands for a value that does not exist.
pub fn between(before: &Value, after: &Value) -> Vec<Row> {
    between_up_to(before, after, MAX_ROWS)
}

/// How many rows each of `count` values on one page may have.
pub fn rows_for_each(count: usize) -> usize {
    (2 * MAX_ROWS / count.max(1)).clamp(1, MAX_ROWS)
}

/// Stops after about `room` rows and lines, and then adds a row that says so.
pub fn between_up_to(before: &Value, after: &Value, room: usize) -> Vec<Row> {
    let is_whole = *before == Value::Null || *after == Value::Null;
    let mut differ = Differ { rows: Vec::new(), in_json: false, skips_empty: is_whole, room, is_cut: false };
    differ.compare("", before, after);
    if differ.is_cut {
        differ.push("…", None, Some(OMITTED.into())).sign = Sign::Changed;
    }
    differ.rows
}

/// The rows of a whole value, all marked as unchanged.
pub fn listing(value: &Value, room: usize) -> Vec<Row> {
    let mut rows = between_up_to(&Value::Null, value, room);
    for row in &mut rows {
        (row.sign, row.before) = (Sign::Same, row.after.clone());
        row.lines.iter_mut().for_each(|line| line.sign = Sign::Same);
    }
    rows
}

/// Appends `step`, which is a key or an index, to a path.
pub fn extend_path(path: &str, step: &serde_json::Value) -> String {
    let is_name = |key: &&str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let path = match step.as_str().filter(is_name) {
        Some(key) if path.is_empty() => key.to_owned(),
        Some(key) => format!("{path}.{key}"),
        None => escape_invisible(&format!("{path}[{step}]")),
    };
    if path.len() > MAX_PATH_BYTES { format!("{}…", &path[..path.floor_char_boundary(MAX_PATH_BYTES)]) } else { path }
}

/// Escapes the characters that would hide or reorder the text that a reviewer reads.
fn escape_invisible(text: &str) -> String {
    let is_invisible = |c: char| {
        let is_format = matches!(c, '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
            || matches!(c, '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0001}'..='\u{e007f}');
        is_format || c.is_control() && c != '\t'
    };
    text.chars().fold(String::with_capacity(text.len()), |mut shown, c| {
        if is_invisible(c) {
            shown.extend(c.escape_default())
        } else {
            shown.push(c)
        }
        shown
    })
}

fn show(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Text(text) | Value::Literal(text) if text.len() > MAX_TEXT_BYTES => {
            format!("{} {OMITTED}", show(&Value::Text(start_of(text).into()))?)
        }
        Value::Literal(text) => text.clone(),
        Value::Text(text) => escape_invisible(&serde_json::Value::from(text.as_str()).to_string()),
        Value::List(_) => "[]".into(),
        Value::Map(_) => "{}".into(),
        Value::Unknown => UNKNOWN.into(),
        Value::Secret(_) => SENSITIVE.into(),
        Value::Omitted(_) => OMITTED.into(),
    })
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

fn has_children(value: &Value) -> bool {
    matches!(value, Value::List(items) if !items.is_empty())
        || matches!(value, Value::Map(fields) if !fields.is_empty())
}

fn lines(before: &str, after: &str, most: usize) -> Vec<Line> {
    let final_newline_differs =
        !before.is_empty() && !after.is_empty() && before.ends_with('\n') != after.ends_with('\n');
    let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(before, after);
    let line = |change: similar::Change<&str>| {
        let sign = match change.tag() {
            similar::ChangeTag::Equal => Sign::Same,
            similar::ChangeTag::Delete => Sign::Removed,
            similar::ChangeTag::Insert => Sign::Added,
        };
        let note = if final_newline_differs && change.missing_newline() { " (no line end)" } else { "" };
        Line { sign, text: escape_invisible(change.value().strip_suffix('\n').unwrap_or(change.value())) + note }
    };
    let (hunks, gap) = (diff.grouped_ops(3), || Line { sign: Sign::Same, text: "…".into() });
    let lines = hunks
        .iter()
        .flat_map(|hunk| [gap()].into_iter().chain(hunk.iter().flat_map(|op| diff.iter_changes(op)).map(line)));
    lines.skip(1).take(most).collect()
}

struct Differ {
    rows: Vec<Row>,
    in_json: bool,
    /// Whether to leave out empty attributes. A new or removed resource has many, and they carry no information.
    skips_empty: bool,
    /// How many more rows and lines may be made.
    room: usize,
    is_cut: bool,
}

impl Differ {
    /// Call it only when there is more to compare, since it notes that something is left out.
    fn is_full(&mut self) -> bool {
        self.is_cut |= self.room == 0;
        self.room == 0
    }

    fn push(&mut self, path: &str, before: Option<String>, after: Option<String>) -> &mut Row {
        let sign = match (&before, &after) {
            (None, _) => Sign::Added,
            (_, None) => Sign::Removed,
            _ => Sign::Changed,
        };
        self.room = self.room.saturating_sub(1);
        let (path, in_json) = (path.to_owned(), self.in_json);
        self.rows.push_mut(Row { path, sign, before, after, lines: Vec::new(), in_json, forces_replacement: false })
    }

    fn compare(&mut self, path: &str, before: &Value, after: &Value) {
        use Value::*;

        let (no_fields, hidden) = (BTreeMap::new(), |value: &Value| match value {
            Null | Unknown => show(value),
            _ => Some(SENSITIVE.to_owned()),
        });
        match (before, after) {
            _ if before == after => {}
            (Secret(inner), plain) | (plain, Secret(inner)) if **inner == *plain => {}
            (Secret(_), _) | (_, Secret(_)) => _ = self.push(path, hidden(before), hidden(after)),
            (Map(old), Map(new)) => self.compare_maps(path, old, new, true),
            (Null, Map(new)) if has_children(after) => self.compare_maps(path, &no_fields, new, false),
            (Map(old), Null) if has_children(before) => self.compare_maps(path, old, &no_fields, false),
            (List(old), List(new)) => self.compare_lists(path, old, new),
            (Null, List(new)) if has_children(after) => self.compare_lists(path, &[], new),
            (List(old), Null) if has_children(before) => self.compare_lists(path, old, &[]),
            (List(_) | Map(_), Unknown) if has_children(before) => {
                let placeholder = if matches!(before, List(_)) { "[…]" } else { "{…}" };
                self.push(path, Some(placeholder.into()), show(after));
            }
            _ if has_children(before) || has_children(after) => {
                self.compare(path, before, &Null);
                self.compare(path, &Null, after);
            }
            (Null, List(_) | Map(_)) | (List(_) | Map(_), Null) if self.skips_empty && is_top_level(path) => {}
            (Text(_) | Null, Text(_) | Null) => self.compare_texts(path, before, after),
            _ => _ = self.push(path, show(before), show(after)),
        }
    }

    fn compare_maps(
        &mut self,
        path: &str,
        old: &BTreeMap<String, Value>,
        new: &BTreeMap<String, Value>,
        both_exist: bool,
    ) {
        // An added or removed block has a null for each argument that is not set. Those nulls are not worth showing.
        let shows_nulls = both_exist || self.in_json;
        let start = self.rows.len();
        for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let [before, after] = [old, new].map(|fields| fields.get(key).unwrap_or(&Value::Null));
            if (before != after || old.contains_key(key) != new.contains_key(key)) && self.is_full() {
                break;
            } else if before != after {
                let (path, start) = (extend_path(path, &key.as_str().into()), self.rows.len());
                self.compare(&path, before, after);
                // An object that holds only nulls has no rows of its own, but adding or removing it must still show.
                if self.rows.len() == start && shows_nulls && (*before == Value::Null || *after == Value::Null) {
                    self.push(&path, show(before), show(after));
                }
            } else if *before == Value::Null && shows_nulls && old.contains_key(key) != new.contains_key(key) {
                let [before, after] = [old, new].map(|fields| fields.get(key).map(|_| "null".to_owned()));
                self.push(&extend_path(path, &key.as_str().into()), before, after);
            }
        }
        let end = self.rows.len();
        for key in IDENTIFYING_KEYS.into_iter().filter(|&key| end > start && old.get(key) == new.get(key)) {
            if let Some(value @ Value::Text(_)) = new.get(key) {
                self.push(&extend_path(path, &key.into()), show(value), show(value)).sign = Sign::Same;
            }
        }
        self.rows[start..].rotate_left(end - start);
    }

    /// Matches equal items first, so that one new item does not show as a change of all the items after it.
    fn compare_lists(&mut self, path: &str, old: &[Value], new: &[Value]) {
        let deadline = Some(Instant::now() + DIFF_TIMEOUT);
        for op in similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline) {
            let (mut olds, mut news) = (op.old_range(), op.new_range());
            while !matches!(op, DiffOp::Equal { .. })
                && let (from, to) = (olds.next(), news.next())
                && let Some(index) = to.or(from)
                && !self.is_full()
            {
                let (before, after) = (from.map(|at| &old[at]), to.map(|at| &new[at]));
                let (path, start) = (extend_path(path, &index.into()), self.rows.len());
                self.compare(&path, before.unwrap_or(&Value::Null), after.unwrap_or(&Value::Null));
                // An item that is null or holds only nulls has no rows of its own, but it still changes the length of
                // the list.
                if self.rows.len() == start && before.is_some() != after.is_some() {
                    let placeholder = |item| show(item).unwrap_or("null".into());
                    self.push(&path, before.map(placeholder), after.map(placeholder));
                }
            }
        }
    }

    fn compare_texts(&mut self, path: &str, before: &Value, after: &Value) {
        let [old, new] = [before, after].map(|value| if let Value::Text(text) = value { text.as_str() } else { "" });
        let document =
            |value: &Value, text| if *value == Value::Null { Some(Value::Null) } else { Value::document(text) };
        let start = self.rows.len();
        if !self.in_json
            && let Some((old, new)) = document(before, old).zip(document(after, new))
        {
            let mut inner = Differ { rows: Vec::new(), in_json: true, skips_empty: false, ..*self };
            inner.compare(path, &old, &new);
            (self.room, self.is_cut) = (inner.room, inner.is_cut);
            self.rows.append(&mut inner.rows);
        }
        // Compare as plain text if the strings are not JSON, or are JSON that differs only in formatting.
        if self.rows.len() == start {
            if [old, new].iter().any(|text| text.trim_end().contains('\n')) {
                let mut lines = lines(start_of(old), start_of(new), self.room + 1);
                self.is_cut |= lines.len() > self.room || old.len().max(new.len()) > MAX_TEXT_BYTES;
                lines.truncate(self.room);
                self.room -= lines.len();
                let exists = |value: &Value| (*value != Value::Null).then(String::new);
                let row = self.push(path, exists(before), exists(after));
                (row.before, row.after, row.lines) = (None, None, lines);
            } else {
                self.push(path, show(before), show(after));
            }
        }
    }
}

fn is_top_level(path: &str) -> bool {
    !path.is_empty() && !path.contains(['.', '['])
}

#[cfg(test)]
mod tests;
