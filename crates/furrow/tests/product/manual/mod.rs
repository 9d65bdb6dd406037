//! The manual: its reference is what the code says, its tutorials work, and it builds as a site.
//!
//! `cargo manual` rewrites the generated pages and the tutorials' pictures.

mod api;
mod commands;
mod reader;
mod reference;
mod tutorials;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

fn file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(path)
}

fn is_rewriting() -> bool {
    std::env::var_os("FURROW_WRITE_MANUAL").is_some()
}

/// Compares the generated part of a page with `wanted`. That part follows a marker, and what is above it is written by
/// hand.
fn assert_generated(path: &str, wanted: &str) {
    const MARKER: &str = "<!-- The rest of this page is generated from the code by `cargo manual`. -->\n";
    let page = fs::read_to_string(file(path)).unwrap_or_else(|error| panic!("{path}: {error}"));
    let (by_hand, _) = page.split_once(MARKER).unwrap_or_else(|| panic!("{path} lacks the line {MARKER}"));
    let wanted = format!("{by_hand}{MARKER}\n{}\n", wanted.trim());
    if page != wanted {
        assert!(is_rewriting(), "docs/{path} is out of date. Run `cargo manual`, and read the difference.");
        fs::write(file(path), wanted).unwrap();
    }
}

/// Renders a table, or nothing if it has no rows.
fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| {
        format!("| {} |\n", cells.map(|cell| cell.replace('\n', " ").replace('|', "\\|")).join(" | "))
    };
    match String::from_iter(rows.into_iter().map(line)) {
        rows if rows.is_empty() => rows,
        rows => format!("{}{}|\n{rows}\n", line(heading.map(str::to_owned)), "|---".repeat(N)),
    }
}

#[tokio::test]
async fn the_manual_builds_as_a_site_with_a_search() {
    let home = scratch();
    let mut mdbook = deployment_tool("mdbook", home.path()).await;
    mdbook.args(["build", "--dest-dir"]).arg(home.path().join("site"));
    assert_lacks(&Ran::of(mdbook, "").await.exits(0, "").text, "WARN");
    let site = Vec::from_iter(home.path().join("site").read_dir().unwrap().map(|it| it.unwrap().path()));
    let index = site.iter().find(|it| it.to_string_lossy().contains("searchindex")).unwrap();
    assert_has(&fs::read_to_string(index).unwrap(), "how-to/variables.html#variable-sets");
}

#[tokio::test]
async fn a_page_links_to_its_part_of_the_manual_which_anyone_can_read_and_search() {
    let server = TestApp::start().await;
    let page = server.admin_session().await.page(&format!("/app/{ORG}/variable-sets")).await.text;
    assert_has(&page, r#"href="/docs/how-to/variables.md#variable-sets">Help<"#);
    let read = async |path: &str| Reply::to(server.anonymous("GET", path)).await;
    assert_has(&read("/docs/how-to/variables.md").await.text, r#"<h2 id="variable-sets">"#);
    assert_has(&read("/docs?q=priority+sets").await.text, "/docs/how-to/variables.md#");
    assert_lacks(&read("/docs?q=%3Cscript%3E").await.text, "<script>");
    for absent in ["/docs/absent.md", "/docs/..%2FCargo.toml", "/docs/..%2FREADME.md"] {
        assert_eq!(read(absent).await.status, 404, "{absent}");
    }
}
