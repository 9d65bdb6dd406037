//! Which resources are machines, and where each type keeps its name, addresses and tags.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Deserializer, Serialize};

use crate::diff::Value;

const MAX_TYPES: usize = 200;
const MAX_PATHS: usize = 10;

/// Where a resource type keeps a machine's facts. Each field lists paths into the attributes, best first. See
/// [`values_at`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mapping {
    #[serde(deserialize_with = "paths")]
    pub name: Vec<String>,
    #[serde(deserialize_with = "paths")]
    pub public: Vec<String>,
    #[serde(deserialize_with = "paths")]
    pub private: Vec<String>,
    #[serde(deserialize_with = "paths")]
    pub tags: Vec<String>,
}

fn paths<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a path, or a list of paths")]
    enum Given {
        One(Option<String>),
        Many(Vec<String>),
    }
    Ok(match Given::deserialize(input)? {
        Given::One(text) => split(&text.unwrap_or_default()),
        Given::Many(texts) => split(&texts.join(" ")),
    })
}

fn split(text: &str) -> Vec<String> {
    text.split(|c: char| c == ',' || c.is_whitespace()).filter(|path| !path.is_empty()).map(str::to_owned).collect()
}

impl Mapping {
    /// Builds a mapping from four lists of paths that are separated by commas or spaces.
    pub fn of([name, public, private, tags]: [&str; 4]) -> Self {
        Self { name: split(name), public: split(public), private: split(private), tags: split(tags) }
    }
}

/// The built-in mappings. They are keyed by resource type alone, because a provider's registry depends on which engine
/// last wrote the state.
const BUILT_IN: [(&str, [&str; 4]); 17] = [
    ("aws_instance", ["tags.Name id", "public_ip public_dns", "private_ip", "tags tags_all"]),
    ("azurerm_linux_virtual_machine", ["name", "public_ip_address", "private_ip_address", "tags"]),
    ("azurerm_virtual_machine", ["name", "", "", "tags"]),
    ("azurerm_windows_virtual_machine", ["name", "public_ip_address", "private_ip_address", "tags"]),
    ("digitalocean_droplet", ["name", "ipv4_address ipv6_address", "ipv4_address_private", "tags"]),
    ("foreman_host", ["fqdn name", "", "interfaces_attributes[primary].ip", "parameters"]),
    (
        "google_compute_instance",
        ["name", "network_interface.access_config.nat_ip", "network_interface.network_ip", "labels tags"],
    ),
    ("hcloud_server", ["name", "ipv4_address ipv6_address", "network.ip", "labels"]),
    ("libvirt_domain", ["name", "", "network_interface.addresses", ""]),
    ("linode_instance", ["label", "ip_address ipv4", "private_ip_address", "tags"]),
    ("oci_core_instance", ["display_name", "public_ip", "private_ip", "freeform_tags defined_tags"]),
    ("openstack_compute_instance_v2", ["name", "access_ip_v4", "network.fixed_ip_v4", "metadata tags"]),
    ("proxmox_virtual_environment_vm", ["name", "", "ipv4_addresses", "tags"]),
    ("proxmox_vm_qemu", ["name", "", "default_ipv4_address ssh_host", "tags"]),
    ("scaleway_instance_server", ["name", "public_ips.address public_ip", "private_ips.address private_ip", "tags"]),
    ("vsphere_virtual_machine", ["name", "", "default_ip_address guest_ip_addresses", "tags"]),
    ("vultr_instance", ["label hostname", "main_ip", "internal_ip", "tags"]),
];

/// A type of resource that holds addresses of a machine.
pub(super) struct Attachment {
    pub kind: &'static str,
    pub machine: &'static str,
    /// The attribute that links the resource to its machine. Its value is one of the machine's [`HANDLES`], or the
    /// `next` of another attachment of that machine.
    pub key: &'static str,
    pub public: &'static str,
    pub private: &'static str,
    /// The attribute that refers to a further attachment.
    pub next: &'static str,
}

/// The attributes by which an attachment can refer to a machine.
pub(super) const HANDLES: [&str; 4] = ["id", "uuid", "name", "network_interface_ids"];

pub(super) const ATTACHMENTS: [Attachment; 6] = {
    const fn of([kind, machine, key, public, private, next]: [&'static str; 6]) -> Attachment {
        Attachment { kind, machine, key, public, private, next }
    }
    [
        of(["aws_eip", "aws_instance", "instance", "public_ip", "", ""]),
        of([
            "azurerm_network_interface",
            "azurerm_virtual_machine",
            "id",
            "",
            "private_ip_address",
            "ip_configuration.public_ip_address_id",
        ]),
        of(["azurerm_public_ip", "azurerm_virtual_machine", "id", "ip_address", "", ""]),
        of(["hcloud_server_network", "hcloud_server", "server_id", "", "ip", ""]),
        of(["libvirt_domain_interface_addresses", "libvirt_domain", "domain", "", "interfaces.addrs.addr", ""]),
        of([
            "openstack_compute_floatingip_associate_v2",
            "openstack_compute_instance_v2",
            "instance_id",
            "floating_ip",
            "",
            "",
        ]),
    ]
};

/// Mappings by resource type. A custom mapping replaces the built-in one for the same type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Types(pub BTreeMap<String, Mapping>);

impl Types {
    pub fn built_in() -> &'static Self {
        static ALL: LazyLock<Types> = LazyLock::new(|| {
            Types(BUILT_IN.into_iter().map(|(kind, paths)| (kind.into(), Mapping::of(paths))).collect())
        });
        &ALL
    }

    /// Reads mappings from YAML or JSON.
    pub fn read(text: &str) -> Result<Self, String> {
        let types: Option<Self> =
            serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())?;
        types.unwrap_or_default().checked()
    }

    pub fn checked(self) -> Result<Self, String> {
        let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-:/".contains(c));
        let is_step = |step: &str| match step.strip_suffix(']').and_then(|step| step.split_once('[')) {
            Some((name, choice)) => is_word(name) && (matches!(choice, "" | "][") || is_word(choice)),
            None => is_word(step),
        };
        let mut types = BTreeMap::new();
        for (kind, mapping) in self.0 {
            let (kind, lists) =
                (kind.trim().to_lowercase(), [&mapping.name, &mapping.public, &mapping.private, &mapping.tags]);
            if !is_word(&kind) || kind.len() > 100 || kind.starts_with("ansible_") {
                return Err(format!("{kind:?} is not the type of a machine, such as exoscale_compute_instance."));
            } else if lists[..3].iter().all(|paths| paths.is_empty()) {
                return Err(format!("{kind} needs a path for name, public or private."));
            } else if lists.iter().any(|paths| paths.len() > MAX_PATHS) || types.len() >= MAX_TYPES {
                return Err(format!("The limits are {MAX_TYPES} types, and {MAX_PATHS} paths for each field."));
            } else if let Some(path) =
                lists.into_iter().flatten().find(|path| path.len() > 200 || !path.split('.').all(is_step))
            {
                return Err(format!("{kind}: {path:?} is not a path such as ip_address or interfaces[0].address."));
            }
            if types.insert(kind.clone(), mapping).is_some() {
                return Err(format!("{kind} is given twice."));
            }
        }
        Ok(Self(types))
    }

    pub(super) fn get(&self, kind: &str) -> Option<&Mapping> {
        self.0.get(kind).or_else(|| Self::built_in().0.get(kind))
    }
}

fn items(value: &Value) -> Vec<&Value> {
    if let Value::List(list) = value { list.iter().flat_map(items).collect() } else { vec![value] }
}

/// The values at a path such as `a.b`, from every item of any list on the way. `a[0]` selects one item, and `a[x]`
/// selects the items whose `x` is true.
///
/// A path that ends at or leads through a sensitive value returns that value, still marked as sensitive.
pub(super) fn values_at<'a>(attributes: &'a Value, path: &str) -> Vec<&'a Value> {
    let field = |value: &'a Value, name: &str| match value {
        Value::Map(fields) => fields.get(name),
        Value::Secret(_) => Some(value),
        _ => None,
    };
    path.split('.').fold(vec![attributes], |places, step| {
        let (name, choice) =
            step.split_once('[').map_or((step, ""), |(name, rest)| (name, rest.trim_matches(['[', ']'])));
        let is_chosen = |(at, item): &(usize, &'a Value)| match choice.parse::<usize>() {
            Ok(index) => index == *at,
            Err(_) => choice.is_empty() || matches!(field(item, choice), Some(Value::Literal(on)) if on == "true"),
        };
        let lists = places.into_iter().filter_map(|place| field(place, name));
        lists.flat_map(|list| items(list).into_iter().enumerate().filter(is_chosen).map(|(_, item)| item)).collect()
    })
}
