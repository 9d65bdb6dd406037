//! Carries a saved plan, and every file that the plan wrote, to the apply.
//!
//! A bundle is a zstd-compressed tar of what differs from a fresh checkout. Its first entry lists what to remove.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use furrow_git::walk::{file_type, walk, with_path};
use rustix::fs::{FileType, Stat};
use tar::{Archive, Builder, Header};

use super::dirs;
use super::private_dir::remove_tree;

const REMOVED: &str = "removed";
const PACKED_FOLDERS: [&str; 3] = [dirs::CHECKOUT, dirs::TMP, dirs::PLAN];

/// What tells whether a file has changed.
#[derive(PartialEq)]
struct Stamp {
    mode: u32,
    /// The inode, the size and the change time, which a job cannot set back as it can the modification time. A folder has
    /// none, because its entries are compared one by one.
    content: Option<(u64, i64, i64, i64)>,
}

impl Stamp {
    fn of(file: &Stat) -> Self {
        let content = (file.st_ino, file.st_size, file.st_ctime, file.st_ctime_nsec as i64);
        Self { mode: file.st_mode, content: (!file_type(file).is_dir()).then_some(content) }
    }

    fn is_folder(&self) -> bool {
        self.content.is_none()
    }
}

/// A job's files at one moment, for each of [`PACKED_FOLDERS`]. The keys are strings, which hash much faster than paths.
pub(crate) struct Snapshot(Vec<HashMap<OsString, Stamp>>);

/// Skips `.git`, so that the apply's git never trusts a repository that the plan could write to.
fn stamps(folder: &Path) -> io::Result<impl Iterator<Item = (OsString, Stamp)> + use<>> {
    let found = walk(folder, |path, file| Ok((!path.ends_with(".git")).then(|| Stamp::of(file))))?;
    Ok(found.into_iter().map(|(path, stamp)| (path.into_os_string(), stamp)))
}

impl Snapshot {
    pub fn take(root: &Path) -> io::Result<Self> {
        let of = |folder| stamps(&root.join(folder)).map(HashMap::from_iter);
        PACKED_FOLDERS.into_iter().map(of).collect::<io::Result<_>>().map(Self)
    }
}

/// Packs everything that has changed since `before`. No process of the job may be running.
pub(crate) fn pack(root: &Path, before: Snapshot, target: &Path) -> io::Result<()> {
    let (mut gone, mut changed) = (Vec::new(), Vec::new());
    for (folder, mut before) in PACKED_FOLDERS.map(Path::new).into_iter().zip(before.0) {
        for (name, new) in stamps(&root.join(folder))? {
            match before.remove(&name) {
                Some(old) if old == new => continue,
                Some(old) if !(old.is_folder() && new.is_folder()) => gone.push(folder.join(&name)),
                _ => {}
            }
            changed.push((folder.join(name), new.mode));
        }
        gone.extend(before.into_keys().map(|name| folder.join(name)));
    }
    gone.sort();
    let removed = Vec::from_iter(gone.iter().flat_map(|name| name.as_os_str().as_bytes().iter().chain(b"\0")).copied());

    let mut tar = Builder::new(zstd::Encoder::new(File::create(target)?, 1)?);
    tar.follow_symlinks(false);
    let mut header = Header::new_gnu();
    header.set_size(removed.len() as u64);
    tar.append_data(&mut header, REMOVED, &removed[..])?;
    for (name, mode) in changed {
        let path = root.join(&name);
        match FileType::from_raw_mode(mode) {
            FileType::Directory => {
                header.set_metadata(&path.symlink_metadata()?);
                // Make the folder writable, or its files could not be unpacked into it.
                header.set_mode(mode | 0o700);
                tar.append_data(&mut header, name, io::empty())?;
            }
            FileType::RegularFile | FileType::Symlink => {
                tar.append_path_with_name(path, &name).map_err(with_path(&name))?;
            }
            _ => {}
        }
    }
    tar.into_inner()?.finish().map(drop)
}

/// Replays a bundle in `root`, which must be a job root with a fresh checkout of the planned commit.
pub(crate) fn unpack(bundle: &Path, root: &Path) -> io::Result<()> {
    let real_root = root.canonicalize()?;
    let mut tar = Archive::new(zstd::Decoder::new(File::open(bundle)?)?);
    let mut entries = tar.entries()?;
    let mut removed = Vec::new();
    entries.next().ok_or_else(|| io::Error::other("the saved plan is empty"))??.read_to_end(&mut removed)?;
    for name in removed.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let path = root.join(OsStr::from_bytes(name));
        let is_inside = |folder: &Path| folder.canonicalize().is_ok_and(|folder| folder.starts_with(&real_root));
        if path.file_name().is_some() && path.parent().is_some_and(is_inside) && fs::remove_file(&path).is_err() {
            remove_tree(&path);
        }
    }
    entries.try_for_each(|entry| entry?.unpack_in(root).map(drop))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use proptest::prelude::*;

    use super::*;

    fn change(root: &Path, (name, how): &(String, u8)) {
        let path = root.join(dirs::CHECKOUT).join(name);
        // Many random changes do not fit the tree that they meet, so errors are ignored.
        _ = match how {
            0 => fs::create_dir_all(&path),
            1 => fs::write(&path, name),
            2 => fs::write(&path, "a longer text"),
            3 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
            4 => symlink("b", &path),
            _ => fs::set_permissions(&path, fs::Permissions::from_mode(0o750)),
        };
    }

    fn job_root_after(changes: &[(String, u8)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        PACKED_FOLDERS.iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
        changes.iter().for_each(|one| change(root.path(), one));
        root
    }

    fn contents(root: &Path) -> Vec<String> {
        let describe = |(name, file): (OsString, Stamp)| {
            let path = root.join(dirs::CHECKOUT).join(&name);
            format!("{name:?} {:o} {:?} {:?}", file.mode, path.read_link().ok(), fs::read_to_string(&path).ok())
        };
        let mut all = Vec::from_iter(stamps(&root.join(dirs::CHECKOUT)).unwrap().map(describe));
        all.sort();
        all
    }

    proptest! {
        #![proptest_config(crate::base::seeded_proptest_config())]

        #[test]
        fn the_apply_finds_the_tree_that_the_plan_left(
            commit in prop::collection::vec(("[ab](/[ab]){0,2}", 0..6u8), 0..12),
            plan in prop::collection::vec(("[ab](/[ab]){0,2}", 0..6u8), 0..12),
        ) {
            let (planned, applied) = (job_root_after(&commit), job_root_after(&commit));
            let before = Snapshot::take(planned.path()).unwrap();
            plan.iter().for_each(|one| change(planned.path(), one));
            let bundle = planned.path().join("bundle");
            pack(planned.path(), before, &bundle).unwrap();
            unpack(&bundle, applied.path()).unwrap();
            prop_assert_eq!(contents(applied.path()), contents(planned.path()));
        }
    }
}
