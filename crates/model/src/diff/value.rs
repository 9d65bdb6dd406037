//! A value of a plan or a state, with its secret and unknown parts marked.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value as Json;
use struson::reader::{JsonReader, JsonStreamReader, ReaderSettings, ValueType};

use crate::variables::SHORTEST_SECRET;
use crate::variables::finder::Finder;

/// JSON strings can nest inside each other until the stack overflows, so documents deeper than this are hidden.
const MAX_DOCUMENT_DEPTH: usize = 3;
/// The most parts that are read of a value in a state, or of JSON in a string. Each takes up to 40 times its text.
const MAX_PARTS: usize = 250_000;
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
    /// Stands for what was not read of a value that is too large. It holds a hash, so that a change still shows.
    Omitted(u64),
}

type ReadResult = Result<Value, Box<dyn Error + Send + Sync>>;

/// The key under which a map has its [`Value::Omitted`].
const OMITTED_KEY: &str = "…";

/// Reads a value, and leaves out what remains of each list and map once there is no more room.
struct Reading<'a> {
    room: usize,
    /// The whole text, whose hash stands for each part that is left out.
    text: &'a str,
    hash: Option<u64>,
}

impl Reading<'_> {
    fn omitted(&mut self) -> Value {
        Value::Omitted(*self.hash.get_or_insert_with(|| {
            let mut hasher = DefaultHasher::new();
            self.text.hash(&mut hasher);
            hasher.finish()
        }))
    }

    fn read(&mut self, json: &mut impl JsonReader, is_top: bool) -> ReadResult {
        self.room = self.room.saturating_sub(1);
        Ok(match json.peek()? {
            ValueType::Null => json.next_null().map(|()| Value::Null)?,
            ValueType::Boolean => Value::Literal(json.next_bool()?.to_string()),
            ValueType::Number => Value::Literal(json.next_number_as_string()?),
            ValueType::String => Value::Text(json.next_string()?),
            ValueType::Array => {
                let mut items = json.begin_array().map(|()| Vec::new())?;
                while self.room > 0 && json.has_next()? {
                    items.push(self.read(json, false)?);
                }
                items.extend(json.has_next()?.then(|| self.omitted()));
                while json.has_next()? {
                    json.skip_value()?;
                }
                json.end_array().map(|()| Value::List(items))?
            }
            ValueType::Object => {
                let mut fields = json.begin_object().map(|()| BTreeMap::new())?;
                // The attributes after a large one are still read, so that a resource keeps its id.
                while (self.room > 0 || is_top && fields.len() < 1000) && json.has_next()? {
                    fields.insert(json.next_name_owned()?, self.read(json, false)?);
                }
                fields.extend(json.has_next()?.then(|| (OMITTED_KEY.into(), self.omitted())));
                while json.has_next()? {
                    json.skip_name().and_then(|()| json.skip_value())?;
                }
                json.end_object().map(|()| Value::Map(fields))?
            }
        })
    }
}

pub(crate) fn read_value(json: &mut impl JsonReader) -> ReadResult {
    Reading { room: usize::MAX, text: "", hash: None }.read(json, true)
}

/// A reader that accepts numbers of any length.
pub(crate) fn json_reader<R: std::io::Read>(json: R) -> JsonStreamReader<R> {
    let settings = ReaderSettings { restrict_number_values: false, track_path: false, ..Default::default() };
    JsonStreamReader::new_custom(json, settings)
}

impl Value {
    fn parse(json: &str, room: usize) -> Option<Self> {
        let mut reader = json_reader(json.as_bytes());
        let value = Reading { room, text: json, hash: None }.read(&mut reader, true);
        value.ok().filter(|_| reader.consume_trailing_whitespace().is_ok())
    }

    /// A value that is nested too deeply to parse is hidden whole, because its sensitive parts could not be found.
    fn parse_or_hide(json: &str, room: usize) -> Self {
        Self::parse(json, room).unwrap_or_else(|| Self::Secret(Self::Text(json.to_owned()).into()))
    }

    pub fn of_json(json: &str) -> Self {
        Self::parse_or_hide(json, usize::MAX)
    }

    /// Parses JSON as [`Self::of_json`] does, but only the start of a very large value. A server uses this, since it
    /// must not spend its memory on one user's state.
    pub fn start_of_json(json: &str) -> Self {
        Self::parse_or_hide(json, MAX_PARTS)
    }

    /// Returns a [`Self::Omitted`] that this value has, if it was not read whole.
    pub fn omitted_part(&self) -> Option<&Self> {
        match self {
            Self::Omitted(_) => Some(self),
            Self::List(items) => items.last()?.omitted_part(),
            Self::Map(fields) => fields.values().find_map(Self::omitted_part),
            Self::Secret(inner) => inner.omitted_part(),
            _ => None,
        }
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
        text.trim_start().starts_with(['{', '[']).then(|| Self::parse(text, MAX_PARTS))?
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
    let automaton = (marked.len() > FEW_SECRETS).then(|| Finder::new(&marked));
    let copied = RefCell::new(BTreeSet::new());
    let has_any = |text: &str| {
        let found: BTreeSet<_> = match &automaton {
            Some(all) => all.matches(text).map(|it| it.0).collect(),
            None => (0..marked.len()).filter(|&at| text.contains(&marked[at])).collect(),
        };
        let is_copy = !found.is_empty();
        copied.borrow_mut().extend(found);
        is_copy || has_secret(text)
    };
    values.iter_mut().flat_map(|value| value.children()).for_each(|attribute| attribute.hide_where(&has_any));
    copied.into_inner().into_iter().map(|at| marked[at].clone()).collect()
}
