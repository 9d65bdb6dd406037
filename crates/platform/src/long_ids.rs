//! Turns the abbreviations that the API shows for long ids back into those ids. See [`furrow_model::ids`].

use std::collections::HashMap;

use furrow_model::ids;

use crate::{Error, Platform, Result};

const MAX_ABBREVIATIONS: usize = 20_000;

/// Returns `text` with some of its parts replaced. `parts` must be slices of `text`, in order.
pub fn splice<'a>(text: &'a str, parts: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let (mut result, mut copied) = (String::with_capacity(text.len()), 0);
    for (part, replacement) in parts {
        let start = part.as_ptr().addr() - text.as_ptr().addr();
        result.extend([&text[copied..start], &replacement]);
        copied = start + part.len();
    }
    result + &text[copied..]
}

/// Expands the abbreviations among `parts`, which must be slices of `text`, in order. Returns `None` if there is none.
/// One that stands for no object stays as it is, and is not found later.
pub async fn expand(app: &Platform, text: &str, parts: &[&str]) -> Result<Option<String>> {
    let found = Vec::from_iter(parts.iter().filter_map(|&part| Some((part, ids::read_abbreviation(part)?))));
    if found.is_empty() {
        return Ok(None);
    } else if found.len() > MAX_ABBREVIATIONS {
        return Err(Error::TooLarge(format!("The request names more than {MAX_ABBREVIATIONS} objects.")));
    }
    let (first, last): (Vec<_>, Vec<_>) = found.iter().map(|(_, (_, range))| (*range.start(), *range.end())).unzip();
    let rows = sqlx::query!(
        r#"SELECT first AS "first!", id AS "id!" FROM unnest($1::uuid[], $2::uuid[]) range (first, last),
           LATERAL (SELECT id FROM long_ids WHERE id BETWEEN first AND last LIMIT 1) found"#,
        &first,
        &last
    );
    let whole = HashMap::<_, _>::from_iter(rows.fetch_all(&app.db).await?.into_iter().map(|row| (row.first, row.id)));
    let expanded = found
        .iter()
        .filter_map(|(part, (prefix, range))| Some((*part, ids::print(prefix, *whole.get(range.start())?))));
    Ok(Some(splice(text, expanded)))
}
