//! Edits tags. HCP Terraform has plain tags, which are names, and tag bindings, which are keys with values. Its clients
//! manage the two lists apart, so both are stored. Pages, searches and policies see them as one.

use furrow_model::workspace::tags::Tags;
use furrow_platform::{Error, Result};

#[derive(Clone)]
pub enum TagEdit {
    /// Adds tags. An existing key that is given with an empty value keeps its value.
    Add(Tags),
    Remove(Vec<String>),
    Replace(Tags),
}

impl TagEdit {
    /// Returns the edited tags, or says why they cannot be stored.
    pub fn apply(self, mut tags: Tags) -> Result<Tags> {
        match self {
            Self::Add(more) => {
                for (key, value) in more {
                    let stored = tags.entry(key).or_default();
                    if !value.is_empty() {
                        *stored = value;
                    }
                }
            }
            Self::Remove(keys) => tags.retain(|key, _| !keys.contains(key)),
            Self::Replace(all) => tags = all,
        }
        // Commas and equals signs are refused because they separate the tags in a typed list.
        let is_plain = |text: &str| {
            text.len() <= 255 && text.trim() == text && !text.contains(|c: char| c.is_control() || c == ',')
        };
        if tags.len() > 100
            || !tags
                .iter()
                .all(|(key, value)| !key.is_empty() && !key.contains('=') && is_plain(key) && is_plain(value))
        {
            let rule = "There can be at most 100 tags. A key or a value is one line of at most 255 bytes, with no \
                        comma and no space at its ends. A key is not empty, and has no equals sign.";
            return Err(Error::invalid("tag-names", rule));
        }
        Ok(tags)
    }
}

/// A workspace's own tags. The values in `names` are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagLists {
    pub names: Tags,
    pub bindings: Tags,
}

impl TagLists {
    pub fn merged(&self) -> Tags {
        self.names.clone().into_iter().chain(self.bindings.clone()).collect()
    }

    /// `merged` edits both lists as one. There, a new tag is a binding if it has a value, and otherwise a plain tag.
    pub(crate) fn edited(mut self, [merged, names, bindings]: [Option<TagEdit>; 3]) -> Result<Self> {
        if let Some(edit) = merged {
            let all = edit.apply(self.merged())?;
            self.names.retain(|key, _| all.contains_key(key));
            self.bindings.retain(|key, _| all.contains_key(key));
            for (key, value) in all {
                let is_plain = value.is_empty() && !self.bindings.contains_key(&key);
                if is_plain { &mut self.names } else { &mut self.bindings }.insert(key, value);
            }
        }
        let names_before = self.names.clone();
        for (list, edit) in [(&mut self.names, names), (&mut self.bindings, bindings)] {
            *list = edit.map_or(Ok(list.clone()), |edit| edit.apply(list.clone()))?;
        }
        // A binding without a value goes with the plain tag of its name, since searches and policies would still find it.
        let is_removed = |key: &String| names_before.contains_key(key) && !self.names.contains_key(key);
        self.bindings.retain(|key, value| !value.is_empty() || !is_removed(key));
        self.names.values_mut().for_each(String::clear);
        TagEdit::Add(Tags::new()).apply(self.merged()).map(|_| self)
    }
}
