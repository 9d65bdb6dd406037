//! What the benchmark's cases share.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;
use furrow_tools::Toolbox;
use tempfile::TempDir;
use tokio::process::Command;

/// The programs and folders that every benchmark case needs.
pub struct Bench {
    pub binary: PathBuf,
    pub scratch: PathBuf,
    pub toolbox: Toolbox,
    /// `PATH`, with OpenTofu first.
    pub path: String,
    /// The folder of `psql` and `pgbench`.
    pub postgres: PathBuf,
}

impl Bench {
    pub fn folder(&self) -> Result<TempDir> {
        let folder = tempfile::Builder::new().prefix("furrow-bench-").tempdir_in(&self.scratch)?;
        // Under root, Postgres runs as another user, who must be able to enter this folder.
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755))?;
        Ok(folder)
    }

    /// Builds a command with a clean environment, so that the settings of whoever runs the benchmark have no effect.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", &self.path).envs([("CHECKPOINT_DISABLE", "1"), ("GIT_CONFIG_NOSYSTEM", "1")]);
        command
    }
}
