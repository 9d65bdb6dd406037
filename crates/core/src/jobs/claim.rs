//! Handing jobs to executors.

use std::time::Duration;

use furrow_model::hosts::Provider;
use furrow_model::ids::{ConnectionId, JobId, WorkspaceId};
use furrow_model::lifecycle::{Event, StepKind};
use furrow_model::protocol::{Claim, Job};
use furrow_model::workflow::terrakube_name;
use furrow_model::{Problem, ProblemCode, StateBackend};
use sqlx::Connection;

use super::TOKEN_LIFETIME;
use super::order::{self, Next};
use crate::app::BEGIN_ROUTINE;
use crate::pools::tokens::Member;
use crate::signing::Purpose;
use crate::variables::secrets;
use crate::wakeups::waking_afterwards;
use crate::{App, Error, Result, Tx, runs};

/// Below the idle timeout of common load balancers.
const LONG_POLL: Duration = Duration::from_secs(25);

enum Attempt {
    Claimed(Box<Job>),
    /// There is work, but another transaction has its workspace for the moment.
    Busy,
    Idle,
    /// The executor has said that it takes no more jobs.
    Leaving,
}

/// Waits a while for a job, and starts its lease.
pub async fn claim(app: &App, member: &Member, claim: &Claim) -> Result<Option<Job>> {
    let [mut pool, mut own] = [member.pool, claim.executor.uuid()].map(|topic| app.wakeups.watch(topic, LONG_POLL));
    let mut turn = None;
    loop {
        match waking_afterwards(app, attempt(app, member, claim)).await? {
            Attempt::Claimed(job) => return Ok(Some(*job)),
            Attempt::Leaving => return Ok(None),
            // Of those who wait, one looks at a time, or each new job would send them all to the database.
            _ if turn.is_none() && member.only.is_none() => tokio::select! {
                taken = pool.take_turn() => turn = Some(taken),
                is_woken = own.woken() => if !is_woken { return Ok(None) },
            },
            // Nobody announces that a row lock was released.
            Attempt::Busy => tokio::time::sleep(Duration::from_millis(10)).await,
            Attempt::Idle if pool.woken().await => {}
            Attempt::Idle => return Ok(None),
        }
    }
}

async fn attempt(app: &App, member: &Member, claim: &Claim) -> Result<Attempt> {
    let mut db = app.db.acquire().await?;
    let standing = sqlx::query!(
        r#"SELECT (SELECT id FROM jobs WHERE status = 'running' AND ticket = $2 AND executor_id = $3 AND pool_id = $4 LIMIT 1)
                      AS "unanswered: JobId",
                  EXISTS (SELECT FROM executors WHERE id = $3 AND phase <> 'working') AS "is_leaving!"
           FROM pool_tokens WHERE id = $1"#,
        member.token.uuid(),
        claim.ticket,
        claim.executor.uuid(),
        member.pool,
    );
    // A claim stays open for a while, and its token may have been revoked since it began.
    let standing = standing.fetch_optional(&mut *db).await?.ok_or(Error::Unauthenticated)?;
    if let Some(job) = standing.unanswered {
        return Ok(Attempt::Claimed(describe(app, &mut db, job, claim).await?.into()));
    }
    if claim.is_last || standing.is_leaving {
        return Ok(Attempt::Leaving);
    }
    let lanes = order::lanes(&mut db, member).await?;
    if lanes.is_empty() {
        return if member.only.is_some() { Err(Error::Unauthenticated) } else { Ok(Attempt::Idle) };
    }
    let (mut tx, mut attempt) = (db.begin_with(BEGIN_ROUTINE).await?, Attempt::Busy);
    for lane in lanes {
        if let Some(next) = lane.take(&mut tx, member).await? {
            attempt = start(app, &mut tx, member, claim, next).await?;
            break;
        }
    }
    tx.commit().await?;
    Ok(attempt)
}

async fn start(app: &App, tx: &mut Tx, member: &Member, claim: &Claim, next: Next) -> Result<Attempt> {
    if next.kind == StepKind::Apply && (next.state_moved || next.is_restored) {
        let problem = if next.is_restored { crate::backup::outdated_run() } else { runs::stale_plan() };
        runs::advance_locked(app, tx, next.workspace_id, next.run_id, Event::Failed, Some(problem)).await?;
        return Ok(Attempt::Busy);
    }
    if next.kind == StepKind::Plan && claim.revision < next.spec.needed_revision() {
        let detail = "It would plan without the run's excluded resources or the module's former label. \
                      Upgrade the pool's executors to the server's version, then start a new run.";
        let problem = Problem::new(ProblemCode::ExecutorFailed, "The executor is too old for this run", detail);
        runs::advance_locked(app, tx, next.workspace_id, next.run_id, Event::Failed, Some(problem)).await?;
        return Ok(Attempt::Busy);
    }
    if next.kind == StepKind::Apply
        && !runs::approvals::check_before_apply(app, tx, next.workspace_id, next.run_id).await?
    {
        return Ok(Attempt::Busy);
    }

    app.metrics.job_claimed(next.kind, next.waited);
    runs::advance_locked(app, tx, next.workspace_id, next.run_id, Event::Claimed, None).await?;
    if member.pool != crate::pools::LOCAL {
        let details = serde_json::json!({"phase": next.kind, "pool-token": member.token, "executor": claim.executor});
        crate::audit::Act::by_run(next.run_id, next.workspace_id, "run.claim")
            .on(next.run_id, "")
            .with(details)
            .record(tx)
            .await?;
    }
    if next.kind == StepKind::Apply && next.spec.state_backend == Some(StateBackend::Own) {
        sqlx::query!("UPDATE workspaces SET own_backend_applied_at = now() WHERE id = $1", next.workspace_id.uuid())
            .execute(&mut *tx)
            .await?;
    }
    if let Some(upload) =
        next.spec.upload().filter(|_| next.kind == StepKind::Apply && (next.save_plan || next.is_provisional))
    {
        crate::configurations::make_current(tx, upload).await?;
    }
    let settings = &app.settings;
    let time_limit = if next.kind == StepKind::Plan { settings.plan_timeout } else { settings.apply_timeout };
    sqlx::query!(
        "WITH pinned AS (UPDATE runs SET state_version_id = $7 WHERE id = $6 AND state_version_id IS DISTINCT FROM $7)
         UPDATE jobs SET status = 'running', executor_id = $2, ticket = $3, claimed_at = now(),
             is_launched = $8, pod_note = '', lease_expires_at = now() + make_interval(secs => $4), deadline = now() + make_interval(secs => $5)
         WHERE id = $1",
        next.id.uuid(),
        claim.executor.uuid(),
        claim.ticket,
        settings.lease.as_secs_f64(),
        time_limit.as_secs_f64(),
        next.run_id.uuid(),
        next.state_version_id.map(|version| version.uuid()),
        member.only.is_some(),
    )
    .execute(&mut *tx)
    .await?;
    Ok(Attempt::Claimed(describe(app, tx, next.id, claim).await?.into()))
}

async fn describe(app: &App, tx: &mut Tx, id: JobId, claim: &Claim) -> Result<Job> {
    let row = sqlx::query!(
        r#"SELECT s.kind, j.run_id, r.plan_only, r.save_plan, r.spec, r.sealed_variables, r.binding, r.state_version_id,
                j.workspace_id, w.name AS workspace, w.organization_id, o.name AS organization,
                w.ssh_key_id, (SELECT connection_id FROM repositories WHERE id = r.repository_id) AS "connection: ConnectionId",
                w.required_approvals, (SELECT name FROM teams WHERE id = w.approval_team_id) AS approval_team,
                ARRAY(SELECT team FROM gates WHERE run_id = r.id ORDER BY position) AS "gates!",
                r.auto_apply AND EXISTS (SELECT FROM findings WHERE workspace_id = w.id AND is_pausing) AS "is_paused!",
                r.auto_apply AND asks_for_confirmation(r.spec) AS "needs_confirmation!", r.held_back, w.lock_file,
                (SELECT provider FROM connections c JOIN repositories p ON p.connection_id = c.id WHERE p.id = r.repository_id)
                    AS "provider: Provider",
                coalesce(w.own_backend_applied_at > (SELECT created_at FROM state_versions WHERE id = r.state_version_id),
                         false) AS "state_is_outdated!",
                (SELECT max(end_offset) FROM segments WHERE step_id = s.id AND stream = 'log') AS log_offset,
                (SELECT max(end_offset) FROM segments WHERE step_id = s.id AND stream = 'events') AS events_offset
         FROM jobs j JOIN steps s ON s.id = j.step_id JOIN runs r ON r.id = j.run_id
         JOIN workspaces w ON w.id = j.workspace_id JOIN organizations o ON o.id = w.organization_id WHERE j.id = $1"#,
        id.uuid()
    );
    let row = row.fetch_one(&mut *tx).await?;
    let own = (row.required_approvals > 0).then_some((row.required_approvals as usize, row.approval_team.as_deref()));
    let approvals = row.gates.iter().map(|team| (1, Some(team.as_str()))).chain(own);
    let mut awaited = Vec::from_iter(approvals.map(|(count, team)| runs::approvals::describe(count, team)));
    if row.is_paused {
        awaited.push("a confirmation, since the workspace has a finding that nobody has acknowledged".into());
    } else if row.needs_confirmation {
        awaited.push("a confirmation, which its workflow asks for".into());
    } else if row.held_back.is_some() {
        awaited.push("a confirmation".into());
    }
    let approval_notice = (!awaited.is_empty() && !row.plan_only).then(|| {
        let page = app.url(&format!("/app/{}/{}/runs/{}", row.organization, row.workspace, row.run_id));
        let why = row.held_back.map(|why| why + "\n").unwrap_or_default();
        format!("{why}The apply will wait for {}:\n{page}", awaited.join(", and for "))
    });
    let variables: Vec<_> = app.keys.unseal_json(row.run_id.uuid(), &row.sealed_variables.ok_or(Error::JobEnded)?)?;
    let keeps_providers = row.spec.module().is_some() && !row.spec.options.upgrade_providers;
    Ok(Job {
        approval_notice,
        vcs_type: terrakube_name(row.provider).into(),
        id,
        kind: row.kind,
        token: app.signer.sign(Purpose::Job, (id, ""), TOKEN_LIFETIME),
        state_token: app.signer.sign(Purpose::JobState, (id, &claim.address), TOKEN_LIFETIME),
        run: row.run_id,
        organization: row.organization,
        organization_id: row.organization_id,
        workspace: row.workspace_id,
        workspace_name: row.workspace,
        public_host: app.public_host().to_owned(),
        plan_only: row.plan_only,
        save_plan: row.save_plan,
        other_secrets: secrets::for_job(app, tx, row.workspace_id, &variables).await?,
        variables,
        lock_file: if keeps_providers { row.lock_file } else { String::new() },
        folders_with_state_in_furrow: match row.spec.terragrunt {
            true => folders_with_state_in_furrow(tx, row.workspace_id).await?,
            false => Vec::new(),
        },
        spec: row.spec.0,
        git_prefixes: crate::vcs::endpoint::prefixes(app, tx, row.connection, row.ssh_key_id.is_some()).await?,
        mirrored_registries: app.settings.mirror.hosts.clone(),
        has_state: row.state_version_id.is_some(),
        state_is_outdated: row.state_is_outdated,
        binding: row.binding.map(|binding| binding.0),
        log_offset: row.log_offset.unwrap_or(0) as u64,
        events_offset: row.events_offset.unwrap_or(0) as u64,
        lease_seconds: app.settings.lease.as_secs(),
        grace_seconds: app.settings.cancel_grace.as_secs(),
    })
}

/// The folders of the workspace's repository whose state Furrow keeps. A folder is left out if a workspace on the same
/// branch applies it with its own backend, which is then up to date.
async fn folders_with_state_in_furrow(tx: &mut Tx, workspace: WorkspaceId) -> Result<Vec<String>> {
    let folders = sqlx::query_scalar!(
        r#"SELECT other.working_directory AS "folder: String"
           FROM workspaces w JOIN workspaces other ON other.organization_id = w.organization_id
           LEFT JOIN repositories r ON r.id = w.repository_id LEFT JOIN repositories other_r ON other_r.id = other.repository_id
           WHERE w.id = $1 AND other.deleted_at IS NULL AND other.module IS NULL
             AND (other_r.address = r.address OR other.terragrunt AND (other.repository_id IS NULL OR w.repository_id IS NULL))
           GROUP BY other.working_directory
           HAVING bool_or(other.state_backend IS DISTINCT FROM 'own' AND other.state_version_id IS NOT NULL)
              AND NOT bool_or(other.state_backend IS NOT DISTINCT FROM 'own' AND other.reference = w.reference
                              AND other.own_backend_applied_at IS NOT NULL)"#,
        workspace.uuid()
    );
    Ok(folders.fetch_all(tx).await?)
}
