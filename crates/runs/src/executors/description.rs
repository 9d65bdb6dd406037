//! Gathers all that an executor needs to know to run a job.

use std::collections::HashMap;

use furrow_git::hosts::Provider;
use furrow_model::ids::{ConnectionId, JobId};
use furrow_model::protocol::limits::JobLimits;
use furrow_model::protocol::{Claim, Job};
use furrow_model::run::apply_gate::{self, ConfirmationReason, WaitReason};
use furrow_model::run::lifecycle::StepKind;
use furrow_model::run::state_operation::StateCommand;
use furrow_model::variables::Category;
use furrow_platform::database::column;
use furrow_platform::signing::Purpose;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::variables::{effective, secrets};

use crate::jobs::TOKEN_LIFETIME;
use crate::{Runs, runs};

/// Describes each job for the executor that has claimed it.
pub(super) async fn describe(app: &Runs, tx: &mut Tx, claimed: &[(JobId, &Claim)]) -> Result<HashMap<JobId, Job>> {
    let mut jobs = HashMap::new();
    if claimed.is_empty() {
        return Ok(jobs);
    }
    let rows = sqlx::query!(
        r#"SELECT j.id, s.kind, j.run_id, r.plan_only, r.save_plan, r.spec, r.sealed_variables, r.binding, r.state_version_id,
                j.workspace_id, w.name AS workspace, w.organization_id, o.name AS organization,
                w.project_id, (SELECT name FROM projects WHERE id = w.project_id) AS "project!",
                w.ssh_key_id, (SELECT connection_id FROM repositories WHERE id = r.repository_id) AS "connection: ConnectionId",
                (SELECT jsonb_agg(DISTINCT jsonb_build_array(count, (SELECT name FROM teams WHERE id = team_id))) FROM approval_rules WHERE workspace_id = w.id)
                    AS "rules: sqlx::types::Json<Vec<(usize, Option<String>)>>",
                ARRAY(SELECT reason FROM run_freezes WHERE run_id = r.id) AS "freezes!",
                ARRAY(SELECT team FROM gates WHERE run_id = r.id ORDER BY position) AS "gates!",
                  CASE WHEN EXISTS (SELECT FROM observed_dependencies WHERE source_id = w.id)
                       THEN (SELECT count(*) FROM current_dependencies WHERE source_id = w.id) ELSE 0 END AS "readers!",
                (SELECT job_limits FROM pools WHERE id = j.pool_id) AS "limits: sqlx::types::Json<JobLimits>",
                r.held_back, w.lock_file, (SELECT size FROM state_versions WHERE id = r.state_version_id) AS state_bytes,
                (extract(epoch FROM j.claimed_at - j.created_at) * 1000)::int8 AS queued_milliseconds,
                EXISTS (SELECT FROM remembered_secrets WHERE workspace_id = w.id)
                    OR EXISTS (SELECT FROM workspace_variables WHERE workspace_id = w.id AND sensitive) AS "has_secrets!",
                ARRAY(SELECT key FROM variables WHERE workspace_id = w.id AND category = 'terraform') || r.variable_keys AS "own_keys!",
                (SELECT provider FROM connections c JOIN repositories p ON p.connection_id = c.id WHERE p.id = r.repository_id)
                    AS "provider: Provider",
                coalesce(w.own_backend_applied_at > (SELECT created_at FROM state_versions WHERE id = r.state_version_id),
                         false) AS "state_is_outdated!",
                (SELECT max(end_offset) FROM segments WHERE step_id = s.id AND stream = 'log') AS log_offset,
                (SELECT max(end_offset) FROM segments WHERE step_id = s.id AND stream = 'events') AS events_offset
         FROM jobs j JOIN steps s ON s.id = j.step_id JOIN runs r ON r.id = j.run_id
         JOIN workspaces w ON w.id = j.workspace_id JOIN organizations o ON o.id = w.organization_id
         WHERE j.id = ANY((SELECT $1::uuid[])::uuid[])"#,
        &column(claimed, |(job, _)| job.uuid())
    );
    for row in rows.fetch_all(&mut *tx).await? {
        let Some(&(id, claim)) = claimed.iter().find(|(id, _)| *id == row.id) else { continue };
        let page = || app.url(&format!("/app/{}/{}/runs/{}", row.organization, row.workspace, row.run_id));
        let mut approval_notice = None;
        if !row.plan_only && row.kind == StepKind::Plan {
            let decision = apply_gate::decide(&runs::apply_inputs(tx, row.run_id).await?);
            let describe = |reason: &WaitReason| match reason {
                WaitReason::WorkflowGates => {
                    Vec::from_iter(row.gates.iter().map(|team| runs::approvals::describe(1, Some(team))))
                }
                WaitReason::Approvals => row
                    .rules
                    .iter()
                    .flat_map(|rules| &rules.0)
                    .map(|(count, team)| runs::approvals::describe(*count, team.as_deref()))
                    .collect(),
                WaitReason::Confirmation(Some(ConfirmationReason::PausedByFinding)) => {
                    vec!["a confirmation, since the workspace has a finding that nobody has acknowledged".into()]
                }
                WaitReason::Confirmation(Some(ConfirmationReason::Workflow)) => {
                    vec!["a confirmation, which its workflow asks for".into()]
                }
                WaitReason::Freeze => {
                    row.freezes.iter().map(|reason| format!("the end of a freeze ({reason})")).collect()
                }
                WaitReason::PullRequestLock => vec!["a pull request that has applied here to be merged".into()],
                // An ordinary confirmation is not mentioned, because a CLI prompts for that itself.
                WaitReason::Confirmation(hold) if hold.is_some() || row.held_back.is_some() => {
                    vec!["a confirmation".into()]
                }
                WaitReason::Confirmation(_)
                | WaitReason::ApplyRequirements
                | WaitReason::RemovalOverride
                | WaitReason::RunTasks
                | WaitReason::Policies
                | WaitReason::PolicyOverride => Vec::new(),
            };
            let awaited = Vec::from_iter(decision.wait_reasons().iter().flat_map(describe));
            approval_notice = (!awaited.is_empty()).then(|| {
                let why = row.held_back.map(|why| why + "\n").unwrap_or_default();
                format!("{why}The apply will wait for {}:\n{}", awaited.join(", and for "), page())
            });
        }
        let readers_notice = (row.readers > 0 && !row.spec.is_preview).then(|| {
            format!(
                "Workspaces that read this one's outputs: {}. See what this plan does to them:\n{}",
                row.readers,
                page()
            )
        });
        let variables = app.keys.unseal_json(row.run_id.uuid(), &row.sealed_variables.ok_or(Error::JobEnded)?)?;
        let variables = effective::of_phase(variables, row.spec.identity_phase(row.kind));
        let from_sets =
            variables.iter().filter(|it| it.category == Category::Terraform && !row.own_keys.contains(&it.key));
        let set_variable_keys = from_sets.map(|it| it.key.clone()).collect();
        let moved_serial = match row.spec.state_command() {
            Some(StateCommand::MoveBack) => crate::state::moves::moved_serial(tx, row.workspace_id).await?,
            _ => 0,
        };
        let keeps_providers = row.spec.module().is_some() && !row.spec.options.upgrade_providers;
        let mut other_secrets = match row.has_secrets {
            true => secrets::for_job(app, tx, row.workspace_id, &variables).await?,
            false => Vec::new(),
        };
        if row.spec.is_preview {
            other_secrets.extend(crate::dependencies::planned::secrets_in_inputs(app, tx, row.run_id).await?);
        }
        let job = Job {
            approval_notice,
            readers_notice,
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
            other_secrets,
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
            state_bytes: row.state_bytes.unwrap_or(0) as u64,
            state_is_outdated: row.state_is_outdated,
            binding: row.binding.map(|binding| binding.0),
            log_offset: row.log_offset.unwrap_or(0) as u64,
            events_offset: row.events_offset.unwrap_or(0) as u64,
            queued_milliseconds: row.queued_milliseconds.unwrap_or(0).max(0) as u64,
            limits: row.limits.map(|limits| limits.0).unwrap_or_default(),
            lease_seconds: app.settings.lease.as_secs(),
            grace_seconds: app.run_settings.cancel_grace.as_secs(),
        };
        jobs.insert(id, job);
    }
    Ok(jobs)
}
