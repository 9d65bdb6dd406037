//! Evaluating a run's policies, on a server, where no code of the job runs.
//!
//! Invariant: a run gets past its policies only by their answers. Whatever keeps one from answering ends the run.

use std::io;
use std::time::Duration;

use furrow_model::ids::{PolicyCheckId, RunId};
use furrow_model::lifecycle::Event;
use furrow_model::policies::{
    self, Answer, CheckStatus, Evaluation, Level, Modules, Rule, transcript, verdict, violations,
};
use furrow_model::protocol::Artifact;
use furrow_model::{Problem, ProblemCode};
use serde_json::{Value, json};
use sqlx::types::Json;
use tokio::io::AsyncReadExt;
use tokio_util::io::StreamReader;
use uuid::Uuid;

use super::sets::{self, PolicySet};
use crate::background::Chore;
use crate::runs::{self, Run};
use crate::vcs::policy_files;
use crate::wakeups::wake;
use crate::workspaces::{self, Workspace};
use crate::{App, Error, Result};

/// So that one organization's slow policies hold up no other's runs.
const AT_ONCE_PER_ORGANIZATION: i64 = 2;
/// An evaluation that keeps killing its server must not go round for ever.
const MAX_ATTEMPTS: i32 = 5;
/// For all policies of a run.
const TIME_LIMIT: Duration = Duration::from_secs(900);
const FETCH_ATTEMPTS: u32 = 3;
const FETCH_LIMIT: Duration = Duration::from_secs(120);

pub(crate) struct Claimed {
    id: PolicyCheckId,
    run: RunId,
    attempts: i32,
}

/// `input.run`, with HCP Terraform's names.
fn details(run: &Run, workspace: &Workspace) -> Value {
    let options = &run.spec.options;
    let repository = workspace.repository.as_ref().zip(workspace.source.as_ref());
    json!({
        "id": run.id, "created_at": run.created_at, "created_by": run.created_by.as_ref().map(|name| json!({"username": name})),
        "message": run.message, "source": run.origin, "commit_sha": run.binding.as_ref().and_then(|it| Some(&it.commit.as_ref()?.id)),
        "is_destroy": options.destroy, "refresh": options.refresh, "refresh_only": options.refresh_only,
        "replace_addrs": options.replace, "target_addrs": options.targets, "exclude_addrs": options.exclude,
        "speculative": run.plan_only, "auto_apply": run.auto_apply,
        "pull_request": run.pull_request.map(|(_, number)| number), "workflow": run.spec.workflow.as_ref().map(|it| &it.name),
        "module": run.spec.module().map(|it| json!({"source": it.source, "version": run.module_version.as_ref().unwrap_or(&it.version)})),
        "organization": {"name": run.organization}, "project": {"id": workspace.project_id, "name": workspace.project},
        "workspace": {
            "id": workspace.id, "name": workspace.name, "description": workspace.description, "created_at": workspace.created_at,
            "auto_apply": workspace.auto_apply, "working_directory": run.spec.working_directory,
            "tags": Vec::from_iter(workspace.tags.keys()), "tag_bindings": workspace.tags,
            "vcs_repo": repository.map(|(repository, source)| json!({"identifier": repository.identifier, "branch": source.reference})),
        },
    })
}

async fn ask(app: &App, run: RunId, details: &str, modules: &Modules, rule: &Rule) -> Result<Vec<String>, String> {
    if modules.values().all(String::is_empty) {
        return Err("It has no source yet.".into());
    }
    // The plan holds secrets, so it goes from the blob store to OPA without touching a disk.
    let input = || async {
        let plan = runs::artifact(app, run, Artifact::PlanJson).await.map_err(io::Error::other)?;
        let plan = StreamReader::new(plan.ok_or_else(|| io::Error::other("the run has no plan"))?.body);
        Ok(io::Cursor::new(format!(r#"{{"run":{details},"plan":"#)).chain(plan).chain(&b"}"[..]))
    };
    let value = app.settings.opa.evaluate(modules, &rule.query, input).await;
    violations(&rule.query, value.map_err(|failure| failure.to_string())?)
}

/// Each rule with its modules. The inner error is why they cannot be read.
async fn contents(app: &App, set: &PolicySet, run: &Run) -> Result<Result<Vec<(Vec<Rule>, Modules)>, String>> {
    let Some(repository) = set.repository_id else {
        return Ok(Ok(super::load(app, None, &set.policies)
            .await?
            .iter()
            .map(|it| (vec![it.rule()], it.modules()))
            .collect()));
    };
    let mut attempt = 1;
    let files = loop {
        let read = policy_files::as_of(app, repository, &set.reference, &set.path, run.created_at);
        match tokio::time::timeout(FETCH_LIMIT, read).await {
            Ok(Ok(files)) => break files,
            Ok(Err(Error::Unavailable(_))) if attempt < FETCH_ATTEMPTS => {
                tokio::time::sleep(Duration::from_secs(attempt.into())).await
            }
            Ok(Err(error)) => return Ok(Err(error.to_string())),
            Err(_) => return Ok(Err("Its repository did not answer in time.".into())),
        }
        attempt += 1;
    };
    if files.commit != set.commit_id {
        sqlx::query!(
            "UPDATE policy_sets SET commit_id = $2, rules = $3 WHERE id = $1",
            set.id.uuid(),
            files.commit,
            Json(&files.rules) as _
        )
        .execute(&app.db)
        .await?;
    }
    Ok(Ok(vec![(files.rules, files.modules)]))
}

fn unanswered(set: &str, why: String) -> Evaluation {
    Evaluation {
        set: set.into(),
        policy: "*".into(),
        level: Level::Mandatory,
        answer: Answer::Errored,
        messages: vec![why],
    }
}

async fn evaluate(app: &App, run: &Run) -> Result<Vec<Evaluation>> {
    let mut db = app.db.acquire().await?;
    let (workspace, sets) =
        (workspaces::get(&mut db, run.workspace_id).await?, sets::load(&mut db, run.workspace_id.uuid()).await?);
    drop(db);
    let (details, mut all) = (details(run, &workspace).to_string(), Vec::new());
    for set in sets {
        let groups = contents(app, &set, run).await?.unwrap_or_else(|why| {
            all.push(unanswered(&set.name, why));
            Vec::new()
        });
        for (rules, modules) in groups {
            for rule in rules {
                let (answer, messages) = match ask(app, run.id, &details, &modules, &rule).await {
                    Ok(none) if none.is_empty() => (Answer::Passed, none),
                    Ok(violations) => (Answer::Failed, violations),
                    Err(why) => (Answer::Errored, vec![why]),
                };
                let level =
                    if set.overridable && rule.level == Level::Mandatory { Level::SoftMandatory } else { rule.level };
                all.push(Evaluation { set: set.name.clone(), policy: rule.name, level, answer, messages });
            }
        }
    }
    hide_secrets(app, run, &mut all).await.map(|()| all)
}

/// Messages can quote the plan, and are shown to people who may not read it.
async fn hide_secrets(app: &App, run: &Run, all: &mut [Evaluation]) -> Result<()> {
    if all.iter().all(|it| it.messages.is_empty()) {
        return Ok(());
    }
    policies::make_showable(all, Vec::from_iter(runs::sensitive_values(app, run).await?.texts));
    Ok(())
}

/// It names the policies and leaves their messages out, since a problem is stored in the clear.
fn problem(status: CheckStatus, all: &[Evaluation]) -> Option<Problem> {
    let (code, summary, way_out) = match status {
        CheckStatus::HardFailed => {
            (ProblemCode::PolicyFailed, "A mandatory policy has failed", "Change the code, then start a new run.")
        }
        CheckStatus::Errored => (
            ProblemCode::PolicyErrored,
            "A policy could not be evaluated",
            "Have the policy mended, then start a new run.",
        ),
        _ => return None,
    };
    let blocks =
        |it: &&Evaluation| it.answer == Answer::Errored || it.answer == Answer::Failed && it.level == Level::Mandatory;
    let blocking =
        Vec::from_iter(all.iter().filter(blocks).map(|it| Evaluation { messages: Vec::new(), ..it.clone() }));
    Some(Problem::new(code, summary, format!("{}\nThe run's policy results say why. {way_out}", transcript(&blocking))))
}

impl Claimed {
    /// Ends once the check is no longer this server's to do.
    async fn keep_lease(&self, app: &App) {
        loop {
            tokio::time::sleep(app.settings.lease / 4).await;
            let renewal = sqlx::query!(
                "UPDATE policy_checks SET leased_until = now() + make_interval(secs => $3) WHERE id = $1 AND attempts = $2 AND status = 'queued'",
                self.id.uuid(),
                self.attempts,
                app.settings.lease.as_secs_f64(),
            );
            if renewal.execute(&app.db).await.is_ok_and(|done| done.rows_affected() == 0) {
                return;
            }
        }
    }
}

impl Chore for Claimed {
    const TOPIC: Uuid = Uuid::from_u128(4);
    const AT_ONCE: usize = 8;

    async fn claim(app: &App) -> Result<Option<Self>> {
        let claimed = sqlx::query_as!(
            Self,
            "UPDATE policy_checks SET attempts = attempts + 1, leased_until = now() + make_interval(secs => $1) WHERE id = (
                 SELECT id FROM policy_checks WHERE status = 'queued' AND leased_until < now() AND organization_id NOT IN (
                     SELECT organization_id FROM policy_checks WHERE status = 'queued' AND leased_until >= now() GROUP BY 1 HAVING count(*) >= $2)
                 ORDER BY created_at LIMIT 1 FOR UPDATE SKIP LOCKED
             ) RETURNING id, run_id AS run, attempts",
            app.settings.lease.as_secs_f64(),
            AT_ONCE_PER_ORGANIZATION,
        );
        Ok(claimed.fetch_optional(&app.db).await?)
    }

    async fn perform(self, app: &App) -> Result<()> {
        let Some(run) = runs::load(app, &[self.run.uuid()]).await?.pop() else { return Ok(()) };
        let all = tokio::select! {
            all = tokio::time::timeout(TIME_LIMIT, evaluate(app, &run)), if self.attempts <= MAX_ATTEMPTS => {
                all.unwrap_or_else(|_| Ok(vec![unanswered("*", "Together, the policies took more than 15 minutes.".into())]))?
            }
            () = self.keep_lease(app), if self.attempts <= MAX_ATTEMPTS => return Ok(()),
            else => vec![unanswered("*", format!("The evaluation broke off {MAX_ATTEMPTS} times. The server's log has the cause."))],
        };
        let (status, mut tx) = (verdict(&all), app.db.begin().await?);
        workspaces::lock_row(&mut tx, run.workspace_id).await?;
        let stored = sqlx::query!(
            "UPDATE policy_checks SET status = $2, sealed_evaluations = $3 WHERE id = $1 AND status = 'queued'",
            self.id.uuid(),
            status.as_str(),
            app.keys.seal_json(run.id.uuid(), &all),
        );
        if stored.execute(&mut *tx).await?.rows_affected() > 0 {
            let problem = problem(status, &all);
            let event = if problem.is_some() {
                Event::Failed
            } else {
                Event::Checked { needs_override: status == CheckStatus::SoftFailed }
            };
            runs::advance(app, &mut tx, run.id, event, problem).await?;
        }
        wake(&mut tx, Self::TOPIC).await?;
        Ok(tx.commit().await?)
    }
}
