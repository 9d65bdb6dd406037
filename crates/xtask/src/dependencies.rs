//! Reads from the output of `cargo metadata` which crates a program is built from.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::Value;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the packages from outside the workspace that are linked into `program`.
pub fn linked<'a>(metadata: &'a Value, program: &str) -> Result<Vec<&'a Value>> {
    let packages = || items(&metadata["packages"]);
    let first = packages().find(|it| it["name"] == program).with_context(|| format!("cargo knows no {program}"))?;
    let (mut used, mut open) = (BTreeSet::new(), vec![text(&first["id"])]);
    while let Some(id) = open.pop() {
        let node = items(&metadata["resolve"]["nodes"]).filter(|node| node["id"] == id && used.insert(id));
        let edges = node.flat_map(|node| items(&node["deps"]));
        // Follow only normal dependencies. Dev and build dependencies have a `kind`, and are not linked.
        let linked = edges.filter(|edge| items(&edge["dep_kinds"]).any(|it| it["kind"].is_null()));
        open.extend(linked.map(|edge| text(&edge["pkg"])));
    }
    Ok(packages().filter(|it| used.contains(text(&it["id"])) && !it["source"].is_null()).collect())
}
