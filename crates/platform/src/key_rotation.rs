//! Changing the master key while servers run.
//!
//! Invariant: at every moment, each master key that a server may be started with can decrypt all stored data.

use std::path::Path;
use std::time::Duration;

use serde_json::json;
use sqlx::Connection;
use uuid::Uuid;

use crate::audit::AuditEntry;
use crate::crypto::random;
use crate::database::connect;
use crate::storage::MasterKeySource;
use crate::storage::keys::{self, Key, Ring, fingerprint};
use crate::wakeups::wake;
use crate::{Error, Platform, Result, Tx};

const TOPIC: Uuid = Uuid::max();
/// How long servers have to load a new data key before any of them uses it.
const ACTIVATION_DELAY: Duration = Duration::from_secs(5);

/// Reloads this server's keys after each rotation, and at least once a minute.
pub async fn reload_keys(app: Platform) {
    let mut has_warned = false;
    loop {
        let mut watch = app.wakeups.watch(TOPIC, Duration::from_secs(60));
        let refreshed = async { app.keys.refresh(&mut *app.db.acquire().await?).await }.await;
        if let Err(error @ Error::Internal(_)) = &refreshed
            && !has_warned
        {
            tracing::warn!("{error} This server goes on with the keys that it has, but would not start again.");
        }
        has_warned = matches!(refreshed, Err(Error::Internal(_)));
        watch.woken().await;
    }
}

/// Locks the table of data keys. Returns the data keys, and the fingerprints of the other master keys that wrap them.
async fn lock_and_unwrap(tx: &mut Tx, master: &Key) -> Result<(Ring, Vec<Vec<u8>>)> {
    sqlx::query!("LOCK TABLE data_keys IN EXCLUSIVE MODE").execute(&mut *tx).await?;
    let others = sqlx::query_scalar!("SELECT DISTINCT master FROM data_keys WHERE master <> $1", fingerprint(master));
    let others = others.fetch_all(&mut *tx).await?;
    Ok((keys::unwrap(tx, master).await?, others))
}

/// Wraps the data keys under the master key in `new_file`, which is created if it is missing. Afterwards both that key
/// and `current` work.
///
/// This also adds a new data key, so that an old backup and the old master key cannot decrypt anything written later.
pub async fn rotate(database: &str, current: &MasterKeySource, new_file: &Path) -> Result<()> {
    let (current, mut db) = (current.read(false)?, connect(database).await?);
    let mut tx = db.begin().await?;
    let (mut ring, others) = lock_and_unwrap(&mut tx, &current).await?;
    let unfinished = || {
        Error::Conflict(
            "An earlier rotation is not finished. Run `furrow master-key retire` with the key that is to stay.".into(),
        )
    };
    if !others.is_empty() && !new_file.exists() {
        return Err(unfinished());
    }
    let new = MasterKeySource::Generated(new_file.to_owned()).read(true)?;
    if new == current {
        return Err(Error::Conflict("The new key is the same as the current one.".into()));
    }
    if !others.is_empty() {
        return if others == [fingerprint(&new)] { Ok(()) } else { Err(unfinished()) };
    }
    let generation = ring.keys().max().map_or(1, |newest| newest + 1);
    ring.insert(generation, (random(), chrono::Utc::now() + ACTIVATION_DELAY));
    for master in [current, new] {
        keys::wrap(&mut tx, &master, &ring).await?;
    }
    wake(&mut tx, TOPIC).await?;
    AuditEntry::by_server("master-key.rotate")
        .on(hex::encode(fingerprint(&new)), "")
        .with(json!({"generation": generation}))
        .commit(tx)
        .await
}

/// Makes `current` the only master key. Returns whether any other key was retired.
///
/// Retiring the newest key undoes a rotation, and requires `abandon`. Otherwise a forgotten flag would retire the key
/// that the servers use.
pub async fn retire_others(database: &str, current: &MasterKeySource, abandon: bool) -> Result<bool> {
    let (current, mut db) = (current.read(false)?, connect(database).await?);
    let mut tx = db.begin().await?;
    let (_, others) = lock_and_unwrap(&mut tx, &current).await?;
    let newest =
        sqlx::query_scalar!("SELECT master FROM data_keys GROUP BY master ORDER BY min(wrapped_at) DESC LIMIT 1");
    if others.contains(&newest.fetch_one(&mut *tx).await?) && !abandon {
        let why = "This is the old key, so nothing was retired. To finish the rotation, give the new key with \
                   --master-key-file. To undo it, add --abandon.";
        return Err(Error::Conflict(why.into()));
    }
    for other in &others {
        sqlx::query!("DELETE FROM data_keys WHERE master = $1", other).execute(&mut *tx).await?;
        AuditEntry::by_server("master-key.retire").on(hex::encode(other), "").record(&mut tx).await?;
    }
    wake(&mut tx, TOPIC).await?;
    tx.commit().await?;
    Ok(!others.is_empty())
}
