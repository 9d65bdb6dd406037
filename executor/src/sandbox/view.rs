//! Works out which of the machine's paths a job may read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/opt",
    "/nix/store",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
];

/// These are listed one by one, because services also keep their credentials in /etc.
const IN_ETC: &[&str] = &[
    "alternatives",
    "ca-certificates",
    "crypto-policies",
    "gai.conf",
    "group",
    "host.conf",
    "hostname",
    "hosts",
    "ld.so.cache",
    "localtime",
    "mime.types",
    "nsswitch.conf",
    "os-release",
    "passwd",
    "pki/ca-trust",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "pki/tls/openssl.cnf",
    "protocols",
    "resolv.conf",
    "services",
    "ssh/ssh_known_hosts",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
];

pub(super) fn system_paths() -> impl Iterator<Item = PathBuf> {
    SYSTEM.iter().map(PathBuf::from).chain(IN_ETC.iter().map(|name| Path::new("/etc").join(name)))
}

#[derive(Debug, Default)]
pub(super) struct FileView {
    /// The visible paths with links resolved. None of them is inside another.
    pub paths: BTreeSet<PathBuf>,
    /// The links to recreate in the sandbox, each with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
}

impl FileView {
    /// Shows every path of `wanted` that exists, except for what is `hidden`. A path below a hidden one is shown if
    /// `wanted` names it.
    pub fn new<'a>(wanted: impl IntoIterator<Item = &'a PathBuf>, hidden: &[PathBuf]) -> Self {
        let hidden: Vec<_> = hidden.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let mut view = Self::default();
        for path in wanted.into_iter().filter(|path| path.is_absolute()) {
            let Ok(real) = path.canonicalize() else { continue };
            view.add_without_hidden(&real, &hidden);
            if real != *path && !path.components().any(|part| part == std::path::Component::ParentDir) {
                view.links.insert(path.components().collect(), real);
            }
        }
        let all = view.paths.clone();
        view.paths.retain(|path| !path.ancestors().skip(1).any(|above| all.contains(above)));
        let links: BTreeSet<_> = view.links.keys().cloned().collect();
        view.links
            .retain(|link, _| !link.ancestors().skip(1).any(|above| all.contains(above) || links.contains(above)));
        view
    }

    fn add_without_hidden(&mut self, real: &Path, hidden: &[PathBuf]) {
        if !hidden.iter().any(|secret| secret.starts_with(real)) {
            self.paths.insert(real.to_owned());
        } else if !hidden.iter().any(|secret| secret == real) {
            for entry in real.read_dir().into_iter().flatten().flatten() {
                match entry.path().read_link() {
                    Ok(target) => _ = self.links.insert(entry.path(), target),
                    Err(_) => self.add_without_hidden(&entry.path(), hidden),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_hidden_folder_is_cut_out_of_a_visible_one() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |name: &str| scratch.path().canonicalize().unwrap().join(name);
        for folder in ["opt/app/data/tools", "opt/app/bin", "opt/other"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        symlink(at("opt/app/data"), at("opt/shortcut")).unwrap();
        symlink(at("opt/other"), at("alias")).unwrap();

        let wanted = ["opt", "opt/app/data/tools", "alias", "missing"].map(at);
        let view = FileView::new(&wanted, &[at("opt/shortcut")]);
        assert_eq!(view.paths, ["opt/app/bin", "opt/app/data/tools", "opt/other"].map(at).into());
        assert_eq!(view.links[&at("alias")], at("opt/other"));
    }
}
