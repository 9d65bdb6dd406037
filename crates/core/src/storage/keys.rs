//! The master key wraps the data keys, and the newest data key seals secrets and the keys of blobs.
//!
//! Changing the master key therefore rewrites a few rows, and none that a running server reads.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use base64::prelude::*;
use uuid::Uuid;

use crate::{Error, Result, Tx};

pub(crate) type Key = [u8; 32];

const FORMAT: u8 = 1;
const HEADER_BYTES: usize = 5;
/// The generation in the header of what the master key itself wraps.
const MASTER: i32 = 0;

pub enum MasterKeySource {
    Text(String),
    File(PathBuf),
    /// Created if the database is empty.
    Generated(PathBuf),
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a random source");
    bytes
}

impl MasterKeySource {
    fn read(&self, empty_database: bool) -> Result<Key> {
        let text = match self {
            Self::Text(text) => text.clone(),
            Self::Generated(path) if !path.exists() && !empty_database => {
                return Err(Error::Internal(format!(
                    "The database is encrypted under a master key, but {} does not exist. \
                     Restore that file, or give the key with --master-key-file or FURROW_MASTER_KEY.",
                    path.display()
                )));
            }
            Self::Generated(path) if !path.exists() => generate(path)
                .map_err(|error| Error::internal(&format!("Cannot write the master key {}", path.display()), error))?,
            Self::File(path) | Self::Generated(path) => fs::read_to_string(path)
                .map_err(|error| Error::internal(&format!("Cannot read the master key {}", path.display()), error))?,
        };
        parse(&text).ok_or_else(|| {
            Error::Internal(
                "The master key must be 32 bytes in base64 or hex, as from `openssl rand -base64 32`.".into(),
            )
        })
    }
}

fn parse(text: &str) -> Option<Key> {
    let text = text.trim_start_matches('\u{feff}').trim();
    hex::decode(text).ok().or_else(|| BASE64_STANDARD.decode(text).ok())?.try_into().ok()
}

/// The key is on disk, whole, before the database depends on it.
fn generate(path: &Path) -> io::Result<String> {
    let text = BASE64_STANDARD.encode(random::<32>());
    let draft = path.with_extension("new");
    let mut file = fs::OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    writeln!(file, "{text}")?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    path.parent().map_or(Ok(()), |folder| fs::File::open(folder)?.sync_all())?;
    Ok(text)
}

pub(crate) struct Keys(BTreeMap<i32, Key>);

impl Keys {
    pub(super) async fn load(tx: &mut Tx, source: MasterKeySource) -> Result<Self> {
        let rows = sqlx::query!("SELECT generation, wrapped FROM data_keys").fetch_all(&mut *tx).await?;
        let master = Self([(MASTER, source.read(rows.is_empty())?)].into());
        if rows.is_empty() {
            let key = random();
            sqlx::query!("INSERT INTO data_keys (generation, wrapped) VALUES (1, $1)", master.seal(Uuid::nil(), &key))
                .execute(tx)
                .await?;
            return Ok(Self([(1, key)].into()));
        }
        let unwrap = |wrapped: &[u8]| master.unseal(Uuid::nil(), wrapped).ok()?.try_into().ok();
        let keys = rows.iter().map(|row| Some((row.generation, unwrap(&row.wrapped)?))).collect::<Option<_>>();
        keys.map(Self).ok_or_else(|| {
            Error::Internal(
                "The master key is not the one that this database was encrypted under. \
                 Check --master-key-file and FURROW_MASTER_KEY."
                    .into(),
            )
        })
    }

    /// Encrypts a value so that it opens only as part of the row `owner`.
    pub(crate) fn seal(&self, owner: Uuid, plain: &[u8]) -> Vec<u8> {
        let (generation, key) = self.0.last_key_value().expect("there is always a data key");
        let nonce = random::<NONCE_LEN>();
        let mut body = plain.to_vec();
        cipher(key)
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(owner), &mut body)
            .expect("values are far below the cipher's limit");
        [&[FORMAT][..], &generation.to_be_bytes(), &nonce, &body].concat()
    }

    pub(crate) fn unseal(&self, owner: Uuid, sealed: &[u8]) -> Result<Vec<u8>> {
        let open = || {
            let (&[FORMAT, ref generation @ ..], rest) = sealed.split_first_chunk::<HEADER_BYTES>()? else {
                return None;
            };
            let (nonce, body) = rest.split_first_chunk::<NONCE_LEN>()?;
            let cipher = cipher(self.0.get(&i32::from_be_bytes(*generation))?);
            let mut body = body.to_vec();
            Some(cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(owner), &mut body).ok()?.to_vec())
        };
        open().ok_or_else(|| Error::Internal(format!("The encrypted value of {owner} is damaged. Restore a backup.")))
    }

    pub(crate) fn seal_json(&self, owner: Uuid, value: &impl serde::Serialize) -> Vec<u8> {
        self.seal(owner, &serde_json::to_vec(value).expect("plain data serializes"))
    }

    pub(crate) fn unseal_json<T: serde::de::DeserializeOwned>(&self, owner: Uuid, sealed: &[u8]) -> Result<T> {
        serde_json::from_slice(&self.unseal(owner, sealed)?)
            .map_err(|_| Error::Internal(format!("The encrypted value of {owner} is in an unknown format.")))
    }

    pub(crate) fn signing_secret(&self) -> Vec<u8> {
        let oldest = self.0.values().next().expect("there is always a data key");
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, oldest), b"furrow signing 1").as_ref().to_vec()
    }
}

/// GCM-SIV stays safe however many random nonces one key sees.
fn cipher(key: &Key) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, key).expect("the key has the right length"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_in_its_own_row_and_undamaged() {
        let (keys, owner) = (Keys([(1, random())].into()), Uuid::new_v4());
        let sealed = keys.seal(owner, b"secret");
        assert_eq!(keys.unseal(owner, &sealed).unwrap(), b"secret");
        assert!(keys.unseal(Uuid::new_v4(), &sealed).is_err());
        for index in 0..sealed.len() {
            let mut damaged = sealed.clone();
            damaged[index] ^= 1;
            assert!(keys.unseal(owner, &damaged).is_err(), "byte {index}");
        }
    }

    /// Written by another implementation of AES-GCM-SIV from the description in docs/storage.md.
    #[test]
    fn format_1_opens() {
        let sealed =
            hex::decode("0100000001000102030405060708090a0b0b4a1c61306fad879bd4a147738017ac53e50c0fe6f825ea").unwrap();
        assert_eq!(Keys([(1, [7; 32])].into()).unseal(Uuid::from_u128(9), &sealed).unwrap(), b"format 1");
    }

    #[test]
    fn a_master_key_is_read_however_an_editor_saved_it() {
        let (base64, hex) = (BASE64_STANDARD.encode([0xab; 32]), hex::encode_upper([0xab; 32]));
        for text in [format!("{base64}\r\n"), format!("\u{feff}\n {base64} \n\n"), hex] {
            assert_eq!(parse(&text), Some([0xab; 32]), "{text:?}");
        }
        assert_eq!(parse("too short"), None);
    }
}
