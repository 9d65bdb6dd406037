//! The manual, compiled into the binary, so that each server has the one for its own version.
//!
//! A page's address is its path below `docs/`, so the links between the files need no rewriting.

mod render;
#[cfg(test)]
mod tests;

use askama::Template;
use axum::Router;
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use furrow_platform::Error;
use furrow_server::App;
use serde::Deserialize;

use self::render::Section;
use crate::render::{Result, page, redirect};

const CONTENTS: &str = "SUMMARY.md";
const FIRST_PAGE: &str = "README.md";
const MAX_RESULTS: usize = 40;
const MAX_WORDS: usize = 10;

#[derive(rust_embed::Embed)]
#[folder = "../docs"]
struct Files;

fn source(path: &str) -> Option<String> {
    String::from_utf8(Files::get(path).filter(|_| path.ends_with(".md"))?.data.into_owned()).ok()
}

pub fn routes() -> Router<App> {
    Router::new().route("/docs", get(search)).route("/docs/{*page}", get(show))
}

#[derive(Template)]
#[template(path = "manual.html")]
struct Manual {
    title: String,
    contents: String,
    text: String,
    words: String,
    /// The sections that match `words`, each with its page's path and title.
    found: Vec<(String, String, Section)>,
}

impl Manual {
    fn new(path: &str, title: String) -> Self {
        let contents = render::contents(&source(CONTENTS).unwrap_or_default(), path);
        Self { title, contents, text: String::new(), words: String::new(), found: Vec::new() }
    }
}

async fn show(Path(path): Path<String>) -> Result {
    let Some(markdown) = source(&path) else {
        let picture = Files::get(&path).ok_or(Error::NotFound("page"))?;
        return Ok(([(header::CONTENT_TYPE, picture.metadata.mimetype().to_owned())], picture.data).into_response());
    };
    let title = render::sections(&markdown).into_iter().next().unwrap_or_default().title;
    page(Manual { text: render::page(&markdown), ..Manual::new(&path, title) })
}

#[derive(Deserialize)]
struct Search {
    #[serde(default)]
    q: String,
}

/// Lists the sections that have all of the words. Those with the words in their title come first.
fn find(words: &str) -> Vec<(String, String, Section)> {
    let words = Vec::from_iter(words.split_whitespace().take(MAX_WORDS).map(str::to_lowercase));
    let count_in = |text: String| words.iter().filter(|word| text.contains(*word)).count();
    let mut found = Vec::new();
    for path in Files::iter().filter(|path| path != CONTENTS) {
        let sections = render::sections(&source(&path).unwrap_or_default());
        let title = sections.first().map(|first| first.title.clone()).unwrap_or_default();
        let matches = |it: &Section| count_in(format!("{} {}", it.title, it.text).to_lowercase()) == words.len();
        found.extend(sections.into_iter().filter(matches).map(|section| (path.to_string(), title.clone(), section)));
    }
    found.sort_by_cached_key(|(path, title, section)| {
        let in_titles = count_in(section.title.to_lowercase()) + count_in(title.to_lowercase());
        (path.starts_with("reference/api/"), std::cmp::Reverse(in_titles))
    });
    found.truncate(MAX_RESULTS);
    found
}

async fn search(Query(Search { q }): Query<Search>) -> Result {
    if q.trim().is_empty() {
        return redirect(&format!("/docs/{FIRST_PAGE}"));
    }
    page(Manual { found: find(&q), words: q, ..Manual::new("", "Search the manual".into()) })
}
