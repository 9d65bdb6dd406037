//! Checking an uploaded configuration: a gzip-compressed tar.

use std::cell::Cell;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use flate2::read::MultiGzDecoder;
use tar::{Archive, EntryType};

pub const MAX_PACKED_BYTES: u64 = 1 << 30;
const MAX_UNPACKED_BYTES: u64 = 2 << 30;
const MAX_ENTRIES: usize = 500_000;
/// `tar` holds a long name or a pax record in memory, whatever its size.
const MAX_HEADER_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("The upload is not a whole .tar.gz file: {0}.")]
    Unreadable(#[from] io::Error),
    #[error(
        "The upload unpacks to more than the limit of 2 GB or 500,000 files. Leave some out with .terraformignore."
    )]
    TooLarge,
    #[error("An entry of the upload has a name or attributes of more than 1 MB.")]
    LongHeader,
    #[error("The upload's entry {0:?} {1}.")]
    Entry(PathBuf, &'static str),
}

pub fn open(packed: impl Read) -> Archive<impl Read> {
    // Room for the headers, which are not counted against the limit.
    Archive::new(MultiGzDecoder::new(packed).take(MAX_UNPACKED_BYTES * 3 / 2))
}

/// Ends when nothing is left of the ration, which can be renewed while an archive owns the reader.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.by_ref().take(self.1.get()).read(buffer)?;
        self.1.update(|left| left - count as u64);
        Ok(count)
    }
}

/// Whether Linux could create it.
fn is_possible(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.len() < 4096 && !bytes.contains(&0) && path.iter().all(|step| step.len() <= 255)
}

fn inside(path: &Path) -> Option<PathBuf> {
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    path.components().all(is_plain).then(|| path.components().filter(|part| *part != Component::CurDir).collect())
}

/// Refuses what would write outside its folder. A link may point anywhere, as it may in a repository.
pub fn check(packed: impl Read) -> Result<(), Refusal> {
    let (ration, hasher) = (Cell::new(MAX_HEADER_BYTES), RandomState::new());
    let mut archive = Archive::new(Rationed(open(packed).into_inner(), &ration));
    // Links are kept as hashes that grow by a step, so that a deep path costs no more than its length.
    let extend = |above: u64, step: &std::ffi::OsStr| hasher.hash_one((above, step));
    let (mut links, mut size) = (HashSet::new(), 0u64);
    for (number, entry) in archive.entries()?.enumerate() {
        let entry = entry.map_err(|error| if ration.get() == 0 { Refusal::LongHeader } else { error.into() })?;
        let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        size = size.saturating_add(entry.size());
        if size > MAX_UNPACKED_BYTES || number >= MAX_ENTRIES {
            return Err(Refusal::TooLarge);
        }
        ration.set(entry.size() + MAX_HEADER_BYTES);
        let hard_link = entry.link_name()?.filter(|_| kind == EntryType::Link);
        for path in [name.as_path()].into_iter().chain(hard_link.as_deref()) {
            if !is_possible(path) {
                let start = String::from_iter(name.to_string_lossy().chars().take(100));
                return Err(Refusal::Entry(start.into(), "has a name that is too long for a file, or holds a NUL"));
            }
            let Some(path) = inside(path) else { return Err(Refusal::Entry(name.clone(), "leads outside the upload")) };
            let mut hashes = path.iter().scan(0, |above, step| {
                *above = extend(*above, step);
                Some(*above)
            });
            if links.contains(&0) || hashes.any(|above| links.contains(&above)) {
                return Err(Refusal::Entry(name.clone(), "would be written through a link"));
            }
        }
        match kind {
            EntryType::Symlink => _ = links.insert(inside(&name).unwrap_or_default().iter().fold(0, extend)),
            EntryType::Regular | EntryType::Directory | EntryType::Link | EntryType::XGlobalHeader => {}
            _ => return Err(Refusal::Entry(name, "is not a file, a folder or a link")),
        }
    }
    // The checksum comes last.
    if ration.get() == 0 {
        return Err(Refusal::LongHeader);
    }
    io::copy(&mut archive.into_inner().0, &mut io::sink())?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use flate2::write::GzEncoder;
    use proptest::prelude::*;

    use super::*;

    /// An entry with a target is a link of that `kind`.
    fn pack(entries: &[(&str, EntryType, &str)], size: u64) -> Vec<u8> {
        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for (name, kind, target) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(size);
            header.set_cksum();
            tar.append(&header, io::empty()).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    }

    #[test]
    fn nothing_is_written_outside_the_folder() {
        use EntryType::*;
        let refusal =
            |entries: &[_], size| check(&pack(entries, size)[..]).err().map(|why| why.to_string()).unwrap_or_default();
        assert_eq!(
            refusal(&[("./", Directory, ""), ("./a/b", Regular, ""), ("c", Symlink, "/usr"), ("d", Link, "a/b")], 0),
            ""
        );
        for (entries, words) in [
            (&[("../a", Regular, "")][..], "leads outside"),
            (&[("/a", Regular, "")], "leads outside"),
            (&[("a", Link, "/etc/hostname")], "leads outside"),
            (&[("a", Symlink, "/tmp"), ("./a/b", Regular, "")], "through a link"),
            (&[("a", Symlink, "/tmp"), ("b", Link, "a/c")], "through a link"),
            (&[(".", Symlink, "/tmp"), ("a", Regular, "")], "through a link"),
            (&[("a", Fifo, "")], "is not a file"),
        ] {
            assert!(refusal(entries, 0).contains(words), "{entries:?}");
        }
        assert!(refusal(&[("a", Regular, "")], MAX_UNPACKED_BYTES + 1).contains("2 GB"));
    }

    #[test]
    fn names_have_limits_that_contents_do_not() {
        let refusal = |name: &str| {
            let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::none()));
            for (name, size) in [("large", MAX_HEADER_BYTES * 2), (name, 0)] {
                let mut header = tar::Header::new_gnu();
                header.set_size(size);
                tar.append_data(&mut header, name, io::repeat(0).take(size)).unwrap();
            }
            check(&tar.into_inner().unwrap().finish().unwrap()[..]).err().map(|why| why.to_string())
        };
        assert_eq!(refusal(&("a/".repeat(1900) + &"b".repeat(255))), None);
        for name in ["a/".repeat(2048) + "b", "a".repeat(256), "a".repeat(200) + "\0b"] {
            let why = format!(
                "The upload's entry {:?} has a name that is too long for a file, or holds a NUL.",
                &name[..100]
            );
            assert_eq!(refusal(&name), Some(why));
        }
        assert_eq!(refusal(&"a".repeat(1 << 20)), Some(Refusal::LongHeader.to_string()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_upload_that_was_cut_short_is_never_accepted(cut: prop::sample::Index) {
            let whole = pack(&[("main.tf", EntryType::Regular, "")], 0);
            prop_assert!(check(&whole[..cut.index(whole.len())]).is_err());
        }
    }
}
