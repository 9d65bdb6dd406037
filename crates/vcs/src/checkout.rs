//! A working tree from a mirror.

use std::path::Path;

use git2::IndexEntryFlag;

use crate::git::Git;
use crate::reuse::{Pristine, Shelved};
use crate::{Access, Error, Mirror, Revision};

pub struct Destination<'a> {
    /// It does not exist yet.
    pub root: &'a Path,
    pub submodules: bool,
    /// Where [`Pristine::shelve`] may have left an earlier checkout. Nobody else uses it meanwhile.
    pub shelf: Option<&'a Path>,
}

impl Mirror {
    /// Makes what a clone of the repository at `revision` would be. It shares no file with the mirror.
    ///
    /// Returns what it takes to shelve the tree, if there is a shelf and the tree is large enough to be worth it.
    pub async fn check_out(
        mut self,
        revision: &Revision,
        Destination { root, submodules, shelf }: Destination<'_>,
        access: &Access,
    ) -> Result<Option<Pristine>, Error> {
        let git = Git::start(&self.mirrors, &self.address, access).await?;
        let shelved = shelf.and_then(|shelf| Shelved::find(shelf, &self, &revision.commit));
        shelved.map(|shelved| shelved.move_to(root)).transpose()?;
        self.clone_into(root)?;
        self.lock = None;

        let mut checkout = git.command(root);
        match &revision.branch {
            Some(branch) => checkout.args(["checkout", "--quiet", "--force", "-B", branch]),
            None => checkout.args(["checkout", "--quiet", "--force", "--detach"]),
        };
        git.run(checkout.args([&revision.commit, "--"])).await?.map_err(Error::Checkout)?;
        // Before the submodules, which are fetched anew for each job.
        let pristine = shelf.map(|_| Pristine::take(root, &revision.commit)).transpose()?.flatten();

        if submodules && root.join(".gitmodules").exists() {
            let mut update = git.command(root);
            update.args(["submodule", "--quiet", "update", "--init", "--recursive", "--jobs=4"]);
            git.run(&mut update).await?.map_err(Error::Submodules)?;
        }
        Ok(pristine)
    }
}

/// Keeps git from taking the checkout at `root` for dirty because of `file`. No job may have run in it yet.
pub fn overlook(root: &Path, file: &Path) -> Result<(), Error> {
    let mut index = git2::Index::open(&root.join(".git/index"))?;
    let Some(mut entry) = index.get_path(file, 0) else { return Ok(()) };
    entry.flags |= IndexEntryFlag::VALID.bits();
    index.add(&entry)?;
    Ok(index.write()?)
}
