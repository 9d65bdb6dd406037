//! A real sshd on loopback, whose user `git` serves the repositories of one folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::services::{free_address, installed};
use super::{Process, toolbox};

/// Makes a key in `file`, with its public half beside it, and returns the private one.
pub fn new_key(file: &Path) -> String {
    assert!(
        Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(file).status().unwrap().success()
    );
    fs::read_to_string(file).unwrap()
}

pub struct Sshd {
    /// `ssh://git@HOST:PORT`.
    pub url: String,
    /// A line of a `known_hosts` file.
    pub known_host: String,
    home: PathBuf,
    _process: Process,
}

impl Sshd {
    /// Starts sshd. The last component of a requested path names the repository.
    pub async fn start(home: PathBuf, repositories: &Path) -> Self {
        fs::create_dir_all(&home).unwrap();
        new_key(&home.join("host"));
        let (address, at) = (free_address("127.0.0.5"), home.display());
        let command = format!(
            r#"name=${{SSH_ORIGINAL_COMMAND##*/}}; exec git upload-pack "{}/${{name%?}}""#,
            repositories.display()
        );
        let config = format!(
            "ListenAddress {address}\nHostKey {at}/host\nAuthorizedKeysFile {at}/authorized\nStrictModes no\nPidFile none\n\
             PerSourcePenalties no\nForceCommand {command}\n"
        );
        fs::write(home.join("config"), config).unwrap();
        // In its own user namespace, sshd needs neither root nor an account on the machine.
        fs::write(home.join("passwd"), format!("git:x:1000:1000::{at}:/bin/sh\n")).unwrap();
        let bwrap = toolbox().install(&furrow_tools::PackageSet::bubblewrap()).await.unwrap().join("bin/bwrap");
        let mut sshd = Command::new(bwrap);
        sshd.args("--die-with-parent --dev-bind / / --unshare-user --uid 1000 --gid 1000 --ro-bind".split(' '));
        sshd.arg(home.join("passwd"))
            .arg("/etc/passwd")
            .arg(installed().await.join("bin/sshd"))
            .args(["-D", "-e", "-f"]);
        let mut process = Process::start(sshd.arg(home.join("config")), &home);
        process.prints("Server listening").await;
        let known_host =
            format!("[{}]:{} {}", address.ip(), address.port(), fs::read_to_string(home.join("host.pub")).unwrap());
        Self { url: format!("ssh://git@{address}"), known_host, home, _process: process }
    }

    pub fn authorize(&self, public_key: &str) {
        fs::write(self.home.join("authorized"), public_key).unwrap();
    }
}
