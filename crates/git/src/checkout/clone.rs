//! Writes the `.git` folder that `git clone --no-checkout` would make from a mirror.
//!
//! Calling git is slower, because it starts four programs for a local clone. That costs over 10 ms more on every job,
//! even for a tiny repository. Git also cannot clone into a reused checkout, where this module copies only the missing
//! objects. Objects are copied and never hard-linked, because a job could write to the mirror through a hard link.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use walkdir::WalkDir;

use crate::{Error, Mirror};

pub(super) const OBJECTS: &str = ".git/objects";

const CORE: &str =
    "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n\tlogallrefupdates = true\n";

/// Whether the file is a pack or a loose object. These are named by their content's hash, so equal names mean equal
/// files.
pub(super) fn is_named_by_content(in_objects: &Path) -> bool {
    !in_objects.starts_with("info") && !in_objects.to_string_lossy().contains("multi-pack-index")
}

impl Mirror {
    /// Writes a `.git` folder in `root` whose origin is the repository. An existing `.git` may hold only the objects
    /// and the index of a cached checkout.
    pub(super) fn clone_into(&self, root: &Path) -> Result<(), Error> {
        let (mirror, git) = (self.repository()?, root.join(".git"));
        let write = |name: &str, text: &[u8]| {
            let path = git.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&git)).and_then(|()| fs::write(&path, text))
        };
        ["objects", "refs/heads", "refs/tags"].iter().try_for_each(|name| fs::create_dir_all(git.join(name)))?;
        sync_objects(&self.path.join("objects"), &root.join(OBJECTS))?;

        let mut packed = Vec::new();
        for reference in mirror.references()? {
            let reference = reference?;
            let (prefix, name) = match reference.name_bytes().strip_prefix(b"refs/heads/") {
                Some(branch) => ("refs/remotes/origin/", branch),
                None => ("", reference.name_bytes()),
            };
            // A branch named `HEAD` is skipped, because `origin/HEAD` stands for the default branch.
            let is_cloned = reference.is_tag() || reference.is_branch() && name != b"HEAD";
            if let Some(id) = reference.target().filter(|_| is_cloned) {
                packed.extend([format!("{id} {prefix}").as_bytes(), name, b"\n"].concat());
            }
        }
        write("packed-refs", &packed)?;

        let default = self.default_branch()?;
        let head = format!("refs/heads/{default}");
        write("HEAD", format!("ref: {head}\n").as_bytes())?;
        write("config", CORE.as_bytes())?;
        let mut config = git2::Config::open(&git.join("config"))?;
        // Relative submodule addresses and LFS objects are found from the origin.
        config.set_str("remote.origin.url", self.address.as_str())?;
        config.set_str("remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")?;
        if let Ok(tip) = mirror.refname_to_id(&head) {
            write(&head, format!("{tip}\n").as_bytes())?;
            write("refs/remotes/origin/HEAD", format!("ref: refs/remotes/origin/{default}\n").as_bytes())?;
            config.set_str(&format!("branch.{default}.remote"), "origin")?;
            config.set_str(&format!("branch.{default}.merge"), &head)?;
        }
        Ok(())
    }
}

/// Copies the objects that `target` lacks, and removes those that `source` no longer has.
fn sync_objects(source: &Path, target: &Path) -> io::Result<()> {
    let within = |root: &Path, path: &Path| path.strip_prefix(root).expect("the walk stays below its root").to_owned();
    for entry in WalkDir::new(target) {
        let entry = entry?;
        if !entry.file_type().is_dir() && !source.join(within(target, entry.path())).exists() {
            fs::remove_file(entry.path())?;
        }
    }
    for entry in WalkDir::new(source) {
        let entry = entry?;
        let name = within(source, entry.path());
        if entry.file_type().is_dir() {
            fs::create_dir_all(target.join(name))?;
        } else if is_named_by_content(&name) && !target.join(&name).exists() {
            // Copy the content without the file's mode, as a clone does.
            io::copy(&mut File::open(entry.path())?, &mut File::create_new(target.join(name))?)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::tests::git;
    use crate::{Access, Address, Destination, Mirrors};

    #[tokio::test]
    async fn a_checkout_equals_a_clone_made_by_git() {
        let scratch = tempfile::tempdir().unwrap();
        let [origin, ours, theirs] = ["or;gin#", "ours", "theirs"].map(|name| scratch.path().join(name));
        fs::create_dir(&origin).unwrap();
        git(&origin, "init --initial-branch=team/\"ü\".1");
        git(&origin, "commit --allow-empty --message=First");
        let mirrors = Mirrors::open(scratch.path().join("mirrors"), Default::default()).unwrap();
        let (address, access) = (Address::parse(origin.to_str().unwrap()).unwrap(), Access::default());
        let describe = |root: &Path| {
            let questions = "for-each-ref,show-ref --dereference,branch --all -vv,config --local --list,status,describe --always,fsck";
            Vec::from_iter(questions.split(',').map(|words| git(root, words)))
        };

        // The next update of the mirror must notice each of these changes, whether or not it needs a fetch.
        for change in [
            "branch zebra",
            "tag --annotate --message=One v1",
            "commit --allow-empty --message=Second",
            "status",
            "tag light",
            "tag --force --annotate --message=Again v1 zebra",
            "update-ref refs/pull/1/head HEAD",
            "checkout -b apple",
            "checkout zebra",
            "branch --delete --force apple",
            "tag --delete light",
        ] {
            git(&origin, change);
            let mirror = mirrors.lock("owner", &address).await.unwrap();
            mirror.fetch_if_changed(&access, "", &mirrors.list(&address, &access).await.unwrap()).await.unwrap();
            let (revision, destination) =
                (mirror.resolve("", None).unwrap(), Destination { root: &ours, submodules: false, cache: None });
            mirror.check_out(&revision, destination, &access).await.unwrap();
            git(scratch.path(), &format!("clone {address} theirs"));
            assert_eq!(describe(&ours), describe(&theirs), "after {change}");
            [&ours, &theirs].iter().for_each(|root| fs::remove_dir_all(root).unwrap());
        }
    }
}
