//! A value of a plan or a state, with its secret and unknown parts marked.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;

use aho_corasick::AhoCorasick;
use serde_json::Value as Json;
use struson::reader::{JsonReader, JsonStreamReader, ReaderSettings, ValueType};

use crate::variables::SHORTEST_SECRET;

/// JSON strings can nest inside each other until the stack overflows, so documents deeper than this are hidden.
const MAX_DOCUMENT_DEPTH: usize = 3;
/// Up to this many secrets are searched for one by one, which saves the memory of an automaton.
const FEW_SECRETS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Value {
    #[default]
    Null,
    /// A boolean, or a number with all of its digits.
    Literal(String),
    Text(String),
    List(Vec<Value>),
    Map(BTreeMap<String, Value>),
    Unknown,
    /// A sensitive value. It is compared, but never shown.
    Secret(Box<Value>),
}

pub(crate) fn read_value(json: &mut impl JsonReader) -> Result<Value, Box<dyn Error + Send + Sync>> {
    Ok(match json.peek()? {
        ValueType::Null => json.next_null().map(|()| Value::Null)?,
        ValueType::Boolean => Value::Literal(json.next_bool()?.to_string()),
        ValueType::Number => Value::Literal(json.next_number_as_string()?),
        ValueType::String => Value::Text(json.next_string()?),
        ValueType::Array => {
            let mut items = json.begin_array().map(|()| Vec::new())?;
            while json.has_next()? {
                items.push(read_value(json)?);
            }
            json.end_array().map(|()| Value::List(items))?
        }
        ValueType::Object => {
            let mut fields = json.begin_object().map(|()| BTreeMap::new())?;
            while json.has_next()? {
                fields.insert(json.next_name_owned()?, read_value(json)?);
            }
            json.end_object().map(|()| Value::Map(fields))?
        }
    })
}

/// A reader that accepts numbers of any length.
pub(crate) fn json_reader<R: std::io::Read>(json: R) -> JsonStreamReader<R> {
    let settings = ReaderSettings { restrict_number_values: false, track_path: false, ..Default::default() };
    JsonStreamReader::new_custom(json, settings)
}

impl Value {
    pub(super) fn parse(json: &str) -> Option<Self> {
        let mut reader = json_reader(json.as_bytes());
        read_value(&mut reader).ok().filter(|_| reader.consume_trailing_whitespace().is_ok())
    }

    /// Parses JSON. A value that is nested too deeply to parse is hidden whole, because its sensitive parts could not
    /// be found.
    pub fn of_json(json: &str) -> Self {
        Self::parse(json).unwrap_or_else(|| Self::Secret(Self::Text(json.to_owned()).into()))
    }

    pub fn hide(&mut self) {
        if !matches!(self, Self::Null | Self::Unknown | Self::Secret(_)) {
            *self = Self::Secret(std::mem::take(self).into());
        }
    }

    /// The value at `step`, which is a key or an index.
    pub fn child(&mut self, step: &Json) -> Option<&mut Self> {
        match self {
            Self::Map(fields) => fields.get_mut(step.as_str()?),
            Self::List(items) => items.get_mut(step.as_u64()? as usize),
            _ => None,
        }
    }

    pub(crate) fn children(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Map(fields) => fields.values_mut().collect(),
            Self::List(items) => items.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// Applies `change` to each part for which `marks` is `true`. `marks` has the same shape as the value.
    pub fn mark(&mut self, marks: &Json, change: fn(&mut Self)) {
        match (self, marks) {
            (value, Json::Bool(true)) => change(value),
            (Self::Map(fields), Json::Object(marks)) => {
                for (key, marks) in marks {
                    // The engine leaves an unknown attribute out of the value, so it is added here.
                    let mut absent = Self::Null;
                    fields.get_mut(key).unwrap_or(&mut absent).mark(marks, change);
                    fields.extend((absent != Self::Null).then(|| (key.clone(), absent)));
                }
            }
            (Self::List(items), Json::Array(marks)) => {
                items.iter_mut().zip(marks).for_each(|(item, marks)| item.mark(marks, change));
            }
            _ => {}
        }
    }

    /// The strings and numbers inside the sensitive parts.
    pub fn secrets(&self) -> Vec<String> {
        let (mut found, mut rest) = (Vec::new(), vec![(self, false)]);
        while let Some((value, is_hidden)) = rest.pop() {
            match value {
                Self::Text(text) | Self::Literal(text) if is_hidden && !matches!(text.as_str(), "true" | "false") => {
                    found.extend((text.len() >= SHORTEST_SECRET).then(|| text.clone()));
                }
                Self::Secret(inner) => rest.push((inner, true)),
                Self::List(items) => rest.extend(items.iter().map(|item| (item, is_hidden))),
                Self::Map(fields) => rest.extend(fields.values().map(|field| (field, is_hidden))),
                _ => {}
            }
        }
        found
    }

    /// Hides each string or number for which `has_secret` is true, and each map with such a key.
    pub fn hide_where(&mut self, has_secret: &dyn Fn(&str) -> bool) {
        self.hide_recursively(0, &|value| match value {
            Self::Text(text) | Self::Literal(text) if has_secret(text) => value.hide(),
            Self::Map(fields) if fields.keys().any(|key| has_secret(key)) => value.hide(),
            _ => {}
        });
    }

    /// Calls `hide` on every part. A string that holds JSON is hidden whole if `hide` would hide anything inside it.
    pub(crate) fn hide_recursively(&mut self, depth: usize, hide: &dyn Fn(&mut Self)) {
        hide(self);
        if let Self::Text(text) = self
            && let Some(mut document) = Self::document(text)
        {
            let plain = document.clone();
            if depth < MAX_DOCUMENT_DEPTH {
                document.hide_recursively(depth + 1, hide)
            } else {
                document.hide()
            }
            if document != plain {
                self.hide();
            }
        }
        self.children().into_iter().for_each(|child| child.hide_recursively(depth, hide));
    }

    /// The object or list that a string holds as JSON.
    pub(super) fn document(text: &str) -> Option<Self> {
        text.trim_start().starts_with(['{', '[']).then(|| Self::parse(text))?
    }
}

/// Hides the unmarked copies of sensitive values. Providers copy a sensitive argument into attributes that are not
/// marked, such as the `output` of `terraform_data`.
///
/// `values` all belong to one resource. The names of their top-level attributes come from the provider and are never
/// secret. Returns the sensitive texts of which a copy was found.
pub fn hide_copies(values: &mut [&mut Value], has_secret: &dyn Fn(&str) -> bool) -> BTreeSet<String> {
    let marked: BTreeSet<_> = values.iter().flat_map(|value| value.secrets()).collect();
    let marked = Vec::from_iter(marked);
    let automaton = (marked.len() > FEW_SECRETS).then(|| AhoCorasick::new(&marked).ok()).flatten();
    let copied = RefCell::new(BTreeSet::new());
    let has_any = |text: &str| {
        let found: BTreeSet<_> = match &automaton {
            Some(all) => all.find_overlapping_iter(text).map(|it| it.pattern().as_usize()).collect(),
            None => (0..marked.len()).filter(|&at| text.contains(&marked[at])).collect(),
        };
        let is_copy = !found.is_empty();
        copied.borrow_mut().extend(found);
        is_copy || has_secret(text)
    };
    values.iter_mut().flat_map(|value| value.children()).for_each(|attribute| attribute.hide_where(&has_any));
    copied.into_inner().into_iter().map(|at| marked[at].clone()).collect()
}
