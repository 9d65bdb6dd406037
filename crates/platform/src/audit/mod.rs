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

use crate::database::column;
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
        Self::record_all(tx, vec![self]).await
    }

    /// Like [`Self::record`], with one statement for all of the entries.
    pub async fn record_all(tx: &mut Tx, entries: Vec<Self>) -> Result<()> {
        for entry in &entries {
            conflicts::check(tx, entry).await?;
        }
        Self::insert(tx, &entries).await.map(|ids| ids.into_iter().for_each(conflicts::note_own_entry))
    }

    /// Returns the ids of the entries.
    async fn insert(tx: &mut Tx, entries: &[Self]) -> Result<Vec<uuid::Uuid>> {
        let ids = column(entries, |_| AuditId::generate().uuid());
        if ids.is_empty() {
            return Ok(ids);
        }
        sqlx::query!(
            "INSERT INTO audit_entries (id, action, organization_id, organization, workspace_id, workspace,
                                        actor_id, actor, via, token_id, address, target_id, target, details)
             SELECT e.id, action, o.id, o.name, w.id, w.name, actor_id, actor, via, token, address, target_id, target, details
             FROM unnest((SELECT $1::uuid[]), $2::text[], $3::uuid[], $4::uuid[], $5::text[], $6::text[], $7::text[], $8::uuid[],
                         $9::text[], $10::text[], $11::text[], $12::jsonb[])
                  e (id, action, organization, workspace, actor_id, actor, via, token, address, target_id, target, details)
             LEFT JOIN workspace_names w ON w.id = e.workspace
             LEFT JOIN organization_names o ON o.id = coalesce(e.organization, w.organization_id)",
            &ids,
            column(entries, |it| it.action.as_str()) as _,
            column(entries, |it| it.scope.organization.map(|id| id.uuid())) as _,
            column(entries, |it| it.scope.workspace.map(|id| id.uuid())) as _,
            column(entries, |it| it.actor.0.as_str()) as _,
            column(entries, |it| it.actor.1.as_str()) as _,
            column(entries, |it| it.via.as_str()) as _,
            column(entries, |it| it.token.map(TokenId::uuid)) as _,
            column(entries, |it| it.address.map(|address| address.to_string())) as _,
            column(entries, |it| it.target.0.as_str()) as _,
            column(entries, |it| it.target.1.as_str()) as _,
            column(entries, |it| &it.details) as _,
        )
        .execute(tx)
        .await?;
        Ok(ids)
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
        Self::insert(&mut *app.db.acquire().await?, &[self]).await.map(drop)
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

/// Adds the fields of one JSON object to another.
pub fn merge(details: &mut Value, more: Value) {
    if let (Value::Object(details), Value::Object(more)) = (details, more) {
        details.extend(more);
    }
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
