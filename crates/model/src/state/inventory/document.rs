//! Writes an inventory as the JSON that Ansible expects from a script, and reads one from a state file.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Inventory, Options, Origin, Reading, Types, Variables};
use crate::code::hcl;
use crate::state::{BACKEND_CONFIGURATION, Summary, contents};

/// Wraps a string that looks like a template. Ansible would otherwise evaluate it, which can run commands.
fn escape_template(text: &str) -> Value {
    let is_template = ["{{", "{%", "{#", "#jinja2:"].iter().any(|mark| text.contains(mark));
    if is_template { json!({"__ansible_unsafe": text}) } else { text.into() }
}

fn escape_all(variables: &Variables) -> Value {
    variables.iter().map(|(key, value)| (key, escape_template(value))).collect()
}

impl Inventory {
    pub fn document(&self) -> Value {
        let mut members: BTreeMap<&str, Vec<&String>> =
            self.groups.keys().map(|name| (name.as_str(), Vec::new())).collect();
        let mut variables = json!({});
        for (name, host) in &self.hosts {
            host.groups.iter().for_each(|group| members.entry(group).or_default().push(name));
            // Ansible drops a host that no group lists.
            if host.groups.is_empty() {
                members.entry("ungrouped").or_default().push(name);
            }
            variables[name] = escape_all(&host.variables);
            if !host.tags.is_empty() {
                variables[name]["furrow_tags"] = escape_all(&host.tags);
            }
        }
        // Every group gets `hosts`, because Ansible would read an empty group without it as a host.
        let mut document: Value = members.into_iter().map(|(name, hosts)| (name, json!({"hosts": hosts}))).collect();
        for (name, group) in &self.groups {
            (document[name]["children"], document[name]["vars"]) =
                (json!(group.children), escape_all(&group.variables));
        }
        document["_meta"] = json!({"hostvars": variables, "notes": self.notes});
        document
    }

    /// Reads the inventory of a state file. The error completes the sentence "It is not a state:".
    pub fn of_file(bytes: &[u8], types: &Types, options: Options) -> Result<Self, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let is_settings =
            || str::from_utf8(bytes).is_ok_and(|text| hcl::with_body(text, |it| !it.is_empty()) == Ok(true));
        match Summary::read(bytes) {
            Err(error) if error.is_syntax() && is_settings() => {
                return Err(BACKEND_CONFIGURATION.replace(", such as .terraform/terraform.tfstate", " or other HCL"));
            }
            Err(error) => return Err(error.to_string()),
            Ok(summary) if summary.is_encrypted() => {
                return Err("OpenTofu has encrypted it. `tofu state pull` prints it in the clear".into());
            }
            Ok(_) => {}
        }
        let mut reading = Reading::default();
        contents::read(bytes, |resource, it| reading.add(types, (resource, it), resource.address(it), &|_| false))
            .map_err(|error| format!("it has a resource of an unknown form at line {}", error.line()))?;
        Ok(Self::of(vec![(Origin::default(), reading)], options))
    }
}
