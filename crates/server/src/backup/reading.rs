//! Opens a backup, and checks that it is complete.

use std::io::{self, Read};

use furrow_platform::database::MIGRATIONS;
use furrow_platform::{Error, Result};

use super::{BLOBS, FORMAT, MANIFEST, Manifest};

pub(super) fn damaged(error: impl std::fmt::Display) -> Error {
    Error::internal("The file is no backup of Furrow's, or is cut short or damaged", error)
}

pub(super) fn open(input: impl Read) -> Result<tar::Archive<impl Read>> {
    Ok(tar::Archive::new(zstd::Decoder::new(input).map_err(damaged)?))
}

/// Reads the next entry as text, up to 1 MiB. Fails unless the entry has this name.
pub(super) fn text(entries: &mut tar::Entries<impl Read>, name: &str) -> Result<String> {
    let entry = entries.next().transpose().map_err(damaged)?.filter(|it| *it.path_bytes() == *name.as_bytes());
    io::read_to_string(entry.ok_or_else(|| damaged(format!("it lacks {name}")))?.take(1 << 20)).map_err(damaged)
}

pub(super) fn manifest(entries: &mut tar::Entries<impl Read>) -> Result<Manifest> {
    let value: serde_json::Value = serde_json::from_str(&text(entries, MANIFEST)?).map_err(damaged)?;
    if value["format"] != FORMAT || !MIGRATIONS.iter().any(|it| value["migration"] == it.version) {
        return Err(Error::Internal(format!(
            "Furrow {} has made this backup. Restore it with that version or a later one.",
            value["version"]
        )));
    }
    serde_json::from_value(value).map_err(damaged)
}

/// Reads the archive to its end, because the checksum comes last.
pub(super) fn finish(archive: tar::Archive<impl Read>) -> Result<()> {
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(damaged)
}

pub fn check(input: impl Read) -> Result<Manifest> {
    let mut archive = open(input)?;
    let mut entries = archive.entries().map_err(damaged)?;
    let mut manifest = manifest(&mut entries)?;
    for entry in entries {
        manifest.blobs_found += usize::from(entry.map_err(damaged)?.path_bytes().starts_with(BLOBS.as_bytes()));
    }
    finish(archive).map(|()| manifest)
}
