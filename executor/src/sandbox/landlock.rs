//! Isolation where namespaces are not allowed, as in a default container.

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
    path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use super::view::View;
use crate::stage::{self, Stage};

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

#[derive(Serialize, Deserialize)]
pub(crate) struct Rules {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
}

impl Rules {
    pub(super) fn new(view: View, stage: &Stage) -> Self {
        let read = view.paths.into_iter().chain(stage::READ_ONLY.map(|name| stage.host(name))).chain(["/proc".into()]);
        let write = stage::WRITABLE.map(|name| stage.host(name)).into_iter().chain(DEVICES.map(PathBuf::from));
        Self { read: read.collect(), write: write.collect() }
    }

    /// The job's own folders, without links.
    pub(super) fn writable_folders(&self) -> Vec<PathBuf> {
        self.write.iter().filter(|path| path.is_dir()).filter_map(|path| path.canonicalize().ok()).collect()
    }

    /// Where a job may connect to Unix sockets. Landlock itself enforces this only from ABI 9 on.
    pub(super) fn socket_folders(&self) -> Vec<PathBuf> {
        [self.read.clone(), self.writable_folders()].concat()
    }

    /// Binds the calling thread and all that it starts. An older kernel enforces the part that it knows.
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
        // With its capabilities, root could read other processes' environments. `no_new_privs` keeps them away.
        let none = CapabilitySet::empty();
        Ok(rustix::thread::set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?)
    }
}
