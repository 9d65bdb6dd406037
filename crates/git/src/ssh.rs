//! SSH keys and host keys. OpenSSH's own programs do the work, so that every key that works on a laptop works here.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use aws_lc_rs::digest;
use base64::prelude::*;

/// The name under which ssh looks up host keys. Each login lists only its own host's keys under it, so a key pinned for
/// one host is never accepted from another.
const ALIAS: &str = "pinned";

#[derive(Clone)]
pub struct Login {
    pub private_key: String,
    /// The pinned host keys, each as `type base64`. If there are none, the first key that the host shows is accepted.
    pub host_keys: Vec<String>,
    /// Receives that first key, so that the caller can pin it.
    pub learned: Arc<OnceLock<String>>,
}

pub(crate) fn write_key(file: &Path, key: &str) -> io::Result<()> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(file)?.write_all(key.as_bytes())
}

impl Login {
    /// Writes the keys to `folder`, and returns git's `GIT_SSH_COMMAND`. That command reads the folder's path from
    /// `FURROW_SECRETS`. It sends no keep-alive messages, because the answers would hide from the tunnel that git hangs.
    pub(crate) fn prepare(&self, folder: &Path) -> io::Result<String> {
        write_key(&folder.join("key"), &self.private_key)?;
        fs::write(
            folder.join("hosts"),
            String::from_iter(self.host_keys.iter().map(|key| format!("{ALIAS} {key}\n"))),
        )?;
        let checking = if self.host_keys.is_empty() { "accept-new" } else { "yes" };
        Ok(format!(
            r#"ssh -F /dev/null -i "$FURROW_SECRETS/key" -o "UserKnownHostsFile=\"$FURROW_SECRETS/hosts\"" \
               -o GlobalKnownHostsFile=/dev/null -o HostKeyAlias={ALIAS} -o StrictHostKeyChecking={checking} \
               -o CheckHostIP=no -o UpdateHostKeys=no -o BatchMode=yes -o IdentitiesOnly=yes -o LogLevel=ERROR \
               -o PreferredAuthentications=publickey \
               -o 'ProxyCommand="$GIT_PROXY_COMMAND" %h %p'"#
        ))
    }

    pub(crate) fn record_host_key(&self, folder: &Path) {
        let known = fs::read_to_string(folder.join("hosts")).unwrap_or_default();
        if let Some((_, key)) = known.lines().next().and_then(|line| line.split_once(' '))
            && self.host_keys.is_empty()
        {
            _ = self.learned.set(key.to_owned());
        }
    }
}

pub struct KeyPair {
    pub private: String,
    /// The public key, as `type base64`.
    pub public: String,
}

/// Returns the fingerprint as `ssh-keygen -l` prints it, or `None` if `key` is not `type base64`.
pub fn fingerprint(key: &str) -> Option<String> {
    let (kind, encoded) = key.split_once(' ')?;
    let bytes = BASE64_STANDARD.decode(encoded).ok().filter(|it| it.get(4..4 + kind.len()) == Some(kind.as_bytes()))?;
    Some(format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(digest::digest(&digest::SHA256, &bytes))))
}

/// Reads the output of `ssh-keyscan`, or a `known_hosts` file, as pairs of `host:port` and key.
pub fn read_known_hosts(text: &str) -> Result<Vec<(String, String)>, String> {
    let mut found = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let (hosts, key) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => continue,
            [first, ..] if first.starts_with('#') => continue,
            [hosts, kind, encoded, ..] => (hosts, format!("{kind} {encoded}")),
            _ => ("", String::new()),
        };
        if hosts.contains(['|', '*', '?', '!', '@']) {
            return Err(format!(
                "Line {number} has a hashed name, a wildcard or a marker. Give the host's plain name."
            ));
        }
        fingerprint(&key)
            .ok_or(format!("Line {number} is not a host, a key type and a key, as ssh-keyscan prints them."))?;
        for host in hosts.to_lowercase().split(',') {
            let (name, port) = host.strip_prefix('[').and_then(|rest| rest.split_once("]:")).unwrap_or((host, "22"));
            let name = if name.parse::<std::net::Ipv6Addr>().is_ok() { &format!("[{name}]") } else { name };
            let host = crate::Address::parse(&format!("ssh://{name}:{port}/")).ok().and_then(|it| it.ssh_host());
            found.push((host.ok_or(format!("Line {number} must name its host as HOST or [HOST]:PORT."))?, key.clone()));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_hosts_are_read_as_people_paste_them() {
        let key = format!("ssh-ed25519 {}", BASE64_STANDARD.encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x01k"));
        let text = format!("\u{feff}# a comment\r\n\r\n  Git.Example,[10.0.0.1]:2222\t{key} old\r\n");
        let hosts = ["git.example:22", "10.0.0.1:2222"].map(|host| (host.to_owned(), key.clone()));
        assert_eq!(read_known_hosts(&text).unwrap(), hosts);
        for (line, cause) in [("|1|a|b", "hashed"), ("a:22", "[HOST]:PORT"), ("", "not a host")] {
            assert!(read_known_hosts(&format!("\n{line} {key}")).unwrap_err().contains(cause), "{line}");
        }
    }
}
