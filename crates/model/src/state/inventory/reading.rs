//! Reads the hosts, groups and machines of one state.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use super::machines::{ATTACHMENTS, HANDLES, Mapping, Types, values_at};
use super::{Group, Variables, group_name, host_name};
use crate::diff::Value;
use crate::state::contents::{Instance, Resource};

/// A host that an `ansible_host` resource declares.
pub(super) struct DeclaredHost {
    pub name: String,
    pub groups: BTreeSet<String>,
    pub variables: Variables,
}

#[derive(Clone, Default)]
pub(super) struct Addresses {
    pub public: Vec<String>,
    pub private: Vec<String>,
}

pub(super) struct Machine {
    pub kind: String,
    /// The address of the resource instance.
    pub address: String,
    /// The instance's `count` or `for_each` key.
    pub key: Option<String>,
    pub name: String,
    pub addresses: Addresses,
    pub tags: BTreeMap<String, String>,
    handles: Vec<String>,
}

/// An attachment's addresses, and the handles of the further attachments that it refers to.
type Attached = (Addresses, Vec<String>);

#[derive(Default)]
pub struct Reading {
    pub(super) hosts: Vec<DeclaredHost>,
    pub(super) groups: Vec<(String, Group)>,
    pub(super) machines: Vec<Machine>,
    /// The attachments, by the machine's type and a handle.
    attachments: HashMap<(String, String), Vec<Attached>>,
    pub(super) other_types: BTreeSet<String>,
    pub(super) notes: Vec<String>,
}

/// One instance's attributes, and the paths that were asked for but are sensitive.
struct Fields {
    attributes: Value,
    hidden: BTreeSet<String>,
}

impl Fields {
    fn texts(&mut self, paths: &[impl AsRef<str>]) -> Vec<String> {
        let mut texts = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            for value in values_at(&self.attributes, path) {
                match value {
                    Value::Text(text) | Value::Literal(text) if !text.trim().is_empty() => {
                        texts.push(text.trim().to_owned())
                    }
                    Value::Secret(_) => _ = self.hidden.insert(path.to_owned()),
                    _ => {}
                }
            }
        }
        texts
    }

    /// The entries of the maps and the words of the strings at `paths`. A word has an empty value, unless it has the
    /// form `key=value` or `key:value`.
    fn pairs(&mut self, paths: &[impl AsRef<str>]) -> BTreeMap<String, String> {
        let mut pairs = BTreeMap::new();
        for word in self.texts(paths).iter().flat_map(|text| text.split([',', ';'])) {
            let (key, value) = word.split_once(['=', ':']).unwrap_or((word, ""));
            pairs.insert(key.trim().to_owned(), value.trim().to_owned());
        }
        for path in paths.iter().map(AsRef::as_ref) {
            let maps = values_at(&self.attributes, path).into_iter();
            for (key, value) in maps.filter_map(|it| if let Value::Map(map) = it { Some(map) } else { None }).flatten()
            {
                match value {
                    Value::Text(text) | Value::Literal(text) => _ = pairs.insert(key.clone(), text.clone()),
                    Value::Secret(_) => _ = self.hidden.insert(format!("{path}.{key}")),
                    _ => {}
                }
            }
        }
        // Ansible reads a map with a key that begins with `__ansible` as an instruction.
        pairs.retain(|key, _| !key.is_empty() && !key.starts_with("__ansible"));
        pairs
    }

    fn handles(&self, paths: &[&str]) -> Vec<String> {
        let values = paths.iter().flat_map(|path| values_at(&self.attributes, path));
        let text = |value: &Value| {
            if let Value::Text(it) | Value::Literal(it) = value { Some(it.to_lowercase()) } else { None }
        };
        values.filter_map(text).filter(|text| !text.is_empty()).collect()
    }

    fn addresses(&mut self, public: &[impl AsRef<str>], private: &[impl AsRef<str>]) -> Addresses {
        let (mut addresses, private) = (Addresses::default(), self.texts(private));
        let all =
            private.into_iter().map(|text| (text, true)).chain(self.texts(public).into_iter().map(|it| (it, false)));
        for (text, is_private) in all {
            let text = text.split('/').next().unwrap_or_default().to_owned();
            let is_private = match text.parse() {
                Ok(IpAddr::V4(ip)) if ip.is_loopback() || ip.is_link_local() || ip.is_unspecified() => continue,
                Ok(IpAddr::V6(ip)) if ip.is_loopback() || ip.is_unicast_link_local() || ip.is_unspecified() => continue,
                Err(_) if text.is_empty() || host_name(&text) != text => continue,
                Ok(IpAddr::V4(ip)) => is_private || ip.is_private(),
                _ => is_private,
            };
            if is_private { &mut addresses.private } else { &mut addresses.public }.push(text);
        }
        addresses
    }
}

impl Reading {
    /// Adds one resource instance. `address` is its address in a form that may be shown. `has_secret` detects texts
    /// that are secret although they are not marked.
    pub fn add(
        &mut self,
        types: &Types,
        (resource, instance): (&Resource, &Instance),
        address: String,
        has_secret: &dyn Fn(&str) -> bool,
    ) {
        let kind = resource.kind.as_str();
        let attachment = ATTACHMENTS.iter().find(|it| it.kind == kind);
        let mapping = types.get(kind).filter(|_| resource.is_managed());
        let is_declared = matches!(kind, "ansible_host" | "ansible_group") && resource.is_managed();
        if mapping.is_none() && !is_declared && resource.is_managed() {
            self.other_types.insert(kind.to_owned());
        }
        if instance.deposed.is_some() || attachment.is_none() && mapping.is_none() && !is_declared {
            return;
        }
        let mut fields = Fields { attributes: resource.attributes(instance, has_secret), hidden: BTreeSet::new() };
        if let Some(mapping) = mapping {
            if types.0.contains_key(kind) {
                self.note_misspelt(kind, mapping, &fields.attributes);
            }
            let key = instance.index_key.as_ref().map(|key| key.as_str().map_or(key.to_string(), str::to_owned));
            self.add_machine(resource, &address, key.filter(|key| !has_secret(key)), mapping, &mut fields);
        } else if let Some(it) = attachment {
            let found = (fields.addresses(&[it.public], &[it.private]), fields.handles(&[it.next]));
            for key in fields.handles(&[it.key]) {
                self.attachments.entry((it.machine.to_owned(), key)).or_default().push(found.clone());
            }
        } else if let Some(name) = fields.texts(&["name"]).pop() {
            let groups = fields.texts(&["groups", "children"]).iter().map(|name| group_name(name)).collect();
            let variables = fields.pairs(&["variables"]);
            let safe = if kind == "ansible_host" { host_name(&name) } else { group_name(&name) };
            self.notes.extend((safe != name).then(|| format!("{address} is named {safe}, in letters that are safe.")));
            match kind {
                "ansible_host" => self.hosts.push(DeclaredHost { name: safe, groups, variables }),
                _ => self.groups.push((safe, Group { children: groups, variables })),
            }
        }
        if !fields.hidden.is_empty() {
            let hidden = Vec::from_iter(fields.hidden).join(", ");
            self.notes.push(format!("Left out of {address} as sensitive: {hidden}."));
        }
    }

    fn note_misspelt(&mut self, kind: &str, mapping: &Mapping, attributes: &Value) {
        let Value::Map(attributes) = attributes else { return };
        let is_there =
            |path: &String| path.split(['.', '[']).next().is_some_and(|first| attributes.contains_key(first));
        for paths in [&mapping.name, &mapping.public, &mapping.private, &mapping.tags] {
            if !paths.is_empty() && !paths.iter().any(is_there) {
                let note = format!(
                    "The machine type {kind} reads {}, but its resources have no such attribute.",
                    paths.join(", ")
                );
                self.notes.extend((!self.notes.contains(&note)).then_some(note));
            }
        }
    }

    fn add_machine(
        &mut self,
        resource: &Resource,
        address: &str,
        key: Option<String>,
        mapping: &Mapping,
        fields: &mut Fields,
    ) {
        // Ansible refuses a host without a name.
        let label = if resource.name.trim().is_empty() { &resource.kind } else { &resource.name };
        self.machines.push(Machine {
            kind: resource.kind.clone(),
            address: address.to_owned(),
            key,
            name: fields.texts(&mapping.name).into_iter().next().unwrap_or_else(|| label.clone()),
            addresses: fields.addresses(&mapping.public, &mapping.private),
            tags: fields.pairs(&mapping.tags),
            handles: fields.handles(&HANDLES),
        });
    }

    /// Gives each machine the addresses that other resources hold for it.
    pub(super) fn attach(&mut self) {
        for machine in &mut self.machines {
            let (mut stack, mut seen, mut more) = (machine.handles.clone(), BTreeSet::new(), Addresses::default());
            stack.reverse();
            while let Some(handle) = stack.pop() {
                let found =
                    self.attachments.get(&(machine.kind.clone(), handle.clone())).filter(|_| seen.insert(handle));
                for (addresses, next) in found.into_iter().flatten() {
                    more.public.extend_from_slice(&addresses.public);
                    more.private.extend_from_slice(&addresses.private);
                    stack.extend_from_slice(next);
                }
            }
            // Attached public addresses come first, because attaching one makes the machine's own out of date.
            machine.addresses.public.splice(..0, more.public);
            machine.addresses.private.extend(more.private);
        }
    }
}
