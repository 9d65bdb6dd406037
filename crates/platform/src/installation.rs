//! The one row that describes the installation as a whole.

use std::time::Duration;

use uuid::Uuid;

use crate::{Result, Tx};

/// Pauses automatic applies, and marks all existing runs as older than the restore. Returns the installation's id.
pub async fn record_restore(tx: &mut Tx) -> Result<Uuid> {
    let id = sqlx::query_scalar!(
        "UPDATE installation SET restored_at = now(), awaits_resume = true, store_marked = true RETURNING id"
    );
    Ok(id.fetch_one(tx).await?)
}

/// Ends the pause after a restore. Returns the installation's id.
pub async fn record_resume(tx: &mut Tx) -> Result<Uuid> {
    Ok(sqlx::query_scalar!("UPDATE installation SET awaits_resume = false RETURNING id").fetch_one(tx).await?)
}

/// Notes that a server is checking the jobs' leases. Returns whether no server had done so for `gap`.
pub async fn record_lease_check(tx: &mut Tx, gap: Duration) -> Result<bool> {
    let was_long_ago = sqlx::query_scalar!(
        "UPDATE installation SET swept_at = now() FROM installation previous
         RETURNING previous.swept_at < now() - make_interval(secs => $1)",
        gap.as_secs_f64()
    );
    Ok(was_long_ago.fetch_one(tx).await? == Some(true))
}
