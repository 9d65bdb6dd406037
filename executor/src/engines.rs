//! Finding the engine for a job.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::SystemTime;

use furrow_model::{Engine, ProblemCode};
use furrow_tools::{PackageSet, Toolbox};
use semver::Version;
use serde::Deserialize;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::halt::{Result, fail};

pub fn on_path(program: &str) -> Option<PathBuf> {
    let runs =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let folders = std::env::var_os("PATH")?;
    std::env::split_paths(&folders).filter(|folder| folder.is_absolute()).map(|folder| folder.join(program)).find(runs)
}

pub(crate) struct Installed {
    pub engine: Engine,
    pub program: PathBuf,
    pub version: Version,
}

impl Installed {
    /// Whether `show` takes variables, which OpenTofu needs for module sources and for encryption.
    pub fn shows_with_variables(&self) -> bool {
        self.engine == Engine::Tofu && self.is_at_least(8)
    }

    /// Whether `apply` takes variables with a saved plan, which holds no ephemeral values.
    pub fn applies_with_variables(&self) -> bool {
        self.is_at_least(if self.engine == Engine::Tofu { 9 } else { 10 })
    }

    pub fn inits_with_variables(&self) -> bool {
        self.shows_with_variables() || (self.engine == Engine::Terraform && self.is_at_least(15))
    }

    fn is_at_least(&self, minor: u64) -> bool {
        (self.version.major, self.version.minor) >= (1, minor)
    }
}

pub(crate) struct Engines {
    toolbox: Toolbox,
    versions: Mutex<HashMap<(PathBuf, SystemTime), Version>>,
}

impl Engines {
    pub fn new(toolbox: Toolbox) -> Self {
        Self { toolbox, versions: Mutex::default() }
    }

    /// `pinned` is the version that the run is bound to.
    pub async fn find(&self, engine: Engine, pinned: Option<&str>) -> Result<Installed> {
        let unavailable =
            |detail| fail(ProblemCode::EngineUnavailable, format!("{} is not available", engine.title()), detail);
        let program = match (on_path(engine.as_str()), engine) {
            (Some(program), _) => program,
            (None, Engine::Tofu) => {
                let prefix = self.toolbox.install(&PackageSet::opentofu()).await;
                prefix.map_err(|error| unavailable(error.to_string()))?.join("bin/tofu")
            }
            (None, Engine::Terraform) => {
                let way_out = "Put terraform on the executor's PATH, or set the workspace's engine to OpenTofu.";
                return Err(unavailable(way_out.to_owned()));
            }
        };
        let version = self.version_of(&program).await;
        let version =
            version.map_err(|why| unavailable(format!("{} does not tell its version: {why}", program.display())))?;
        if let Some(pinned) = pinned.filter(|pinned| *pinned != version.to_string()) {
            let detail =
                format!("The run is bound to version {pinned}, but this executor has {version}. Start a new run.");
            return Err(unavailable(detail));
        }
        Ok(Installed { engine, program, version })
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
