//! What is worth a notice. Each is queued in the transaction of what it tells.

use furrow_model::ids::{NoticeId, RunId, WorkspaceId};
use furrow_model::lifecycle::RunStatus;
use furrow_model::notices::{Notice, OfRun, Trigger, timestamp};
use serde_json::json;
use sqlx::types::Json;

use super::delivery::Claimed;
use crate::background::Chore;
use crate::drift::Assessment;
use crate::wakeups::wake;
use crate::{App, Result, Time, Tx};

/// One about the workspace's health, with nothing to say yet.
pub(super) async fn blank(
    app: &App,
    tx: &mut Tx,
    workspace: WorkspaceId,
    trigger: Trigger,
    title: &str,
) -> Result<Notice> {
    let row = sqlx::query!(
        "SELECT w.name, o.name AS organization FROM workspaces w JOIN organizations o ON o.id = w.organization_id WHERE w.id = $1",
        workspace.uuid()
    );
    let row = row.fetch_one(tx).await?;
    Ok(Notice {
        trigger,
        title: title.to_owned(),
        lines: Vec::new(),
        at: chrono::Utc::now(),
        url: app.url(&format!("/app/{}/workspaces/{}/health", row.organization, row.name)),
        organization: row.organization,
        workspace: row.name,
        workspace_id: workspace,
        run: None,
        details: json!({}),
    })
}

async fn queue(tx: &mut Tx, notice: Notice) -> Result<()> {
    let listeners = sqlx::query_scalar!(
        "SELECT id FROM notifications WHERE workspace_id = $1 AND enabled AND $2 = ANY(triggers) FOR KEY SHARE",
        notice.workspace_id.uuid(),
        notice.trigger.as_str()
    );
    for listener in listeners.fetch_all(&mut *tx).await? {
        sqlx::query!(
            "INSERT INTO notices (id, notification_id, organization_id, notice) SELECT $1, $2, organization_id, $4 FROM workspaces WHERE id = $3",
            NoticeId::generate().uuid(),
            listener.uuid(),
            notice.workspace_id.uuid(),
            Json(&notice) as _,
        )
        .execute(&mut *tx)
        .await?;
        wake(tx, Claimed::TOPIC).await?;
    }
    Ok(())
}

fn run_page(app: &App, notice: &Notice, run: RunId) -> String {
    app.url(&format!("/app/{}/{}/runs/{run}", notice.organization, notice.workspace))
}

/// Plan-only runs are left out, unless a schedule started them: anyone else who starts one is watching.
pub(crate) async fn run_has_moved(app: &App, tx: &mut Tx, id: RunId, status: RunStatus) -> Result<()> {
    let Some((trigger, title)) = Trigger::of_status(status) else { return Ok(()) };
    let run = sqlx::query!(
        r#"SELECT r.workspace_id, r.message, r.created_at, r.problem, r.held_back, r.cause, r.has_changes, s.counts,
                  (SELECT username FROM users WHERE id = r.created_by) AS created_by, (SELECT username FROM users WHERE id = r.confirmed_by) AS confirmed_by
           FROM runs r JOIN steps s ON s.run_id = r.id AND s.kind = 'plan' WHERE r.id = $1 AND (NOT r.plan_only OR r.origin = 'schedule')
           AND EXISTS (SELECT FROM notifications WHERE workspace_id = r.workspace_id AND enabled AND $2 = ANY(triggers))"#,
        id.uuid(),
        trigger.as_str(),
    );
    let Some(run) = run.fetch_optional(&mut *tx).await? else { return Ok(()) };
    let (notice, counts) = (blank(app, tx, run.workspace_id, trigger, title).await?, run.counts.0);
    let plan = run
        .has_changes
        .then(|| format!("Plan: {} to add, {} to change, {} to destroy.", counts.add, counts.change, counts.destroy));
    let held_back = run.held_back.filter(|_| trigger == Trigger::NeedsAttention);
    let lines = [run.cause, plan, held_back, run.problem.map(|problem| format!("{}.", problem.summary))]
        .into_iter()
        .flatten()
        .collect();
    let run = OfRun {
        id,
        message: run.message,
        status,
        created_at: run.created_at,
        created_by: run.created_by,
        updated_by: run.confirmed_by,
    };
    queue(tx, Notice { lines, url: run_page(app, &notice, id), run: Some(run), ..notice }).await
}

pub(crate) async fn found(app: &App, tx: &mut Tx, workspace: WorkspaceId, lines: Vec<String>) -> Result<()> {
    let notice = blank(app, tx, workspace, Trigger::Finding, "Resources Do Not Settle").await?;
    queue(tx, Notice { details: json!({"findings": lines}), lines, ..notice }).await
}

/// Only what the `prior` result has not told already.
pub(crate) async fn assessed(app: &App, tx: &mut Tx, new: &Assessment, prior: Option<&Assessment>) -> Result<()> {
    let told = prior.filter(|prior| !prior.is_outdated);
    let is_other_drift =
        told.is_none_or(|told| (told.resources_drifted, &told.addresses) != (new.resources_drifted, &new.addresses));
    let news = [
        (new.resources_drifted > 0 && is_other_drift, Trigger::Drifted, "Drift Detected", new.addresses.clone()),
        (
            new.error.is_some() && told.is_none_or(|told| told.error != new.error),
            Trigger::AssessmentFailed,
            "Health Assessment Errored",
            Vec::from_iter(new.error.clone()),
        ),
        (
            new.checks_failed > told.map_or(0, |told| told.checks_failed),
            Trigger::CheckFailure,
            "Check Failed",
            vec![format!("Checks that fail: {}.", new.checks_failed)],
        ),
    ];
    for (_, trigger, title, lines) in news.into_iter().filter(|it| it.0) {
        let notice = blank(app, tx, new.workspace_id, trigger, title).await?;
        let details = json!({"new_assessment_result": new.summary(app), "prior_assessment_result": prior.map(|it| it.summary(app))});
        queue(tx, Notice { lines, details, url: run_page(app, &notice, new.run_id), ..notice }).await?;
    }
    Ok(())
}

pub(crate) async fn destroy_is_near(app: &App, tx: &mut Tx, workspace: WorkspaceId, at: Time) -> Result<()> {
    let notice = blank(app, tx, workspace, Trigger::DestroyReminder, "Auto Destroy Reminder").await?;
    let lines = vec![format!("The workspace's resources will be destroyed at {}.", at.format("%Y-%m-%d %H:%M UTC"))];
    let url = app.url(&format!("/app/{}/workspaces/{}/schedules", notice.organization, notice.workspace));
    queue(tx, Notice { lines, url, details: json!({"auto_destroy_at": timestamp(at)}), ..notice }).await
}

pub(crate) async fn destroy_has_ended(
    app: &App,
    tx: &mut Tx,
    workspace: WorkspaceId,
    run: Option<(RunId, RunStatus)>,
    how: String,
) -> Result<()> {
    let notice = blank(app, tx, workspace, Trigger::DestroyResults, "Auto Destroy Results").await?;
    let (run, status) = run.unzip();
    let url = run.map_or_else(|| notice.url.clone(), |run| run_page(app, &notice, run));
    queue(
        tx,
        Notice { lines: vec![how], url, details: json!({"run_external_id": run, "run_status": status}), ..notice },
    )
    .await
}
