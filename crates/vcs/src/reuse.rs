//! Keeping a large checkout for the next job, so that git writes only the files that differ.
//!
//! Invariant: a shelf holds nothing that a job wrote. A job can set a file's other times back, but not its change time.
//! Of its `.git`, only such untouched objects stay: settings, hooks and refs are cloned anew, and the index is the one
//! from before the job.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::buffer::spare_capacity;
use rustix::fs::IFlags;
use walkdir::WalkDir;

use crate::Mirror;
use crate::clone::{OBJECTS, is_named_by_content};

/// A tree below both is written anew about as fast.
const MANY_FILES: usize = 500;
const MANY_BYTES: u64 = 20 << 20;

const TREE: &str = "tree";
const INDEX: &str = "index";
const COMMIT: &str = "commit";

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    mode: u32,
    rest: Rest,
}

#[derive(PartialEq)]
enum Rest {
    File {
        length: u64,
        changed: (i64, i64),
    },
    /// Its change time moves with its entries, which are judged one by one. So this is all else that a job can set.
    Folder {
        owner: (u32, u32),
        flags: Option<IFlags>,
        attributes: Vec<u8>,
    },
}

impl Stamp {
    fn of(path: &Path, file: &Metadata) -> io::Result<Self> {
        let rest = if file.is_dir() {
            let folder = File::open(path)?;
            // The file system sets other flags by itself, as a folder grows.
            let flags = rustix::fs::ioctl_getflags(&folder).ok().map(|flags| IFlags::from_bits_truncate(flags.bits()));
            Rest::Folder { owner: (file.uid(), file.gid()), flags, attributes: extended_attributes(&folder)? }
        } else {
            Rest::File { length: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
        };
        Ok(Self { inode: file.ino(), mode: file.mode(), rest })
    }
}

/// Their names and values. Access control lists are among them.
fn extended_attributes(folder: &File) -> io::Result<Vec<u8>> {
    // The most that Linux allows for either.
    let room = || Vec::<u8>::with_capacity(1 << 16);
    let mut names = room();
    match rustix::fs::flistxattr(folder, spare_capacity(&mut names)) {
        Ok(_) | Err(rustix::io::Errno::NOTSUP) => {}
        Err(error) => return Err(error.into()),
    }
    let mut all = names.clone();
    for name in names.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let mut value = room();
        rustix::fs::fgetxattr(folder, name, spare_capacity(&mut value))?;
        all.extend(value.len().to_le_bytes().into_iter().chain(value));
    }
    Ok(all)
}

/// A checkout as it was before any job ran in it.
pub struct Pristine {
    root: PathBuf,
    commit: String,
    index: Vec<u8>,
    /// Of the files that may stay.
    stamps: HashMap<PathBuf, Stamp>,
}

impl Pristine {
    pub(crate) fn take(root: &Path, commit: &str) -> io::Result<Option<Self>> {
        let (git, objects) = (root.join(".git"), root.join(OBJECTS));
        let may_stay =
            |path: &Path| path.strip_prefix(&objects).map_or_else(|_| path.parent() != Some(&git), is_named_by_content);
        let (mut stamps, mut bytes) = (HashMap::new(), 0);
        for entry in WalkDir::new(root).into_iter().filter_entry(|entry| may_stay(entry.path())) {
            let entry = entry?;
            let file = entry.metadata()?;
            bytes += file.len();
            let stamp = Stamp::of(entry.path(), &file)?;
            stamps.insert(entry.into_path(), stamp);
        }
        if stamps.len() < MANY_FILES && bytes < MANY_BYTES {
            return Ok(None);
        }
        Ok(Some(Self { root: root.to_owned(), commit: commit.to_owned(), index: fs::read(git.join(INDEX))?, stamps }))
    }

    /// Removes all that the job has touched, and moves the rest to the shelf. No process of the job may be running.
    pub fn shelve(self, shelf: &Path) -> io::Result<()> {
        self.scrub(&self.root, &self.root.symlink_metadata()?)?;
        _ = fs::remove_dir_all(shelf);
        fs::create_dir(shelf)?;
        fs::rename(&self.root, shelf.join(TREE))?;
        fs::write(shelf.join(INDEX), self.index)?;
        fs::write(shelf.join(COMMIT), self.commit)
    }

    /// Returns whether anything is left of `path`.
    fn scrub(&self, path: &Path, file: &Metadata) -> io::Result<bool> {
        let mut stays = self.stamps.get(path).is_some_and(|was| Stamp::of(path, file).is_ok_and(|now| now == *was));
        if stays && file.is_dir() {
            stays = false;
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                stays |= self.scrub(&entry.path(), &entry.metadata()?)?;
            }
        } else if (file.atime(), file.atime_nsec()) > (file.mtime(), file.mtime_nsec()) {
            // The next job's trace would take it for one that that job has read.
            stays &= path.starts_with(self.root.join(OBJECTS));
        }
        match (stays, file.is_dir()) {
            (true, _) => Ok(true),
            (false, true) => fs::remove_dir_all(path).map(|()| false),
            (false, false) => fs::remove_file(path).map(|()| false),
        }
    }
}

pub(crate) struct Shelved<'a>(&'a Path);

impl<'a> Shelved<'a> {
    /// Git would leave unchanged files as they are, even if the attributes by which they were written have changed.
    pub(crate) fn find(shelf: &'a Path, mirror: &Mirror, commit: &str) -> Option<Self> {
        let earlier = fs::read_to_string(shelf.join(COMMIT)).ok()?;
        let changed = mirror.changed(&earlier, commit).ok()??;
        (!changed.paths.iter().any(|path| path.ends_with(".gitattributes"))).then_some(Self(shelf))
    }

    /// Moves the files and their objects to `root`, which is then ready to be cloned into.
    pub(crate) fn move_to(self, root: &Path) -> io::Result<()> {
        fs::remove_file(self.0.join(COMMIT))?;
        fs::rename(self.0.join(TREE), root)?;
        fs::create_dir_all(root.join(".git"))?;
        // Git reads each file that is not older than the index by a second, which a trace would take for the job's doing.
        let mut index = File::create_new(root.join(".git").join(INDEX))?;
        index.write_all(&fs::read(self.0.join(INDEX))?)?;
        index.set_modified(SystemTime::now() + Duration::from_secs(2))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use proptest::prelude::*;

    use super::*;
    use crate::git::tests::git;
    use crate::{Access, Address, Destination, Mirrors};

    type Changes = Vec<(String, u8)>;

    /// Many make no sense where they fall, which is fine.
    fn change(root: &Path, changes: &Changes) {
        for (name, how) in changes {
            let path = root.join(name);
            _ = path.parent().map(fs::create_dir_all);
            let modified = path.metadata().and_then(|file| file.modified());
            _ = match how {
                0 | 1 => fs::write(&path, format!("{how}\n")),
                2 => fs::write(&path, "2\n").and_then(|()| File::open(&path)?.set_modified(modified?)),
                3 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
                4 => symlink("b", &path),
                5 => fs::rename(&path, root.join("b")),
                6 => fs::read(&path).map(drop),
                7 => fs::write(root.join(".gitattributes"), "* eol=crlf text"),
                _ => fs::set_permissions(&path, fs::Permissions::from_mode(0o750)),
            };
        }
    }

    fn contents(root: &Path) -> Vec<String> {
        let is_timed = |path: &Path| [".git/logs", ".git/index"].iter().any(|name| path.ends_with(name));
        let describe = |entry: walkdir::DirEntry| {
            let (path, mode) = (entry.path(), entry.metadata().unwrap().mode());
            let text = path.read_link().is_err().then(|| fs::read_to_string(path).ok());
            format!("{:?} {mode:o} {:?} {text:?}", path.strip_prefix(root), path.read_link().ok())
        };
        let all = WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(|entry| !is_timed(entry.path()));
        all.flatten().map(describe).chain([git(root, "status --porcelain")]).collect()
    }

    async fn compare(rounds: Vec<(Changes, Changes)>) {
        let scratch = tempfile::tempdir().unwrap();
        let [origin, shelf, reused, fresh] = ["origin", "shelf", "reused", "fresh"].map(|it| scratch.path().join(it));
        fs::create_dir(&origin).unwrap();
        (0..MANY_FILES).for_each(|at| fs::write(origin.join(format!("f{at}")), "\n").unwrap());
        git(&origin, "init --initial-branch=main");
        let mirrors = Mirrors::open(scratch.path().join("mirrors"), Default::default()).unwrap();
        let (address, access) = (Address::parse(origin.to_str().unwrap()).unwrap(), Access::default());
        let check_out = async |root: &Path, shelf: Option<&Path>| {
            let mirror = mirrors.take("owner", &address).await.unwrap();
            mirror.fetch(&access, "").await.unwrap();
            let (revision, destination) =
                (mirror.resolve("", None).unwrap(), Destination { root, submodules: false, shelf });
            mirror.check_out(&revision, destination, &access).await.unwrap()
        };
        let mut earlier = None;
        for (commit, job) in rounds {
            change(&origin, &commit);
            git(&origin, "add --all");
            git(&origin, "commit --allow-empty --message=Change");
            let pristine = check_out(&reused, Some(&shelf)).await.unwrap();
            let first = reused.join("f0");
            let untouched =
                (origin.join(".gitattributes").exists(), Stamp::of(&first, &first.metadata().unwrap()).unwrap());
            assert!(
                earlier.is_none_or(|it: (bool, Stamp)| it.0 != untouched.0 || it == untouched),
                "it was not reused"
            );
            earlier = Some(untouched);
            assert!(crate::Trace::begin(&reused).unwrap().reads().iter().all(|(name, _)| name != "f0"));

            // Reading the files would cost them their place on the shelf.
            let copy = scratch.path().join("copy");
            assert!(check_out(&fresh, None).await.is_none());
            copy_unseen(&reused, &copy);
            assert_eq!(contents(&copy), contents(&fresh));
            [copy, fresh.clone()].iter().for_each(|folder| fs::remove_dir_all(folder).unwrap());

            // As when a sandbox starts, the file system's clock moves on.
            std::thread::sleep(Duration::from_millis(10));
            change(&reused, &job);
            pristine.shelve(&shelf).unwrap();
        }
    }

    #[test]
    fn a_folder_that_a_job_has_marked_is_not_kept() {
        // Not every tmpfs has either kind of mark.
        let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
        let [root, shelf] = ["root", "shelf"].map(|it| scratch.path().join(it));
        let folders = ["plain", "labelled", "flagged", ".git"];
        folders.iter().for_each(|name| fs::create_dir_all(root.join(name)).unwrap());
        File::create(root.join(".git/index")).unwrap();
        folders
            .iter()
            .for_each(|name| File::create(root.join(name).join("file")).unwrap().set_len(MANY_BYTES).unwrap());
        let pristine = Pristine::take(&root, "commit").unwrap().unwrap();

        rustix::fs::setxattr(root.join("labelled"), "user.note", b"secret", rustix::fs::XattrFlags::empty()).unwrap();
        let flagged = File::open(root.join("flagged")).unwrap();
        rustix::fs::ioctl_setflags(&flagged, rustix::fs::ioctl_getflags(&flagged).unwrap() | IFlags::NOATIME).unwrap();
        pristine.shelve(&shelf).unwrap();
        assert_eq!(folders.map(|name| shelf.join(TREE).join(name).exists()), [true, false, false, false]);
    }

    fn copy_unseen(from: &Path, to: &Path) {
        let script = r#"mkdir "$2" && tar --atime-preserve=system -cC "$1" . | tar -xpC "$2""#;
        assert!(
            std::process::Command::new("sh").args(["-c", script, "-"]).args([from, to]).status().unwrap().success()
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 6, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_reused_tree_is_what_a_fresh_one_would_be(rounds in prop::collection::vec((
            prop::collection::vec(("[ab](/[ab]){0,2}", 0..9u8), 0..8),
            prop::collection::vec((r"[ab](/[ab]){0,2}|f1|a/\.git/config|\.git/(config|index|hooks/post-checkout|objects/info/alternates)", 0..9u8), 0..12),
        ), 4)) {
            tokio::runtime::Runtime::new().unwrap().block_on(compare(rounds));
        }
    }
}
