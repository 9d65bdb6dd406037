//! Remembers how a client has spelled a workspace's attributes, since it expects to read back what it has written.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The attributes that are stored in a normal form, such as `envs/dev` for `/envs/dev/`.
pub const NORMALIZED: [&str; 5] = [
    "terraform-version",
    "working-directory",
    "trigger-patterns",
    "trigger-prefixes",
    "auto-destroy-activity-duration",
];
/// The attributes that Furrow keeps only for HCP Terraform's clients.
pub const ONLY_KEPT: [&str; 4] = ["source", "source-name", "source-url", "structured-run-output-enabled"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Spelling {
    /// The value that was stored for it. The spelling holds only until that changes.
    stored: Value,
    written: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AsWritten(BTreeMap<String, Spelling>);

impl AsWritten {
    /// Takes note of a request's attributes. `stored` has the workspace's values after the request.
    pub fn updated(mut self, written: Map<String, Value>, stored: &Value) -> Self {
        for (name, written) in written {
            self.0.insert(name.clone(), Spelling { stored: stored[&name].clone(), written });
        }
        self.0.retain(|name, it| it.stored == stored[name] && it.written != it.stored);
        self
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).map(|it| &it.written)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name)?.as_str().map(str::to_owned)
    }
}
