//! Removes whatever would let a state's writer run commands on the machine that runs Ansible.
//!
//! Any connection, become or shell plugin can define more `ansible_*` variables, so only those that are known to be
//! harmless pass, and only with a value of the expected form.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use super::{Inventory, Variables, host_name};

const MAX_PLACES_NAMED: usize = 5;
const TRUST_HINT: &str = "If you trust whoever can write the state, ask for it with --trust-state, \
                       FURROW_INVENTORY_TRUST_STATE=true or the parameter trust-state=true.";

/// Ansible's own variables that have no `ansible_` prefix. Playbooks build local paths and commands from them.
const RESERVED: &[&str] = &[
    "group_names",
    "groups",
    "hostvars",
    "inventory_dir",
    "inventory_file",
    "inventory_hostname",
    "inventory_hostname_short",
    "lookup",
    "omit",
    "play_hosts",
    "playbook_dir",
    "q",
    "query",
    "role_name",
    "role_names",
    "role_path",
    "vars",
];

/// Whether the value has only letters, digits and `signs`, and cannot be mistaken for a command's option.
fn is_word(value: &str, signs: &str) -> bool {
    !value.is_empty() && !value.starts_with('-') && value.chars().all(|c| c.is_alphanumeric() || signs.contains(c))
}

/// The first octet of an IPv4 address, parsed as the C library does. That also accepts `127.1`, `0177.0.0.1` and
/// `2130706433`.
fn first_octet(name: &str) -> Option<u32> {
    let number = |part: &str| match part.strip_prefix("0x") {
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => u32::from_str_radix(part, if part.starts_with('0') { 8 } else { 10 }).ok(),
    };
    match name.split('.').map(number).collect::<Option<Vec<_>>>()?[..] {
        [whole] => Some(whole >> 24),
        [first, ..] => Some(first),
        [] => None,
    }
}

/// Whether a name or an address means the machine that runs Ansible.
fn is_local(name: &str) -> bool {
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    if let Ok(address) = name.parse::<Ipv6Addr>() {
        return match address.to_canonical() {
            IpAddr::V4(mapped) => matches!(mapped.octets()[0], 0 | 127),
            address => address.is_loopback() || address.is_unspecified(),
        };
    }
    let usual = ["localhost", "localhost4", "localhost6", "ip6-localhost", "ip6-loopback"];
    let is_usual = match name.split_once('.') {
        Some((first, rest)) => usual.contains(&first) && rest.starts_with("localdomain"),
        None => usual.contains(&name.as_str()),
    };
    is_usual || name.ends_with(".localhost") || matches!(first_octet(&name), Some(0 | 127))
}

fn is_safe(name: &str, value: &str) -> bool {
    let Some(setting) = name.trim_start_matches('_').strip_prefix("ansible_") else {
        // The ssh plugin also reads its address from a variable named `delegated_vars['ansible_host']`.
        return !name.contains('[') && !RESERVED.contains(&name);
    };
    let is_one_of = |words: &[&str]| words.contains(&value.strip_prefix("ansible.builtin.").unwrap_or(value));
    match setting {
        "host" | "ssh_host" => !value.is_empty() && host_name(value) == value && !is_local(value),
        "port" | "ssh_port" | "timeout" | "ssh_timeout" | "group_priority" => value.parse::<u16>().is_ok(),
        // On Windows, a user's name can have the form `DOMAIN\name`.
        "user" | "ssh_user" | "become_user" => value.splitn(2, '\\').all(|part| is_word(part, "._@-")),
        "private_key_file" | "ssh_private_key_file" => is_word(value, "._@-/~+"),
        "connection" => is_one_of(&["ssh", "winrm", "psrp"]),
        "become" => ["true", "false", "yes", "no", "1", "0"].contains(&value.to_ascii_lowercase().as_str()),
        "become_method" => is_one_of(&["sudo", "su", "doas", "runas"]),
        "shell_type" => is_one_of(&["sh", "csh", "fish", "cmd", "powershell"]),
        _ => false,
    }
}

fn abbreviate(places: &[String]) -> String {
    let named = places[..places.len().min(MAX_PLACES_NAMED)].join(", ");
    match places.len().saturating_sub(MAX_PLACES_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

impl Inventory {
    /// Removes local hosts and the variables that are not known to be safe, and names them in the notes.
    pub(super) fn remove_unsafe(&mut self) {
        let mut local = Vec::from_iter(
            self.hosts.extract_if(.., |name, _| is_local(name)).map(|(name, _)| format!("the host {name}")),
        );
        // A group of one of these names would receive the plays that are written for Ansible's own machine.
        for name in ["localhost", "127.0.0.1"] {
            let mut was_there = self.groups.remove(name).is_some();
            self.hosts.values_mut().for_each(|host| was_there |= host.groups.remove(name));
            self.groups.values_mut().for_each(|group| was_there |= group.children.remove(name));
            local.extend(was_there.then(|| format!("the group {name}")));
        }
        if !local.is_empty() {
            self.notes.push(format!(
                "Left out, since it names the machine that runs Ansible: {}. {TRUST_HINT}",
                abbreviate(&local)
            ));
        }

        let mut removed = BTreeMap::<String, Vec<String>>::new();
        let mut filter_variables = |kind: &str, place: &str, variables: &mut Variables| {
            for (name, _) in variables.extract_if(.., |name, value| !is_safe(name, value)) {
                removed.entry(host_name(&name)).or_default().push(format!("the {kind} {place}"));
            }
        };
        self.hosts.iter_mut().for_each(|(name, host)| filter_variables("host", name, &mut host.variables));
        self.groups.iter_mut().for_each(|(name, group)| filter_variables("group", name, &mut group.variables));
        if !removed.is_empty() {
            let all = Vec::from_iter(removed.iter().map(|(name, places)| format!("{name} of {}", abbreviate(places))));
            self.notes.push(format!(
                "Left out, since it could run commands on the machine that runs Ansible: {}. {TRUST_HINT}",
                all.join("; ")
            ));
        }
    }
}
