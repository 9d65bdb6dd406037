//! Builds an Ansible inventory from states.
//!
//! Invariant: only chosen attributes are copied. None of them is sensitive, and Ansible evaluates none of them. Unless
//! the reader trusts the state, nothing in the inventory can run a command on the machine that runs Ansible.

mod document;
mod hosts;
mod machines;
mod reading;
mod safety;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use machines::{Mapping, Types};
pub use reading::Reading;

pub type Variables = BTreeMap<String, String>;

/// The workspace that a state belongs to. All fields are empty for a state file.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub workspace: String,
    pub project: String,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    /// The variables of the host's `ansible_host` resource, and the facts that Furrow knows about its machine.
    pub variables: Variables,
    pub tags: BTreeMap<String, String>,
    pub groups: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub children: BTreeSet<String>,
    pub variables: Variables,
}

#[derive(Debug, Default)]
pub struct Inventory {
    pub hosts: BTreeMap<String, Host>,
    pub groups: BTreeMap<String, Group>,
    /// Notes on what was left out or changed, and on why the inventory is empty if it is.
    pub notes: Vec<String>,
}

crate::text_enum! {
    /// The kind of address that Ansible connects to. A machine that has none of this kind is reached by the other.
    #[derive(Default)]
    pub enum Network {
        #[default]
        Public = "public",
        Private = "private",
    }
}

/// What the reader of an inventory has asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub network: Network,
    /// Whether to keep local hosts and all of Ansible's own variables. With those, whoever writes the state can run
    /// commands on the reader's machine.
    pub trust_state: bool,
}

/// Replaces the unsafe characters in a host name. Ansible evaluates host names as templates and passes them to `ssh`,
/// and a name cannot be marked as plain text.
fn host_name(text: &str) -> String {
    let is_safe = |(at, c): (usize, char)| c.is_ascii_alphanumeric() || "._:".contains(c) || c == '-' && at > 0;
    text.trim().char_indices().map(|it| if is_safe(it) { it.1 } else { '_' }).collect()
}

/// Replaces the unsafe characters in a group name from the code. As much as possible is kept, because playbooks use the
/// name.
fn group_name(text: &str) -> String {
    match text.trim().replace(|c: char| !c.is_alphanumeric() && !".-".contains(c), "_") {
        name if name == "_meta" => "meta".into(),
        name => name,
    }
}

/// The name of a group that Furrow creates. It has only characters that Ansible does not warn about.
fn derived_group(words: &[&str]) -> String {
    let words = Vec::from_iter(words.iter().map(|word| word.trim()).filter(|word| !word.is_empty()));
    words.join("_").replace(|c: char| !c.is_alphanumeric(), "_")
}
