//! Tracks which executors are connected, and what they are doing.

use furrow_model::ids::{ExecutorId, PoolId, RunId};
use furrow_model::protocol::limits::{ExecutorLimits, JobLimits};
use furrow_model::protocol::{Isolation, Phase, Presence};
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::scope::Scope;
use furrow_platform::wakeups::wake;
use furrow_platform::{Error, Result, Time, names};
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::pools::tokens::PoolCredential;
use furrow_tenancy::pools::{LOCAL, Pool};
use uuid::Uuid;

use crate::Runs;

const MAX_PROBLEM_BYTES: usize = 2000;

furrow_model::text_enum! {
    /// An executor's status, named as in HCP Terraform.
    pub enum Status {
        Idle = "idle",
        Busy = "busy",
        /// The executor is connected, but takes no jobs.
        Errored = "errored",
        /// The executor has stopped reporting.
        Unknown = "unknown",
        Exited = "exited",
    }
}

#[derive(Clone, Debug)]
pub struct Executor {
    pub id: ExecutorId,
    pub name: String,
    pub version: String,
    pub isolation: Isolation,
    /// Why the executor takes no jobs.
    pub problem: Option<String>,
    pub slots: i32,
    /// The limits that hold for its jobs, with those of its pool applied. An older executor has none.
    pub job_limits: Option<ExecutorLimits>,
    pub status: Status,
    pub is_draining: bool,
    pub last_seen_at: Time,
    /// How many jobs the executor is running, across all organizations.
    pub busy_slots: usize,
    /// The running jobs that belong to the actor's organization, in workspaces that the actor may see.
    pub jobs: Vec<RunningJob>,
}

#[derive(Clone, Debug)]
pub struct RunningJob {
    pub run: RunId,
    pub kind: StepKind,
    pub workspace: String,
}

pub async fn announce(app: &Runs, credential: &PoolCredential, presence: &Presence) -> Result<()> {
    let mut tx = app.db.begin().await?;
    if let Some(job) = credential.only {
        let own = sqlx::query!(
            "SELECT ended_at FROM jobs WHERE id = $1 AND (status = 'queued' OR executor_id = $2)",
            job.uuid(),
            presence.executor.uuid()
        );
        let own = own.fetch_optional(&mut *tx).await?.ok_or(Error::Unauthenticated)?;
        // A single-job executor is deleted when it is done. There is one for each job, so they would fill the list.
        if presence.phase == Phase::Exited || own.ended_at.is_some() {
            sqlx::query!(
                "DELETE FROM executors WHERE id = $1 AND pool_id = $2",
                presence.executor.uuid(),
                credential.pool
            )
            .execute(&mut *tx)
            .await?;
            return Ok(tx.commit().await?);
        }
    }
    sqlx::query!(
        "INSERT INTO executors AS e (id, pool_id, name, version, isolation, slots, phase, engines, problem, job_limits)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
         ON CONFLICT (id) DO UPDATE SET isolation = $5, slots = $6, phase = $7, engines = $8, problem = $9, last_seen_at = now()
         WHERE e.pool_id = $2 AND e.phase <> 'exited' AND (e.phase = 'working' OR $7 <> 'working')",
        presence.executor.uuid(),
        credential.pool,
        names::prose("name", &presence.name)?,
        names::prose("version", &presence.version)?,
        presence.isolation.as_str(),
        i32::from(presence.slots),
        presence.phase.as_str(),
        sqlx::types::Json(&presence.engines) as _,
        presence.problem.as_deref().map(|problem| &problem[..problem.floor_char_boundary(MAX_PROBLEM_BYTES)]),
        presence.job_limits.map(sqlx::types::Json) as _,
    )
    .execute(&mut *tx)
    .await?;
    if presence.phase != Phase::Working {
        wake(&mut tx, credential.pool).await?;
        wake(&mut tx, presence.executor.uuid()).await?;
    }
    Ok(tx.commit().await?)
}

/// Lists the pool's executors, with the connected ones first.
async fn load<T>(app: &Runs, pool: Uuid, limits: JobLimits, place: &Permitted<T>) -> Result<Vec<Executor>> {
    let jobs = sqlx::query!(
        "SELECT j.executor_id, j.run_id, s.kind, w.name AS workspace, w.organization_id, w.project_id, j.workspace_id
         FROM jobs j JOIN steps s ON s.id = j.step_id JOIN workspaces w ON w.id = j.workspace_id
         WHERE j.status = 'running' AND j.pool_id = $1 ORDER BY j.claimed_at",
        pool
    );
    let jobs = jobs.fetch_all(&app.db).await?;
    let rows = sqlx::query!(
        r#"SELECT id, name, version, isolation, slots, phase, last_seen_at,
                  id IN (SELECT id FROM connected_executors) AS "is_connected!", problem, job_limits
           FROM executors WHERE pool_id = $1 ORDER BY 8 DESC, name, id DESC"#,
        pool
    );
    let executors = rows.fetch_all(&app.db).await?.into_iter().map(|row| {
        let its_jobs = || jobs.iter().filter(|job| job.executor_id == Some(row.id));
        let visible = its_jobs().filter(|job| {
            let scope = Scope::workspace(job.organization_id, job.project_id, job.workspace_id);
            scope.organization == place.place().organization && place.actor().rights(scope).has(Action::See)
        });
        Executor {
            status: match row.phase {
                Phase::Exited => Status::Exited,
                _ if !row.is_connected => Status::Unknown,
                _ if row.problem.is_some() => Status::Errored,
                _ if its_jobs().next().is_some() => Status::Busy,
                _ => Status::Idle,
            },
            busy_slots: its_jobs().count(),
            jobs: visible
                .map(|job| RunningJob { run: job.run_id, kind: job.kind, workspace: job.workspace.clone() })
                .collect(),
            is_draining: row.phase == Phase::Draining,
            id: row.id,
            name: row.name,
            version: row.version,
            isolation: row.isolation,
            problem: row.problem,
            slots: row.slots,
            job_limits: row.job_limits.map(|own| ExecutorLimits { limits: limits.or(own.limits), ..own.0 }),
            last_seen_at: row.last_seen_at,
        }
    });
    Ok(executors.collect())
}

pub async fn of_pool(app: &Runs, pool: &Permitted<Pool>) -> Result<Vec<Executor>> {
    load(app, pool.id.uuid(), pool.job_limits, pool).await
}

/// Lists the executors that run inside the servers, which all organizations share.
pub async fn local(app: &Runs, organization: &Permitted<Organization>) -> Result<Vec<Executor>> {
    organization.require(Action::Browse)?;
    let mut executors = load(app, LOCAL, JobLimits::default(), organization).await?;
    // Disconnected executors without jobs are hidden, since every restart of a server leaves one behind.
    executors
        .retain(|executor| !matches!(executor.status, Status::Unknown | Status::Exited) || executor.busy_slots > 0);
    Ok(executors)
}

pub async fn find(app: &Runs, actor: &Actor, id: ExecutorId) -> Result<Executor> {
    let pool = sqlx::query_scalar!("SELECT pool_id FROM executors WHERE id = $1 AND pool_id <> $2", id.uuid(), LOCAL);
    let pool = PoolId::from(pool.fetch_optional(&app.db).await?.ok_or(Error::NotFound("executor"))?);
    let executors =
        of_pool(app, &furrow_tenancy::pools::find(app, actor, pool).await.map_err(Error::as_missing("executor"))?)
            .await?;
    executors.into_iter().find(|executor| executor.id == id).ok_or(Error::NotFound("executor"))
}

pub async fn discard_disconnected(app: &Runs) -> Result<()> {
    sqlx::query!("DELETE FROM executors WHERE last_seen_at < now() - interval '6 hours'").execute(&app.db).await?;
    Ok(())
}
