//! A workspace's tags, and the text in which people type them.

use std::collections::BTreeMap;

/// Keys with their values, which may be empty.
pub type Tags = BTreeMap<String, String>;

/// Parses a list such as `a, b=c`.
pub fn parse_tags(text: &str) -> Tags {
    let pairs =
        text.split(',').filter(|tag| !tag.trim().is_empty()).map(|tag| tag.split_once('=').unwrap_or((tag, "")));
    pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect()
}

/// Formats tags as [`parse_tags`] reads them.
pub fn format_tags(tags: &Tags) -> String {
    let tags = tags.iter().map(|(key, value)| if value.is_empty() { key.clone() } else { format!("{key}={value}") });
    Vec::from_iter(tags).join(", ")
}
