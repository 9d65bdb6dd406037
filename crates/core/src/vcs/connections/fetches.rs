//! Which repositories a run may fetch with a connection's credentials, and the fetches that were refused.

use furrow_model::hosts::Provider;
use furrow_model::ids::{ConnectionId, RunId};
use furrow_model::triggers::{globs, has_wildcard};
use furrow_vcs::Address;
use serde_json::json;

use super::Connection;
use super::naming::is_listed;
use super::settings::FETCHABLE;
use crate::access::{Action, Permitted};
use crate::runs::Run;
use crate::vcs::reach::{self, Key, Route};
use crate::wakeups::wake;
use crate::{App, Error, Result, audit};

/// A job can ask for any number of names, so only the first ones are kept.
const KEPT_PER_RUN: i64 = 50;
const FIELD: &str = "repository";

impl Connection {
    /// The name under which a run may fetch the repository `name` with the connection's credentials, if it may at all.
    ///
    /// `own` has the run's repository and its module's source. A workspace's admin chooses those, so they count only if
    /// the connection allows them for workspaces. Another spelling of one of them gets that very repository.
    pub(in crate::vcs) fn fetchable_as<'a>(&self, name: &'a str, own: &'a [String]) -> Option<&'a str> {
        if is_listed(&self.fetchable, name) {
            return Some(name);
        }
        let is_same = |own: &&String| match self.site.provider {
            Provider::Git => own.trim_end_matches(".git") == name.trim_end_matches(".git"),
            _ => own.eq_ignore_ascii_case(name),
        };
        own.iter().find(is_same).map(String::as_str).filter(|own| self.allows_repository(own))
    }

    /// The routes that use the connection's credentials, in the order in which to try them.
    pub(in crate::vcs) fn routes(&self, name: &str, asked: Option<&Address>) -> Result<Vec<Route>> {
        let over_ssh = asked.filter(|address| address.ssh_host().is_some() && !self.site.is_ssh()).zip(self.ssh_key);
        let over_ssh = over_ssh.map(|(address, key)| Route::new(self.organization_id, address.clone(), Key::Ssh(key)));
        Ok([self.route(name)?].into_iter().chain(over_ssh).collect())
    }

    /// What the run's log says about a repository that is not on the list.
    pub(in crate::vcs) fn explain_refusal(&self, name: &str) -> String {
        format!(
            "The connection {} does not let runs fetch {name}. \
             Someone who manages version control can allow it on the run's page.",
            self.name
        )
    }
}

/// A repository that a run asked for and did not get.
pub struct RefusedFetch {
    pub repository: String,
    pub connection_id: ConnectionId,
    pub connection: String,
    /// Whether the connection lets runs fetch it by now.
    pub is_allowed: bool,
    address: String,
}

/// Remembers a refusal, so that the run's page can offer to allow the repository.
pub(in crate::vcs) async fn record(
    app: &App,
    run: RunId,
    connection: ConnectionId,
    name: &str,
    address: &Address,
) -> Result<()> {
    // The job chooses the name. On the list, a name such as `acme/*` would open more than one repository.
    if has_wildcard(name) || globs(&[name.to_owned()], true).is_err() {
        return Ok(());
    }
    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "INSERT INTO refused_fetches (run_id, connection_id, name, address) SELECT $1, $2, $3, $4
         WHERE (SELECT count(*) FROM refused_fetches WHERE run_id = $1) < $5 ON CONFLICT DO NOTHING",
        run.uuid(),
        connection.uuid(),
        name,
        address.as_str(),
        KEPT_PER_RUN,
    )
    .execute(&mut *tx)
    .await?;
    wake(&mut tx, run.uuid()).await?;
    Ok(tx.commit().await?)
}

/// In the order of their names.
pub async fn refused(app: &App, run: &Permitted<Run>) -> Result<Vec<RefusedFetch>> {
    let rows = sqlx::query!(
        "SELECT f.name, f.address, c.id, c.name AS connection, c.fetchable
         FROM refused_fetches f JOIN connections c ON c.id = f.connection_id WHERE f.run_id = $1 ORDER BY f.name",
        run.id.uuid()
    );
    let all = rows.fetch_all(&app.db).await?.into_iter().map(|row| RefusedFetch {
        is_allowed: is_listed(&row.fetchable, &row.name),
        repository: row.name,
        connection_id: row.id,
        connection: row.connection,
        address: row.address,
    });
    Ok(all.collect())
}

/// Checks that the name is that of a repository which the connection can read. An entry on the list also covers all
/// that lies below it, so the name of a group or a folder must not get there unnoticed.
async fn require_readable(app: &App, connection: &Connection, refused: &RefusedFetch) -> Result<()> {
    let mut reasons = Vec::new();
    for route in connection.routes(&refused.repository, Some(&reach::parse(&refused.address)?))? {
        match route.probe(app).await {
            Ok(()) => return Ok(()),
            Err(error) => reasons.push(error.to_string()),
        }
    }
    let why = format!(
        "The connection cannot read {}, so allowing it would not help. Check the name in the code. {}",
        refused.repository,
        reasons.join(" ")
    );
    Err(Error::invalid(FIELD, why))
}

/// Lets all runs on the connection fetch a repository that this run was refused.
pub async fn allow(app: &App, run: &Permitted<Run>, repository: &str) -> Result<()> {
    run.require(Action::ManageVcs)?;
    let found = refused(app, run).await?.into_iter().find(|it| it.repository == repository.trim());
    let unknown = "The run was not refused that repository. Give a name from its refused fetches, \
                   or change the list in the connection's settings.";
    let found = found.ok_or_else(|| Error::invalid(FIELD, unknown))?;
    let connection = super::find(app, run.actor(), found.connection_id).await?;
    connection.require(Action::ManageVcs)?;
    require_readable(app, &connection, &found).await?;

    let (id, mut tx) = (connection.id.uuid(), app.db.begin().await?);
    let before = sqlx::query_scalar!("SELECT fetchable FROM connections WHERE id = $1 FOR NO KEY UPDATE", id);
    let before = before.fetch_optional(&mut *tx).await?.ok_or(Error::NotFound("connection"))?;
    if is_listed(&before, &found.repository) {
        return Ok(());
    }
    let after = [before.clone(), vec![found.repository]].concat();
    let full =
        |why| Error::invalid(FIELD, format!("The connection's list is full. {why} Replace names with a pattern."));
    globs(&after, true).map_err(full)?;
    sqlx::query!("UPDATE connections SET fetchable = $2 WHERE id = $1", id, &after).execute(&mut *tx).await?;
    wake(&mut tx, run.id.uuid()).await?;
    let mut details = audit::difference(&json!({FETCHABLE: before}), &json!({FETCHABLE: after}));
    details["run"] = json!(run.id);
    connection.did("vcs-connection.update").on(connection.id, &connection.name).with(details).commit(tx).await
}
