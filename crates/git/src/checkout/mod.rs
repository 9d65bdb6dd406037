//! Makes a working tree from a mirror.

mod clone;
mod reuse;

use std::path::Path;

use git2::IndexEntryFlag;

use self::reuse::CachedCheckout;
pub use self::reuse::CheckoutSnapshot;
use crate::command::Git;
use crate::{Access, Error, Mirror, Revision};

pub struct Destination<'a> {
    /// The folder for the working tree. It must not exist yet.
    pub root: &'a Path,
    pub submodules: bool,
    /// The folder where [`CheckoutSnapshot::clean`] may have left an earlier checkout. The caller must have it
    /// to itself.
    pub cache: Option<&'a Path>,
}

impl Mirror {
    /// Makes the equivalent of a clone of the repository at `revision`. It shares no file with the mirror.
    ///
    /// Returns the snapshot that is needed to cache the tree, if there is a cache and the tree is large enough for it.
    pub async fn check_out(
        mut self,
        revision: &Revision,
        Destination { root, submodules, cache }: Destination<'_>,
        access: &Access,
    ) -> Result<Option<CheckoutSnapshot>, Error> {
        let git = Git::start(&self.home, &self.address, access).await?;
        let cached = cache.and_then(|cache| CachedCheckout::find(cache, &self, &revision.commit));
        cached.map(|cached| cached.move_to(root)).transpose()?;
        self.clone_into(root)?;
        self.lock = None;

        let mut checkout = git.command(root);
        match &revision.branch {
            Some(branch) => checkout.args(["checkout", "--quiet", "--force", "-B", branch]),
            None => checkout.args(["checkout", "--quiet", "--force", "--detach"]),
        };
        git.run(checkout.args([&revision.commit, "--"])).await?.map_err(Error::Checkout)?;
        // Take the snapshot before the submodules arrive, because they are fetched again for each job.
        let snapshot = cache.map(|_| CheckoutSnapshot::capture(root, &revision.commit)).transpose()?.flatten();

        if submodules && root.join(".gitmodules").exists() {
            let mut update = git.command(root);
            update.args(["submodule", "--quiet", "update", "--init", "--recursive", "--jobs=4"]);
            git.run(&mut update).await?.map_err(Error::Submodules)?;
        }
        Ok(snapshot)
    }
}

/// Marks `file` as unchanged, so that git does not report the checkout at `root` as dirty because of it. Call this
/// before any job has run in the checkout.
pub fn assume_unchanged(root: &Path, file: &Path) -> Result<(), Error> {
    let mut index = git2::Index::open(&root.join(".git/index"))?;
    let Some(mut entry) = index.get_path(file, 0) else { return Ok(()) };
    entry.flags |= IndexEntryFlag::VALID.bits();
    index.add(&entry)?;
    Ok(index.write()?)
}
