use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

const MAX_BYTES: usize = 2048;

/// A clone address that is safe to store, to show and to hand to `git`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    text: String,
    local: bool,
}

/// The messages never quote the address, which may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidAddress {
    #[error("The repository address holds a password or token, which would end up in logs. Remove it.")]
    Credentials,
    #[error(
        "The repository must be a clone address: https://host/path, git://host/path, \
         or an absolute path on the executor's machine. A name such as owner/repository needs a connection."
    )]
    Malformed,
}

/// The parts of an address on a remote host.
#[derive(Debug)]
pub struct Parts {
    /// The scheme is `ssh` for `user@host:path` too.
    pub scheme: String,
    pub user: String,
    /// The host's name, in lower case.
    pub host: String,
    pub port: Option<u16>,
    /// The path's segments, percent-decoded and without empty ones.
    pub segments: Vec<String>,
}

/// Whether a user or host name is safe on the command line of `ssh`.
fn is_safe_argument(word: &str) -> bool {
    !word.starts_with('-') && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-[]:".contains(c))
}

pub(crate) fn path_segments(path: &str) -> Vec<String> {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split('/').filter(|segment| !segment.is_empty()).map(str::to_owned).collect()
}

impl Address {
    pub fn parse(typed: &str) -> Result<Self, InvalidAddress> {
        let typed = typed.trim();
        if typed.contains(char::is_control) || typed.len() > MAX_BYTES {
            return Err(InvalidAddress::Malformed);
        }
        if typed.starts_with('/') {
            return Ok(Self { text: typed.to_owned(), local: true });
        }
        if !typed.contains("://") {
            let address = Self { text: typed.to_owned(), local: false };
            return Some(address).filter(Self::is_valid_ssh).ok_or(InvalidAddress::Malformed);
        }
        let url = Url::parse(typed).map_err(|_| InvalidAddress::Malformed)?;
        // Check the length again after percent-encoding, because the stored form must be accepted when it is parsed
        // again.
        if url.as_str().len() > MAX_BYTES {
            return Err(InvalidAddress::Malformed);
        }
        // Hosts accept a token in place of the user name, so a user name is refused. The exception is the repository's
        // owner, which Azure DevOps puts there.
        let owners =
            [url.path().split('/').nth(1), url.host_str().and_then(|host| host.strip_suffix(".visualstudio.com"))];
        let names_its_owner = owners.into_iter().flatten().any(|owner| owner.eq_ignore_ascii_case(url.username()));
        match url.scheme() {
            "ssh" if url.password().is_none() && url.query().is_none() && url.fragment().is_none() => {
                Some(Self { text: url.into(), local: false })
                    .filter(Self::is_valid_ssh)
                    .ok_or(InvalidAddress::Malformed)
            }
            _ if url.password().is_some() || !(url.username().is_empty() || names_its_owner) => {
                Err(InvalidAddress::Credentials)
            }
            _ if url.query().is_some() || url.fragment().is_some() => Err(InvalidAddress::Malformed),
            "https" | "http" | "git" if url.host_str().is_some_and(|host| !host.starts_with('-')) => {
                Ok(Self { text: url.into(), local: false })
            }
            "file" => Ok(Self { text: url.into(), local: true }),
            _ => Err(InvalidAddress::Malformed),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns `None` for an address on the executor's disk.
    pub fn parts(&self) -> Option<Parts> {
        if self.local {
            return None;
        }
        if !self.text.contains("://") {
            let (place, path) = self.text.split_once(':').filter(|(_, path)| !path.starts_with('-'))?;
            let (user, host) = place.split_once('@')?;
            let (scheme, user, host) = ("ssh".into(), user.into(), host.to_lowercase());
            return Some(Parts { scheme, user, host, port: None, segments: path_segments(path) });
        }
        let url = Url::parse(&self.text).ok()?;
        let (scheme, user, host) = (url.scheme().into(), url.username().into(), url.host_str()?.to_lowercase());
        Some(Parts { scheme, user, host, port: url.port(), segments: path_segments(url.path()) })
    }

    fn is_valid_ssh(&self) -> bool {
        self.parts().is_some_and(|it| !it.host.is_empty() && is_safe_argument(&it.host) && is_safe_argument(&it.user))
    }

    /// `host:port`, for an address that is reached over SSH.
    pub fn ssh_host(&self) -> Option<String> {
        self.parts().filter(|it| it.scheme == "ssh").map(|it| format!("{}:{}", it.host, it.port.unwrap_or(22)))
    }

    /// Whether fetching it reads the executor's own disk.
    pub fn is_local(&self) -> bool {
        self.local
    }

    /// The folder that `git clone` would make.
    pub fn folder_name(&self) -> &str {
        let path = self.text.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
        path.rsplit(['/', ':'])
            .next()
            .filter(|name| !matches!(*name, "" | "." | "..") && name.len() < 200)
            .unwrap_or("repo")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn addresses_are_read_as_people_paste_them() {
        let address = Address::parse(" HTTPS://Git.Example/acme/Infra.git/\r\n").unwrap();
        assert_eq!((address.as_str(), address.folder_name()), ("https://git.example/acme/Infra.git/", "Infra"));
        assert!(!address.is_local());
        assert!(Address::parse("https://acme@git.example/acme/project/_git/infra").is_ok());
        let ssh = Address::parse("git@Git.Example:infra.git").unwrap();
        assert_eq!((ssh.ssh_host().as_deref(), ssh.folder_name()), (Some("git.example:22"), "infra"));
        assert!(Address::parse("/srv/git/my infra").unwrap().is_local());
        assert!(Address::parse("FILE:///srv/git/infra").unwrap().is_local());
    }

    #[test]
    fn each_refusal_has_its_reason() {
        for (typed, reason) in [
            ("https://ann:secret@git.example/infra", InvalidAddress::Credentials),
            ("https://token123@git.example/acme/infra", InvalidAddress::Credentials),
            ("ssh://git:secret@git.example/infra", InvalidAddress::Credentials),
            ("-oProxyCommand=x@git.example:infra", InvalidAddress::Malformed),
            ("ssh://git@a$(x)/infra", InvalidAddress::Malformed),
            ("git@git.example:--help", InvalidAddress::Malformed),
            ("acme/infra", InvalidAddress::Malformed),
            ("--upload-pack=x", InvalidAddress::Malformed),
            ("ext::sh -c x://y", InvalidAddress::Malformed),
            (&format!("https://git.example/{}", "é".repeat(400)), InvalidAddress::Malformed),
            ("", InvalidAddress::Malformed),
        ] {
            assert_eq!(Address::parse(typed), Err(reason), "{typed}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_accepted_address_is_stable_and_names_one_folder(typed in "(https://|git://|ssh://|file://|a@|/|-)[a./:@ -]{0,10}") {
            if let Ok(address) = Address::parse(&typed) {
                prop_assert_eq!(&Address::parse(address.as_str()).unwrap(), &address);
                prop_assert!(!address.as_str().starts_with('-'));
                prop_assert!(!address.folder_name().contains('/') && address.folder_name() != "..");
            }
        }
    }
}
