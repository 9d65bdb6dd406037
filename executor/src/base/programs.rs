//! Finds programs on the executor's `PATH`.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

pub fn on_path(program: &str) -> Option<PathBuf> {
    all_on_path(program).into_iter().next()
}

pub(crate) fn all_on_path(program: &str) -> Vec<PathBuf> {
    let runs =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(program))
        .filter(runs)
        .collect()
}
