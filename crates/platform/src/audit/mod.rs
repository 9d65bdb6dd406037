//! Writes entries to the audit log.
//!
//! Invariant: a change and its entry are one transaction, and a read is answered only once its entry is stored. No
//! entry holds a secret or a variable's value.

mod conflicts;

use std::fmt::Display;
use std::net::IpAddr;
use std::time::Duration;

pub use conflicts::Baseline;
use furrow_model::ids::{AuditId, RunId, TokenId, UserId, WorkspaceId};
use serde_json::{Map, Value, json};

use crate::scope::Scope;
use crate::visit::{ClientInfo, Via};
use crate::{Platform, Result, Tx};

tokio::task_local! {
    static SKIP_READ_ENTRIES: ();
}

/// Runs `work` without recording its reads in the audit log. This is for rendering a page that is not sent to anyone.
pub async fn without_recording_reads<T>(work: impl Future<Output = T>) -> T {
    SKIP_READ_ENTRIES.scope((), work).await
}

/// A builder for an audit entry. The action has the form `noun.verb`.
#[must_use]
pub struct AuditEntry {
    action: String,
    scope: Scope,
    actor: (String, String),
    via: Via,
    token: Option<TokenId>,
    address: Option<IpAddr>,
    target: (String, String),
    details: Value,
}

impl AuditEntry {
    pub fn by_server(action: &str) -> Self {
        let (scope, actor, target) = Default::default();
        let action = action.to_owned();
        Self { action, scope, actor, via: Via::Server, token: None, address: None, target, details: json!({}) }
    }

    /// Starts an entry for a run's job. `workspace` is the one that is acted on, which need not be the run's own.
    pub fn by_run(run: RunId, workspace: WorkspaceId, action: &str) -> Self {
        let scope = Scope { workspace: Some(workspace), ..Scope::default() };
        Self { scope, actor: (run.to_string(), run.to_string()), via: Via::Job, ..Self::by_server(action) }
    }

    /// Starts an entry for a user, who is given by id and name.
    pub fn by_user(
        user: (UserId, &str),
        via: Via,
        token: Option<TokenId>,
        address: Option<IpAddr>,
        action: &str,
    ) -> Self {
        Self { actor: (user.0.to_string(), user.1.to_owned()), via, token, address, ..Self::by_server(action) }
    }

    pub fn at_sign_in(user: Option<(UserId, &str)>, visit: &ClientInfo, action: &str) -> Self {
        let actor = user.map(|(id, name)| (id.to_string(), name.to_owned())).unwrap_or_default();
        Self { target: actor.clone(), actor, via: Via::SignIn, address: visit.address, ..Self::by_server(action) }
    }

    pub fn named(self, action: &str) -> Self {
        Self { action: action.to_owned(), ..self }
    }

    pub fn within(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    pub fn on(self, id: impl Display, name: &str) -> Self {
        Self { target: (id.to_string(), name.to_owned()), ..self }
    }

    pub fn with(self, details: Value) -> Self {
        Self { details, ..self }
    }

    /// Stores the entry in the change's transaction. The names of the organization and the workspace are looked up
    /// here, so record their deletion before making it.
    pub async fn record(self, tx: &mut Tx) -> Result<()> {
        conflicts::check(tx, &self).await?;
        self.insert(tx).await.map(conflicts::note_own_entry)
    }

    /// Returns the id of the entry.
    async fn insert(self, tx: &mut Tx) -> Result<uuid::Uuid> {
        let id = AuditId::generate().uuid();
        sqlx::query!(
            "INSERT INTO audit_entries (id, action, organization_id, organization, workspace_id, workspace,
                                        actor_id, actor, via, token_id, address, target_id, target, details)
             SELECT $1, $2, o.id, o.name, w.id, w.name, $5, $6, $7, $8, $9, $10, $11, $12
             FROM (SELECT) one LEFT JOIN workspace_names w ON w.id = $4
             LEFT JOIN organization_names o ON o.id = coalesce($3, w.organization_id)",
            id,
            self.action,
            self.scope.organization.map(|id| id.uuid()),
            self.scope.workspace.map(|id| id.uuid()),
            self.actor.0,
            self.actor.1,
            self.via.as_str(),
            self.token.map(TokenId::uuid),
            self.address.map(|address| address.to_string()),
            self.target.0,
            self.target.1,
            self.details,
        )
        .execute(tx)
        .await?;
        Ok(id)
    }

    /// Stores the entry and commits the change's transaction.
    pub async fn commit(self, mut tx: sqlx::PgTransaction<'_>) -> Result<()> {
        self.record(&mut tx).await?;
        Ok(tx.commit().await?)
    }

    /// Stores the entry outside any transaction. This is for reads and refusals, which change nothing else.
    pub async fn record_alone(self, app: &Platform) -> Result<()> {
        if SKIP_READ_ENTRIES.try_with(|()| ()).is_ok() {
            return Ok(());
        }
        self.insert(&mut *app.db.acquire().await?).await.map(drop)
    }
}

/// Returns the fields in which two JSON objects differ, each as `{"from", "to"}`.
pub fn difference(before: &Value, after: &Value) -> Value {
    let changed = after.as_object().into_iter().flatten().filter(|(name, value)| before[name] != **value);
    changed
        .map(|(name, value)| (name.clone(), json!({"from": before[name], "to": value})))
        .collect::<Map<_, _>>()
        .into()
}

pub async fn discard_older_than(app: &Platform, age: Duration) -> Result<()> {
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "SELECT FROM set_config('furrow.audit_cutoff', (now() - make_interval(secs => $1))::text, true)",
        age.as_secs_f64()
    )
    .execute(&mut *tx)
    .await?;
    sqlx::query!("DELETE FROM audit_entries WHERE created_at < current_setting('furrow.audit_cutoff')::timestamptz")
        .execute(&mut *tx)
        .await?;
    Ok(tx.commit().await?)
}
