//! Caches a large checkout for the next job, so that git writes only the files that differ.
//!
//! Invariant: the cache holds nothing that a job wrote. Files are compared by their change time, which a job cannot set
//! back. Of `.git`, only untouched objects are kept. Settings, hooks and refs are written again, and the index is the
//! one from before the job.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::buffer::spare_capacity;
use rustix::fs::{IFlags, Stat};

use super::clone::{OBJECTS, is_named_by_content};
use crate::Mirror;
use crate::walk::{file_type, walk};

/// A tree below both limits is not cached, because writing it again is about as fast.
const MANY_FILES: usize = 500;
const MANY_BYTES: u64 = 20 << 20;

const TREE: &str = "tree";
const INDEX: &str = "index";
const COMMIT: &str = "commit";

#[derive(PartialEq)]
struct Fingerprint {
    inode: u64,
    mode: u32,
    details: Details,
}

#[derive(PartialEq)]
enum Details {
    File {
        length: u64,
        changed: (i64, i64),
    },
    /// A folder's change time moves with its entries, which are compared one by one. So a folder is compared by
    /// everything else that a job can set.
    Folder {
        owner: (u32, u32),
        flags: Option<IFlags>,
        attributes: Vec<u8>,
    },
}

impl Fingerprint {
    fn of(root: &Path, path: &Path, file: &Stat) -> io::Result<Self> {
        let details = if file_type(file).is_dir() {
            let folder = File::open(root.join(path))?;
            // Unknown flags are dropped, because the file system sets some by itself as a folder grows.
            let flags = rustix::fs::ioctl_getflags(&folder).ok().map(|flags| IFlags::from_bits_truncate(flags.bits()));
            Details::Folder { owner: (file.st_uid, file.st_gid), flags, attributes: extended_attributes(&folder)? }
        } else {
            Details::File { length: file.st_size as u64, changed: (file.st_ctime, file.st_ctime_nsec as i64) }
        };
        Ok(Self { inode: file.st_ino, mode: file.st_mode, details })
    }
}

/// Returns the names and values of a folder's extended attributes, which include its access control lists.
fn extended_attributes(folder: &File) -> io::Result<Vec<u8>> {
    // This is the most that Linux allows for the list of names, and for one value.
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
pub struct CheckoutSnapshot {
    root: PathBuf,
    commit: String,
    index: Vec<u8>,
    /// The fingerprints of the files and folders that may be cached, by their paths from the root.
    fingerprints: HashMap<OsString, Fingerprint>,
}

impl CheckoutSnapshot {
    /// Returns `None` if the tree is too small to be worth caching.
    pub(super) fn capture(root: &Path, commit: &str) -> io::Result<Option<Self>> {
        let top = Path::new("");
        let may_stay = |path: &Path| {
            // Comparing bytes first spares nearly all paths the slower comparison by components.
            !path.as_os_str().as_encoded_bytes().starts_with(b".git/")
                || path.strip_prefix(OBJECTS).is_ok_and(is_named_by_content)
        };
        let mut found = walk(root, |path, file| may_stay(path).then(|| Fingerprint::of(root, path, file)).transpose())?;
        found.push((top.to_owned(), Fingerprint::of(root, top, &rustix::fs::lstat(root)?)?));
        let length = |it: &Fingerprint| if let Details::File { length, .. } = it.details { length } else { 0 };
        if found.len() < MANY_FILES && found.iter().map(|it| length(&it.1)).sum::<u64>() < MANY_BYTES {
            return Ok(None);
        }
        Ok(Some(Self {
            root: root.to_owned(),
            commit: commit.to_owned(),
            index: fs::read(root.join(".git").join(INDEX))?,
            fingerprints: found.into_iter().map(|(path, it)| (path.into_os_string(), it)).collect(),
        }))
    }

    /// Moves the tree into the empty folder `cache`, where no checkout finds it until [`Self::clean`] has run. No process
    /// of the job may be running.
    pub fn move_to(self, cache: &Path) -> io::Result<Self> {
        let root = cache.join(TREE);
        fs::rename(&self.root, &root).map(|()| Self { root, ..self })
    }

    /// Removes all that the job has touched from a tree that has been moved to a cache, and marks the rest as usable.
    pub fn clean(self) -> io::Result<()> {
        self.remove_touched()?;
        fs::write(self.root.with_file_name(INDEX), self.index)?;
        fs::write(self.root.with_file_name(COMMIT), self.commit)
    }

    fn is_untouched(&self, path: &Path, file: &Stat) -> bool {
        let is_same = |was: &Fingerprint| Fingerprint::of(&self.root, path, file).is_ok_and(|now| now == *was);
        // A file that was read counts as touched, because the next job's trace would count it as read too. Git's objects
        // are not traced, so they can stay.
        let was_read =
            !file_type(file).is_dir() && (file.st_atime, file.st_atime_nsec) > (file.st_mtime, file.st_mtime_nsec);
        self.fingerprints.get(path.as_os_str()).is_some_and(is_same) && (!was_read || path.starts_with(OBJECTS))
    }

    fn remove_touched(&self) -> io::Result<()> {
        if !self.is_untouched(Path::new(""), &rustix::fs::lstat(&self.root)?) {
            return Err(io::Error::other("the job has changed its top folder"));
        }
        let kept = walk(&self.root, |path, file| match (self.is_untouched(path, file), file_type(file).is_dir()) {
            (true, is_folder) => Ok(Some(is_folder)),
            (false, true) => fs::remove_dir_all(self.root.join(path)).map(|()| None),
            (false, false) => fs::remove_file(self.root.join(path)).map(|()| None),
        })?;
        // A fresh clone has no empty folders.
        let mut in_use = HashSet::new();
        for (path, is_folder) in kept.iter().rev() {
            if *is_folder && !in_use.contains(path.as_os_str()) {
                fs::remove_dir(self.root.join(path))?;
            } else {
                in_use.extend(path.parent().map(Path::as_os_str));
            }
        }
        Ok(())
    }
}

pub(super) struct CachedCheckout<'a>(&'a Path);

impl<'a> CachedCheckout<'a> {
    /// Returns the cached checkout, unless a `.gitattributes` file differs in `commit`. Git would leave unchanged files
    /// as they are, even if the attributes by which they were written have changed.
    pub(super) fn find(cache: &'a Path, mirror: &Mirror, commit: &str) -> Option<Self> {
        let earlier = fs::read_to_string(cache.join(COMMIT)).ok()?;
        let changed = mirror.changed(&earlier, commit).ok()??;
        (!changed.paths.iter().any(|path| path.ends_with(".gitattributes"))).then_some(Self(cache))
    }

    /// Moves the files and their objects to `root`, which is then ready to be cloned into.
    pub(super) fn move_to(self, root: &Path) -> io::Result<()> {
        fs::remove_file(self.0.join(COMMIT))?;
        fs::rename(self.0.join(TREE), root)?;
        fs::create_dir_all(root.join(".git"))?;
        // The index gets a time in the future. Git reads each file that is not a second older than the index, and a
        // trace would count that as a read by the job.
        let mut index = File::create_new(root.join(".git").join(INDEX))?;
        index.write_all(&fs::read(self.0.join(INDEX))?)?;
        index.set_modified(SystemTime::now() + Duration::from_secs(2))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    use proptest::prelude::*;
    use walkdir::WalkDir;

    use super::*;
    use crate::command::tests::git;
    use crate::{Access, Address, Destination, Mirrors};

    type Changes = Vec<(String, u8)>;

    /// Applies the changes. Many cannot apply to the path that they get, so errors are ignored.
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

    fn keep(snapshot: CheckoutSnapshot, cache: &Path) {
        _ = fs::remove_dir_all(cache);
        fs::create_dir(cache).unwrap();
        snapshot.move_to(cache).unwrap().clean().unwrap();
    }

    async fn compare(rounds: Vec<(Changes, Changes)>) {
        let scratch = tempfile::tempdir().unwrap();
        let [origin, cache, reused, fresh] = ["origin", "shelf", "reused", "fresh"].map(|it| scratch.path().join(it));
        fs::create_dir(&origin).unwrap();
        (0..MANY_FILES).for_each(|at| fs::write(origin.join(format!("f{at}")), "\n").unwrap());
        git(&origin, "init --initial-branch=main");
        let mirrors = Mirrors::open(scratch.path().join("mirrors"), Default::default()).unwrap();
        let (address, access) = (Address::parse(origin.to_str().unwrap()).unwrap(), Access::default());
        let check_out = async |root: &Path, cache: Option<&Path>| {
            let mirror = mirrors.lock("owner", &address).await.unwrap();
            mirror.fetch(&access, "").await.unwrap();
            let (revision, destination) =
                (mirror.resolve("", None).unwrap(), Destination { root, submodules: false, cache });
            mirror.check_out(&revision, destination, &access).await.unwrap()
        };
        let mut earlier = None;
        for (commit, job) in rounds {
            change(&origin, &commit);
            git(&origin, "add --all");
            git(&origin, "commit --allow-empty --message=Change");
            let snapshot = check_out(&reused, Some(&cache)).await.unwrap();
            let first = reused.join("f0");
            let untouched = (
                origin.join(".gitattributes").exists(),
                Fingerprint::of(&reused, &first, &rustix::fs::stat(&first).unwrap()).unwrap(),
            );
            assert!(
                earlier.is_none_or(|it: (bool, Fingerprint)| it.0 != untouched.0 || it == untouched),
                "it was not reused"
            );
            earlier = Some(untouched);
            assert!(crate::Trace::begin(&reused).unwrap().reads().iter().all(|(name, _)| name != "f0"));

            // Compare a copy, because files that have been read are left out of the cache.
            let copy = scratch.path().join("copy");
            assert!(check_out(&fresh, None).await.is_none());
            copy_keeping_access_times(&reused, &copy);
            assert_eq!(contents(&copy), contents(&fresh));
            [copy, fresh.clone()].iter().for_each(|folder| fs::remove_dir_all(folder).unwrap());

            // Let the file system's clock advance, as it does while a sandbox starts.
            std::thread::sleep(Duration::from_millis(10));
            change(&reused, &job);
            keep(snapshot, &cache);
        }
    }

    #[test]
    fn a_folder_that_a_job_has_marked_is_not_kept() {
        // Avoid tmpfs, which may lack extended attributes and inode flags.
        let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
        let [root, cache] = ["root", "shelf"].map(|it| scratch.path().join(it));
        let folders = ["plain", "labelled", "flagged", ".git"];
        folders.iter().for_each(|name| fs::create_dir_all(root.join(name)).unwrap());
        File::create(root.join(".git/index")).unwrap();
        folders
            .iter()
            .for_each(|name| File::create(root.join(name).join("file")).unwrap().set_len(MANY_BYTES).unwrap());
        let snapshot = CheckoutSnapshot::capture(&root, "commit").unwrap().unwrap();

        rustix::fs::setxattr(root.join("labelled"), "user.note", b"secret", rustix::fs::XattrFlags::empty()).unwrap();
        let flagged = File::open(root.join("flagged")).unwrap();
        rustix::fs::ioctl_setflags(&flagged, rustix::fs::ioctl_getflags(&flagged).unwrap() | IFlags::NOATIME).unwrap();
        keep(snapshot, &cache);
        assert_eq!(folders.map(|name| cache.join(TREE).join(name).exists()), [true, false, false, false]);
    }

    fn copy_keeping_access_times(from: &Path, to: &Path) {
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
