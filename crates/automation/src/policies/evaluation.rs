//! Evaluates a run's policies. This happens on a server, where the job's code cannot interfere.
//!
//! Invariant: a run passes its policy check only on the policies' own results. If a policy cannot be evaluated, for
//! whatever reason, the run fails.

use std::io;
use std::time::Duration;

use furrow_model::automation::policies::{
    self, Answer, CheckStatus, Evaluation, Level, Modules, Rule, check_status, format_results, violations,
};
use furrow_model::ids::RunId;
use furrow_model::protocol::Artifact;
use furrow_model::run::cost::decimal;
use furrow_model::run::lifecycle::Event;
use furrow_model::tasks::Task;
use furrow_model::{Problem, ProblemCode};
use furrow_platform::tasks::{self, Next};
use furrow_platform::{Error, Result};
use furrow_runs::runs::{self, Run};
use furrow_tenancy::workspaces::{self, Workspace};
use serde_json::{Value, json};
use sqlx::types::Json;
use tokio::io::AsyncReadExt;
use tokio_util::io::StreamReader;

use super::files;
use super::sets::{self, PolicySet};
use crate::Automation;
use crate::dependencies::effects;

/// Limits the retries of an evaluation that keeps crashing its server.
const MAX_ATTEMPTS: i32 = 5;
/// The time limit for all policies of a run together.
const TIME_LIMIT: Duration = Duration::from_secs(900);
/// How long a policy that names [`EFFECTS`] waits for the previews.
const EFFECTS_DEADLINE: Duration = Duration::from_secs(600);
const EFFECTS: &str = "downstream_effects";
const FETCH_ATTEMPTS: u32 = 3;
const FETCH_TIME_LIMIT: Duration = Duration::from_secs(120);

/// Builds `input.run`, with HCP Terraform's field names.
pub(super) async fn details(app: &Automation, run: &Run, workspace: &Workspace) -> Result<Value> {
    let (options, tags) = (&run.spec.options, workspace.effective_tags());
    let cost = run.cost_estimate.as_ref().map(|it| {
        json!({
            "prior_monthly_cost": decimal(it.prior), "proposed_monthly_cost": decimal(it.proposed),
            "delta_monthly_cost": decimal(it.delta()), "currency": it.currency,
        })
    });
    let repository = workspace.repository.as_ref().zip(workspace.source.as_ref());
    Ok(json!({
        "id": run.id, "created_at": run.created_at, "created_by": run.created_by.as_ref().map(|name| json!({"username": name})),
        "message": run.message, "source": run.origin, "commit_sha": run.binding.as_ref().and_then(|it| Some(&it.commit.as_ref()?.id)),
        "is_destroy": options.destroy, "refresh": options.refresh, "refresh_only": options.refresh_only,
        "replace_addrs": options.replace, "target_addrs": options.targets, "exclude_addrs": options.exclude,
        "state_operation": options.state_operation, "speculative": run.plan_only, "auto_apply": run.auto_apply,
        "pull_request": run.pull_request.map(|(_, number)| number), "workflow": run.spec.workflow.as_ref().map(|it| &it.name),
        "module": run.spec.module().map(|it| json!({"source": it.source, "version": run.module_version.as_ref().unwrap_or(&it.version)})),
        "cost_estimate": cost, EFFECTS: effects::for_policies(app, run).await?,
        "organization": {"name": run.organization}, "project": {"id": workspace.project_id, "name": workspace.project},
        "workspace": {
            "id": workspace.id, "name": workspace.name, "description": workspace.description, "created_at": workspace.created_at,
            "auto_apply": workspace.settings.auto_apply, "working_directory": run.spec.working_directory,
            "tags": Vec::from_iter(tags.keys()), "tag_bindings": tags,
            "vcs_repo": repository.map(|(repository, source)| json!({"identifier": repository.identifier, "branch": source.reference})),
        },
    }))
}

/// Returns the rule's violations, or the reason why it could not be evaluated.
pub(super) async fn evaluate_rule(
    app: &Automation,
    run: RunId,
    details: &str,
    modules: &Modules,
    rule: &Rule,
) -> Result<Vec<String>, String> {
    if modules.values().all(String::is_empty) {
        return Err("It has no source yet.".into());
    }
    // The plan holds secrets, so it goes from the blob store to OPA without touching a disk.
    let input = || async {
        let plan = runs::artifact(app, run, Artifact::PlanJson).await.map_err(io::Error::other)?;
        let plan = StreamReader::new(plan.ok_or_else(|| io::Error::other("the run has no plan"))?.body);
        Ok(io::Cursor::new(format!(r#"{{"run":{details},"plan":"#)).chain(plan).chain(&b"}"[..]))
    };
    let value = app.opa.evaluate(modules, &policies::whole_query(&rule.query), input).await;
    violations(&rule.query, value.map_err(|failure| failure.to_string())?)
}

/// Returns the set's rules, grouped with the modules that they need. The inner error says why they cannot be read.
async fn load_rules(app: &Automation, set: &PolicySet, run: &Run) -> Result<Result<Vec<(Vec<Rule>, Modules)>, String>> {
    let Some(repository) = set.repository_id else {
        return Ok(Ok(super::load(app, None, &set.policies)
            .await?
            .iter()
            .map(|it| (vec![it.rule()], it.modules()))
            .collect()));
    };
    let mut attempt = 1;
    let files = loop {
        let read = files::as_of(app, repository, &set.reference, &set.path, run.created_at);
        match tokio::time::timeout(FETCH_TIME_LIMIT, read).await {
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

fn errored(set: &str, why: String) -> Evaluation {
    Evaluation {
        set: set.into(),
        policy: "*".into(),
        level: Level::Mandatory,
        answer: Answer::Errored,
        messages: vec![why],
    }
}

/// Queues the check again for its deadline, unless that has passed. The end of the last preview queues it sooner.
async fn wait_for_effects(app: &Automation, run: &Run, workspace: &Workspace) -> Result<bool> {
    let mut db = app.db.acquire().await?;
    let waited = sqlx::query_scalar!(
        r#"SELECT extract(epoch FROM now() - (timestamps ->> 'policy_checking')::timestamptz)::float8 FROM runs WHERE id = $1"#,
        run.id.uuid()
    );
    let waited = Duration::try_from_secs_f64(waited.fetch_one(&mut *db).await?.unwrap_or(0.0)).unwrap_or_default();
    let Some(left) = EFFECTS_DEADLINE.checked_sub(waited) else { return Ok(false) };
    tasks::enqueue_after(&mut db, workspace.organization_id, "", Task::CheckPolicies(run.id), left).await.map(|()| true)
}

/// Returns `None` if the policies wait for the previews.
async fn evaluate(app: &Automation, run: &Run) -> Result<Option<Vec<Evaluation>>> {
    let mut db = app.db.acquire().await?;
    let (workspace, sets) =
        (workspaces::get(&mut db, run.workspace_id).await?, sets::load(&mut db, run.workspace_id.uuid()).await?);
    drop(db);
    let (mut loaded, mut all) = (Vec::new(), Vec::new());
    for set in sets {
        loaded.push((load_rules(app, &set, run).await?, set));
    }
    let mut sources =
        loaded.iter().flat_map(|(groups, _)| groups.iter().flatten()).flat_map(|(_, modules)| modules.values());
    if run.downstream.as_ref().is_some_and(|it| !it.is_settled)
        && sources.any(|source| source.contains(EFFECTS))
        && wait_for_effects(app, run, &workspace).await?
    {
        return Ok(None);
    }
    let details = details(app, run, &workspace).await?.to_string();
    for (groups, set) in loaded {
        let groups = groups.unwrap_or_else(|why| {
            all.push(errored(&set.name, why));
            Vec::new()
        });
        for (rules, modules) in groups {
            for rule in rules {
                let (answer, messages) = match evaluate_rule(app, run.id, &details, &modules, &rule).await {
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
    hide_secrets(app, run, &mut all).await.map(|()| Some(all))
}

/// Masks sensitive values in the messages, which can quote the plan and are shown to people who may not read it.
pub(super) async fn hide_secrets(app: &Automation, run: &Run, all: &mut [Evaluation]) -> Result<()> {
    if all.iter().all(|it| it.messages.is_empty()) {
        return Ok(());
    }
    policies::mask_and_truncate(all, Vec::from_iter(runs::sensitive_values(app, run).await?.texts));
    Ok(())
}

/// Returns the problem that fails the run, if any. It names the policies but omits their messages, since a problem is
/// stored unencrypted.
fn problem(status: CheckStatus, all: &[Evaluation]) -> Option<Problem> {
    let (code, summary, advice) = match status {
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
    Some(Problem::new(
        code,
        summary,
        format!("{}\nThe run's policy results say why. {advice}", format_results(&blocking)),
    ))
}

/// Returns once the run's check is no longer queued, as when the run has been canceled.
async fn until_not_queued(app: &Automation, run: RunId) {
    loop {
        let mut watch = app.wakeups.watch(run.uuid(), app.settings.lease / 4);
        let queued = sqlx::query!("SELECT id FROM policy_checks WHERE run_id = $1 AND status = 'queued'", run.uuid());
        if matches!(queued.fetch_optional(&app.db).await, Ok(None)) {
            return;
        }
        if !watch.woken().await && app.closing.is_cancelled() {
            return std::future::pending().await;
        }
    }
}

/// Evaluates the run's policies, and advances the run. `attempts` includes this attempt.
pub async fn check_policies(app: &Automation, run: RunId, attempts: i32) -> Result<Next> {
    let Some(run) = runs::load(app, &[run.uuid()]).await?.pop() else { return Ok(Next::Done) };
    let all = if attempts > MAX_ATTEMPTS {
        vec![errored("*", format!("The evaluation broke off {MAX_ATTEMPTS} times. The server's log has the cause."))]
    } else {
        tokio::select! {
            all = tokio::time::timeout(TIME_LIMIT, evaluate(app, &run)) => {
                let too_slow = |_| Ok(Some(vec![errored("*", "Together, the policies took more than 15 minutes.".into())]));
                let Some(all) = all.unwrap_or_else(too_slow)? else { return Ok(Next::Done) };
                all
            }
            () = until_not_queued(app, run.id) => return Ok(Next::Done),
        }
    };
    let (status, mut tx) = (check_status(&all), app.db.begin().await?);
    let row = workspaces::lock_row(&mut tx, run.workspace_id).await?;
    let stored = sqlx::query!(
        "UPDATE policy_checks SET status = $2, sealed_evaluations = $3 WHERE run_id = $1 AND status = 'queued'",
        run.id.uuid(),
        status.as_str(),
        app.keys.seal_json(run.id.uuid(), &all),
    );
    if stored.execute(&mut *tx).await?.rows_affected() > 0 {
        let problem = problem(status, &all);
        let needs_override = status == CheckStatus::SoftFailed;
        let event = if problem.is_some() { Event::Failed } else { Event::Checked { needs_override } };
        runs::advance(app, &mut tx, row, run.id, event, problem).await?;
    }
    tx.commit().await?;
    Ok(Next::Done)
}
