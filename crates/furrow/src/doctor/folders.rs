//! Checks that this user may write to the folders that the server will use.

use std::path::Path;

use rustix::fs::{Access, access};

use super::report::{Outcome, failed, ok, warning};

/// Checks write access to the folder or, if it does not exist yet, to its nearest existing ancestor.
pub fn writable(folder: &Path) -> Result<(), String> {
    let folder = std::path::absolute(folder).map_err(|error| error.to_string())?;
    let nearest = folder.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(&folder);
    if !nearest.is_dir() {
        return Err(format!("{} is not a folder", nearest.display()));
    }
    access(nearest, Access::WRITE_OK | Access::EXEC_OK).map_err(|error| format!("{}: {error}", nearest.display()))
}

pub fn data(folder: &Path, is_serving: bool) -> Outcome {
    let shown = folder.display();
    match writable(folder) {
        Err(cause) => failed(
            format!("{shown} cannot be written"),
            cause,
            "Run this as the server's user, give that user the folder, or choose another with --data-dir.",
        ),
        Ok(()) if is_serving => ok(format!("{shown}, in use by a server")),
        Ok(()) if folder.exists() => ok(format!("{shown}, with no server running")),
        Ok(()) => ok(format!("{shown} will be created")),
    }
}

/// Returns a warning if the data folder cannot be written, for checks that are skipped because they need that folder.
pub fn skip_if_unwritable(folder: &Path) -> Option<Outcome> {
    writable(folder).err().map(|_| warning("It was not tried", "It lies in the data folder.", "Mend that first."))
}
