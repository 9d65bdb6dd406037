//! Handing jobs to executors.

use std::time::Duration;

use furrow_model::StateBackend;
use furrow_model::hosts::Provider;
use furrow_model::ids::{ConnectionId, JobId};
use furrow_model::lifecycle::{Event, StepKind};
use furrow_model::protocol::{Claim, Job, Stream};
use furrow_model::workflow::terrakube_name;

use super::{APPLY_PRIORITY, LAST_PRIORITY, TOKEN_LIFETIME};
use crate::pools::tokens::Member;
use crate::signing::Purpose;
use crate::{App, Error, Result, Tx, logs, runs};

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
    let mut watch = app.wakeups.watch(member.pool, LONG_POLL);
    loop {
        let mut tx = app.db.begin().await?;
        let attempt = attempt(app, &mut tx, member, claim).await?;
        tx.commit().await?;
        match attempt {
            Attempt::Claimed(job) => return Ok(Some(*job)),
            // Nobody announces that a row lock was released.
            Attempt::Busy => tokio::time::sleep(Duration::from_millis(10)).await,
            Attempt::Idle if watch.woken().await => {}
            Attempt::Idle | Attempt::Leaving => return Ok(None),
        }
    }
}

async fn attempt(app: &App, tx: &mut Tx, member: &Member, claim: &Claim) -> Result<Attempt> {
    member.confirm(tx).await?;
    let unanswered = sqlx::query_scalar!(
        "SELECT id FROM jobs WHERE status = 'running' AND ticket = $1 AND executor_id = $2 AND pool_id = $3",
        claim.ticket,
        claim.executor.uuid(),
        member.pool,
    );
    if let Some(job) = unanswered.fetch_optional(&mut *tx).await? {
        return Ok(Attempt::Claimed(describe(app, tx, job, claim).await?.into()));
    }

    let leaving = sqlx::query!("SELECT id FROM executors WHERE id = $1 AND phase <> 'working'", claim.executor.uuid());
    if claim.is_last || leaving.fetch_optional(&mut *tx).await?.is_some() {
        return Ok(Attempt::Leaving);
    }

    if let Some(job) = member.only {
        let unused = sqlx::query!("SELECT id FROM jobs WHERE id = $1 AND status = 'queued'", job.uuid());
        unused.fetch_optional(&mut *tx).await?.ok_or(Error::Unauthenticated)?;
    }

    // Applies first and drift last. Between them, the organization with the fewest running jobs, or the longest since its last. Within it,
    // plans before plan-only runs, and the workspace with the fewest running jobs.
    let next = sqlx::query!(
        r#"WITH running AS MATERIALIZED (
               SELECT organization_id, workspace_id FROM jobs WHERE status = 'running' AND pool_id = $1
           ), shares AS MATERIALIZED (
               SELECT o.id, (SELECT count(*) FROM running WHERE organization_id = o.id) AS busy,
                      (SELECT max(claimed_at) FROM jobs WHERE organization_id = o.id) AS served_at
               FROM (SELECT DISTINCT organization_id AS id FROM jobs WHERE status = 'queued' AND pool_id = $1) o
           )
           SELECT j.id, j.run_id, j.workspace_id, r.spec, r.save_plan, s.kind, w.state_version_id,
                  w.state_version_id IS DISTINCT FROM r.state_version_id AS "state_moved!",
                  coalesce(r.created_at < (SELECT restored_at FROM installation), false) AS "is_restored!",
                  r.origin <> 'drift-repair' AND EXISTS (SELECT FROM configurations WHERE id = r.configuration_id AND provisional)
                      AS "is_provisional!",
                  extract(epoch FROM now() - j.created_at)::float8 AS "waited!"
           FROM jobs j JOIN shares o ON o.id = j.organization_id JOIN workspaces w ON w.id = j.workspace_id
           JOIN runs r ON r.id = j.run_id JOIN steps s ON s.id = j.step_id
           WHERE j.status = 'queued' AND j.pool_id = $1 AND coalesce(j.id = $4, j.priority < $3 OR (SELECT has_room_for($3, $1)))
           ORDER BY j.priority > $2, j.priority >= $3, o.busy, o.served_at NULLS FIRST, j.priority,
                    (SELECT count(*) FROM running WHERE workspace_id = j.workspace_id), j.created_at
           LIMIT 1 FOR NO KEY UPDATE OF w, j SKIP LOCKED"#,
        member.pool,
        APPLY_PRIORITY,
        LAST_PRIORITY,
        member.only.map(JobId::uuid),
    );
    let Some(next) = next.fetch_optional(&mut *tx).await? else {
        if member.only.is_some() {
            return Ok(Attempt::Busy);
        }
        let waiting = sqlx::query!(
            "SELECT id FROM jobs WHERE status = 'queued' AND pool_id = $1 AND (priority < $2 OR (SELECT has_room_for($2, $1))) LIMIT 1",
            member.pool,
            LAST_PRIORITY,
        );
        return Ok(if waiting.fetch_optional(tx).await?.is_some() { Attempt::Busy } else { Attempt::Idle });
    };
    if next.kind == StepKind::Apply && (next.state_moved || next.is_restored) {
        let problem = if next.is_restored { crate::backup::outdated_run() } else { runs::stale_plan() };
        runs::advance(app, tx, next.run_id, Event::Failed, Some(problem)).await?;
        return Ok(Attempt::Busy);
    }

    app.metrics.job_claimed(next.kind, next.waited);
    runs::advance(app, tx, next.run_id, Event::Claimed, None).await?;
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
        "WITH pinned AS (UPDATE runs SET state_version_id = $7 WHERE id = $6)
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
        r#"SELECT j.step_id, s.kind, j.run_id, r.plan_only, r.save_plan, r.spec, r.sealed_variables, r.binding, r.state_version_id,
                j.workspace_id, w.name AS workspace, w.organization_id, o.name AS organization,
                w.ssh_key_id, (SELECT connection_id FROM repositories WHERE id = r.repository_id) AS "connection: ConnectionId",
                w.required_approvals, (SELECT name FROM teams WHERE id = w.approval_team_id) AS approval_team,
                ARRAY(SELECT team FROM gates WHERE run_id = r.id ORDER BY position) AS "gates!",
                r.auto_apply AND EXISTS (SELECT FROM findings WHERE workspace_id = w.id AND is_pausing) AS "is_paused!",
                r.auto_apply AND asks_for_confirmation(r.spec) AS "needs_confirmation!",
                (SELECT provider FROM connections c JOIN repositories p ON p.connection_id = c.id WHERE p.id = r.repository_id)
                    AS "provider: Provider",
                coalesce(w.own_backend_applied_at > (SELECT created_at FROM state_versions WHERE id = r.state_version_id),
                         false) AS "state_is_outdated!"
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
    }
    let approval_notice = (!awaited.is_empty() && !row.plan_only).then(|| {
        let page = app.url(&format!("/app/{}/{}/runs/{}", row.organization, row.workspace, row.run_id));
        format!("The apply will wait for {}:\n{page}", awaited.join(", and for "))
    });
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
        spec: row.spec.0,
        variables: app.keys.unseal_json(row.run_id.uuid(), &row.sealed_variables.ok_or(Error::JobEnded)?)?,
        git_prefixes: crate::vcs::endpoint::prefixes(app, tx, row.connection, row.ssh_key_id.is_some()).await?,
        mirrored_registries: app.settings.mirror.hosts.clone(),
        has_state: row.state_version_id.is_some(),
        state_is_outdated: row.state_is_outdated,
        binding: row.binding.map(|binding| binding.0),
        log_offset: logs::length(tx, row.step_id, Stream::Log).await?,
        events_offset: logs::length(tx, row.step_id, Stream::Events).await?,
        lease_seconds: app.settings.lease.as_secs(),
        grace_seconds: app.settings.cancel_grace.as_secs(),
    })
}
