//! Repository addresses, mirrors, checkouts and git hosts.
//!
//! The `git` program fetches and checks out, because people expect its behaviour with submodules, LFS and proxies. The
//! `git2` library reads mirrors.

mod access;
mod address;
mod checkout;
mod command;
pub mod hosts;
pub mod lfs;
mod mirror;
pub mod peer;
pub mod ssh;
mod trace;
pub mod tunnel;
pub mod walk;

pub use access::{Access, EndpointRewrite};
pub use address::{Address, InvalidAddress, Parts};
pub use checkout::{CheckoutSnapshot, Destination, assume_unchanged};
pub use command::commit_folder;
pub use mirror::{Listing, Mirror, Mirrors, Packed, Refs, Revision, pull_ref};
pub use trace::Trace;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Fetch(String),
    #[error("no such branch, tag or commit")]
    RefNotFound { branches: Vec<String> },
    #[error("{0} is both a branch and a tag. Write refs/heads/{0} or refs/tags/{0} in the workspace's settings.")]
    Ambiguous(String),
    #[error("the commit is no longer there")]
    CommitGone,
    #[error("{0}")]
    Checkout(String),
    #[error("{0}")]
    Submodules(String),
    #[error("the mirror cannot be read: {0}")]
    Mirror(#[from] git2::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Whether the host was unreachable or overloaded, as opposed to refusing the request.
    pub fn is_outage(&self) -> bool {
        let signs = "No connection to|returned error: 5|returned error: 429|timed out|too slow|Empty reply|reset by peer|\
                     non-properly terminated|SSL_ERROR_SYSCALL|unexpected eof|early EOF|kex_exchange_identification";
        matches!(self, Self::Fetch(message) if signs.split('|').any(|sign| message.contains(sign)))
    }
}
