//! Carries a saved plan, and every file that the plan wrote, to the apply.
//!
//! A bundle is a zstd-compressed tar of what differs from a fresh checkout. Its first entry lists what to remove.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tar::{Archive, Builder, Header};

use super::dirs;
use super::error::with_path;
use super::private_dir::remove_tree;

const REMOVED: &str = "removed";
const PACKED_FOLDERS: [&str; 3] = [dirs::CHECKOUT, dirs::TMP, dirs::PLAN];

/// The metadata of a job's files at one moment. The keys are strings, which compare much faster than paths.
pub(crate) struct Snapshot(BTreeMap<OsString, Metadata>);

impl Snapshot {
    pub fn take(root: &Path) -> io::Result<Self> {
        let mut files = Vec::new();
        for name in PACKED_FOLDERS.map(Path::new) {
            // Skip `.git`, so that the apply's git never trusts a repository that the plan could write to.
            let found = furrow_git::walk(&root.join(name), |path, file| Ok((!path.ends_with(".git")).then_some(file)))?;
            files.extend(found.into_iter().map(|(path, file)| (name.join(path).into_os_string(), file)));
        }
        Ok(Self(BTreeMap::from_iter(files)))
    }
}

/// Compares change times, because a job can set a file's modification time back but not its change time.
fn is_same(before: &Metadata, after: &Metadata) -> bool {
    let stamp = |file: &Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    before.mode() == after.mode() && (after.is_dir() || stamp(before) == stamp(after))
}

/// Packs everything that has changed since `before`. No process of the job may be running.
pub(crate) fn pack(root: &Path, before: &Snapshot, target: &Path) -> io::Result<()> {
    let after = Snapshot::take(root)?;
    let stays =
        |name, old: &Metadata| after.0.get(name).is_some_and(|new| is_same(old, new) || old.is_dir() && new.is_dir());
    let mut removed = Vec::new();
    for (name, _) in before.0.iter().filter(|&(name, old)| !stays(name, old)) {
        removed.extend(name.as_bytes().iter().chain(b"\0"));
    }

    let mut tar = Builder::new(zstd::Encoder::new(File::create(target)?, 1)?);
    tar.follow_symlinks(false);
    let mut header = Header::new_gnu();
    header.set_size(removed.len() as u64);
    tar.append_data(&mut header, REMOVED, &removed[..])?;
    for (name, new) in after.0.iter().filter(|(name, new)| !before.0.get(*name).is_some_and(|old| is_same(old, new))) {
        if new.is_dir() {
            header.set_metadata(new);
            // Make the folder writable, or its files could not be unpacked into it.
            header.set_mode(new.mode() | 0o700);
            tar.append_data(&mut header, name, io::empty())?;
        } else if new.is_file() || new.is_symlink() {
            tar.append_path_with_name(root.join(name), name).map_err(with_path(Path::new(name)))?;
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
        let describe = |(name, file): (OsString, Metadata)| {
            let path = root.join(&name);
            format!("{name:?} {:o} {:?} {:?}", file.mode(), path.read_link().ok(), fs::read_to_string(&path).ok())
        };
        Snapshot::take(root).unwrap().0.into_iter().map(describe).collect()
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
            pack(planned.path(), &before, &bundle).unwrap();
            unpack(&bundle, applied.path()).unwrap();
            prop_assert_eq!(contents(applied.path()), contents(planned.path()));
        }
    }
}
