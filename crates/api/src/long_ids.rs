//! Shows long ids as abbreviations in the API's answers, and expands those in requests. See [`furrow_model::ids`].

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Uri, header};
use axum::response::Response;
use furrow_model::ids;
use furrow_platform::long_ids::{expand, splice};
use furrow_server::App;
use serde_json::value::RawValue;

use crate::error::{ApiError, Result};
use crate::response::MEDIA_TYPE;

/// A document's own fields lie no deeper than this. Each level is parsed again, so this also bounds the time.
const MAX_DEPTH: usize = 8;
/// An address is looked up before its sender is known, so it gets only a few lookups.
const MAX_IN_ADDRESS: usize = 100;
/// These fields hold users' own data, or a record that must stay as it was made.
const NOT_OURS: [&str; 2] = ["value", "details"];

/// Finds the strings in the fields of `json` that hold ids, such as `id`, `agent-pool-id` and `run-ids`.
fn find_ids<'a>(json: &'a str, holds_ids: bool, depth: usize, found: &mut Vec<&'a str>) {
    match json.as_bytes().first() {
        Some(b'"') if holds_ids => found.push(json.trim_matches('"')),
        Some(b'[') if depth < MAX_DEPTH => {
            let items = serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default();
            items.iter().for_each(|item| find_ids(item.get(), holds_ids, depth + 1, found));
        }
        Some(b'{') if depth < MAX_DEPTH => {
            for (name, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap_or_default() {
                let holds_ids = name.rsplit(['-', '_']).next().is_some_and(|last| last == "id" || last == "ids");
                if !NOT_OURS.contains(&name.as_str()) {
                    find_ids(value.get(), holds_ids, depth + 1, found);
                }
            }
        }
        _ => {}
    }
}

/// Returns the fields of `json` that hold an id for which `is_wanted` holds, in order.
fn id_fields(json: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<&str> {
    let mut found = Vec::new();
    // Most documents have no such id anywhere, which is much faster to see than to parse them.
    if json.split('"').any(&is_wanted) {
        find_ids(json.trim_start(), false, 0, &mut found);
    }
    found.retain(|text| is_wanted(text));
    found.sort_by_key(|text| text.as_ptr());
    found
}

fn abbreviate(json: &str) -> Option<String> {
    let fields = id_fields(json, |text| ids::abbreviate(text).is_some());
    (!fields.is_empty()).then(|| splice(json, fields.into_iter().filter_map(|id| Some((id, ids::abbreviate(id)?)))))
}

pub async fn abbreviate_in_answer(response: Response) -> Result<Response> {
    if response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != MEDIA_TYPE) {
        return Ok(response);
    }
    let (mut parts, body) = response.into_parts();
    let body = crate::response::read(body).await?;
    let Some(changed) = str::from_utf8(&body).ok().and_then(abbreviate) else {
        return Ok(Response::from_parts(parts, body.into()));
    };
    parts.headers.remove(header::CONTENT_LENGTH);
    Ok(Response::from_parts(parts, changed.into()))
}

pub async fn expand_in_body(app: &App, json: &[u8]) -> Result<Option<String>> {
    let Ok(json) = str::from_utf8(json) else { return Ok(None) };
    Ok(expand(app, json, &id_fields(json, |text| ids::read_abbreviation(text).is_some())).await?)
}

/// This must run before routing, and for pages too, since the CLIs print addresses of pages with the API's ids.
pub async fn expand_in_address(State(app): State<App>, mut request: Request) -> Result<Request<Body>, ApiError> {
    let address = request.uri().path_and_query().map_or("", |it| it.as_str());
    let words = address.split(['/', '?', '&', '=', ',']).flat_map(|part| part.split("%2C"));
    let words = Vec::from_iter(words.filter(|word| ids::read_abbreviation(word).is_some()).take(MAX_IN_ADDRESS));
    if let Some(expanded) = expand(&app, address, &words).await? {
        let mut parts = request.uri().clone().into_parts();
        parts.path_and_query = expanded.parse().ok();
        *request.uri_mut() = Uri::from_parts(parts).unwrap_or_else(|_| request.uri().clone());
    }
    Ok(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fields_that_hold_ids_are_abbreviated() {
        let long = "ws-035OWoFjJdRNrYsFbbxpjf";
        let document = |ours: &str| {
            format!(
                r#"{{"data": [{{"id": "{ours}", "attributes": {{"value": {{"id": "{long}"}}, "paid": "{long}",
                   "size": 1e400, "description": "{long}", "run-ids": ["{ours}"], "vcs-repo": {{"oauth-token-id": "{ours}"}}}}}}]}}"#
            )
        };
        assert_eq!(abbreviate(&document(long)), Some(document(&ids::abbreviate(long).unwrap())));
        assert_eq!(abbreviate(&"[".repeat(100_000)), None);
    }
}
