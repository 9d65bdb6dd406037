//! Where the master key comes from.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::*;

use super::keys::Key;
use crate::crypto::random;
use crate::{Error, Result, Tx};

pub enum MasterKeySource {
    Text(String),
    File(PathBuf),
    /// A key file that is generated if it is missing and the database is empty.
    Generated(PathBuf),
}

impl MasterKeySource {
    pub fn read(&self, empty_database: bool) -> Result<Key> {
        let text = match self {
            Self::Text(text) => text.clone(),
            Self::Generated(path) if !path.exists() && !empty_database => {
                return Err(Error::Internal(format!(
                    "The database is encrypted under a master key, but {} does not exist. \
                     Restore that file, or give the key with --master-key-file or FURROW_MASTER_KEY.",
                    path.display()
                )));
            }
            Self::Generated(path) if !path.exists() => {
                let text = BASE64_STANDARD.encode(random::<32>());
                self.save(&Self::Text(text.clone())).map(|()| text)?
            }
            Self::File(path) | Self::Generated(path) => fs::read_to_string(path)
                .map_err(|error| Error::internal(&format!("Cannot read the master key {}", path.display()), error))?,
        };
        parse(&text).ok_or_else(|| {
            Error::Internal(
                "The master key must be 32 bytes in base64 or hex, as from `openssl rand -base64 32`.".into(),
            )
        })
    }

    /// Returns the key as text, after checking that it decrypts this database's data keys.
    pub async fn export(&self, tx: &mut Tx) -> Result<String> {
        let key = self.read(false)?;
        super::keys::unwrap(tx, &key).await.map(|_| BASE64_STANDARD.encode(key) + "\n")
    }

    /// Returns the key that a backup contains as the source to restore with, or `None` if a key is already configured.
    pub fn key_for_restore(&self, from_backup: Option<String>) -> Result<Option<Self>> {
        match (self, from_backup) {
            (Self::Generated(path), Some(text)) if !path.exists() => Ok(Some(Self::Text(text))),
            (Self::Generated(path), None) if !path.exists() => Err(Error::Internal(
                "The backup does not hold the master key. Give that of its time with --master-key-file or FURROW_MASTER_KEY.".into(),
            )),
            _ => Ok(None),
        }
    }

    /// Writes `key` to this source's file. This does nothing unless the source is [`Self::Generated`].
    pub fn save(&self, key: &Self) -> Result<()> {
        let Self::Generated(path) = self else { return Ok(()) };
        write(path, &BASE64_STANDARD.encode(key.read(false)?))
            .map_err(|error| Error::internal(&format!("Cannot write the master key {}", path.display()), error))
    }
}

fn parse(text: &str) -> Option<Key> {
    let text = text.trim_start_matches('\u{feff}').trim();
    hex::decode(text).ok().or_else(|| BASE64_STANDARD.decode(text).ok())?.try_into().ok()
}

/// Writes the key file atomically and syncs it, so that the whole key is on disk before the database depends on it.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    let mut file = fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{text}")?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    std::path::absolute(path)?.parent().map_or(Ok(()), |folder| fs::File::open(folder)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_master_key_is_read_however_an_editor_saved_it() {
        let (base64, hex) = (BASE64_STANDARD.encode([0xab; 32]), hex::encode_upper([0xab; 32]));
        for text in [format!("{base64}\r\n"), format!("\u{feff}\n {base64} \n\n"), hex] {
            assert_eq!(parse(&text), Some([0xab; 32]), "{text:?}");
        }
        assert_eq!(parse("too short"), None);
    }
}
