//! Isolation by Landlock, for machines that do not allow namespaces, such as a container with default settings.

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
    path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use super::view::FileView;
use crate::base::dirs::{self, JobDirs};

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

#[derive(Serialize, Deserialize)]
pub(crate) struct Rules {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
}

impl Rules {
    pub(super) fn new(view: FileView, dirs: &JobDirs) -> Self {
        let read = view.paths.into_iter().chain(dirs::READ_ONLY.map(|name| dirs.host(name))).chain(["/proc".into()]);
        let write = dirs::WRITABLE.map(|name| dirs.host(name)).into_iter().chain(DEVICES.map(PathBuf::from));
        Self { read: read.collect(), write: write.collect() }
    }

    /// Returns the job's own folders, with links resolved.
    pub(super) fn writable_folders(&self) -> Vec<PathBuf> {
        self.write.iter().filter(|path| path.is_dir()).filter_map(|path| path.canonicalize().ok()).collect()
    }

    /// Returns the folders in which a job may connect to Unix sockets. Landlock enforces this only from ABI 9 on.
    pub(super) fn socket_folders(&self) -> Vec<PathBuf> {
        [self.read.clone(), self.writable_folders()].concat()
    }

    /// Restricts the calling thread and everything that it starts. An older kernel enforces the rules that it knows.
    pub(super) fn enforce(&self) -> io::Result<()> {
        let restrict = || {
            let (all, read) = (AccessFs::from_all(ABI::V9), AccessFs::from_read(ABI::V9) | AccessFs::ResolveUnix);
            let rules = Ruleset::default().handle_access(all)?.scope(Scope::from_all(ABI::V9))?.create()?;
            let rules = rules.add_rules(path_beneath_rules(&self.read, read))?;
            Ok::<_, RulesetError>(rules.add_rules(path_beneath_rules(&self.write, all))?.restrict_self()?.ruleset)
        };
        if restrict().map_err(io::Error::other)? == RulesetStatus::NotEnforced {
            return Err(io::Error::other("the kernel does not offer Landlock"));
        }
        // Drop all capabilities, or root could read other processes' environments. `no_new_privs` keeps the job from
        // regaining them.
        let none = CapabilitySet::empty();
        Ok(rustix::thread::set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?)
    }
}
