//! Whether this user may write where the server will.

use std::path::Path;

use rustix::fs::{Access, access};

use super::report::{Verdict, failed, ok, warning};

/// Of the folder or, if it does not exist yet, of the one in which it would be created.
pub fn writable(folder: &Path) -> Result<(), String> {
    let folder = std::path::absolute(folder).map_err(|error| error.to_string())?;
    let nearest = folder.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(&folder);
    if !nearest.is_dir() {
        return Err(format!("{} is not a folder", nearest.display()));
    }
    access(nearest, Access::WRITE_OK | Access::EXEC_OK).map_err(|error| format!("{}: {error}", nearest.display()))
}

pub fn data(folder: &Path, is_serving: bool) -> Verdict {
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

/// For what lies in a data folder that cannot be written.
pub fn prevents(folder: &Path) -> Option<Verdict> {
    writable(folder).err().map(|_| warning("It was not tried", "It lies in the data folder.", "Mend that first."))
}
