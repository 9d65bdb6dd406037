//! The read-only git endpoint. Executors and jobs use it to fetch repositories for which only the server has
//! credentials.
//!
//! Invariant: a running job's token can fetch only its run's own repository and module source, the repositories that
//! its connection lets runs fetch, those that its workspace's SSH key can read, and public ones on the connection's
//! host.

pub mod fetches;

use std::time::SystemTime;

use furrow_git::{Address, Mirror};
use furrow_model::ids::{ConnectionId, OrganizationId, PullRequestId, RepositoryId, RunId, SshKeyId};
use furrow_model::modules::Call;
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::signing::Purpose;
use furrow_platform::storage::{Body, Download};
use furrow_platform::{Error, Result};
use furrow_runs::jobs::JobAccess;
use furrow_runs::{Runs, runs};
use furrow_tenancy::sources::repositories::ConnectedRepository;
use furrow_tenancy::sources::routes::{self, FetchCredential, FetchRoute};
use futures::StreamExt;
use tokio_util::io::ReaderStream;

use crate::pulls;

/// Proves that the request comes from a running job, and holds what decides which repositories the job may fetch.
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
    /// The newest commit that has been handled for the workspace.
    handled: Option<String>,
    /// The run's commit, once it is known.
    commit: Option<String>,
}

pub async fn authenticate(app: &Runs, token: &str) -> Result<Reader> {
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

/// The routes to an address, in the order in which to try them, and the reasons for the refusals so far.
#[derive(Default)]
struct Candidates {
    routes: Vec<FetchRoute>,
    /// Set if the address is that of the run's own repository.
    own: Option<ConnectedRepository>,
    /// The connection, the name and the address of a repository that is not among those that runs may fetch.
    unlisted: Option<(ConnectionId, String, Address)>,
    is_host_down: bool,
    refusals: Vec<String>,
}

impl Candidates {
    fn add_failure(&mut self, error: furrow_git::Error) {
        self.is_host_down |= error.is_outage();
        self.refusals.push(error.to_string());
    }
}

impl Reader {
    async fn candidates(&self, app: &Runs, typed: &str) -> Result<Candidates> {
        let (address, mut candidates) = (routes::parse(typed)?, Candidates::default());
        let remote =
            if let Some(id) = self.repository { Some(ConnectedRepository::load(app, id).await?) } else { None };
        let mut public = None;
        if let Some(remote) = remote
            && let Some(connection) = &remote.connection
            && let Ok(name) = connection.site.identify(address.as_str())
        {
            // The public route has no credentials, and therefore has separate mirrors, so what was fetched with
            // credentials is never served as public. It also works where a host refuses a token that is not for the
            // repository.
            public = Some(FetchRoute { key: FetchCredential::None, ..connection.route(&name)? })
                .filter(|_| !connection.site.is_ssh());
            let is_own = name == remote.repository.name;
            let source = self.module_source.as_ref().and_then(|source| connection.site.identify(source).ok());
            let own = Vec::from_iter([remote.repository.name.clone()].into_iter().chain(source));
            match (connection.require_allowed(&name), connection.fetchable_as(&name, &own)) {
                (Ok(()), _) if is_own => {
                    return Ok(Candidates { routes: vec![remote.route()?], own: Some(remote), ..candidates });
                }
                (Err(refusal), _) if is_own => candidates.refusals.push(refusal.to_string()),
                (_, Some(granted)) => {
                    candidates.routes = connection.routes(granted, (granted == name).then_some(&address))?
                }
                (_, None) => {
                    candidates.refusals.push(connection.explain_refusal(&name));
                    candidates.unlisted = Some((connection.id, name, address.clone()));
                }
            }
        }
        let own_key = self.ssh_key.filter(|_| address.ssh_host().is_some());
        let own_key = own_key.map(|key| FetchRoute::new(self.organization, address, FetchCredential::Ssh(key)));
        candidates.routes.extend(own_key.into_iter().chain(public));
        Ok(candidates)
    }

    /// Ends a request for which no route worked.
    async fn refuse<T>(&self, app: &Runs, mut candidates: Candidates) -> Result<T> {
        // While the host is down, it is not known whether the repository is public.
        if let Some((connection, name, address)) = candidates.unlisted.filter(|_| !candidates.is_host_down) {
            fetches::record(app, self.run, connection, &name, &address).await?;
        }
        if candidates.refusals.is_empty() {
            candidates.refusals.push(
                "It is not on the host of the workspace's connection, and the workspace has no SSH key for it.".into(),
            );
        }
        candidates.refusals.dedup();
        Err(Error::Forbidden(format!(
            "Furrow cannot fetch this repository for the job.\n{}",
            candidates.refusals.join("\n")
        )))
    }

    fn has_commit(&self, mirror: &Mirror) -> bool {
        self.commit.is_some() && mirror.resolve(&self.reference, self.commit.as_deref()).is_ok()
    }

    /// Returns the route's mirror, and fetches it unless that has happened since the job was claimed. The inner error
    /// says why this route cannot be used.
    async fn fresh_mirror(
        &self,
        app: &Runs,
        route: &FetchRoute,
        own: Option<&ConnectedRepository>,
    ) -> Result<Result<Mirror, furrow_git::Error>> {
        // A plan whose commit is in the mirror already does not wait for any fetch, not even one by another job.
        let existing =
            app.mirrors.open_unlocked(&route.owner(), &route.address).filter(|_| own.is_some() && self.is_plan);
        if let Some(mirror) = existing.filter(|mirror| self.has_commit(mirror)) {
            return Ok(Ok(mirror));
        }
        let mirror = route.mirror(app).await?;
        let needed = self.commit.as_deref().or(self.handled.as_deref());
        let is_recent = || needed.is_some() && mirror.resolve(&self.reference, needed).is_ok();
        let usable_copy_time = mirror.fetched_at().filter(|_| own.is_none() || is_recent());
        let is_down = match mirror.fetched_at() {
            Some(time) if time >= self.claimed_at => false,
            _ if usable_copy_time.is_some() && mirror.last_outage().is_some_and(|time| time >= self.claimed_at) => true,
            _ => match route.fetch(app, &mirror).await? {
                Err(error) if !error.is_outage() || usable_copy_time.is_none() => return Ok(Err(error)),
                fetched => fetched.is_err(),
            },
        };
        if let Some(time) = usable_copy_time.filter(|_| is_down) {
            let time = furrow_platform::Time::from(time).format("%F %R UTC");
            let words = format!("The host of {} was not available, so the copy from {time} was used.", route.address);
            runs::comments::remark(&mut *app.db.acquire().await?, self.run, &words).await?;
        }
        if let Some((remote, pull)) = own.zip(self.pull).filter(|_| !self.has_commit(&mirror)) {
            pulls::fetch_head(app, remote, &mirror, &pulls::get(app, pull).await?).await?;
        }
        Ok(Ok(mirror))
    }

    async fn mirror(&self, app: &Runs, address: &str, request: &[u8]) -> Result<Mirror> {
        let mut candidates = self.candidates(app, address).await?;
        for route in std::mem::take(&mut candidates.routes) {
            let mirror = match self.fresh_mirror(app, &route, candidates.own.as_ref()).await? {
                Ok(mirror) => mirror,
                Err(error) => {
                    candidates.add_failure(error);
                    continue;
                }
            };
            // A submodule may be pinned to a commit that is on no branch. If the host lacks it too, git says so.
            if let Some(commit) = mirror.first_missing_commit(request).filter(|_| candidates.own.is_none()) {
                let (mirror, address) = (&mirror, &route.address);
                _ = route
                    .with_access(app, |access| async move { mirror.fetch_commits(address, &commit, &access).await })
                    .await?;
            }
            return Ok(mirror);
        }
        self.refuse(app, candidates).await
    }

    /// Serves one request of git's smart HTTP protocol. If `request` is `None`, it lists the refs.
    pub async fn upload_pack(
        self,
        app: &Runs,
        address: &str,
        request: Option<Vec<u8>>,
        is_version_2: bool,
    ) -> Result<Body> {
        let (app, address) = (app.clone(), address.to_owned());
        // Fetch in a separate task, because a fetch that is dropped with its request would make the mirror unusable.
        let fetched = async move {
            self.mirror(&app, &address, request.as_deref().unwrap_or_default()).await.map(|it| (it, request))
        };
        let (mirror, request) = tokio::spawn(fetched).await??;
        Ok(ReaderStream::with_capacity(mirror.upload_pack(request, is_version_2)?, 64 << 10).boxed())
    }

    pub async fn lfs_object(self, app: &Runs, address: &str, object: (&str, u64)) -> Result<Download> {
        let mut candidates = self.candidates(app, address).await?;
        for route in std::mem::take(&mut candidates.routes) {
            let (owner, address) = (&route.owner(), &route.address);
            match route
                .with_access(app, |access| async move { app.mirrors.lfs_object(owner, address, &access, object).await })
                .await?
            {
                Ok(file) => {
                    let size = file.metadata().map_err(furrow_git::Error::from)?.len() as i64;
                    return Ok(Download {
                        size,
                        body: ReaderStream::with_capacity(tokio::fs::File::from_std(file), 64 << 10).boxed(),
                    });
                }
                Err(error) => candidates.add_failure(error),
            }
        }
        self.refuse(app, candidates).await
    }
}
