//! The binary alone, as someone gets it from an archive.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use furrow_tools::PackageSet;

use crate::support::*;

const NOBODY: u32 = 65534;

#[tokio::test]
async fn a_copy_of_the_binary_runs_the_demo_for_an_ordinary_user_with_an_empty_home_and_no_engine() {
    let folder = scratch();
    let [bin, home, closed] = ["bin", "home", "closed"].map(|name| folder.path().join(name));
    for (made, mode) in [(&bin, 0o755), (&home, 0o700), (&closed, 0o555)] {
        fs::create_dir(made).unwrap();
        fs::set_permissions(made, fs::Permissions::from_mode(mode)).unwrap();
    }
    // Copy in another process, because a file cannot be run while a thread of this process has it open for writing.
    let mut copy = Command::new("install");
    copy.arg(FURROW).arg(&bin);
    Ran::of(copy, "").await.exits(0, "");
    symlink(furrow_executor::on_path("git").unwrap(), bin.join("git")).unwrap();
    let user = rustix::process::geteuid().is_root().then_some(NOBODY);
    chown(&home, user, user).unwrap();

    // These packages take the place of the first start's downloads.
    let mut tools = PathBuf::new();
    for set in [PackageSet::postgres(), PackageSet::opentofu(), PackageSet::bubblewrap()] {
        tools = toolbox().install(&set).await.unwrap().with_file_name("");
    }
    let furrow = |line: &str| {
        let mut command = Command::new(bin.join("furrow"));
        command.args(line.split(' ')).current_dir(&home).env_clear().env("HOME", &home).env("PATH", &bin);
        command.env("FURROW_TOOLS_DIR", &tools).env("FURROW_LISTEN", "127.0.0.1:0").env("FURROW_ADMIN_TOKEN", TOKEN);
        if let Some(user) = user {
            command.uid(user).gid(user);
        }
        command
    };

    Ran::of(furrow("doctor"), "").await.exits(0, "(installed)");
    let doctor = furrow(&format!("doctor --data-dir {0}/data --storage-url file://{0}", closed.display()));
    Ran::of(doctor, "").await.exits(1, "failed Data folder").exits(1, "cannot be written Cause: Writing failed");
    assert_eq!(home.read_dir().unwrap().count(), 0);

    // A first start that fails must not cost the demo its history.
    Ran::of(furrow("serve --demo --checkout-root absent"), "").await.exits(1, "--checkout-root absent: No such file");
    let mut process = Process::start(&mut furrow("serve --demo"), folder.path());
    let client = Client::new(&process.prints("Furrow is running at ").await, TOKEN);
    let id = client.get("/organizations/demo/workspaces/fleet").await["id"].as_str().unwrap().to_owned();
    assert_eq!(client.page("/assets/furrow.css").await.status, 200);
    let workspace = Workspace { client, id };
    workspace.apply().await;
    assert_eq!(workspace.outputs().await["servers"][0], "db1.dev.lab.example");
    assert!(home.join(".local/share/furrow/master.key").exists());

    // The demo's own history ends with a change to the shared module, which waits in both of its workspaces.
    let waiting = "/organizations/demo/workspaces?filter[status]=waiting&search[tags]=app";
    until("the demo's change set", async || (workspace.client.list(waiting).await.len() == 2).then_some(())).await;
}
