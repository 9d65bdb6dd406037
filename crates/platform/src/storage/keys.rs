//! The master key wraps the data keys, and the newest data key seals secrets and the keys of blobs.
//!
//! Changing the master key therefore rewrites only a few rows, none of which a request reads.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use uuid::Uuid;

use super::MasterKeySource;
use crate::crypto::random;
use crate::{Error, Result, Time, Tx};

pub type Key = [u8; 32];

const FORMAT: u8 = 1;
const HEADER_BYTES: usize = 5;
/// The generation number in the header of a value that is sealed under the master key itself.
const MASTER_GENERATION: i32 = 0;

fn derive(key: &Key, purpose: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), purpose.as_bytes()).as_ref().to_vec()
}

pub fn fingerprint(master: &Key) -> Vec<u8> {
    derive(master, "furrow master key 1")[..8].to_vec()
}

/// Uses AES-GCM-SIV, which stays safe however many random nonces are used with one key.
fn cipher(key: &Key) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, key).expect("the key has the right length"))
}

fn seal(generation: i32, key: &Key, owner: Uuid, plain: &[u8]) -> Vec<u8> {
    let (nonce, mut body) = (random::<NONCE_LEN>(), plain.to_vec());
    cipher(key)
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(owner), &mut body)
        .expect("values are far below the cipher's limit");
    [&[FORMAT][..], &generation.to_be_bytes(), &nonce, &body].concat()
}

fn generation_of(sealed: &[u8]) -> Option<i32> {
    let &[FORMAT, ref generation @ ..] = sealed.first_chunk::<HEADER_BYTES>()? else { return None };
    Some(i32::from_be_bytes(*generation))
}

fn open(key: &Key, owner: Uuid, sealed: &[u8]) -> Option<Vec<u8>> {
    let (nonce, body) = sealed.get(HEADER_BYTES..)?.split_first_chunk::<NONCE_LEN>()?;
    Some(
        cipher(key)
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(owner), &mut body.to_vec())
            .ok()?
            .to_vec(),
    )
}

/// The data keys by generation, each with the time from which it is used.
pub type Ring = BTreeMap<i32, (Key, Time)>;

pub async fn unwrap(tx: &mut Tx, master: &Key) -> Result<Ring> {
    let rows =
        sqlx::query!("SELECT generation, wrapped, active_at FROM data_keys WHERE master = $1", fingerprint(master));
    let rows = rows.fetch_all(tx).await?.into_iter();
    let ring = rows
        .map(|row| Some((row.generation, (open(master, Uuid::nil(), &row.wrapped)?.try_into().ok()?, row.active_at))));
    ring.collect::<Option<Ring>>().filter(|ring| !ring.is_empty()).ok_or_else(|| {
        let why = "The master key is not the one that this database was encrypted under, or it has been retired. \
                   Check --master-key-file and FURROW_MASTER_KEY.";
        Error::Internal(why.into())
    })
}

/// Stores the data keys in `ring` encrypted under `master`, skipping those that are already stored under it.
pub async fn wrap(tx: &mut Tx, master: &Key, ring: &Ring) -> Result<()> {
    for (generation, (key, active_at)) in ring {
        sqlx::query!(
            "INSERT INTO data_keys (generation, master, wrapped, active_at) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
            generation,
            fingerprint(master),
            seal(MASTER_GENERATION, master, Uuid::nil(), key),
            active_at,
        )
        .execute(&mut *tx)
        .await?;
    }
    Ok(())
}

pub struct Keys {
    source: MasterKeySource,
    loaded: RwLock<(Key, Ring)>,
}

impl Keys {
    pub async fn load(tx: &mut Tx, source: MasterKeySource) -> Result<Self> {
        let is_empty =
            sqlx::query!("SELECT generation FROM data_keys LIMIT 1").fetch_optional(&mut *tx).await?.is_none();
        let master = source.read(is_empty)?;
        if is_empty {
            wrap(tx, &master, &[(1, (random(), chrono::Utc::now()))].into()).await?;
        }
        Ok(Self { loaded: RwLock::new((master, unwrap(tx, &master).await?)), source })
    }

    /// Reloads the data keys, to pick up a rotation. If the master key in memory has been retired, its source is read
    /// again.
    pub async fn refresh(&self, tx: &mut Tx) -> Result<()> {
        let mut master = self.loaded().0;
        let ring = match unwrap(tx, &master).await {
            Err(Error::Internal(_)) => {
                master = self.source.read(false)?;
                unwrap(tx, &master).await?
            }
            ring => ring?,
        };
        *self.loaded.write().unwrap_or_else(PoisonError::into_inner) = (master, ring);
        Ok(())
    }

    fn loaded(&self) -> RwLockReadGuard<'_, (Key, Ring)> {
        self.loaded.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the generation and the data key that were in use at `time`.
    fn active(&self, time: Time) -> (i32, Key) {
        let ring = &self.loaded().1;
        let active = ring.iter().rfind(|(_, (_, from))| *from <= time).or(ring.first_key_value());
        active.map(|(generation, (key, _))| (*generation, *key)).expect("there is always a data key")
    }

    fn key(&self, generation: i32) -> Result<Option<Key>> {
        let ring = &self.loaded().1;
        if ring.last_key_value().is_some_and(|(newest, _)| (newest + 1..newest + 100).contains(&generation)) {
            return Err(Error::Unavailable(
                "This server lacks the newest data key. Give it the new master key.".into(),
            ));
        }
        Ok(ring.get(&generation).map(|(key, _)| *key))
    }

    /// Encrypts a value and binds it to the row `owner`, so that it cannot be decrypted as part of another row.
    pub fn seal(&self, owner: Uuid, plain: &[u8]) -> Vec<u8> {
        let (generation, key) = self.active(chrono::Utc::now());
        seal(generation, &key, owner, plain)
    }

    pub fn unseal(&self, owner: Uuid, sealed: &[u8]) -> Result<Vec<u8>> {
        let key = generation_of(sealed).map(|generation| self.key(generation)).transpose()?.flatten();
        key.and_then(|key| open(&key, owner, sealed))
            .ok_or_else(|| Error::Internal(format!("The encrypted value of {owner} is damaged. Restore a backup.")))
    }

    pub fn seal_json(&self, owner: Uuid, value: &impl serde::Serialize) -> Vec<u8> {
        self.seal(owner, &serde_json::to_vec(value).expect("plain data serializes"))
    }

    pub fn unseal_json<T: serde::de::DeserializeOwned>(&self, owner: Uuid, sealed: &[u8]) -> Result<T> {
        serde_json::from_slice(&self.unseal(owner, sealed)?)
            .map_err(|_| Error::Internal(format!("The encrypted value of {owner} is in an unknown format.")))
    }

    /// Returns the current generation and its signing secret.
    pub(crate) fn signing_secret(&self) -> (i32, Vec<u8>) {
        let (generation, key) = self.active(chrono::Utc::now());
        (generation, derive(&key, SIGNING_PURPOSE))
    }

    /// Returns the signing secret of `generation`, or `None` if it was replaced more than `overlap` ago. This limits
    /// how long a leaked key is of use.
    pub(crate) fn verifying_secret(&self, generation: i32, overlap: Duration) -> Result<Option<Vec<u8>>> {
        let (oldest, _) = self.active(chrono::Utc::now() - overlap);
        Ok(self.key(generation)?.filter(|_| generation >= oldest).map(|key| derive(&key, SIGNING_PURPOSE)))
    }
}

const SIGNING_PURPOSE: &str = "furrow signing 1";

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds one data key for each of `ages`, which say how many hours ago the key became active.
    fn keys(ages: &[i64]) -> Keys {
        let key = |(generation, &age)| {
            (generation, ([6 + generation as u8; 32], chrono::Utc::now() - chrono::Duration::hours(age)))
        };
        Keys {
            source: MasterKeySource::Text(String::new()),
            loaded: RwLock::new((random(), (1..).zip(ages).map(key).collect())),
        }
    }

    #[test]
    fn a_new_key_is_used_from_its_time_and_an_old_one_verifies_for_a_while() {
        let (day, sealed) = (Duration::from_secs(24 * 3600), keys(&[99, 1]).seal(Uuid::nil(), b"new"));
        assert_eq!(keys(&[99, -1]).signing_secret().0, 1);
        assert_eq!(keys(&[99, -1]).unseal(Uuid::nil(), &sealed).unwrap(), b"new");
        assert!(matches!(keys(&[99]).unseal(Uuid::nil(), &sealed), Err(Error::Unavailable(_))));
        assert!(keys(&[99, 23]).verifying_secret(1, day).unwrap().is_some());
        assert!(keys(&[99, 25]).verifying_secret(1, day).unwrap().is_none());
    }

    #[test]
    fn a_sealed_value_opens_only_in_its_own_row_and_undamaged() {
        let (keys, owner) = (keys(&[0]), Uuid::new_v4());
        let sealed = keys.seal(owner, b"secret");
        assert_eq!(keys.unseal(owner, &sealed).unwrap(), b"secret");
        assert!(keys.unseal(Uuid::new_v4(), &sealed).is_err());
        for index in 0..sealed.len() {
            let mut damaged = sealed.clone();
            damaged[index] ^= 1;
            assert!(keys.unseal(owner, &damaged).is_err(), "byte {index}");
        }
    }

    /// The test data was written by another implementation of AES-GCM-SIV, from the description in docs/storage.md.
    #[test]
    fn format_1_opens() {
        let sealed =
            hex::decode("0100000001000102030405060708090a0b0b4a1c61306fad879bd4a147738017ac53e50c0fe6f825ea").unwrap();
        assert_eq!(keys(&[0]).unseal(Uuid::from_u128(9), &sealed).unwrap(), b"format 1");
    }
}
