//! Modules as the registry publishes them, and as a workspace runs one.

mod call;
mod interface;
pub mod source;

pub use call::{Call, ExposedOutput, ROOT_FILE};
pub use interface::{Input, Interface, Output, Package};
use semver::{BuildMetadata, Version};
use serde::{Deserialize, Serialize};

pub const MAX_BYTES: u64 = 256 << 20;

/// In a run, this hostname stands for the installation itself, as it does on HCP Terraform.
pub const GENERIC_HOST: &str = "localterraform.com";

/// Parses a version as people write it in a tag. The engines ignore what follows a `+`, so that part is dropped.
pub fn version(typed: &str) -> Option<Version> {
    let typed = typed.trim();
    let version: Version = typed.strip_prefix(['v', 'V']).unwrap_or(typed).parse().ok()?;
    let fits = [version.major, version.minor, version.patch].iter().all(|&number| i64::try_from(number).is_ok());
    (fits && typed.len() <= 100).then_some(Version { build: BuildMetadata::EMPTY, ..version })
}

/// Whether the engines accept the text as the namespace or the name in a registry address.
pub fn is_name(text: &str) -> bool {
    let is_inner = |c: char| c == '-' || c == '_';
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || is_inner(c));
    (1..=64).contains(&text.len()) && is_plain && !text.starts_with(is_inner) && !text.ends_with(is_inner)
}

/// Whether the engines accept the text as the last part of a registry address, which names the main provider.
pub fn is_system(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit() || byte.is_ascii_lowercase())
}

/// An example of a tag that publishes a version of a module with this tag prefix.
pub fn example_tag(prefix: &str) -> String {
    let is_open = |text: &str| text.is_empty() || text.ends_with(['/', '-', '_', '@']);
    match prefix.strip_suffix('v') {
        Some(before) if is_open(before) => format!("{prefix}1.0.0"),
        _ => format!("{prefix}{}v1.0.0", if is_open(prefix) { "" } else { "/" }),
    }
}

/// Whether a file or folder may hold secrets. It is left out of a published module, where every member could read it.
pub fn is_private(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_values =
        name.trim_end_matches(".json").ends_with(".tfvars") || name.ends_with(".env") || name.starts_with(".env.");
    is_values || name.contains(".tfstate") || name == ".git" || name == ".terraform"
}

/// The module's name and system, from a repository that follows the convention `terraform-SYSTEM-NAME`.
pub fn name_from_repository(repository: &str) -> Option<(&str, &str)> {
    let last = repository.trim_end_matches('/').rsplit('/').next()?.trim_end_matches(".git");
    let (system, name) = last.strip_prefix("terraform-").or(last.strip_prefix("tofu-"))?.split_once('-')?;
    Some((name, system))
}

/// A module from a registry that `init` has installed, as the engine's module manifest lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Installed {
    /// The labels of the `module` blocks that lead to the module, joined with dots.
    pub key: String,
    pub source: String,
    pub version: String,
}

impl Installed {
    /// The host, namespace, name and system in the source.
    pub fn address(&self) -> Option<[&str; 4]> {
        self.source.split("//").next()?.split('/').collect::<Vec<_>>().try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_and_repositories_are_read_as_people_name_them() {
        let read = |tag| version(tag).map(|version| version.to_string());
        for tag in ["1.2.0", "v1.2.0", " V1.2.0\r\n", "v1.2.0+build.5"] {
            assert_eq!(read(tag).as_deref(), Some("1.2.0"), "{tag:?}");
        }
        assert_eq!(read("v1.0.0-beta.1").as_deref(), Some("1.0.0-beta.1"));
        for tag in ["v1", "1.2", "vv1.2.0", "latest", "1.2.3.4", "18446744073709551615.0.0"] {
            assert_eq!(read(tag), None, "{tag}");
        }
        assert_eq!(name_from_repository("acme/terraform-aws-vpc-peering.git"), Some(("vpc-peering", "aws")));
        assert_eq!(name_from_repository("acme/infra"), None);
    }
}
