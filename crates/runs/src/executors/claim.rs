//! Hands queued jobs to the executors that claim them.

use furrow_model::variables::{Category, Variable};
use std::time::Duration;

use furrow_git::hosts::Provider;
use furrow_model::ids::{ConnectionId, JobId};
use furrow_model::protocol::{Claim, Job};
use furrow_model::run::apply_gate::{self, ConfirmationReason, WaitReason};
use furrow_model::run::lifecycle::{Event, StepKind};
use furrow_model::run::state_operation::StateCommand;
use furrow_model::{Problem, ProblemCode, StateBackend};
use furrow_platform::database::BEGIN_WITH_GENERIC_PLANS;
use furrow_platform::signing::Purpose;
use furrow_platform::wakeups::with_deferred_wakeups;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::pools::tokens::PoolCredential;
use furrow_tenancy::variables::secrets;
use furrow_tenancy::workspaces::RowLock;
use sqlx::Connection;

use super::order::{self, Next};
use crate::jobs::TOKEN_LIFETIME;
use crate::{Runs, runs};

/// How long a claim waits for a job. This is below the idle timeout of common load balancers.
const LONG_POLL: Duration = Duration::from_secs(25);

enum Attempt {
    Claimed(Box<Job>),
    /// A job is queued, but this attempt did not get one, usually because another transaction has locked its workspace.
    Busy,
    Idle,
    /// The executor has announced that it takes no more jobs.
    Leaving,
}

/// Waits up to `LONG_POLL` for a job, and starts its lease.
pub async fn claim(app: &Runs, credential: &PoolCredential, claim: &Claim) -> Result<Option<Job>> {
    let [mut pool, mut own] = [credential.pool, claim.executor.uuid()].map(|topic| app.wakeups.watch(topic, LONG_POLL));
    let mut turn = None;
    loop {
        match with_deferred_wakeups(&app.db, attempt(app, credential, claim)).await? {
            Attempt::Claimed(job) => return Ok(Some(*job)),
            Attempt::Leaving => return Ok(None),
            // Waiting executors take turns to look for a job. Otherwise each new job would make all of them query the
            // database.
            _ if turn.is_none() && credential.only.is_none() => tokio::select! {
                taken = pool.take_turn() => turn = Some(taken),
                is_woken = own.woken() => if !is_woken { return Ok(None) },
            },
            // This polls, because no wakeup is sent when a row lock is released.
            Attempt::Busy => tokio::time::sleep(Duration::from_millis(10)).await,
            Attempt::Idle if pool.woken().await => {}
            Attempt::Idle => return Ok(None),
        }
    }
}

async fn attempt(app: &Runs, credential: &PoolCredential, claim: &Claim) -> Result<Attempt> {
    let mut db = app.db.acquire().await?;
    let claimant = sqlx::query!(
        r#"SELECT (SELECT id FROM jobs WHERE status = 'running' AND ticket = $2 AND executor_id = $3 AND pool_id = $4 LIMIT 1)
                      AS "unanswered: JobId",
                  EXISTS (SELECT FROM executors WHERE id = $3 AND phase <> 'working') AS "is_leaving!"
           FROM pool_tokens WHERE id = $1"#,
        credential.token.uuid(),
        claim.ticket,
        claim.executor.uuid(),
        credential.pool,
    );
    // The token is checked on each attempt, since it may have been revoked while the claim was waiting.
    let claimant = claimant.fetch_optional(&mut *db).await?.ok_or(Error::Unauthenticated)?;
    if let Some(job) = claimant.unanswered {
        return Ok(Attempt::Claimed(describe(app, &mut db, job, claim).await?.into()));
    }
    if claim.is_last || claimant.is_leaving {
        return Ok(Attempt::Leaving);
    }
    let lanes = order::lanes(&mut db, credential).await?;
    if lanes.is_empty() {
        return if credential.only.is_some() { Err(Error::Unauthenticated) } else { Ok(Attempt::Idle) };
    }
    let (mut tx, mut attempt) = (db.begin_with(BEGIN_WITH_GENERIC_PLANS).await?, Attempt::Busy);
    for lane in lanes {
        if let Some(next) = lane.take(&mut tx, credential).await? {
            attempt = start(app, &mut tx, credential, claim, next).await?;
            break;
        }
    }
    tx.commit().await?;
    Ok(attempt)
}

async fn start(app: &Runs, tx: &mut Tx, credential: &PoolCredential, claim: &Claim, next: Next) -> Result<Attempt> {
    let row = RowLock::taken_by_query(next.workspace_id);
    let is_new_kind_of_apply = next.spec.state_command().is_some() || next.spec.environment != Default::default();
    if (next.kind == StepKind::Plan || is_new_kind_of_apply) && claim.revision < next.spec.needed_revision() {
        let detail = "It would ignore some of the run's options or settings. \
                      Upgrade the pool's executors to the server's version, then start a new run.";
        let problem = Problem::new(ProblemCode::ExecutorFailed, "The executor is too old for this run", detail);
        runs::advance(app, tx, row, next.run_id, Event::Failed, Some(problem)).await?;
        return Ok(Attempt::Busy);
    }
    if next.kind == StepKind::Apply && !runs::approvals::check_before_apply(app, tx, row, next.run_id).await? {
        return Ok(Attempt::Busy);
    }

    app.metrics.job_claimed(next.kind, next.waited);
    runs::advance(app, tx, row, next.run_id, Event::Claimed, None).await?;
    if credential.pool != furrow_tenancy::pools::LOCAL {
        let details =
            serde_json::json!({"phase": next.kind, "pool-token": credential.token, "executor": claim.executor});
        furrow_platform::audit::AuditEntry::by_run(next.run_id, next.workspace_id, "run.claim")
            .on(next.run_id, "")
            .with(details)
            .record(tx)
            .await?;
    }
    let moves_state = next.spec.state_command().is_some_and(|command| command.moves_state());
    if next.kind == StepKind::Apply && next.spec.state_backend == Some(StateBackend::Own) && !moves_state {
        row.record_own_backend_apply(tx).await?;
    }
    if let Some(upload) =
        next.spec.upload().filter(|_| next.kind == StepKind::Apply && (next.save_plan || next.is_provisional))
    {
        row.set_current_upload(tx, upload).await?;
    }
    let settings = &app.run_settings;
    let time_limit = if next.kind == StepKind::Plan { settings.plan_timeout } else { settings.apply_timeout };
    sqlx::query!(
        "WITH pinned AS (UPDATE runs SET state_version_id = $7 WHERE id = $6 AND state_version_id IS DISTINCT FROM $7)
         UPDATE jobs SET status = 'running', executor_id = $2, ticket = $3, claimed_at = now(),
             is_launched = $8, pod_note = '', lease_expires_at = now() + make_interval(secs => $4), deadline = now() + make_interval(secs => $5)
         WHERE id = $1",
        next.id.uuid(),
        claim.executor.uuid(),
        claim.ticket,
        app.settings.lease.as_secs_f64(), time_limit.as_secs_f64(),
        next.run_id.uuid(),
        next.state_version_id.map(|version| version.uuid()),
        credential.only.is_some(),
    )
    .execute(&mut *tx)
    .await?;
    Ok(Attempt::Claimed(describe(app, tx, next.id, claim).await?.into()))
}

async fn describe(app: &Runs, tx: &mut Tx, id: JobId, claim: &Claim) -> Result<Job> {
    let row = sqlx::query!(
        r#"SELECT s.kind, j.run_id, r.plan_only, r.save_plan, r.spec, r.sealed_variables, r.binding, r.state_version_id,
                j.workspace_id, w.name AS workspace, w.organization_id, o.name AS organization,
                w.project_id, (SELECT name FROM projects WHERE id = w.project_id) AS "project!",
                w.ssh_key_id, (SELECT connection_id FROM repositories WHERE id = r.repository_id) AS "connection: ConnectionId",
                w.required_approvals, (SELECT name FROM teams WHERE id = w.approval_team_id) AS approval_team,
                ARRAY(SELECT team FROM gates WHERE run_id = r.id ORDER BY position) AS "gates!",
                 r.held_back, w.lock_file,
                  ARRAY(SELECT key FROM variables WHERE workspace_id = w.id AND category = 'terraform') || r.variable_keys AS "own_keys!",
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
    let mut approval_notice = None;
    if !row.plan_only {
        let decision = apply_gate::decide(&runs::apply_inputs(tx, row.run_id).await?);
        let describe = |reason: &WaitReason| match reason {
            WaitReason::WorkflowGates => {
                Vec::from_iter(row.gates.iter().map(|team| runs::approvals::describe(1, Some(team))))
            }
            WaitReason::Approvals => {
                vec![runs::approvals::describe(row.required_approvals as usize, row.approval_team.as_deref())]
            }
            WaitReason::Confirmation(Some(ConfirmationReason::PausedByFinding)) => {
                vec!["a confirmation, since the workspace has a finding that nobody has acknowledged".into()]
            }
            WaitReason::Confirmation(Some(ConfirmationReason::Workflow)) => {
                vec!["a confirmation, which its workflow asks for".into()]
            }
            // An ordinary confirmation is not mentioned, because a CLI prompts for that itself.
            WaitReason::Confirmation(hold) if hold.is_some() || row.held_back.is_some() => {
                vec!["a confirmation".into()]
            }
            WaitReason::Confirmation(_) | WaitReason::Policies | WaitReason::PolicyOverride => Vec::new(),
        };
        let awaited = Vec::from_iter(decision.wait_reasons().iter().flat_map(describe));
        approval_notice = (!awaited.is_empty()).then(|| {
            let page = app.url(&format!("/app/{}/{}/runs/{}", row.organization, row.workspace, row.run_id));
            let why = row.held_back.map(|why| why + "\n").unwrap_or_default();
            format!("{why}The apply will wait for {}:\n{page}", awaited.join(", and for "))
        });
    }
    let variables: Vec<Variable> =
        app.keys.unseal_json(row.run_id.uuid(), &row.sealed_variables.ok_or(Error::JobEnded)?)?;
    let from_sets = variables.iter().filter(|it| it.category == Category::Terraform && !row.own_keys.contains(&it.key));
    let set_variable_keys = from_sets.map(|it| it.key.clone()).collect();
    let moved_serial = match row.spec.state_command() {
        Some(StateCommand::MoveBack) => crate::state::moves::moved_serial(tx, row.workspace_id).await?,
        _ => 0,
    };
    let keeps_providers = row.spec.module().is_some() && !row.spec.options.upgrade_providers;
    Ok(Job {
        approval_notice,
        vcs_type: row.provider.map_or("PUBLIC", |provider| provider.host().terrakube_name).into(),
        id,
        kind: row.kind,
        token: app.signer.sign(Purpose::Job, (id, ""), TOKEN_LIFETIME),
        state_token: app.signer.sign(Purpose::JobState, (id, &claim.address), TOKEN_LIFETIME),
        run: row.run_id,
        organization: row.organization,
        organization_id: row.organization_id,
        workspace: row.workspace_id,
        workspace_name: row.workspace,
        project_id: row.project_id.into(),
        project_name: row.project,
        public_host: app.public_host().to_owned(),
        plan_only: row.plan_only,
        save_plan: row.save_plan,
        other_secrets: secrets::for_job(app, tx, row.workspace_id, &variables).await?,
        variables,
        set_variable_keys,
        lock_file: if keeps_providers { row.lock_file } else { String::new() },
        spec: row.spec.0,
        git_prefixes: furrow_tenancy::sources::connections::fetching::prefixes(
            app,
            tx,
            row.connection,
            row.ssh_key_id.is_some(),
        )
        .await?,
        mirrored_registries: app.run_settings.mirrored_registries.clone(),
        moved_serial,
        has_state: row.state_version_id.is_some(),
        state_is_outdated: row.state_is_outdated,
        binding: row.binding.map(|binding| binding.0),
        log_offset: row.log_offset.unwrap_or(0) as u64,
        events_offset: row.events_offset.unwrap_or(0) as u64,
        lease_seconds: app.settings.lease.as_secs(),
        grace_seconds: app.run_settings.cancel_grace.as_secs(),
    })
}
