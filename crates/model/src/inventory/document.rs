//! An inventory as Ansible takes it from a script, and from a state file.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Inventory, Options, Origin, Reading, Types, Variables};
use crate::state::{BACKEND_CONFIGURATION, Summary};
use crate::{contents, hcl};

/// Ansible evaluates each string as a template, which can run commands, unless it comes in this wrapper.
fn text(text: &str) -> Value {
    let is_template = ["{{", "{%", "{#", "#jinja2:"].iter().any(|mark| text.contains(mark));
    if is_template { json!({"__ansible_unsafe": text}) } else { text.into() }
}

fn texts(variables: &Variables) -> Value {
    variables.iter().map(|(key, value)| (key, text(value))).collect()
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
            variables[name] = texts(&host.variables);
            if !host.tags.is_empty() {
                variables[name]["furrow_tags"] = texts(&host.tags);
            }
        }
        // Without `hosts`, an empty group would be read as a host.
        let mut document: Value = members.into_iter().map(|(name, hosts)| (name, json!({"hosts": hosts}))).collect();
        for (name, group) in &self.groups {
            (document[name]["children"], document[name]["vars"]) = (json!(group.children), texts(&group.variables));
        }
        document["_meta"] = json!({"hostvars": variables, "notes": self.notes});
        document
    }

    /// The error completes "It is not a state:".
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
