//! Installs providers for a job ahead of `init`, from `--provider-mirror` and from the executor's store.
//!
//! `init` creates links to where it found each provider, and those links are packed with the plan. Every provider is
//! therefore linked into the job's directories, whose path is the same on every executor.

mod download;
mod launchers;
pub(crate) mod needs;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use furrow_model::ProblemCode;
use furrow_model::code::providers::{LOCK_FILE, ProviderAddress, add_hashes};
use furrow_model::protocol::MIRROR;
use furrow_model::run::lifecycle::StepKind;
use furrow_tools::providers::Package;
use furrow_tools::{Error, PLATFORM};
pub(crate) use launchers::{LOCK_FILE_VARIABLE, MirrorHashes, hide_lock_file_from_git};
use serde_json::json;
use walkdir::WalkDir;

use self::needs::{Need, Needs};
use super::task::Task;
use super::{checkout, inputs, module};
use crate::base::dirs::{self, JobDirs};
use crate::base::error::{Result, fail};

/// The depth of a package in a mirror, whose layout is `HOST/NAMESPACE/TYPE/VERSION/OS_ARCH`.
const DEPTH: usize = 5;

/// The providers that the executor has made available to one job.
#[derive(Default)]
pub(crate) struct JobProviders {
    /// The paths that the job must be able to read to run them.
    pub visible: Vec<PathBuf>,
    sources: BTreeSet<String>,
    /// The folder of providers that the code comes with, as the job sees it, and their addresses.
    committed: Option<(PathBuf, BTreeSet<String>)>,
    /// The hashes that were added to the lock file for launchers.
    pub launcher_hashes: Vec<String>,
    /// Holding these keeps them from being pruned from the cache.
    packages: Vec<Package>,
}

/// Finds the providers under the root module's `terraform.d/plugins`. An engine looks there by itself only if its CLI
/// configuration has no `provider_installation` block, and a job's has one.
fn committed_providers(dirs: &JobDirs, root: &Path) -> Option<(PathBuf, BTreeSet<String>)> {
    let folder = root.join("terraform.d/plugins");
    let real = dirs.confined(&folder).ok()?;
    let found = WalkDir::new(&real).min_depth(3).max_depth(3).into_iter().flatten();
    let sources = found.filter(|entry| !entry.file_type().is_file()).filter_map(|entry| {
        let source = entry.path().strip_prefix(&real).ok()?.to_str()?;
        ProviderAddress::parse(source, furrow_model::Engine::Tofu).map(|address| address.to_string())
    });
    Some((dirs.inside(folder), sources.collect()))
}

impl JobProviders {
    pub fn from_mirror(task: Task<'_>) -> io::Result<Self> {
        let (mut providers, dirs) = (Self::default(), task.dirs);
        if let Some(mirror) = &task.services.config.options.provider_mirror {
            providers.visible.push(mirror.to_owned());
            let found = WalkDir::new(mirror).follow_links(true).min_depth(DEPTH).max_depth(DEPTH);
            for package in found.into_iter().flatten().filter(|entry| entry.file_type().is_dir()) {
                let name = package.path().strip_prefix(mirror).expect("the walk stays below its root");
                providers.link(dirs, name, package.path().canonicalize()?)?;
            }
        }
        providers.write_config(task)?;
        Ok(providers)
    }

    /// Adds what `needs` asks for and the mirror does not have. `root` is the module whose lock file applies.
    pub async fn add_from_store(&mut self, task: Task<'_>, root: &Path, mut needs: Needs) -> Result<()> {
        let Task { job, dirs, log, .. } = task;
        // Keep private providers out of the store, which organizations share. The engine has a token to fetch them.
        let is_private = |address: &ProviderAddress| inputs::own_hosts(job).contains(&address.parts()[0]);
        self.committed = committed_providers(dirs, root);
        let is_at_hand = |source: String| self.sources.contains(&source) || self.is_committed(&source);
        needs.retain(|address, _| !is_at_hand(address.to_string()) && !is_private(address));
        let fetched = needs.iter().map(|(address, need)| download::fetch(task, address, need));
        let mut more_hashes = BTreeMap::new();
        for ((address, need), fetched) in needs.iter().zip(futures::future::join_all(fetched).await) {
            let (version, package) = match fetched {
                Ok(found) => found,
                // The registry may need the workspace's credentials, which only the engine has.
                Err(error @ (Error::NotPublished(_) | Error::Download { .. })) if job.kind == StepKind::Plan => {
                    log.info(&format!("The provider {address} is left to the engine to install: {error}."));
                    continue;
                }
                Err(error) => {
                    let detail = format!(
                        "{error}. Nothing was changed. Check the registry or its mirror, then start a new run."
                    );
                    return Err(fail(
                        ProblemCode::ProviderUnavailable,
                        format!("The provider {address} is not available"),
                        detail,
                    ));
                }
            };
            // A lock file from another platform lists the hash of this zip, but the engine sees only the unpacked
            // files. Add their hash to the lock file.
            if let Need::Locked(locked) = need
                && locked.hashes.contains(&package.zip_hash)
                && !locked.hashes.contains(&package.content_hash)
            {
                more_hashes.insert(address.clone(), package.content_hash.clone());
            }
            self.link(dirs, Path::new(&format!("{address}/{version}/{PLATFORM}")), package.path())?;
            self.packages.push(package);
        }
        if !more_hashes.is_empty() {
            // Edit the unit's lock file too, because Terragrunt copies it over the module's.
            for lock in BTreeSet::from([root.join(LOCK_FILE), checkout::working_directory(job).join(LOCK_FILE)]) {
                let edited =
                    module::read_text(dirs, &lock).and_then(|text| add_hashes(&text, job.spec.engine, &more_hashes));
                dirs.confined_file(lock).zip(edited).map(|(path, text)| fs::write(path, text)).transpose()?;
            }
        }
        Ok(self.write_config(task)?)
    }

    fn is_committed(&self, source: &str) -> bool {
        self.committed.as_ref().is_some_and(|(_, sources)| sources.contains(source))
    }

    fn link(&mut self, dirs: &JobDirs, name: &Path, target: PathBuf) -> io::Result<()> {
        let link = dirs.host(dirs::PROVIDERS).join(name);
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        symlink(&target, link)?;
        self.visible
            .extend(target.read_dir()?.flatten().filter_map(|file| Some(target.join(file.path().read_link().ok()?))));
        self.visible.push(target);
        self.sources.extend(name.ancestors().nth(2).map(|source| source.to_string_lossy().into_owned()));
        Ok(())
    }

    fn write_config(&self, task: Task<'_>) -> io::Result<()> {
        let (mut methods, mut taken) = (String::new(), Vec::new());
        let linked = self.sources.iter().filter(|source| !self.is_committed(source)).cloned().collect();
        for (path, sources) in self.committed.clone().into_iter().chain([(task.dirs.inside(dirs::PROVIDERS), linked)]) {
            if !sources.is_empty() {
                let (path, include) = (json!(path), json!(sources));
                methods += &format!("  filesystem_mirror {{\n    path = {path}\n    include = {include}\n  }}\n");
                taken.extend(sources);
            }
        }
        // Send the engine to the server's mirror for providers that were not installed ahead. The engines accept a
        // network mirror only over HTTPS.
        let mirrored = Vec::from_iter(download::mirrored_hosts(task).iter().map(|host| format!("{host}/*/*")));
        if !mirrored.is_empty() && task.services.config.address.scheme() == "https" {
            let (url, hosts, sources) = (json!(task.services.connection.url(MIRROR)), json!(mirrored), json!(taken));
            methods += &format!(
                "  network_mirror {{\n    url = {url}\n    include = {hosts}\n    exclude = {sources}\n  }}\n"
            );
            taken.extend(mirrored);
        }
        let config = match json!(taken) {
            _ if methods.is_empty() => methods,
            taken => format!("provider_installation {{\n{methods}  direct {{\n    exclude = {taken}\n  }}\n}}\n"),
        };
        inputs::write_cli_config(task, &config)
    }
}
