//! Lock files: exact conda packages for each platform.
//!
//! ```text
//! channel conda-forge
//! specs opentofu=1.11.5
//!
//! [linux-64]
//! <SHA-256>  linux-64/opentofu-1.11.5-<build>.conda  <bytes>
//! ```

use std::collections::BTreeMap;

use aws_lc_rs::digest;
use rattler_conda_types::package::DistArchiveIdentifier;
use rattler_conda_types::{PackageRecord, RepoDataRecord, Subdir, VersionWithSource};
use url::Url;

use crate::Error;

/// A named list of packages that are installed together.
#[derive(Clone, Debug, PartialEq)]
pub struct PackageSet {
    pub(crate) name: String,
    pub(crate) channel: String,
    /// Advice for the user when the set cannot be installed.
    pub(crate) advice: &'static str,
    platforms: BTreeMap<String, Vec<Package>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Package {
    sha256: [u8; 32],
    file: DistArchiveIdentifier,
    record: PackageRecord,
}

impl PackageSet {
    pub fn postgres() -> Self {
        let advice = "To use a Postgres of your own instead, pass --database-url";
        Self { advice, ..Self::built_in("postgres", include_str!("../locks/postgres.lock")) }
    }

    pub fn opentofu() -> Self {
        let advice = "To use your own OpenTofu instead, put `tofu` on PATH";
        Self { advice, ..Self::built_in("opentofu", include_str!("../locks/opentofu.lock")) }
    }

    pub fn bubblewrap() -> Self {
        let advice = "To use your own bubblewrap instead (Linux only), put `bwrap` on PATH";
        Self { advice, ..Self::built_in("bubblewrap", include_str!("../locks/bubblewrap.lock")) }
    }

    pub fn terragrunt() -> Self {
        let advice = "To use your own Terragrunt instead, put `terragrunt` on PATH";
        Self { advice, ..Self::built_in("terragrunt", include_str!("../locks/terragrunt.lock")) }
    }

    pub fn opa() -> Self {
        let advice = "To use your own OPA instead, put `opa` on the server's PATH";
        Self { advice, ..Self::built_in("opa", include_str!("../locks/opa.lock")) }
    }

    pub(crate) fn built_in(name: &str, lock_text: &str) -> Self {
        Self::parse(name, lock_text).expect("built-in locks are valid")
    }

    pub fn parse(name: &str, lock_text: &str) -> Result<Self, Error> {
        if !is_word(name) {
            return Err(Error::InvalidName(name.to_owned()));
        }
        let invalid = |line, problem| Error::InvalidLock { name: name.to_owned(), line, problem };
        let mut channel = None;
        let mut platforms = BTreeMap::<String, Vec<Package>>::new();
        let mut section = None;
        for (number, line) in (1..).zip(lock_text.lines()) {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                // These lines are only for writing the lock.
                [] | ["specs" | "without", ..] => {}
                [first, ..] if first.starts_with('#') => {}
                ["channel", name] if is_word(name) => channel = Some(name),
                ["channel", ..] => return Err(invalid(number, "must give the channel's name, not an address")),
                [header] if header.starts_with('[') && header.ends_with(']') => {
                    section = Some(header.trim_matches(['[', ']']));
                }
                [sha256, path, ref size @ ..] if size.len() <= 1 => {
                    let platform = section.ok_or_else(|| invalid(number, "comes before any [platform] line"))?;
                    let package = Package::parse(sha256, path, size.first().copied())
                        .map_err(|problem| invalid(number, problem))?;
                    platforms.entry(platform.to_owned()).or_default().push(package);
                }
                _ => return Err(invalid(number, "is not a checksum followed by a file name")),
            }
        }
        let channel = channel.ok_or_else(|| invalid(1, "should name the channel"))?.to_owned();
        let advice = "Otherwise, put the programs on PATH yourself";
        Ok(Self { name: name.to_owned(), channel, advice, platforms })
    }

    pub(crate) fn packages(&self, platform: &str) -> Result<&[Package], Error> {
        self.platforms.get(platform).map(Vec::as_slice).ok_or_else(|| Error::UnlockedPlatform {
            name: self.name.clone(),
            platform: platform.to_owned(),
            advice: self.advice,
        })
    }

    /// Returns the name of the set's folder. It changes with the platform's packages, but not with comments, line
    /// endings or other platforms.
    pub(crate) fn folder_name(&self, platform: &str) -> Result<String, Error> {
        let mut hash = digest::Context::new(&digest::SHA256);
        for package in self.packages(platform)? {
            hash.update(&package.sha256);
        }
        Ok(format!("{}-{}", self.name, hex::encode(&hash.finish().as_ref()[..6])))
    }

    /// Whether the set is locked for this machine's platform.
    pub fn is_available(&self) -> bool {
        self.packages(current_platform()).is_ok()
    }

    /// The version of one of the set's packages on this machine.
    pub fn version_of(&self, package: &str) -> Option<&str> {
        let mut files = self.packages(current_platform()).ok()?.iter().map(|package| &package.file.identifier);
        files.find(|file| file.name == package).map(|file| file.version.as_str())
    }
}

impl Package {
    /// The size is optional, and only scales the progress bar.
    fn parse(checksum: &str, path: &str, size: Option<&str>) -> Result<Self, &'static str> {
        let mut sha256 = [0; 32];
        hex::decode_to_slice(checksum, &mut sha256).map_err(|_| "does not begin with a SHA-256 checksum")?;
        let mut package = Self::from_path(sha256, path).ok_or("does not name a PLATFORM/NAME-VERSION-BUILD.conda")?;
        package.record.size = size.map(str::parse).transpose().map_err(|_| "does not end in a size in bytes")?;
        Ok(package)
    }

    fn from_path(sha256: [u8; 32], path: &str) -> Option<Self> {
        let (subdir, file) = path.split_once('/').filter(|(subdir, file)| is_word(subdir) && !file.contains('/'))?;
        let file = DistArchiveIdentifier::try_from_filename(file)?;
        let parts = &file.identifier;
        let version: VersionWithSource = parts.version.parse().ok()?;
        let mut record = PackageRecord::new(parts.name.parse().ok()?, version, parts.build_string.parse().ok()?);
        record.subdir = subdir.to_owned();
        record.sha256 = Some(sha256.into());
        Some(Self { sha256, file, record })
    }

    pub(crate) fn record(&self, channel: &Url) -> RepoDataRecord {
        let mut url = channel.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.push(&self.record.subdir).push(&self.file.to_file_name());
        }
        RepoDataRecord { package_record: self.record.clone(), identifier: self.file.clone(), url, channel: None }
    }
}

pub(crate) fn current_platform() -> &'static str {
    Subdir::current().map_or(std::env::consts::OS, |subdir| subdir.as_str())
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lock(checksum: &str) -> String {
        format!("channel conda-forge\nspecs a\n[linux-64]\n{}  noarch/a-b-1.2-h0_0.conda\n", checksum.repeat(32))
    }

    #[test]
    fn line_endings_blank_lines_and_comments_change_nothing() {
        let messy = format!("# note\r\n{}", lock("ab").replace('\n', " \r\n\r\n"));
        assert_eq!(PackageSet::parse("a", &messy).unwrap(), PackageSet::parse("a", &lock("ab")).unwrap());
    }

    #[test]
    fn the_folder_name_depends_only_on_this_platforms_packages() {
        let folder = |text: &str| PackageSet::parse("a", text).unwrap().folder_name("linux-64").unwrap();
        assert_ne!(folder(&lock("ab")), folder(&lock("cd")));
        assert_eq!(folder(&lock("ab")), folder(&(lock("ab") + &lock("cd").replace("linux-64", "osx-64"))));
    }

    #[test]
    fn a_broken_lock_is_refused_with_its_line() {
        for (from, to, expected) in [
            ("abab", "", "line 4"),
            ("noarch/", "../", "line 4"),
            (".conda\n", ".zip\n", "line 4"),
            ("[linux-64]", "", "before any [platform]"),
            ("conda-forge", "https://mirror.example/conda-forge", "not an address"),
            ("channel conda-forge", "", "name the channel"),
        ] {
            let error = PackageSet::parse("a", &lock("ab").replacen(from, to, 1)).unwrap_err().to_string();
            assert!(error.contains(expected), "{from}: {error}");
        }
        assert!(matches!(PackageSet::parse("../a", &lock("ab")), Err(Error::InvalidName(_))));
    }

    #[test]
    fn terragrunt_does_not_bring_terraform_along() {
        let packages = format!("{:?}", PackageSet::terragrunt().platforms);
        assert!(packages.contains("terragrunt") && !packages.contains("terraform"), "{packages}");
    }

    #[test]
    fn built_in_sets_cover_linux_and_suggest_an_alternative_elsewhere() {
        for (set, advice) in [
            (PackageSet::postgres(), "--database-url"),
            (PackageSet::opentofu(), "`tofu` on PATH"),
            (PackageSet::bubblewrap(), "`bwrap` on PATH"),
        ] {
            assert!(set.packages("linux-64").is_ok());
            let error = set.packages("linux-s390x").unwrap_err().to_string();
            assert!(error.contains("linux-s390x") && error.contains(advice), "{error}");
        }
    }
}
