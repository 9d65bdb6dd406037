//! Compares a form as its user saw it with the same form as it would be rendered now.

use furrow_tenancy::accounts::submissions::digest;
use serde::{Deserialize, Serialize};

use super::markup::{Document, Facts, Field, Form};

/// How many characters of a value a ticket holds. A longer value is cut, and a hash of all of it is added.
const MAX_VALUE_CHARS: usize = 120;

/// What a form showed when it was rendered.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub key: String,
    fields: Vec<SeenField>,
    facts: Facts,
}

#[derive(Serialize, Deserialize)]
struct SeenField {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    choice: Option<String>,
    value: String,
    /// The displayed text, if it differs from the value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_unset: bool,
}

/// Cuts a long text and appends its hash, so that two texts have the same result only if they are equal.
fn shorten(text: &str) -> String {
    match text.char_indices().nth(MAX_VALUE_CHARS) {
        Some((end, _)) => format!("{}…\0{}", &text[..end], digest(text).simple()),
        None => text.to_owned(),
    }
}

fn without_hash(shortened: &str) -> String {
    shortened.split('\0').next().unwrap_or_default().to_owned()
}

impl Snapshot {
    pub fn of(form: &Form) -> Self {
        // A box that is not ticked sends nothing, so it needs no entry.
        let fields = form.fields.iter().filter(|field| field.choice.is_none() || !field.value.is_empty());
        let seen = |field: &Field| SeenField {
            name: field.name.clone(),
            choice: field.choice.clone(),
            value: shorten(&field.value),
            text: (field.text != field.value).then(|| shorten(&field.text)),
            is_unset: field.is_unset,
        };
        let facts = form.facts.iter().map(|(label, value)| (label.clone(), shorten(value)));
        Self { key: form.key.clone(), fields: fields.map(seen).collect(), facts: facts.collect() }
    }
}

impl SeenField {
    fn is(&self, field: &Field) -> bool {
        self.name == field.name && self.choice == field.choice
    }

    fn text(&self) -> String {
        without_hash(self.text.as_ref().unwrap_or(&self.value))
    }
}

/// One thing that has changed since the form was rendered. It never holds what the user typed, which may be a secret.
#[derive(Debug, PartialEq)]
pub struct Change {
    pub label: String,
    pub before: String,
    pub now: String,
    /// Whether the user also changed this field, to a different value.
    pub is_contested: bool,
}

#[derive(Debug, PartialEq)]
pub enum FormStatus {
    Current,
    /// `merged` has the user's values for the fields that they changed, and the present values for the others.
    FieldsChanged {
        changes: Vec<Change>,
        merged: Vec<(String, String)>,
    },
    FactsChanged(Vec<Change>),
    /// The page no longer has the form. The changes are those of the page's facts.
    Gone(Vec<Change>),
}

fn changed_facts(seen: &Facts, now: &Facts) -> Vec<Change> {
    let change = |(label, before): (&String, &String)| {
        let now = now.get(label).filter(|now| shorten(now) != *before)?.clone();
        Some(Change { label: label.clone(), before: without_hash(before), now, is_contested: false })
    };
    seen.iter().filter_map(change).collect()
}

fn belongs_to((name, value): &(String, String), field: &str, choice: Option<&String>) -> bool {
    name == field && choice.is_none_or(|choice| choice == value)
}

/// Returns the value sent for a field. Carriage returns are removed, because browsers send line breaks as CRLF.
fn sent_value(sent: &[(String, String)], field: &str, choice: Option<&String>) -> String {
    sent.iter().find(|pair| belongs_to(pair, field, choice)).map(|pair| pair.1.replace('\r', "")).unwrap_or_default()
}

pub fn compare(seen: &Snapshot, page: &Document, sent: &[(String, String)]) -> FormStatus {
    let Some(form) = page.form(&seen.key) else { return FormStatus::Gone(changed_facts(&seen.facts, &page.facts)) };
    let changes = changed_facts(&seen.facts, &form.facts);
    if !changes.is_empty() {
        return FormStatus::FactsChanged(changes);
    }
    let (mut changes, mut merged) = (Vec::new(), sent.to_vec());
    for field in &form.fields {
        let before = seen.fields.iter().find(|before| before.is(field));
        let (old, typed) = (before.map_or("", |it| &it.value), sent_value(sent, &field.name, field.choice.as_ref()));
        // A select with nothing selected shows its first option. That is not a stored value, and it changes when the
        // list of options does.
        let is_unset = field.is_unset && before.is_none_or(|before| before.is_unset);
        if is_unset || old == shorten(&field.value) || typed == field.value {
            continue;
        }
        let is_contested = shorten(&typed) != old;
        if !is_contested {
            merged.retain(|pair| !belongs_to(pair, &field.name, field.choice.as_ref()));
            if field.choice.is_none() || !field.value.is_empty() {
                merged.push((field.name.clone(), field.value.clone()));
            }
        }
        let before = before.map_or_else(|| field.choice.as_ref().map_or("", |_| "Off").to_owned(), SeenField::text);
        changes.push(Change { label: field.label.clone(), before, now: field.text.clone(), is_contested });
    }
    for before in seen.fields.iter().filter(|before| !form.fields.iter().any(|field| before.is(field))) {
        let typed = sent_value(sent, &before.name, before.choice.as_ref());
        if typed.is_empty() {
            continue;
        }
        let is_contested = shorten(&typed) != before.value;
        if !is_contested {
            merged.retain(|pair| !belongs_to(pair, &before.name, before.choice.as_ref()));
        }
        let now = "No longer in the form".to_owned();
        changes.push(Change { label: before.name.clone(), before: before.text(), now, is_contested });
    }
    if changes.is_empty() { FormStatus::Current } else { FormStatus::FieldsChanged { changes, merged } }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(inside: &str) -> Document {
        Document::read(&format!("<form method=post {inside}</form>"), "/app/a", &Facts::new())
    }

    /// Describes the comparison as `LABEL: BEFORE > NOW`, with `!` for a contested field, and then the merged values.
    fn outcome(before: &str, now: &str, sent: &str) -> String {
        let sent = Vec::from_iter(url::form_urlencoded::parse(sent.as_bytes()).into_owned());
        let (changes, end) = match compare(&Snapshot::of(&page(before).forms[0]), &page(now), &sent) {
            FormStatus::Current => return "current".into(),
            FormStatus::Gone(changes) => (changes, "gone".into()),
            FormStatus::FactsChanged(changes) => (changes, "refused".into()),
            FormStatus::FieldsChanged { changes, merged } => {
                (changes, url::form_urlencoded::Serializer::new(String::new()).extend_pairs(merged).finish())
            }
        };
        let line = |it: &Change| {
            format!("{}{}: {} > {}; ", it.label, if it.is_contested { "!" } else { "" }, it.before, it.now)
        };
        changes.iter().map(line).collect::<String>() + &end
    }

    #[test]
    fn only_what_the_user_changed_survives_a_merge() {
        let form = |text: &str, first: &str, second: &str| {
            format!(
                "><input name=t value={text}><input type=checkbox name=b value=1 {first}><input type=checkbox name=b value=2 {second}>"
            )
        };
        let before = form("old", "checked", "");
        for (now, sent, wanted) in [
            (before.clone(), "t=mine", "current"),
            (form("old", "", ""), "t=mine&b=1&secret=s", "b: On > Off; t=mine&secret=s"),
            (form("old", "checked", "checked"), "t=old", "b: Off > On; t=old&b=2"),
            (form("new", "checked", ""), "t=old&b=1&b=2", "t: old > new; b=1&b=2&t=new"),
            (form("new", "checked", ""), "t=mine&b=1", "t!: old > new; t=mine&b=1"),
            (form("new", "", ""), "t=new", "current"),
        ] {
            assert_eq!(outcome(&before, &now, sent), wanted, "{now} with {sent}");
        }
    }

    #[test]
    fn options_long_texts_facts_and_missing_parts_are_compared() {
        let select = |options: &str| format!("><select name=s>{options}</select>");
        let (ann, bob) = ("<option value=1>Ann</option>", "<option value=2>Bob</option>");
        assert_eq!(outcome(&select(&[ann, bob].concat()), &select(bob), "s=1"), "current");
        let chosen = select(&format!("{ann}<option value=2 selected>Bob</option>"));
        assert_eq!(outcome(&select(ann), &chosen, "s=1"), "s: Ann > Bob; s=2");
        assert_eq!(outcome(">", &chosen, ""), "s:  > Bob; s=2");

        let long = "é".repeat(MAX_VALUE_CHARS);
        let area = |end: &str| format!("><textarea name=a>{long}\n{end}</textarea>");
        assert_eq!(outcome(&area("1"), &area("1"), "a=mine"), "current");
        assert!(outcome(&area("1"), &area("2"), &format!("a={long}%0D%0A1")).ends_with("%0A2"));

        assert_eq!(outcome("><input name=v>", ">", "v="), "current");
        assert_eq!(outcome("><input name=v>", ">", "v=1"), "v!:  > No longer in the form; v=1");
        assert_eq!(outcome("data-seen-lock=ann>", "data-seen-lock=bob>", ""), "Lock: ann > bob; refused");
        assert_eq!(outcome("action=one>", "action=two>", ""), "gone");
    }
}
