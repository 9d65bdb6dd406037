use std::io;
use std::path::{Path, PathBuf};

/// Each message includes its cause, so no variant has a `source` to print after it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}{}", path.display(), io_advice(cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },

    #[error("cannot start a thread: {0}. Raise the limits on processes and open files")]
    Thread(io::Error),

    #[error("line {line} of the lock for {name} {problem}. Regenerate it with `cargo xtask lock-tools`")]
    InvalidLock { name: String, line: usize, problem: &'static str },

    #[error("{0:?} cannot name a package set. Use letters, digits, `-` and `_`")]
    InvalidName(String),

    #[error("Furrow cannot install {name} on {platform}, as it has no packages locked for that platform. {advice}")]
    UnlockedPlatform { name: String, platform: String, advice: &'static str },

    #[error("the conda mirror cannot be a `{0}:` address. Give --conda-mirror an https://, http:// or file:// address")]
    InvalidMirror(String),

    #[error(
        "cannot install {name} from {channel}: {cause}. Check the network and the free disk space, or set \
         --conda-mirror to a faithful mirror that this machine can reach. {advice}"
    )]
    Install { name: String, channel: String, cause: String, advice: &'static str },

    #[error(
        "the database in {} belongs to Postgres {found}, and this Furrow runs Postgres {expected}. Start the Furrow \
         release that created it, or serve that folder with your own Postgres {found} and pass --database-url",
        cluster.display()
    )]
    PostgresVersion { cluster: PathBuf, found: String, expected: String },

    #[error(
        "Postgres refuses to run as root, and this system has none of the accounts {}. Create one, run Furrow as \
         another user, or pass --database-url",
        .0.join(", ")
    )]
    NoAccount(&'static [&'static str]),

    #[error(
        "Postgres runs as {user}, who may not enter {}. Allow that with `chmod o+x`, point {flag} outside that \
         folder, or run Furrow as a user other than root",
        folder.display()
    )]
    ClosedFolder { user: String, folder: PathBuf, flag: &'static str },

    #[error(
        "{} is needed for Postgres's socket but belongs to someone else. Remove it, or use a shorter --data-dir",
        .0.display()
    )]
    SocketDirTaken(PathBuf),

    #[error("another Postgres is still using {}. Stop it, then start Furrow again", .0.display())]
    ClusterInUse(PathBuf),

    #[error(
        "cannot run {}: {cause}. It needs a system with glibc and a --tools-dir that is not mounted noexec; \
         elsewhere, pass --database-url",
        program.display()
    )]
    Spawn { program: PathBuf, cause: io::Error },

    #[error("{0} does not exist")]
    NotPublished(String),

    #[error("cannot fetch {url}: {cause}")]
    Download { url: String, cause: String },

    #[error("{file} was not installed, because {reason}")]
    Unverified { file: String, reason: String },

    #[error("{} is not an OpenPGP public key as from `gpg --export --armor`: {cause}", path.display())]
    InvalidKey { path: PathBuf, cause: String },

    #[error("Postgres could not {action} ({status}). Its log, {}, ends:\n{tail}", log.display())]
    Postgres { action: &'static str, status: std::process::ExitStatus, log: PathBuf, tail: String },
}

fn io_advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::NotADirectory => {
            ". --data-dir and --tools-dir must be folders that this user can write"
        }
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ". Free some space and start again",
        _ => "",
    }
}

pub(crate) trait IoContext<T> {
    /// Adds the attempted action and its path to an I/O error.
    fn io_context(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn io_context(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: cause.into() })
    }
}
