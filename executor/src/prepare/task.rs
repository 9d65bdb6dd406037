//! The handles that every part of a job works with.

use furrow_client::{Connection, JobClient};
use furrow_git::Mirrors;
use furrow_model::protocol::Job;
use furrow_tools::providers::Store;
use furrow_tools::registries::Registries;

use super::checkout_cache::CachedCheckout;
use super::engines::Engines;
use super::identity::Identity;
use super::limits::LimitWatch;
use super::modules::ModuleServices;
use super::providers::MirrorHashes;
use super::sandboxes::{LastVisible, Sandboxes};
use crate::base::dirs::JobDirs;
use crate::base::lease::CancelSignal;
use crate::base::options::Config;
use crate::base::private_dir::PrivateDir;
use crate::base::stopwatch::Stopwatch;
use crate::log::JobLog;
use crate::sandbox::Sandbox;
use crate::sandbox::cgroups::Cgroups;

/// The configuration, caches and sandbox that all jobs of an executor share.
pub(crate) struct Services {
    pub config: Config,
    pub connection: Connection,
    pub mirrors: Mirrors,
    pub engines: Engines,
    pub providers: Store,
    pub mirror_hashes: MirrorHashes,
    pub registries: Registries,
    pub module_services: ModuleServices,
    pub sandbox: Sandbox,
    pub cgroups: Option<Cgroups>,
    pub last_visible: LastVisible,
}

/// Everything that belongs to one running job, with the services that all jobs share.
#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    pub services: &'a Services,
    pub job: &'a Job,
    pub client: &'a JobClient,
    pub private_dir: &'a PrivateDir,
    pub dirs: &'a JobDirs,
    pub cached_checkout: Option<&'a CachedCheckout>,
    pub log: &'a JobLog,
    pub cancel: &'a CancelSignal,
    pub identity: &'a Identity,
    pub sandboxes: &'a Sandboxes,
    pub limits: &'a LimitWatch,
    pub stopwatch: &'a Stopwatch,
}
