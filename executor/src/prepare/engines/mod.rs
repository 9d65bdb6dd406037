//! Finds the engine for a job. It looks on `PATH`, then at the bundled OpenTofu, and then downloads a release.

mod requirement;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use furrow_model::{Engine, ProblemCode};
use furrow_tools::cache::Entry;
use furrow_tools::releases::{Releases, Site};
use furrow_tools::{Error, PackageSet, Toolbox};
pub(crate) use requirement::VersionRequirement;
use semver::Version;
use serde::Deserialize;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::base::cache;
use crate::base::error::{Result, fail};
use crate::base::options::Config;
use crate::base::programs::all_on_path;

pub(crate) struct InstalledEngine {
    pub engine: Engine,
    pub program: PathBuf,
    pub version: Version,
    /// The file or folder that a job must be able to read to run the engine.
    pub files: PathBuf,
    /// Holding this keeps a downloaded release from being pruned from the cache.
    _entry: Option<Entry>,
}

pub(crate) struct Engines {
    toolbox: Toolbox,
    opentofu: Releases,
    terraform: Releases,
    versions: Mutex<HashMap<(PathBuf, SystemTime), Version>>,
}

impl Engines {
    pub fn new(config: &Config) -> Result<Self, Error> {
        let options = &config.options;
        let releases = |site| Releases::new(site, config.work_dir.join(cache::ENGINES), &options.release_key);
        Ok(Self {
            toolbox: options.toolbox(),
            opentofu: releases(Site::opentofu(options.opentofu_mirror.clone()))?,
            terraform: releases(Site::terraform(options.terraform_mirror.clone()))?,
            versions: Mutex::default(),
        })
    }

    pub async fn find(&self, engine: Engine, requirement: &VersionRequirement) -> Result<InstalledEngine> {
        if let Some(installed) = self.find_local(engine, requirement).await {
            return Ok(installed);
        }
        self.download(engine, requirement).await.map_err(|cause| {
            let asked = match requirement.reasons.as_slice() {
                [] => String::new(),
                reasons => format!("The run needs version {}. ", reasons.join(" and ")),
            };
            let mirror = if engine == Engine::Tofu { "--opentofu-mirror" } else { "--terraform-mirror" };
            let detail = format!(
                "{asked}No fitting {engine} is on the executor's PATH, and {cause}. Change the engine or its version \
                 in the workspace's settings, install it on the executor, or check the executor's {mirror} and \
                 --release-key."
            );
            fail(ProblemCode::EngineUnavailable, format!("{} is not available", engine.title()), detail)
        })
    }

    /// Lists the versions on `PATH` and the bundled one, by engine and in order of preference.
    pub async fn local_versions(&self) -> BTreeMap<String, Vec<String>> {
        let mut all = BTreeMap::<String, Vec<String>>::new();
        for engine in Engine::ALL {
            let versions = all.entry(engine.to_string()).or_default();
            for program in all_on_path(engine.as_str()) {
                versions.extend(self.version_of(&program).await.map(|version| version.to_string()));
            }
        }
        all.entry(Engine::Tofu.to_string())
            .or_default()
            .extend(PackageSet::opentofu().version_of("opentofu").map(ToString::to_string));
        all
    }

    /// Lists the versions that earlier runs have downloaded.
    pub fn downloaded(&self, engine: Engine) -> Vec<Version> {
        if engine == Engine::Tofu { self.opentofu.installed() } else { self.terraform.installed() }
    }

    async fn find_local(&self, engine: Engine, requirement: &VersionRequirement) -> Option<InstalledEngine> {
        for program in all_on_path(engine.as_str()) {
            match self.version_of(&program).await {
                Ok(version) if requirement.accepts_installed(&version) => {
                    return Some(InstalledEngine { engine, files: program.clone(), program, version, _entry: None });
                }
                Ok(_) => {}
                Err(why) => tracing::warn!("{} does not tell its version: {why}", program.display()),
            }
        }
        let bundled = Some(PackageSet::opentofu()).filter(|_| engine == Engine::Tofu)?;
        let version =
            bundled.version_of("opentofu")?.to_string().parse().ok().filter(|it| requirement.accepts_installed(it))?;
        let files = self.toolbox.install(&bundled).await.inspect_err(|error| tracing::warn!("{error}")).ok()?;
        Some(InstalledEngine { engine, program: files.join("bin/tofu"), version, files, _entry: None })
    }

    async fn download(&self, engine: Engine, requirement: &VersionRequirement) -> Result<InstalledEngine, String> {
        let releases = if engine == Engine::Tofu { &self.opentofu } else { &self.terraform };
        let choose = |versions: &[Version]| {
            let fitting = versions.iter().filter(|version| requirement.accepts_release(version));
            if requirement.oldest { fitting.min().cloned() } else { fitting.max().cloned() }
        };
        let version = match requirement.constraint.exact() {
            Some(exact) => choose(std::slice::from_ref(exact)),
            None => match releases.published().await {
                Ok(versions) => choose(&versions),
                Err(error) => {
                    Some(choose(&releases.installed()).ok_or(format!("its releases cannot be listed: {error}"))?)
                }
            },
        };
        let version = version.ok_or("no release fits")?;
        let entry =
            releases.install(&version).await.map_err(|error| format!("{version} cannot be downloaded: {error}"))?;
        Ok(InstalledEngine {
            engine,
            program: entry.path.join(engine.as_str()),
            version,
            files: entry.path.clone(),
            _entry: Some(entry),
        })
    }

    async fn version_of(&self, program: &Path) -> Result<Version, Box<dyn std::error::Error + Send + Sync>> {
        #[derive(Deserialize)]
        struct Answer {
            terraform_version: Version,
        }

        let key = (program.to_owned(), program.metadata()?.modified()?);
        let mut versions = self.versions.lock().await;
        if let Some(version) = versions.get(&key) {
            return Ok(version.clone());
        }
        let mut command = Command::new(program);
        command.args(["version", "-json"]).current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("CHECKPOINT_DISABLE", "1");
        let output = command.output().await?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).trim().into());
        }
        let answer: Answer = serde_json::from_slice(&output.stdout)?;
        Ok(versions.entry(key).or_insert(answer.terraform_version).clone())
    }
}
