//! Refuses a change if another request has changed the same object since a given moment.
//!
//! A form is compared with the stored values before its handler runs, and another write can come in between. Every
//! change adds its audit entry in its own transaction, while it holds the object's row lock. So the audit log shows
//! such a write, for any kind of object, at a point where this change can still be rolled back.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use uuid::Uuid;

use super::AuditEntry;
use crate::{Error, Result, Time, Tx};

tokio::task_local! {
    static BASELINE: Arc<Baseline>;
}

/// A database snapshot from the moment at which a request began to read the stored values.
pub struct Baseline {
    /// The text of `pg_current_snapshot()`.
    snapshot: String,
    taken_at: Time,
    /// The ids of the audit entries that this request has written.
    own_entries: Mutex<Vec<Uuid>>,
}

impl Baseline {
    pub fn new(snapshot: String, taken_at: Time) -> Arc<Self> {
        Arc::new(Self { snapshot, taken_at, own_entries: Mutex::default() })
    }

    /// Runs `work`, and checks each change that it makes against this baseline.
    pub async fn guard<T>(self: &Arc<Self>, work: impl Future<Output = T>) -> T {
        BASELINE.scope(self.clone(), work).await
    }

    pub fn has_entries(&self) -> bool {
        !self.own_entries().is_empty()
    }

    fn own_entries(&self) -> MutexGuard<'_, Vec<Uuid>> {
        self.own_entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn note_own_entry(id: Uuid) {
    _ = BASELINE.try_with(|baseline| baseline.own_entries().push(id));
}

/// Refuses the change if another request has changed the same object since the baseline. Outside [`Baseline::guard`],
/// this does nothing.
pub(super) async fn check(tx: &mut Tx, entry: &AuditEntry) -> Result<()> {
    let Ok(baseline) = BASELINE.try_with(Arc::clone) else { return Ok(()) };
    let noun = entry.action.split('.').next().unwrap_or_default();
    // Runs are exempt. Their state machine checks each decision under the row lock, and two people may approve at the
    // same moment.
    if noun == "run" {
        return Ok(());
    }
    let own_entries = baseline.own_entries().clone();
    // Each state version is an object of its own, so writes of state are matched by their workspace.
    let depends_on_state = matches!(entry.action.as_str(), "state.write" | "workspace.delete");
    // Entries from a restored backup carry the transaction ids of another cluster, which may lie in the future.
    let other = sqlx::query!(
        "SELECT id FROM audit_entries
         WHERE created_at > $2::timestamptz - interval '5 minutes' AND id <> ALL($3)
           AND NOT pg_visible_in_snapshot(transaction_id, $1::text::pg_snapshot)
           AND pg_visible_in_snapshot(transaction_id, pg_current_snapshot())
           AND (target_id = $4 AND split_part(action, '.', 1) = $5 OR action = 'state.write' AND workspace_id = $6)
         LIMIT 1",
        baseline.snapshot,
        baseline.taken_at,
        &own_entries,
        entry.target.0,
        noun,
        entry.scope.workspace.filter(|_| depends_on_state).map(|id| id.uuid()),
    );
    match other.fetch_optional(tx).await? {
        None => Ok(()),
        Some(_) => Err(Error::Conflict(
            "Someone else changed this at the same moment, so your change was not saved. Send it again.".into(),
        )),
    }
}
