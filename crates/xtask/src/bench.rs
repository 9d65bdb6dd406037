//! Builds Furrow and its benchmark for release, and runs the benchmark.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::workspace;

pub fn run(root: &Path, words: &[String]) -> Result<()> {
    let mut build = workspace::cargo(root)?;
    // Build both in one command, so that they share their dependencies.
    build.args(["build", "--release", "--locked", "--package=furrow", "--package=furrow-bench"]);
    ensure!(build.status()?.success(), "the build has failed");
    // xtask is built with another profile, so the release folder is next to its own.
    let program = std::env::current_exe()?.with_file_name("../release/furrow-bench");
    Err(Command::new(program).args(words).exec().into())
}
