//! Reads and generates SSH keys with `ssh-keygen`, in the mirrors' folder for secrets.

use std::path::Path;
use std::process::Stdio;
use std::{fs, io};

use tokio::process::Command;

use super::Mirrors;
use crate::ssh::{KeyPair, write_key};

async fn keygen(args: &[&str], file: &Path) -> io::Result<Option<String>> {
    let output = Command::new("ssh-keygen").args(args).arg("-f").arg(file).stdin(Stdio::null()).output().await;
    let output = output.map_err(|error| io::Error::new(error.kind(), format!("cannot run ssh-keygen: {error}")))?;
    Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
}

impl Mirrors {
    /// Returns `None` if `typed` is not a private key, or has a passphrase.
    pub async fn read_key(&self, typed: &str) -> io::Result<Option<KeyPair>> {
        let private: String =
            typed.trim_start_matches('\u{feff}').trim().lines().flat_map(|line| [line.trim(), "\n"]).collect();
        let folder = self.home.secret_folder()?;
        write_key(&folder.path().join("key"), &private)?;
        let public = keygen(&["-y", "-P", ""], &folder.path().join("key")).await?;
        Ok(public.map(|line| KeyPair { private, public: Vec::from_iter(line.split_whitespace().take(2)).join(" ") }))
    }

    /// Generates an RSA key, because Azure DevOps accepts no other kind.
    pub async fn generate_key(&self) -> io::Result<String> {
        let folder = self.home.secret_folder()?;
        keygen(&["-q", "-t", "rsa", "-b", "3072", "-N", "", "-C", ""], &folder.path().join("key")).await?;
        fs::read_to_string(folder.path().join("key"))
    }
}
