//! Which repositories a run may fetch with a connection's credentials.

use furrow_git::Address;
use furrow_model::ids::ConnectionId;
use furrow_model::workspace::triggers::globs;
use furrow_platform::{Error, Result, Tx, audit};
use serde_json::{Value, json};

use super::Connection;
use super::naming::is_listed;
use super::settings::FETCHABLE;
use crate::Tenancy;
use crate::sources::connections;
use crate::sources::routes::{FetchCredential, FetchRoute};

impl Connection {
    /// Returns the name under which a run may fetch the repository `name` with the connection's credentials, or `None`
    /// if it may not.
    ///
    /// `own` has the run's repository and its module's source. A workspace's admin chooses those, so they count only if
    /// the connection allows them for workspaces. If `name` is another spelling of one of them, the spelling in `own`
    /// is returned, so that the run gets exactly that repository.
    pub fn fetchable_as<'a>(&self, name: &'a str, own: &'a [String]) -> Option<&'a str> {
        if is_listed(&self.fetchable, name) {
            return Some(name);
        }
        let is_same = |own: &&String| self.site.is_same_repository(own, name);
        own.iter().find(is_same).map(String::as_str).filter(|own| self.allows_repository(own))
    }

    /// The routes that use the connection's credentials, in the order in which to try them.
    pub fn routes(&self, name: &str, asked: Option<&Address>) -> Result<Vec<FetchRoute>> {
        let over_ssh = asked.filter(|address| address.ssh_host().is_some() && !self.site.is_ssh()).zip(self.ssh_key);
        let over_ssh = over_ssh
            .map(|(address, key)| FetchRoute::new(self.organization_id, address.clone(), FetchCredential::Ssh(key)));
        Ok([self.route(name)?].into_iter().chain(over_ssh).collect())
    }

    /// What the run's log says about a repository that is not on the list.
    pub fn explain_refusal(&self, name: &str) -> String {
        format!(
            "The connection {} does not let runs fetch {name}. \
             Someone who manages version control can allow it on the run's page.",
            self.name
        )
    }
}

/// Returns the prefixes of the addresses that a job's git must fetch through this server.
pub async fn prefixes(
    app: &Tenancy,
    tx: &mut Tx,
    connection: Option<ConnectionId>,
    has_ssh_key: bool,
) -> Result<Vec<String>> {
    let mut all = connections::get(app, tx, connection).await?.map(|it| it.site.prefixes()).unwrap_or_default();
    all.extend(["ssh://", "git@"].into_iter().filter(|_| has_ssh_key).map(str::to_owned));
    Ok(all)
}

/// Adds a repository to those that runs may fetch. Returns the audit log's details, or `None` if it was listed already.
pub async fn add_fetchable(tx: &mut Tx, connection: ConnectionId, repository: &str) -> Result<Option<Value>> {
    let id = connection.uuid();
    let before = sqlx::query_scalar!("SELECT fetchable FROM connections WHERE id = $1 FOR NO KEY UPDATE", id);
    let before = before.fetch_optional(&mut *tx).await?.ok_or(Error::NotFound("connection"))?;
    if is_listed(&before, repository) {
        return Ok(None);
    }
    let after = [before.clone(), vec![repository.to_owned()]].concat();
    let full = |why| format!("The connection's list is full. {why} Replace names with a pattern.");
    globs(&after, true).map_err(|why| Error::invalid("repository", full(why)))?;
    sqlx::query!("UPDATE connections SET fetchable = $2 WHERE id = $1", id, &after).execute(tx).await?;
    Ok(Some(audit::difference(&json!({FETCHABLE: before}), &json!({FETCHABLE: after}))))
}
