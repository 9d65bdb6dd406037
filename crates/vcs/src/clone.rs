//! What `git clone --no-checkout` makes of a mirror. It is written here, because git starts four programs for it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use walkdir::WalkDir;

use crate::{Error, Mirror};

pub(crate) const OBJECTS: &str = ".git/objects";

const CORE: &str =
    "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n\tlogallrefupdates = true\n";

/// Packs and loose objects have their content's hash for a name, so two of one name are the same.
pub(crate) fn is_named_by_content(in_objects: &Path) -> bool {
    !in_objects.starts_with("info") && !in_objects.to_string_lossy().contains("multi-pack-index")
}

impl Mirror {
    /// Gives `root` a `.git` whose origin is the repository. It may hold objects already, and nothing else.
    pub(crate) fn clone_into(&self, root: &Path) -> Result<(), Error> {
        let (mirror, git) = (self.repository()?, root.join(".git"));
        let write = |name: &str, text: &[u8]| {
            let path = git.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&git)).and_then(|()| fs::write(&path, text))
        };
        ["objects", "refs/heads", "refs/tags"].iter().try_for_each(|name| fs::create_dir_all(git.join(name)))?;
        match_objects(&self.path.join("objects"), &root.join(OBJECTS))?;

        let mut packed = Vec::new();
        for reference in mirror.references()? {
            let reference = reference?;
            let (prefix, name) = match reference.name_bytes().strip_prefix(b"refs/heads/") {
                Some(branch) => ("refs/remotes/origin/", branch),
                None => ("", reference.name_bytes()),
            };
            // `origin/HEAD` stands for the default branch.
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
fn match_objects(source: &Path, target: &Path) -> io::Result<()> {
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
            // Without its mode, as a clone does.
            io::copy(&mut File::open(entry.path())?, &mut File::create_new(target.join(name))?)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::tests::git;
    use crate::{Access, Address, Destination, Mirrors};

    #[tokio::test]
    async fn a_checkout_tells_what_a_clone_by_git_does() {
        let scratch = tempfile::tempdir().unwrap();
        let [origin, ours, theirs] = ["or;gin#", "ours", "theirs"].map(|name| scratch.path().join(name));
        fs::create_dir(&origin).unwrap();
        git(&origin, "init --initial-branch=team/\"ü\".1");
        git(&origin, "commit --allow-empty --message=First");
        let mirrors = Mirrors::open(scratch.path().join("mirrors"), Default::default()).unwrap();
        let (address, access) = (Address::parse(origin.to_str().unwrap()).unwrap(), Access::default());
        let tell = |root: &Path| {
            let questions = "for-each-ref,show-ref --dereference,branch --all -vv,config --local --list,status,describe --always,fsck";
            Vec::from_iter(questions.split(',').map(|words| git(root, words)))
        };

        // Each is found by the next look at the origin, whether or not it takes a fetch.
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
            let mirror = mirrors.take("owner", &address).await.unwrap();
            mirror.catch_up(&access, "", None).await.unwrap();
            let (revision, destination) =
                (mirror.resolve("", None).unwrap(), Destination { root: &ours, submodules: false, shelf: None });
            mirror.check_out(&revision, destination, &access).await.unwrap();
            git(scratch.path(), &format!("clone {address} theirs"));
            assert_eq!(tell(&ours), tell(&theirs), "after {change}");
            [&ours, &theirs].iter().for_each(|root| fs::remove_dir_all(root).unwrap());
        }
    }
}
