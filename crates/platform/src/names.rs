//! Checks shared by the text fields of every object.

use crate::{Error, Result};

/// Trims and validates a name that can appear in a URL without escaping.
pub fn name(typed: &str) -> Result<&str> {
    let name = typed.trim();
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if name.is_empty() || name.len() > 90 || name.starts_with('-') || !name.chars().all(allowed) {
        return Err(Error::invalid("name", "A name has 1 to 90 letters, digits, - and _, and does not start with -."));
    }
    Ok(name)
}

/// Like [`name`], with single spaces between words, as the groups of identity providers have them.
pub fn words(typed: &str) -> Result<&str> {
    let words = typed.trim();
    if words.len() > 90 || words.split(' ').any(|word| name(word).ok() != Some(word)) {
        let rule = "A name has 1 to 90 letters, digits, single spaces, - and _, and no word of it starts with -.";
        return Err(Error::invalid("name", rule));
    }
    Ok(words)
}

/// Trims and validates a display name, which is any single line of text.
pub fn title(typed: &str) -> Result<&str> {
    let name = typed.trim();
    if name.is_empty() || name.len() > 90 || name.contains(char::is_control) {
        return Err(Error::invalid("name", "A name is one line of 1 to 90 bytes."));
    }
    Ok(name)
}

/// Returns a `map_err` function that reports a unique violation as a name that is already taken.
pub fn taken(noun: &str, name: &str) -> impl FnOnce(sqlx::Error) -> Error {
    Error::if_taken("name", format!("The name {name} has already been taken by another {noun}."))
}

pub fn prose<'a>(field: &'static str, typed: &'a str) -> Result<&'a str> {
    if typed.len() > 4096 {
        return Err(Error::invalid(field, format!("The {field} is longer than the limit of 4096 bytes.")));
    }
    Ok(typed.trim())
}

/// Keeps the spaces and line ends around the text, since a client that manages it must read back what it has written.
pub fn description(typed: &str) -> Result<&str> {
    Ok(if prose("description", typed)?.is_empty() { "" } else { typed })
}

/// Trims an email address, and accepts it if it is empty or looks plausible.
pub fn email(typed: &str) -> Result<&str> {
    let email = typed.trim();
    let has_parts = email.split_once('@').is_some_and(|(user, host)| !user.is_empty() && !host.is_empty());
    let is_plain = email.len() <= 254 && !email.contains(|c: char| c.is_whitespace() || c.is_control() || c == ',');
    if email.is_empty() || has_parts && is_plain {
        return Ok(email);
    }
    Err(Error::invalid("email", "Give one email address, such as name@example.com."))
}

/// Returns a `LIKE` pattern for each word, which matches any text that contains the word in lower case.
pub fn like_patterns(words: &str) -> Vec<String> {
    let escaped = words.to_lowercase().replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_");
    escaped.split_whitespace().map(|word| format!("%{word}%")).collect()
}
