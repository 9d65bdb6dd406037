//! Checks an uploaded configuration, which is a gzip-compressed tar archive.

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
/// The `tar` crate reads a long name or a pax record into memory whatever its size, so headers need their own limit.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// What may follow the last entry. A tar program pads an archive with a few kilobytes.
const MAX_TRAILER_BYTES: u64 = 16 << 20;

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
    #[error("The upload goes on for more than 16 MB after the end of its tar archive.")]
    LongTrailer,
    #[error("The upload's entry {0:?} {1}.")]
    Entry(PathBuf, &'static str),
}

fn decompress(packed: impl Read) -> io::Take<impl Read> {
    // The extra half leaves room for the headers, which do not count against the limit.
    MultiGzDecoder::new(packed).take(MAX_UNPACKED_BYTES * 3 / 2)
}

pub fn open(packed: impl Read) -> Archive<impl Read> {
    Archive::new(decompress(packed))
}

/// A reader that ends when its byte budget is used up. The budget can be renewed while an archive owns the reader.
struct BudgetedReader<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for BudgetedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.by_ref().take(self.1.get()).read(buffer)?;
        self.1.update(|left| left - count as u64);
        Ok(count)
    }
}

/// Whether Linux could create a file at this path.
fn is_valid_path(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.len() < 4096 && !bytes.contains(&0) && path.iter().all(|step| step.len() <= 255)
}

/// The path without its `.` components, or `None` if it is absolute or has a `..`.
fn normalize_inside(path: &Path) -> Option<PathBuf> {
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    path.components().all(is_plain).then(|| path.components().filter(|part| *part != Component::CurDir).collect())
}

/// Refuses an archive that would write outside its folder. A symbolic link may point anywhere, as in a repository.
pub fn check(packed: impl Read) -> Result<(), Refusal> {
    let (budget, hasher) = (Cell::new(MAX_HEADER_BYTES), RandomState::new());
    let mut archive = Archive::new(BudgetedReader(decompress(packed), &budget));
    // Each link is stored as a hash that is extended one path component at a time, so checking a deep path takes linear
    // time.
    let extend = |above: u64, step: &std::ffi::OsStr| hasher.hash_one((above, step));
    let (mut links, mut size) = (HashSet::new(), 0u64);
    for (number, entry) in archive.entries()?.enumerate() {
        let entry = entry.map_err(|error| if budget.get() == 0 { Refusal::LongHeader } else { error.into() })?;
        let (name, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        size = size.saturating_add(entry.size());
        if size > MAX_UNPACKED_BYTES || number >= MAX_ENTRIES {
            return Err(Refusal::TooLarge);
        }
        budget.set(entry.size() + MAX_HEADER_BYTES);
        let hard_link = entry.link_name()?.filter(|_| kind == EntryType::Link);
        for path in [name.as_path()].into_iter().chain(hard_link.as_deref()) {
            if !is_valid_path(path) {
                let start = String::from_iter(name.to_string_lossy().chars().take(100));
                return Err(Refusal::Entry(start.into(), "has a name that is too long for a file, or holds a NUL"));
            }
            let Some(path) = normalize_inside(path) else {
                return Err(Refusal::Entry(name.clone(), "leads outside the upload"));
            };
            let mut hashes = path.iter().scan(0, |above, step| {
                *above = extend(*above, step);
                Some(*above)
            });
            if links.contains(&0) || hashes.any(|above| links.contains(&above)) {
                return Err(Refusal::Entry(name.clone(), "would be written through a link"));
            }
        }
        match kind {
            EntryType::Symlink => _ = links.insert(normalize_inside(&name).unwrap_or_default().iter().fold(0, extend)),
            EntryType::Regular | EntryType::Directory | EntryType::Link | EntryType::XGlobalHeader => {}
            _ => return Err(Refusal::Entry(name, "is not a file, a folder or a link")),
        }
    }
    // The checksum comes last.
    if budget.get() == 0 {
        return Err(Refusal::LongHeader);
    }
    let mut rest = archive.into_inner().0;
    if io::copy(&mut rest.by_ref().take(MAX_TRAILER_BYTES), &mut io::sink())? == MAX_TRAILER_BYTES {
        return Err(Refusal::LongTrailer);
    }
    // A stream that is cut at its limit looks like the end of an archive.
    if rest.limit() == 0 { Err(Refusal::TooLarge) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use flate2::write::GzEncoder;
    use proptest::prelude::*;

    use super::*;

    /// Packs the entries, each given as a name, a type and a link target.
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
    fn long_names_are_refused_but_large_files_are_not() {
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

    #[test]
    fn a_stream_that_goes_on_after_the_archive_is_refused() {
        let mut padding = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        io::copy(&mut io::repeat(0).take(1 << 20), &mut padding).unwrap();
        let (archive, padding) = (pack(&[("a", EntryType::Regular, "")], 0), padding.finish().unwrap());
        let padded = |megabytes| check(&[archive.clone(), padding.repeat(megabytes)].concat()[..]);
        assert!(padded(1).is_ok() && matches!(padded(7000), Err(Refusal::LongTrailer)));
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
