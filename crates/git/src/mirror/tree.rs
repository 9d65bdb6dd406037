//! Reads a mirror's files without a checkout.

use std::collections::BTreeSet;
use std::path::Path;

use furrow_model::code::terragrunt::Files;
use git2::{FileMode, Object, ObjectType, Oid, Repository, Tree, TreeWalkMode, TreeWalkResult};

use crate::{Error, Mirror, Revision};

const MAX_LINKS: usize = 16;
/// Limits a walk, because a tree can name the same subtree so often that the walk would never end.
const MAX_ENTRIES: usize = 2_000_000;
/// Limits the total size of the files that are read from one folder.
const MAX_BYTES: usize = 8 << 20;

fn root<'a>(repository: &'a Repository, revision: &Revision) -> Result<Tree<'a>, git2::Error> {
    repository.find_commit(Oid::from_str(&revision.commit)?)?.tree()
}

/// Finds the object at `path`. It follows links as a checkout would, as long as they stay in the repository.
pub(super) fn find<'a>(repository: &'a Repository, root: &Tree<'a>, path: &str) -> Option<Object<'a>> {
    let steps = |path: &str| path.split('/').rev().map(str::to_owned).collect::<Vec<_>>();
    let (mut pending, mut resolved, mut links) = (steps(path), vec![root.as_object().clone()], 0);
    while let Some(step) = pending.pop() {
        match step.as_str() {
            "" | "." => {}
            ".." => _ = resolved.pop()?,
            name => {
                let entry = resolved.last()?.as_tree()?.get_path(Path::new(name)).ok()?;
                let object = entry.to_object(repository).ok()?;
                if entry.filemode() == i32::from(FileMode::Link) {
                    let target = str::from_utf8(object.as_blob()?.content()).ok();
                    pending.extend(steps(target.filter(|target| !target.starts_with('/') && links < MAX_LINKS)?));
                    links += 1;
                } else {
                    resolved.push(object);
                }
            }
        }
    }
    resolved.pop()
}

/// A mirror's files at one commit.
struct CommitFiles {
    repository: Repository,
    tree: Oid,
}

impl CommitFiles {
    fn find(&self, path: &str) -> Option<Object<'_>> {
        find(&self.repository, &self.repository.find_tree(self.tree).ok()?, path)
    }
}

impl Files for CommitFiles {
    fn read(&self, path: &str) -> Option<String> {
        let blob = self.find(path)?.into_blob().ok().filter(|blob| blob.size() <= MAX_BYTES)?;
        Some(String::from_utf8_lossy(blob.content()).into_owned())
    }

    fn is_folder(&self, path: &str) -> bool {
        self.find(path).is_some_and(|found| found.kind() == Some(ObjectType::Tree))
    }
}

impl Mirror {
    pub fn files_at(&self, commit: &str) -> Result<impl Files + use<>, Error> {
        let repository = self.repository()?;
        let tree = repository.find_commit(Oid::from_str(commit)?)?.tree_id();
        Ok(CommitFiles { repository, tree })
    }

    /// The names under `refs/heads` or `refs/tags`, as `kind` says.
    pub fn ref_names(&self, kind: &str) -> Result<Vec<String>, Error> {
        let repository = self.repository()?;
        let all = repository.references_glob(&format!("refs/{kind}/*"))?.flatten();
        Ok(all.filter_map(|reference| Some(reference.shorthand().ok()?.to_owned())).collect())
    }

    /// Returns the folders that hold a file whose name `is_wanted`, outside hidden folders. The root is the empty
    /// string.
    pub fn folders_with(
        &self,
        revision: &Revision,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<BTreeSet<String>, Error> {
        let (repository, mut folders, mut seen) = (self.repository()?, BTreeSet::new(), 0);
        root(&repository, revision)?.walk(TreeWalkMode::PreOrder, |folder, entry| {
            let name = String::from_utf8_lossy(entry.name_bytes());
            seen += 1;
            if entry.kind() == Some(ObjectType::Blob) && is_wanted(&name) {
                folders.insert(folder.trim_end_matches('/').to_owned());
            }
            let is_hidden = name.starts_with('.') && entry.kind() == Some(ObjectType::Tree);
            if is_hidden || seen > MAX_ENTRIES { TreeWalkResult::Skip } else { TreeWalkResult::Ok }
        })?;
        Ok(folders)
    }

    /// Whether `folder` is known to have no file whose name `is_wanted`. This is false for a folder in a submodule,
    /// whose files are unknown.
    pub fn lacks_files(&self, commit: &str, folder: &str, is_wanted: impl Fn(&str) -> bool) -> Result<bool, Error> {
        let repository = self.repository()?;
        let root = repository.find_commit(Oid::from_str(commit)?)?.tree()?;
        let is_opaque =
            |path: &str| root.get_path(Path::new(path)).is_ok_and(|entry| entry.kind() != Some(ObjectType::Tree));
        Ok(match find(&repository, &root, folder).and_then(|found| found.into_tree().ok()) {
            Some(tree) => !tree.iter().any(|entry| is_wanted(&String::from_utf8_lossy(entry.name_bytes()))),
            None => !furrow_model::code::observed::ancestors(folder).chain([folder]).any(is_opaque),
        })
    }

    /// Whether `folder` is a link or has one directly in it.
    pub fn has_links(&self, revision: &Revision, folder: &str) -> Result<bool, Error> {
        let repository = self.repository()?;
        let root = root(&repository, revision)?;
        let is_link = |entry: git2::TreeEntry<'_>| entry.filemode() == i32::from(FileMode::Link);
        let tree = find(&repository, &root, folder).and_then(|found| found.into_tree().ok());
        Ok(root.get_path(Path::new(folder)).is_ok_and(is_link) || tree.is_some_and(|tree| tree.iter().any(is_link)))
    }

    /// Returns the name and text of each file in `folder` whose name `is_wanted`. Returns `None` if there is no such
    /// folder, or if the files exceed the size limit.
    pub fn read_files(
        &self,
        revision: &Revision,
        folder: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Option<Vec<(String, String)>>, Error> {
        let repository = self.repository()?;
        let root = root(&repository, revision)?;
        let Some(tree) = find(&repository, &root, folder).and_then(|found| found.into_tree().ok()) else {
            return Ok(None);
        };
        let names = tree.iter().map(|entry| String::from_utf8_lossy(entry.name_bytes()).into_owned());
        let (mut files, mut bytes) = (Vec::new(), 0);
        for name in names.filter(|name| is_wanted(name)) {
            let found = find(&repository, &root, &format!("{folder}/{name}"));
            let Some(blob) = found.and_then(|found| found.into_blob().ok()) else { continue };
            // Count a minimum size, so that the limit also bounds the number of files.
            bytes += blob.size().max(4096);
            if bytes > MAX_BYTES {
                return Ok(None);
            }
            files.push((name, String::from_utf8_lossy(blob.content()).into_owned()));
        }
        Ok(Some(files))
    }
}
