//! Reads a mirror's refs and history, and compares its commits.

use std::collections::BTreeMap;
use std::path::Path;

use furrow_model::code::observed::{Changed, ancestors};
use git2::{Delta, FileMode, Oid};

use super::leads_to;
use crate::{Error, Mirror};

/// The commit of each branch and tag, by its whole name.
pub type Refs = BTreeMap<String, String>;

/// Returns the ref under which a mirror keeps a pull request's head, whatever the host calls that ref.
pub fn pull_ref(number: i64) -> String {
    format!("refs/pull/{number}/head")
}

impl Mirror {
    pub fn refs(&self) -> Result<Refs, Error> {
        let repository = self.repository()?;
        let named = repository.references()?.flatten().filter(|it| it.is_branch() || it.is_tag());
        Ok(named
            .filter_map(|it| Some((it.name().ok()?.to_owned(), it.peel_to_commit().ok()?.id().to_string())))
            .collect())
    }

    /// Points a pull request's ref at a commit, whose id may be abbreviated. Returns the full id, or `None` if the
    /// mirror lacks the commit.
    pub fn set_pull_ref(&self, number: i64, head: &str) -> Result<Option<String>, Error> {
        let repository = self.repository()?;
        let Ok(commit) = repository.find_commit_by_prefix(head) else { return Ok(None) };
        repository.reference(&pull_ref(number), commit.id(), true, "")?;
        Ok(Some(commit.id().to_string()))
    }

    /// Returns what differs between two commits, or `None` if the mirror lacks one of them.
    pub fn changed(&self, before: &str, after: &str) -> Result<Option<Changed>, Error> {
        let repository = self.repository()?;
        let tree = |id| repository.find_commit(Oid::from_str(id)?)?.tree();
        let (Ok(before), Ok(after)) = (tree(before), tree(after)) else { return Ok(None) };
        let mut changed = Changed::default();
        for delta in repository.diff_tree_to_tree(Some(&before), Some(&after), None)?.deltas() {
            let path = String::from_utf8_lossy(delta.new_file().path_bytes().unwrap_or_default()).into_owned();
            let without =
                [(Delta::Added, &before), (Delta::Deleted, &after)].into_iter().find(|it| it.0 == delta.status());
            // An added or deleted file changes the listing of each directory above it, up to the first that both
            // commits have.
            for (folder, (_, without)) in ancestors(&path).zip(without.iter().cycle()) {
                if changed.listings.contains_key(folder) {
                    break;
                }
                changed.listings.insert(folder.to_owned(), path.clone());
                if without.get_path(Path::new(folder)).is_ok() {
                    break;
                }
            }
            // A changed submodule counts as a changed listing, because any file in it may have been added or deleted.
            if delta.new_file().mode() == FileMode::Commit {
                changed.listings.insert(path.clone(), path.clone());
            }
            changed.paths.push(path);
        }
        changed.paths.sort();
        Ok(Some(changed))
    }

    /// Returns `None` if the commits share no history.
    pub fn merge_base(&self, one: &str, other: &str) -> Result<Option<String>, Error> {
        Ok(self.repository()?.merge_base(Oid::from_str(one)?, Oid::from_str(other)?).ok().map(|id| id.to_string()))
    }

    pub fn leads_to(&self, tip: &str, commit: &str) -> Result<bool, Error> {
        Ok(leads_to(&self.repository()?, Oid::from_str(tip)?, Oid::from_str(commit)?))
    }

    /// Returns the commit's time in seconds since 1970.
    pub fn commit_time(&self, commit: &str) -> Result<i64, Error> {
        Ok(self.repository()?.find_commit(Oid::from_str(commit)?)?.time().seconds())
    }
}
