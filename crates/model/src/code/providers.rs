//! Provider addresses, and the dependency lock file.

use std::collections::BTreeMap;
use std::fmt;

use hcl_edit::structure::{Block, Body};
use semver::Version;

use super::hcl;
use crate::Engine;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

/// A provider's host, namespace and type. Each is in lower case and is safe to use as a folder name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProviderAddress([String; 3]);

impl ProviderAddress {
    /// Returns `None` for the built-in provider, and for a source that the engine will refuse or spell differently.
    pub fn parse(source: &str, engine: Engine) -> Option<Self> {
        let registry = if engine == Engine::Tofu { "registry.opentofu.org" } else { "registry.terraform.io" };
        let source = source.to_ascii_lowercase();
        let parts = match source.split('/').collect::<Vec<_>>()[..] {
            ["terraform"] | ["terraform.io", "builtin", _] => return None,
            [kind] => [registry, "hashicorp", kind],
            [namespace, kind] => [registry, namespace, kind],
            [host, namespace, kind] => [host.strip_suffix(":443").unwrap_or(host), namespace, kind],
            _ => return None,
        };
        let is_plain = |part: &&str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.len() < 64
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
        };
        parts.iter().all(is_plain).then(|| Self(parts.map(str::to_owned)))
    }

    /// The address of the same provider in a lock file that Terraform wrote.
    pub fn in_terraforms_registry(&self) -> Option<Self> {
        let [host, namespace, kind] = self.parts();
        (host == "registry.opentofu.org").then(|| Self::parse(&format!("{namespace}/{kind}"), Engine::Terraform))?
    }

    pub fn parts(&self) -> [&str; 3] {
        self.0.each_ref().map(String::as_str)
    }
}

impl fmt::Display for ProviderAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("/"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Locked {
    pub version: Version,
    pub hashes: Vec<String>,
}

fn address_of(block: &Block, engine: Engine) -> Option<ProviderAddress> {
    ProviderAddress::parse(block.labels.first()?.as_str(), engine)
}

/// Reads a lock file. The result is empty if the file has a mistake, which the engine will explain.
pub fn read_lock(text: &str, engine: Engine) -> BTreeMap<ProviderAddress, Locked> {
    let entry = |block: &Block| {
        let version = block.body.get_attribute("version")?.value.as_str()?.parse().ok()?;
        let hashes = block.body.get_attribute("hashes").and_then(|hashes| hashes.value.as_array());
        let hashes = hashes.into_iter().flatten().filter_map(|hash| Some(hash.as_str()?.to_owned())).collect();
        Some((address_of(block, engine)?, Locked { version, hashes }))
    };
    hcl::with_body(text, |file| file.get_blocks("provider").filter_map(entry).collect()).unwrap_or_default()
}

/// Changes a lock file and keeps its kind of line ends, which the HCL library would mix.
fn edit_lock(text: &str, edit: impl FnOnce(&mut Body) + Send) -> Option<String> {
    let print = |file: &Body| {
        let mut file = file.clone();
        edit(&mut file);
        file.to_string()
    };
    let edited = hcl::with_body(&text.replace("\r\n", "\n"), print).ok()?;
    Some(if text.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited })
}

/// Returns the lock file with each hash in `more` added to its provider.
pub fn add_hashes(text: &str, engine: Engine, more: &BTreeMap<ProviderAddress, String>) -> Option<String> {
    edit_lock(text, |file| {
        for block in file.get_blocks_mut("provider") {
            if let Some(hash) = address_of(block, engine).and_then(|address| more.get(&address))
                && let Some(mut hashes) = block.body.get_attribute_mut("hashes")
                && let hcl_edit::expr::Expression::Array(hashes) = hashes.value_mut()
                && hashes.iter().all(|other| other.as_str() != Some(hash))
            {
                // Keep the list sorted. An engine would otherwise report that it has changed the lock file.
                let earlier =
                    hashes.iter().filter(|other| other.as_str().is_some_and(|other| other < hash.as_str())).count();
                hashes.insert(earlier, hash.as_str());
            }
        }
    })
}

/// Undoes [`add_hashes`].
pub fn remove_hashes(text: &str, unwanted: &[String]) -> Option<String> {
    edit_lock(text, |file| {
        for block in file.get_blocks_mut("provider") {
            if let Some(mut hashes) = block.body.get_attribute_mut("hashes")
                && let hcl_edit::expr::Expression::Array(hashes) = hashes.value_mut()
            {
                let is_unwanted =
                    |hash: &hcl_edit::expr::Expression| unwanted.iter().any(|it| hash.as_str() == Some(it));
                let position = hashes.iter().position(is_unwanted);
                position.map(|position| hashes.remove(position));
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removing_an_added_hash_gives_the_file_as_it_was() {
        let text = "# Kept\nprovider \"a.example/b/c\" {\n  version = \"1.0.0\"\n  hashes = [\n    \"h1:m\",\n    \"zh:z\",\n  ]\n}\n";
        let address = ProviderAddress::parse("a.example/b/c", Engine::Tofu).unwrap();
        for (text, hash) in [(text.to_owned(), "h1:a"), (text.to_owned(), "h1:x"), (text.replace('\n', "\r\n"), "h1:a")]
        {
            let edited = add_hashes(&text, Engine::Tofu, &[(address.clone(), hash.to_owned())].into()).unwrap();
            assert!(edited.contains(hash));
            assert_eq!(remove_hashes(&edited, &[hash.to_owned()]), Some(text));
        }
    }

    #[test]
    fn addresses_get_the_engines_defaults_and_never_leave_a_folder() {
        let parse = |source| ProviderAddress::parse(source, Engine::Tofu).map(|address| address.to_string());
        assert_eq!(parse("aws").unwrap(), "registry.opentofu.org/hashicorp/aws");
        assert_eq!(parse("Example.com:443/Acme/DNS").unwrap(), "example.com/acme/dns");
        for source in ["terraform", "../a/b", "a/../b", "a/b/c/d", "a//b", "a@b/c/d", ""] {
            assert_eq!(parse(source), None, "{source}");
        }
    }

    #[test]
    fn a_hash_is_added_to_a_lock_file_from_windows() {
        let text = "\u{feff}# Generated\r\n\r\nprovider \"example.com/a/b\" {\r\n  version = \"1.0.0\"\r\n  hashes = [\r\n    \"zh:1\",\r\n  ]\r\n}\r\n";
        let address = ProviderAddress::parse("example.com/a/b", Engine::Tofu).unwrap();
        let edited = add_hashes(text, Engine::Tofu, &[(address.clone(), "h1:2".into())].into()).unwrap();
        let wanted = Locked { version: Version::new(1, 0, 0), hashes: vec!["h1:2".into(), "zh:1".into()] };
        assert_eq!(read_lock(&edited, Engine::Tofu)[&address], wanted);
        let edited = add_hashes(&edited, Engine::Tofu, &[(address.clone(), "h1:3".into())].into()).unwrap();
        assert_eq!(read_lock(&edited, Engine::Tofu)[&address].hashes, ["h1:2", "h1:3", "zh:1"]);
    }
}
