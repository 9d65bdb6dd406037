//! The account that Postgres runs as when Furrow is root, because Postgres refuses to run as root.

use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use nix::unistd::User;
use walkdir::WalkDir;

use crate::error::{Error, IoContext};

/// `nobody` comes last because so much else runs as it.
const CANDIDATES: &[&str] = &["postgres", "daemon", "nobody"];

#[derive(Clone)]
pub(super) struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
}

impl Account {
    /// Chooses the account, or returns `None` if Furrow is not root. An existing cluster keeps its owner, if that is a
    /// real account.
    pub fn choose(data: &Path) -> Result<Option<Self>, Error> {
        if !rustix::process::geteuid().is_root() {
            return Ok(None);
        }
        let owner = data.metadata().ok().and_then(|data| User::from_uid(data.uid().into()).ok().flatten());
        let candidates = CANDIDATES.iter().filter_map(|name| User::from_name(name).ok().flatten());
        let user = owner.into_iter().chain(candidates).find(|user| !user.uid.is_root());
        let user = user.ok_or(Error::NoAccount(CANDIDATES))?;
        Ok(Some(Self { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw() }))
    }

    /// The outermost folder above `path` that this account may not enter.
    pub fn closed_ancestor<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().skip(1).filter(|folder| !self.may_enter(folder)).last()
    }

    fn may_enter(&self, folder: &Path) -> bool {
        folder.metadata().is_ok_and(|folder| {
            let bit = match (folder.uid() == self.uid, folder.gid() == self.gid) {
                (true, _) => 0o100,
                (false, true) => 0o010,
                (false, false) => 0o001,
            };
            folder.mode() & bit != 0
        })
    }

    /// Makes this account the owner of a tree, such as a backup that root restored. The top folder changes last, so
    /// that an interrupted call is repeated in full.
    pub fn take_ownership(&self, root: &Path) -> Result<(), Error> {
        if root.metadata().io_context("read", root)?.uid() == self.uid {
            return Ok(());
        }
        for entry in WalkDir::new(root).contents_first(true) {
            let entry = entry.io_context("read", root)?;
            lchown(entry.path(), Some(self.uid), Some(self.gid)).io_context("change the owner of", entry.path())?;
        }
        Ok(())
    }
}
