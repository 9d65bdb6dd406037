//! Collects the licences of the crates that a program is built from, and of the C libraries inside them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;
use walkdir::WalkDir;

use crate::dependencies::{linked, text};

const LICENCE_FILE_PREFIXES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

/// Renders the notices for `program` from the output of `cargo metadata`. A licence text that several crates share
/// appears once.
pub fn render(metadata: &Value, program: &str) -> Result<String> {
    let (mut list, mut texts) = (String::new(), BTreeMap::<String, BTreeSet<String>>::new());
    for package in linked(metadata, program)? {
        let name = format!("{} {}", text(&package["name"]), text(&package["version"]));
        list += &format!("{name}: {} {}\n", text(&package["license"]), text(&package["repository"]));
        for file in WalkDir::new(Path::new(text(&package["manifest_path"])).with_file_name("")).max_depth(4) {
            let file = file?;
            let upper = file.file_name().to_string_lossy().to_uppercase();
            if file.file_type().is_file()
                && !upper.ends_with(".RS")
                && LICENCE_FILE_PREFIXES.iter().any(|it| upper.starts_with(it))
            {
                let licence = String::from_utf8_lossy(&fs::read(file.path())?).trim().to_owned();
                texts.entry(licence).or_default().insert(name.clone());
            }
        }
    }
    let texts =
        texts.into_iter().map(|(text, names)| format!("\n==== {}\n\n{text}\n", Vec::from_iter(names).join(", ")));
    Ok(format!(
        "{program} is built from these crates. Their licence files follow.\n\n{list}{}",
        String::from_iter(texts)
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn linked_crates_are_listed_and_each_licence_text_appears_once() {
        let scratch = tempfile::tempdir().unwrap();
        let package = |name: &str, file: &str, text: &str| {
            let folder = scratch.path().join(name);
            fs::create_dir_all(folder.join("vendored")).unwrap();
            fs::write(folder.join(file), text).unwrap();
            let source = (name != "app").then_some("registry");
            json!({"id": name, "name": name, "version": "1", "license": "MIT", "repository": "r", "source": source,
                   "manifest_path": folder.join("Cargo.toml")})
        };
        let edge = |to: &str, kind: Option<&str>| json!({"pkg": to, "dep_kinds": [{"kind": kind}]});
        let metadata = json!({
            "packages": [
                package("app", "LICENSE", "Ours"), package("near", "license-mit", "Shared"),
                package("far", "vendored/COPYING", "Shared\n"), package("tester", "LICENSE", "Unused"),
            ],
            "resolve": {"nodes": [
                {"id": "app", "deps": [edge("near", None), edge("tester", Some("dev"))]},
                {"id": "near", "deps": [edge("far", None)]}, {"id": "far"}, {"id": "tester"},
            ]},
        });
        let notices = render(&metadata, "app").unwrap();
        assert_eq!(
            notices.split_once("\n\n").unwrap().1,
            "near 1: MIT r\nfar 1: MIT r\n\n==== far 1, near 1\n\nShared\n"
        );
    }
}
