//! Isolation by namespaces: the job gets a file system and a process table of its own.

use std::path::Path;

use tokio::process::Command;

use super::view::FileView;
use crate::base::dirs::{self, JobDirs};

/// Builds the `bwrap` command. The caller appends the program and its arguments.
pub(super) fn command(bwrap: &Path, view: &FileView, dirs: &JobDirs) -> Command {
    let mut command = Command::new(bwrap);
    // Leave out `--die-with-parent`, because the shim stops the engine gracefully if the executor dies.
    command.args(["--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try", "--new-session", "--as-pid-1"]);
    command.args(["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]);

    // Scripts use /tmp whatever TMPDIR says, so bind the job's temporary folder there. If another mount point lies
    // below /tmp, use a tmpfs instead, because a mount point must not be in a folder that the job can change.
    let job_root = dirs.inside("");
    let mut mount_points = view.paths.iter().chain(view.links.keys()).chain([&job_root]);
    if mount_points.any(|path| path.starts_with("/tmp")) {
        command.args(["--tmpfs", "/tmp"]);
    } else {
        command.arg("--bind").arg(dirs.host(dirs::TMP)).arg("/tmp");
    }
    for path in &view.paths {
        command.arg("--ro-bind-try").arg(path).arg(path);
    }
    for (link, target) in &view.links {
        command.arg("--symlink").arg(target).arg(link);
    }
    for (flag, names) in [("--bind", &dirs::WRITABLE[..]), ("--ro-bind", &dirs::READ_ONLY[..])] {
        for name in names {
            command.arg(flag).arg(dirs.host(name)).arg(dirs.inside(name));
        }
    }
    command.args(["--remount-ro", "/", "--"]).process_group(0);
    command
}
