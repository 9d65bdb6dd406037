//! Makes an archive of a whole commit, for the scanners that a run calls.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;

use flate2::write::GzEncoder;
use git2::{FileMode, ObjectType, Oid};

use crate::{Error, Mirror};

/// A tree can name one subtree many times, so a small repository can hold any number of files.
const MAX_ENTRIES: usize = 500_000;
const MAX_BYTES: usize = 2 << 30;

impl Mirror {
    /// Returns a temporary .tar.gz of the commit's files. Submodules are left out, and LFS objects stay pointers.
    pub fn archive(&self, commit: &str) -> Result<File, Error> {
        let repository = self.repository()?;
        let mut tar = tar::Builder::new(GzEncoder::new(tempfile::tempfile()?, flate2::Compression::fast()));
        let mut ahead = vec![(PathBuf::new(), repository.find_commit(Oid::from_str(commit)?)?.tree_id())];
        let (mut entries, mut bytes) = (0, 0);
        while let Some((folder, tree)) = ahead.pop() {
            for entry in &repository.find_tree(tree)? {
                let path = folder.join(&*String::from_utf8_lossy(entry.name_bytes()));
                entries += 1;
                bytes += path.as_os_str().len();
                if entry.kind() == Some(ObjectType::Blob) {
                    bytes += repository.odb()?.read_header(entry.id())?.0;
                }
                if entries > MAX_ENTRIES || bytes > MAX_BYTES {
                    return Err(io::Error::other(format!("the commit has over {MAX_ENTRIES} files or 2 GB")).into());
                } else if entry.kind() == Some(ObjectType::Tree) {
                    ahead.push((path, entry.id()));
                } else if entry.kind() == Some(ObjectType::Blob) {
                    let (blob, mut header) = (repository.find_blob(entry.id())?, tar::Header::new_gnu());
                    let is = |mode: FileMode| entry.filemode() == i32::from(mode);
                    header.set_mode(if is(FileMode::BlobExecutable) { 0o755 } else { 0o644 });
                    header.set_size(if is(FileMode::Link) { 0 } else { blob.size() as u64 });
                    if is(FileMode::Link) {
                        header.set_entry_type(tar::EntryType::Symlink);
                        tar.append_link(&mut header, path, &*String::from_utf8_lossy(blob.content()))?;
                    } else {
                        tar.append_data(&mut header, path, blob.content())?;
                    }
                }
            }
        }
        let mut file = tar.into_inner()?.finish()?;
        file.rewind()?;
        Ok(file)
    }
}
