//! Records the fetches that runs were refused, and lets a user allow one from the run's page.

use furrow_git::Address;
use furrow_model::ids::{ConnectionId, RunId};
use furrow_model::workspace::triggers::{globs, has_wildcard};
use furrow_platform::wakeups::wake;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_runs::runs::Run;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::sources::connections::naming::is_listed;
use furrow_tenancy::sources::connections::{Connection, fetching};
use furrow_tenancy::sources::routes;
use serde_json::json;

/// A job can ask for any number of names, so only the first ones are kept.
const KEPT_PER_RUN: i64 = 50;
const FIELD: &str = "repository";

/// A repository that a run asked for and did not get.
pub struct RefusedFetch {
    pub repository: String,
    pub connection_id: ConnectionId,
    pub connection: String,
    /// Whether the connection has allowed the repository since.
    pub is_allowed: bool,
    address: String,
}

/// Remembers a refusal, so that the run's page can offer to allow the repository.
pub async fn record(app: &Runs, run: RunId, connection: ConnectionId, name: &str, address: &Address) -> Result<()> {
    // Ignore patterns. The job chooses the name, and allowing one such as `acme/*` would open more than one repository.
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

/// Lists the run's refused fetches, sorted by repository name.
pub async fn refused(app: &Runs, run: &Permitted<Run>) -> Result<Vec<RefusedFetch>> {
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
async fn require_readable(app: &Runs, connection: &Connection, refused: &RefusedFetch) -> Result<()> {
    let mut reasons = Vec::new();
    for route in connection.routes(&refused.repository, Some(&routes::parse(&refused.address)?))? {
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
pub async fn allow(app: &Runs, run: &Permitted<Run>, repository: &str) -> Result<()> {
    run.require(Action::ManageVcs)?;
    let found = refused(app, run).await?.into_iter().find(|it| it.repository == repository.trim());
    let unknown = "The run was not refused that repository. Give a name from its refused fetches, \
                   or change the list in the connection's settings.";
    let found = found.ok_or_else(|| Error::invalid(FIELD, unknown))?;
    let connection = furrow_tenancy::sources::connections::find(app, run.actor(), found.connection_id).await?;
    connection.require(Action::ManageVcs)?;
    require_readable(app, &connection, &found).await?;

    let mut tx = app.db.begin().await?;
    let Some(mut details) = fetching::add_fetchable(&mut tx, connection.id, &found.repository).await? else {
        return Ok(());
    };
    wake(&mut tx, run.id.uuid()).await?;

    details["run"] = json!(run.id);
    connection.audit("vcs-connection.update").on(connection.id, &connection.name).with(details).commit(tx).await
}
