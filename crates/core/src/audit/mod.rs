//! The audit log.
//!
//! Invariant: a change and its entry are one transaction, and a read is answered only once its entry is stored. No
//! entry holds a secret or a variable's value.

mod conflicts;
mod export;
mod search;

use std::fmt::Display;
use std::net::IpAddr;
use std::time::Duration;

pub(crate) use conflicts::Baseline;
pub use export::{Format, export};
use furrow_model::ids::{AuditId, RunId, TokenId, UserId, WorkspaceId};
pub use search::{Entry, Filter, list};
use serde_json::{Map, Value, json};

use crate::access::{Actor, Permitted, Scope, Via, Visit};
use crate::{App, Result, Tx};

tokio::task_local! {
    static UNSEEN: ();
}

/// Runs `work` without entries for what it reads. This is for drawing a page that is not sent to anyone.
pub async fn without_recording_reads<T>(work: impl Future<Output = T>) -> T {
    UNSEEN.scope((), work).await
}

/// An entry that is being put together. Its action is `noun.verb`.
#[must_use]
pub(crate) struct Act {
    action: String,
    scope: Scope,
    actor: (String, String),
    via: Via,
    token: Option<TokenId>,
    address: Option<IpAddr>,
    target: (String, String),
    details: Value,
}

impl Actor {
    pub(crate) fn did(&self, action: &str) -> Act {
        let (actor, pass) = ((self.id.to_string(), self.username.clone()), self.pass);
        Act { actor, via: pass.via, token: pass.token, address: pass.address, ..Act::by_server(action) }
    }
}

impl<T> Permitted<T> {
    pub(crate) fn did(&self, action: &str) -> Act {
        self.actor().did(action).within(self.place())
    }
}

impl Act {
    pub(crate) fn by_server(action: &str) -> Self {
        let (scope, actor, target) = Default::default();
        let action = action.to_owned();
        Self { action, scope, actor, via: Via::Server, token: None, address: None, target, details: json!({}) }
    }

    /// `workspace` is the one that is acted on, which need not be the run's own.
    pub(crate) fn by_run(run: RunId, workspace: WorkspaceId, action: &str) -> Self {
        let scope = Scope { workspace: Some(workspace), ..Scope::default() };
        Self { scope, actor: (run.to_string(), run.to_string()), via: Via::Job, ..Self::by_server(action) }
    }

    pub(crate) fn at_sign_in(user: Option<(UserId, &str)>, visit: &Visit, action: &str) -> Self {
        let actor = user.map(|(id, name)| (id.to_string(), name.to_owned())).unwrap_or_default();
        Self { target: actor.clone(), actor, via: Via::SignIn, address: visit.address, ..Self::by_server(action) }
    }

    pub(crate) fn named(self, action: &str) -> Self {
        Self { action: action.to_owned(), ..self }
    }

    pub(crate) fn within(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    pub(crate) fn on(self, id: impl Display, name: &str) -> Self {
        Self { target: (id.to_string(), name.to_owned()), ..self }
    }

    pub(crate) fn with(self, details: Value) -> Self {
        Self { details, ..self }
    }

    /// Names are looked up now, so a deletion is recorded before it is made.
    pub(crate) async fn record(self, tx: &mut Tx) -> Result<()> {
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
             FROM (SELECT) one LEFT JOIN workspaces w ON w.id = $4
             LEFT JOIN organizations o ON o.id = coalesce($3, w.organization_id)",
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

    /// Ends the transaction of a change with its entry.
    pub(crate) async fn commit(self, mut tx: sqlx::PgTransaction<'_>) -> Result<()> {
        self.record(&mut tx).await?;
        Ok(tx.commit().await?)
    }

    /// For a read, which has no transaction.
    pub(crate) async fn record_alone(self, app: &App) -> Result<()> {
        if UNSEEN.try_with(|()| ()).is_ok() {
            return Ok(());
        }
        self.insert(&mut *app.db.acquire().await?).await.map(drop)
    }
}

/// The fields in which two objects differ, each as `{"from", "to"}`.
pub(crate) fn difference(before: &Value, after: &Value) -> Value {
    let changed = after.as_object().into_iter().flatten().filter(|(name, value)| before[name] != **value);
    changed
        .map(|(name, value)| (name.clone(), json!({"from": before[name], "to": value})))
        .collect::<Map<_, _>>()
        .into()
}

pub(crate) async fn discard_older_than(app: &App, age: Duration) -> Result<()> {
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
