//! Runs Cargo and lists files in the workspace.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

/// Builds a Cargo command that behaves as if it were typed in `root`.
pub fn cargo(root: &Path) -> anyhow::Result<Command> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` sets these. Build scripts watch some of them, so passing them on would rebuild dependencies.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    if let Some(target) = std::env::var_os("CARGO_TARGET_DIR") {
        // Resolve a relative target folder against the current directory, because Cargo will run in `root`.
        cargo.env("CARGO_TARGET_DIR", std::path::absolute(target).context("CARGO_TARGET_DIR is empty")?);
    }
    cargo.current_dir(root);
    Ok(cargo)
}

/// Runs Cargo with the space-separated arguments in `line`, and returns its standard output.
pub fn cargo_output(root: &Path, line: &str) -> anyhow::Result<String> {
    let output = cargo(root)?.args(line.split(' ')).stderr(Stdio::inherit()).output();
    let output = output.context("cannot run cargo")?;
    ensure!(output.status.success(), "`cargo {line}` failed; its message is above");
    Ok(String::from_utf8(output.stdout)?)
}

/// Lists the files in `dir` with the given extension, in order of name.
pub fn list(dir: &Path, extension: &str) -> anyhow::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}
