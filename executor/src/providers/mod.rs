//! The providers that a job finds ready: those of `--provider-mirror`, and those of the executor's store.
//!
//! `init` links to where it found a provider, and those links travel with the plan. So all are linked into the stage,
//! whose path is the same on every executor.

mod launchers;
pub(crate) mod needs;
mod supply;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use furrow_model::ProblemCode;
use furrow_model::lifecycle::StepKind;
use furrow_model::protocol::MIRROR;
use furrow_model::providers::{LOCK_FILE, ProviderAddress, add_hashes};
use furrow_tools::providers::Package;
use furrow_tools::{Error, PLATFORM};
use serde_json::json;
use walkdir::WalkDir;

pub(crate) use self::launchers::MirrorHashes;
use self::needs::{Need, Needs};
use crate::context::Task;
use crate::halt::{Result, fail};
use crate::stage::{self, Stage};
use crate::{checkout, inputs, module};

/// `HOST/NAMESPACE/TYPE/VERSION/OS_ARCH`.
const DEPTH: usize = 5;

#[derive(Default)]
pub(crate) struct Offer {
    /// What the job must be able to read.
    pub visible: Vec<PathBuf>,
    sources: BTreeSet<String>,
    /// Kept from being pruned.
    packages: Vec<Package>,
}

impl Offer {
    pub fn of_mirror(task: Task<'_>) -> io::Result<Self> {
        let (mut offer, stage) = (Self::default(), task.stage);
        if let Some(mirror) = &task.executor.config.options.provider_mirror {
            offer.visible.push(mirror.to_owned());
            let found = WalkDir::new(mirror).follow_links(true).min_depth(DEPTH).max_depth(DEPTH);
            for package in found.into_iter().flatten().filter(|entry| entry.file_type().is_dir()) {
                let name = package.path().strip_prefix(mirror).expect("the walk stays below its root");
                offer.link(stage, name, package.path().canonicalize()?)?;
            }
        }
        offer.write_config(task)?;
        Ok(offer)
    }

    /// Adds what `needs` asks for and the mirror does not have. `root` is the module whose lock file applies.
    pub async fn add_from_store(&mut self, task: Task<'_>, root: &Path, mut needs: Needs) -> Result<()> {
        let Task { job, stage, transcript, .. } = task;
        // The organization's own stay out of a store that others share. The engine has a token for them.
        let is_private = |address: &ProviderAddress| inputs::own_hosts(job).contains(&address.parts()[0]);
        needs.retain(|address, _| !self.sources.contains(&address.to_string()) && !is_private(address));
        let fetched = needs.iter().map(|(address, need)| supply::fetch(task, address, need));
        let mut more_hashes = BTreeMap::new();
        for ((address, need), fetched) in needs.iter().zip(futures::future::join_all(fetched).await) {
            let (version, package) = match fetched {
                Ok(found) => found,
                // It may need the workspace's credentials, which only the engine has.
                Err(error @ (Error::NotPublished(_) | Error::Download { .. })) if job.kind == StepKind::Plan => {
                    transcript.say(&format!("The provider {address} is left to the engine to install: {error}."));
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
            // A lock file from another platform vouches for our zip, but the engine sees only what that unpacks to.
            if let Need::Locked(locked) = need
                && locked.hashes.contains(&package.zip_hash)
                && !locked.hashes.contains(&package.content_hash)
            {
                more_hashes.insert(address.clone(), package.content_hash.clone());
            }
            self.link(stage, Path::new(&format!("{address}/{version}/{PLATFORM}")), package.path())?;
            self.packages.push(package);
        }
        if !more_hashes.is_empty() {
            // Terragrunt copies the unit's lock file over the module's.
            for lock in BTreeSet::from([root.join(LOCK_FILE), checkout::working_directory(job).join(LOCK_FILE)]) {
                let edited =
                    module::read_text(stage, &lock).and_then(|text| add_hashes(&text, job.spec.engine, &more_hashes));
                stage.confined_file(lock).zip(edited).map(|(path, text)| fs::write(path, text)).transpose()?;
            }
        }
        Ok(self.write_config(task)?)
    }

    fn link(&mut self, stage: &Stage, name: &Path, target: PathBuf) -> io::Result<()> {
        let link = stage.host(stage::PROVIDERS).join(name);
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        symlink(&target, link)?;
        self.visible
            .extend(target.read_dir()?.flatten().filter_map(|file| Some(target.join(file.path().read_link().ok()?))));
        self.visible.push(target);
        self.sources.extend(name.ancestors().nth(2).map(|source| source.to_string_lossy().into_owned()));
        Ok(())
    }

    fn write_config(&self, task: Task<'_>) -> io::Result<()> {
        let (mut methods, mut taken) = (String::new(), Vec::from_iter(self.sources.iter().cloned()));
        if !taken.is_empty() {
            let (path, sources) = (json!(task.stage.inside(stage::PROVIDERS)), json!(taken));
            methods += &format!("  filesystem_mirror {{\n    path = {path}\n    include = {sources}\n  }}\n");
        }
        // For what could not be read ahead. The engines speak to a mirror only over HTTPS.
        let mirrored = Vec::from_iter(supply::mirrored_hosts(task).iter().map(|host| format!("{host}/*/*")));
        if !mirrored.is_empty() && task.executor.config.address.scheme() == "https" {
            let (url, hosts, sources) = (json!(task.executor.connection.url(MIRROR)), json!(mirrored), json!(taken));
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
