//! Isolation by namespaces: the job gets a file system and a process table of its own.

use std::path::Path;

use tokio::process::Command;

use super::view::View;
use crate::stage::{self, Stage};

/// Ready for the program and its arguments.
pub(super) fn command(bwrap: &Path, view: &View, stage: &Stage) -> Command {
    let mut command = Command::new(bwrap);
    // No `--die-with-parent`: the shim stops the engine more gently.
    command.args(["--unshare-pid", "--unshare-ipc", "--unshare-cgroup-try", "--new-session", "--as-pid-1"]);
    command.args(["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]);

    // Scripts name /tmp whatever TMPDIR says. But a mount point must not lie in a folder that the job can change.
    let stage_path = stage.inside("");
    let mut mount_points = view.paths.iter().chain(view.links.keys()).chain([&stage_path]);
    if mount_points.any(|path| path.starts_with("/tmp")) {
        command.args(["--tmpfs", "/tmp"]);
    } else {
        command.arg("--bind").arg(stage.host(stage::TMP)).arg("/tmp");
    }
    for path in &view.paths {
        command.arg("--ro-bind-try").arg(path).arg(path);
    }
    for (link, target) in &view.links {
        command.arg("--symlink").arg(target).arg(link);
    }
    for (flag, names) in [("--bind", &stage::WRITABLE[..]), ("--ro-bind", &stage::READ_ONLY[..])] {
        for name in names {
            command.arg(flag).arg(stage.host(name)).arg(stage.inside(name));
        }
    }
    command.args(["--remount-ro", "/", "--"]).process_group(0);
    command
}
