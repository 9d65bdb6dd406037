//! Builds Furrow and its benchmark for release, and runs the benchmark.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

pub fn run(root: &Path, words: &[String]) -> Result<()> {
    let mut build = crate::cargo(root)?;
    // One build, so that they share their dependencies.
    build.args(["build", "--release", "--locked", "--package=furrow", "--package=furrow-bench"]);
    ensure!(build.status()?.success(), "the build has failed");
    // This program is in the folder of another profile.
    let program = std::env::current_exe()?.with_file_name("../release/furrow-bench");
    Err(Command::new(program).args(words).exec().into())
}
