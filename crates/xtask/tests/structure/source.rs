//! Reads the workspace's manifests and Rust files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use proc_macro2::{TokenStream, TokenTree};
use serde_json::Value;

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub struct Crate {
    /// The package's name without `furrow-`.
    pub name: String,
    pub src: PathBuf,
    /// Its dependencies in this workspace, including those of its tests, named like `name`.
    pub uses: Vec<String>,
}

pub fn crates() -> Vec<Crate> {
    let mut command = Command::new(env!("CARGO"));
    let output = command.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(root()).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let name = |package: &Value| package["name"].as_str().unwrap().trim_start_matches("furrow-").to_owned();
    let read = |package: &Value| Crate {
        name: name(package),
        src: Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src"),
        uses: package["dependencies"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["path"].is_string())
            .map(name)
            .collect(),
    };
    metadata["packages"].as_array().unwrap().iter().map(read).collect()
}

pub struct File {
    /// From the crate's `src` folder.
    pub path: PathBuf,
    pub tokens: Vec<TokenTree>,
}

impl Crate {
    /// Leaves out tests and their helpers, which may use any module and fill any table.
    pub fn files(&self) -> Vec<File> {
        let mut files = Vec::new();
        for entry in walkdir::WalkDir::new(&self.src) {
            let path = entry.unwrap().into_path();
            let relative = path.strip_prefix(&self.src).unwrap().to_owned();
            let is_test = relative.with_extension("").iter().any(|part| part == "tests" || part == "testing");
            if path.extension().is_some_and(|it| it == "rs") && !is_test {
                let text = fs::read_to_string(&path).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
                files.push(File { path: relative, tokens: code.parse::<TokenStream>().unwrap().into_iter().collect() });
            }
        }
        files
    }
}

/// Calls `visit` with `tokens`, and with the contents of every pair of brackets in them.
pub fn walk(tokens: &[TokenTree], visit: &mut impl FnMut(&[TokenTree])) {
    visit(tokens);
    for token in tokens {
        if let TokenTree::Group(group) = token {
            walk(&Vec::from_iter(group.stream()), visit);
        }
    }
}
