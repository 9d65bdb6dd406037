//! The read-only git endpoint, from which executors and jobs get what only the server has credentials for.
//!
//! Invariant: a running job's token gets its run's own repository and module source, the repositories that its
//! connection lets runs fetch or its workspace's SSH key can read, and those that anyone can read on the connection's host.

use std::time::SystemTime;

use furrow_model::ids::{ConnectionId, OrganizationId, PullRequestId, RepositoryId, RunId, SshKeyId};
use furrow_model::lifecycle::StepKind;
use furrow_model::modules::Call;
use furrow_vcs::{Address, Mirror};
use futures::StreamExt;
use tokio_util::io::ReaderStream;

use super::connections::fetches;
use super::reach::{self, Key, Route};
use super::repositories::Remote;
use super::{connections, pulls};
use crate::jobs::JobAccess;
use crate::signing::Purpose;
use crate::storage::{Body, Download};
use crate::{App, Error, Result, Tx, runs};

/// How the addresses begin that a job's git is to fetch from here.
pub(crate) async fn prefixes(
    app: &App,
    tx: &mut Tx,
    connection: Option<ConnectionId>,
    has_ssh_key: bool,
) -> Result<Vec<String>> {
    let mut all = connections::get(app, tx, connection).await?.map(|it| it.site.prefixes()).unwrap_or_default();
    all.extend(["ssh://", "git@"].into_iter().filter(|_| has_ssh_key).map(str::to_owned));
    Ok(all)
}

/// Proof that a running job is asking.
pub struct Reader {
    run: RunId,
    is_plan: bool,
    claimed_at: SystemTime,
    organization: OrganizationId,
    repository: Option<RepositoryId>,
    /// The clone address of the module that a module workspace runs.
    module_source: Option<String>,
    ssh_key: Option<SshKeyId>,
    pull: Option<PullRequestId>,
    reference: String,
    /// The newest that the workspace knows of.
    handled: Option<String>,
    /// The run's commit, once that is settled.
    commit: Option<String>,
}

pub async fn authenticate(app: &App, token: &str) -> Result<Reader> {
    let job = JobAccess::verify(app, Purpose::JobState, token).await?;
    job.require_running()?;
    let row = sqlx::query!(
        r#"SELECT j.claimed_at AS "claimed_at!", w.organization_id, r.repository_id, w.ssh_key_id, r.pull_request_id,
                  r.spec -> 'code' -> 'repository' ->> 'reference' AS reference,
                  r.spec -> 'code' -> 'module' AS "module: sqlx::types::Json<Call>",
                  (SELECT commit_id FROM handled_commits WHERE workspace_id = w.id) AS handled,
                  coalesce(r.commit_id, r.binding -> 'commit' ->> 'id') AS commit
           FROM jobs j JOIN runs r ON r.id = j.run_id JOIN workspaces w ON w.id = j.workspace_id WHERE j.id = $1"#,
        job.id.uuid()
    );
    let row = row.fetch_one(&app.db).await?;
    Ok(Reader {
        run: job.run_id,
        is_plan: job.kind == StepKind::Plan,
        claimed_at: row.claimed_at.into(),
        organization: row.organization_id,
        repository: row.repository_id,
        module_source: row.module.and_then(|call| call.repository()),
        ssh_key: row.ssh_key_id,
        pull: row.pull_request_id,
        reference: row.reference.unwrap_or_default(),
        handled: row.handled,
        commit: row.commit,
    })
}

/// The ways to an address in the order in which to try them, and what has been said against it so far.
#[derive(Default)]
struct Ways {
    routes: Vec<Route>,
    /// If the address is that of the run's own repository.
    own: Option<Remote>,
    /// The connection, the name and the address of a repository that is not among those that runs may fetch.
    unlisted: Option<(ConnectionId, String, Address)>,
    is_host_down: bool,
    refusals: Vec<String>,
}

impl Ways {
    fn note(&mut self, error: furrow_vcs::Error) {
        self.is_host_down |= error.is_outage();
        self.refusals.push(error.to_string());
    }
}

impl Reader {
    async fn ways(&self, app: &App, typed: &str) -> Result<Ways> {
        let (address, mut ways) = (reach::parse(typed)?, Ways::default());
        let remote = if let Some(id) = self.repository { Some(Remote::load(app, id).await?) } else { None };
        let mut public = None;
        if let Some(remote) = remote
            && let Some(connection) = &remote.connection
            && let Ok(name) = connection.site.identify(address.as_str())
        {
            // This route has no credentials, and therefore mirrors of its own: what was fetched with credentials is never
            // served as public. It also helps where a host refuses a token that is not for the repository.
            public = Some(Route { key: Key::None, ..connection.route(&name)? }).filter(|_| !connection.site.is_ssh());
            let is_own = name == remote.repository.name;
            let source = self.module_source.as_ref().and_then(|source| connection.site.identify(source).ok());
            let own = Vec::from_iter([remote.repository.name.clone()].into_iter().chain(source));
            match (connection.require_allowed(&name), connection.fetchable_as(&name, &own)) {
                (Ok(()), _) if is_own => return Ok(Ways { routes: vec![remote.route()?], own: Some(remote), ..ways }),
                (Err(refusal), _) if is_own => ways.refusals.push(refusal.to_string()),
                (_, Some(granted)) => {
                    ways.routes = connection.routes(granted, (granted == name).then_some(&address))?
                }
                (_, None) => {
                    ways.refusals.push(connection.explain_refusal(&name));
                    ways.unlisted = Some((connection.id, name, address.clone()));
                }
            }
        }
        let own_key = self.ssh_key.filter(|_| address.ssh_host().is_some());
        let own_key = own_key.map(|key| Route::new(self.organization, address, Key::Ssh(key)));
        ways.routes.extend(own_key.into_iter().chain(public));
        Ok(ways)
    }

    /// Ends a request for which no route worked.
    async fn refuse<T>(&self, app: &App, mut ways: Ways) -> Result<T> {
        // While the host is down, it is not known whether the repository is public.
        if let Some((connection, name, address)) = ways.unlisted.filter(|_| !ways.is_host_down) {
            fetches::record(app, self.run, connection, &name, &address).await?;
        }
        if ways.refusals.is_empty() {
            ways.refusals.push(
                "It is not on the host of the workspace's connection, and the workspace has no SSH key for it.".into(),
            );
        }
        ways.refusals.dedup();
        Err(Error::Forbidden(format!("Furrow cannot fetch this repository for the job.\n{}", ways.refusals.join("\n"))))
    }

    fn has_commit(&self, mirror: &Mirror) -> bool {
        self.commit.is_some() && mirror.resolve(&self.reference, self.commit.as_deref()).is_ok()
    }

    /// Fetches once for a job. The inner error says why this route is of no use.
    async fn freshen(
        &self,
        app: &App,
        route: &Route,
        own: Option<&Remote>,
    ) -> Result<Result<Mirror, furrow_vcs::Error>> {
        // A plan of a commit that is here waits for no fetch, not even for another's.
        let at_hand = app.mirrors.peek(&route.owner(), &route.address).filter(|_| own.is_some() && self.is_plan);
        if let Some(mirror) = at_hand.filter(|mirror| self.has_commit(mirror)) {
            return Ok(Ok(mirror));
        }
        let mirror = route.mirror(app).await?;
        let needed = self.commit.as_deref().or(self.handled.as_deref());
        let is_recent = || needed.is_some() && mirror.resolve(&self.reference, needed).is_ok();
        let can_do_without = mirror.fetched_at().filter(|_| own.is_none() || is_recent());
        let is_down = match mirror.fetched_at() {
            Some(time) if time >= self.claimed_at => false,
            _ if can_do_without.is_some() && mirror.missed_at().is_some_and(|time| time >= self.claimed_at) => true,
            _ => match route.fetch(app, &mirror).await? {
                Err(error) if !error.is_outage() || can_do_without.is_none() => return Ok(Err(error)),
                fetched => fetched.is_err(),
            },
        };
        if let Some(time) = can_do_without.filter(|_| is_down) {
            let time = crate::Time::from(time).format("%F %R UTC");
            let words = format!("The host of {} was not available, so the copy from {time} was used.", route.address);
            runs::comments::remark(&mut *app.db.acquire().await?, self.run, &words).await?;
        }
        if let Some((remote, pull)) = own.zip(self.pull).filter(|_| !self.has_commit(&mirror)) {
            pulls::fetch_head(app, remote, &mirror, &pulls::get(app, pull).await?).await?;
        }
        Ok(Ok(mirror))
    }

    async fn mirror(&self, app: &App, address: &str, request: &[u8]) -> Result<Mirror> {
        let mut ways = self.ways(app, address).await?;
        for route in std::mem::take(&mut ways.routes) {
            let mirror = match self.freshen(app, &route, ways.own.as_ref()).await? {
                Ok(mirror) => mirror,
                Err(error) => {
                    ways.note(error);
                    continue;
                }
            };
            // A submodule may be pinned to a commit that is on no branch. If the host lacks it too, git says so.
            if let Some(commit) = mirror.lacks(request).filter(|_| ways.own.is_none()) {
                let (mirror, address) = (&mirror, &route.address);
                _ = route
                    .with_access(app, |access| async move { mirror.fetch_commits(address, &commit, &access).await })
                    .await?;
            }
            return Ok(mirror);
        }
        self.refuse(app, ways).await
    }

    /// One request of git's smart HTTP protocol. No `request` asks for the list of refs.
    pub async fn upload_pack(
        self,
        app: &App,
        address: &str,
        request: Option<Vec<u8>>,
        is_version_2: bool,
    ) -> Result<Body> {
        let (app, address) = (app.clone(), address.to_owned());
        // A fetch that is dropped with its request would cost the mirror.
        let fetched = async move {
            self.mirror(&app, &address, request.as_deref().unwrap_or_default()).await.map(|it| (it, request))
        };
        let (mirror, request) = tokio::spawn(fetched).await??;
        Ok(ReaderStream::with_capacity(mirror.upload_pack(request, is_version_2)?, 64 << 10).boxed())
    }

    pub async fn lfs_object(self, app: &App, address: &str, object: (&str, u64)) -> Result<Download> {
        let mut ways = self.ways(app, address).await?;
        for route in std::mem::take(&mut ways.routes) {
            let (owner, address) = (&route.owner(), &route.address);
            match route
                .with_access(app, |access| async move { app.mirrors.lfs_object(owner, address, &access, object).await })
                .await?
            {
                Ok(file) => {
                    let size = file.metadata().map_err(furrow_vcs::Error::from)?.len() as i64;
                    return Ok(Download {
                        size,
                        body: ReaderStream::with_capacity(tokio::fs::File::from_std(file), 64 << 10).boxed(),
                    });
                }
                Err(error) => ways.note(error),
            }
        }
        self.refuse(app, ways).await
    }
}
