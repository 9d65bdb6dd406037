//! Tags. HCP Terraform's plain tags and its tag bindings are one thing here: a key, with a value that may be empty.

use furrow_model::workspace::tags::Tags;
use furrow_platform::{Error, Result};

pub enum TagEdit {
    /// Adds tags. An existing key that is given with an empty value keeps its value.
    Add(Tags),
    Remove(Vec<String>),
    Replace(Tags),
}

impl TagEdit {
    /// Returns the edited tags, or says why a workspace cannot have them.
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
            let rule = "A workspace has at most 100 tags. A key or a value is one line of at most 255 bytes, with no \
                        comma and no space at its ends. A key is not empty, and has no equals sign.";
            return Err(Error::invalid("tag-names", rule));
        }
        Ok(tags)
    }
}
