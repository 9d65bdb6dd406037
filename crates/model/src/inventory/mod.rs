//! An Ansible inventory from states.
//!
//! Invariant: only chosen attributes are copied, none that is sensitive, and nothing that Ansible would evaluate.
//! Unless the reader trusts the state, nothing in the inventory can run a command on the machine that runs Ansible.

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

/// The workspace that a state belongs to. All is empty for a file.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub workspace: String,
    pub project: String,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    /// Those of its `ansible_host`, and what Furrow knows of its machine.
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
    /// What was left out or changed, and why it is empty if it is.
    pub notes: Vec<String>,
}

crate::text_enum! {
    /// Which of a machine's addresses Ansible connects to. The other kind stands in.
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
    /// Keeps local hosts and all of Ansible's own variables, with which a state's writer can run commands on the reader's machine.
    pub trust_state: bool,
}

/// Ansible evaluates host names, which cannot be marked as text, and hands them to `ssh`.
fn host_name(text: &str) -> String {
    let is_safe = |(at, c): (usize, char)| c.is_ascii_alphanumeric() || "._:".contains(c) || c == '-' && at > 0;
    text.trim().char_indices().map(|it| if is_safe(it) { it.1 } else { '_' }).collect()
}

/// A name that the code gave is kept as far as is safe, since playbooks use it.
fn group_name(text: &str) -> String {
    match text.trim().replace(|c: char| !c.is_alphanumeric() && !".-".contains(c), "_") {
        name if name == "_meta" => "meta".into(),
        name => name,
    }
}

/// For the groups that Furrow makes, in the letters of which Ansible does not warn.
fn derived_group(words: &[&str]) -> String {
    let words = Vec::from_iter(words.iter().map(|word| word.trim()).filter(|word| !word.is_empty()));
    words.join("_").replace(|c: char| !c.is_alphanumeric(), "_")
}
