//! Repository addresses, mirrors and checkouts.
//!
//! The `git` program fetches and checks out, because people expect its behaviour with submodules, LFS and
//! proxies. `git2` only reads mirrors.

mod address;
mod git;
pub mod lfs;
mod mirror;
mod tree;
pub mod tunnel;

pub use address::{Address, InvalidAddress};
pub use git::commit_folder;
pub use mirror::{Mirror, Mirrors, Revision};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Fetch(String),
    #[error("no such branch, tag or commit")]
    RefNotFound { branches: Vec<String> },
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
