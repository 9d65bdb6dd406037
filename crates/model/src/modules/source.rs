//! Reads the source addresses of modules, as far as Furrow can be sure to read them as the engines do.
//!
//! Invariant: an address or a constraint with any feature that is not handled here gives `None`. The engine then
//! installs that module itself.

use semver::Version;
use url::Url;

use super::{is_name, is_system};
use crate::Engine;
use crate::code::versions::Constraint;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Package {
    /// `reference` is empty for the default branch.
    Git { address: String, reference: String },
    /// `path` is the namespace, the name and the system.
    Registry { host: String, path: [String; 3] },
    /// A .tar.gz file.
    Archive(Url),
}

/// The address of a module that is not a local path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemoteSource {
    pub package: Package,
    /// The module's folder in the package. It is empty for the top folder.
    pub folder: String,
}

pub fn is_local(source: &str) -> bool {
    (source.starts_with("./") || source.starts_with("../")) && !source.contains(['\\', '$', '%'])
}

impl RemoteSource {
    pub fn parse(source: &str, engine: Engine) -> Option<Self> {
        if source.contains(|c: char| c.is_whitespace() || "\\$#".contains(c)) || source.contains("%{") {
            return None;
        }
        let (rest, query) = source.split_once('?').unwrap_or((source, ""));
        let start = rest.find("://").map_or(0, |at| at + 3);
        let (address, folder) = rest[start..].find("//").map_or((rest, ""), |at| {
            let (address, folder) = rest.split_at(start + at);
            (address, &folder[2..])
        });
        let steps = Vec::from_iter(folder.split('/').filter(|step| !matches!(*step, "" | ".")));
        if steps.iter().any(|step| *step == ".." || step.contains(['*', '[', '%'])) {
            return None;
        }
        let package = match clone_address(address) {
            Some(address) => Package::Git { address, reference: git_reference(query)? },
            None if start > 0 => archive(address, query)?,
            None => Some(registry(address, engine)?).filter(|_| !source.contains('?'))?,
        };
        Some(Self { package, folder: steps.join("/") })
    }
}

/// Returns the address that the engines give to `git clone`.
fn clone_address(address: &str) -> Option<String> {
    let bare = address.strip_prefix("git::").unwrap_or(address);
    if let Some(("https" | "http" | "ssh" | "git", _)) = bare.split_once("://") {
        return (bare != address).then(|| bare.to_owned());
    }
    if let Some((host, path)) = bare.strip_prefix("git@").and_then(|rest| rest.split_once(':')) {
        return (!path.starts_with('/')).then(|| format!("ssh://git@{host}/{path}"));
    }
    let ["github.com", owner, name] = Vec::from_iter(bare.split('/'))[..] else { return None };
    Some(format!("https://github.com/{owner}/{}.git", name.strip_suffix(".git").unwrap_or(name)))
}

fn git_reference(query: &str) -> Option<String> {
    let mut reference = None;
    for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
        match &*key {
            "ref" if reference.is_none() && !value.starts_with("refs/") => reference = Some(value.into_owned()),
            "depth" if value.parse::<u32>().is_ok() => {}
            _ => return None,
        }
    }
    Some(reference.unwrap_or_default())
}

fn archive(address: &str, query: &str) -> Option<Package> {
    let mut url = Url::parse(address).ok().filter(|url| matches!(url.scheme(), "https" | "http"))?;
    let mut is_archive = url.path().ends_with(".tar.gz") || url.path().ends_with(".tgz");
    let mut kept = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').unwrap_or((pair, "")) {
            ("archive", "tar.gz" | "tgz") => is_archive = true,
            ("archive" | "checksum" | "filename", _) => return None,
            _ => kept.push(pair),
        }
    }
    url.set_query(Some(kept.join("&").as_str()).filter(|query| !query.is_empty()));
    is_archive.then_some(Package::Archive(url))
}

fn registry(address: &str, engine: Engine) -> Option<Package> {
    let default = if engine == Engine::Tofu { "registry.opentofu.org" } else { "registry.terraform.io" };
    let (host, path) = match Vec::from_iter(address.split('/'))[..] {
        [namespace, name, system] => (default, [namespace, name, system]),
        [host, namespace, name, system] => (host, [namespace, name, system]),
        _ => return None,
    };
    let is_host = host.contains('.')
        && host.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b':'))
        && !host.ends_with(":443")
        && !matches!(host, "github.com" | "bitbucket.org");
    let is_valid = is_host && is_name(path[0]) && is_name(path[1]) && is_system(path[2]);
    is_valid.then(|| Package::Registry { host: host.to_owned(), path: path.map(str::to_owned) })
}

/// Returns the version that the engines choose among those that a registry lists: the newest release that fits.
pub fn choose_version(constraint: Option<&str>, listed: &[String]) -> Option<Version> {
    let text = constraint.unwrap_or(">= 0");
    // For modules, `~> 1` has no upper limit. The engines also differ in how they match pre-releases and build metadata.
    let is_plain = |term: &str| {
        let (term, operators) = (term.trim(), |c: char| "~><=! ".contains(c));
        let number = term.trim_start_matches(operators);
        number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
            && !number.is_empty()
            && (!term.starts_with("~>") || number.contains('.'))
    };
    let constraint: Constraint = Some(text).filter(|text| text.split(',').all(is_plain))?.parse().ok()?;
    let versions = listed.iter().map(|text| text.strip_prefix('v').unwrap_or(text).parse().ok());
    let versions: Vec<Version> = versions.collect::<Option<_>>()?;
    let fitting = versions.into_iter().filter(|version| version.pre.is_empty() && constraint.allows(version));
    fitting.max().filter(|version| version.build.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(source: &str) -> Option<String> {
        let RemoteSource { package, folder } = RemoteSource::parse(source, Engine::Tofu)?;
        Some(match package {
            Package::Git { address, reference } => format!("git {address} {reference} /{folder}"),
            Package::Registry { host, path } => format!("registry {host} {} /{folder}", path.join(" ")),
            Package::Archive(url) => format!("archive {url} /{folder}"),
        })
    }

    #[test]
    fn common_sources_are_read_and_all_others_are_left_to_the_engine() {
        for (source, wanted) in [
            ("git::https://a.test/b.git//c/./d/?ref=v%2F1&depth=1", "git https://a.test/b.git v/1 /c/d"),
            ("github.com/a/b?ref=main", "git https://github.com/a/b.git main /"),
            ("git@a.test:b/c.git//d", "git ssh://git@a.test/b/c.git  /d"),
            ("git::ssh://git@a.test:2222/b", "git ssh://git@a.test:2222/b  /"),
            ("a/b/aws//modules/c", "registry registry.opentofu.org a b aws /modules/c"),
            ("a.test:8443/a/b/aws", "registry a.test:8443 a b aws /"),
            ("https://a.test/file//x?sig=a%20b&archive=tgz", "archive https://a.test/file?sig=a%20b /x"),
        ] {
            assert_eq!(read(source).as_deref(), Some(wanted), "{source}");
        }
        for source in [
            "",
            "var",
            "/etc/a/b",
            "git::file:///a",
            "git::/a/b",
            "https://a.test/b.git",
            "git::https://a.test/b?sshkey=x",
            "git::https://a.test/b?ref=${var.x}",
            "git::https://a.test/b//../c",
            "https://a.test/b.tar.gz//*",
            "https://a.test/b.zip",
            "s3::https://a.test/b.tar.gz",
            "github.com/a/b/c",
            "a/b/aws?ref=1",
        ] {
            assert_eq!(read(source), None, "{source}");
        }
    }

    #[test]
    fn the_newest_fitting_release_is_chosen_unless_the_engines_may_choose_another() {
        let listed = ["1.0.0", "v1.10.0", "1.9.0", "2.0.0", "3.0.0-rc1"].map(String::from);
        let choose = |constraint| choose_version(constraint, &listed).map(|version| version.to_string());
        for (constraint, wanted) in [(None, "2.0.0"), (Some("~> 1.0"), "1.10.0"), (Some(">= 1, < 1.10"), "1.9.0")] {
            assert_eq!(choose(constraint).as_deref(), Some(wanted));
        }
        for constraint in ["~> 1", "3.0.0-rc1", "latest", "", "var", "4.0.0"] {
            assert_eq!(choose(Some(constraint)), None, "{constraint}");
        }
        assert_eq!(choose_version(None, &["1.0.0".into(), "1.1".into()]), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_folder_stays_inside_its_package(source in r"(git::https://a|a/b/c|git@a:b)([/.é?]|\.\.|//|ref=){0,8}") {
            if let Some(RemoteSource { folder, .. }) = RemoteSource::parse(&source, Engine::Terraform) {
                prop_assert!(!folder.starts_with('/') && folder.split('/').all(|step| step != ".."));
            }
        }
    }
}
