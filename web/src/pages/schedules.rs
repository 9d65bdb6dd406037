//! A workspace's schedules, and its auto-destroy.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use chrono::NaiveDateTime;
use furrow_core::access::{Action, Permitted};
use furrow_core::schedules::{self, Changes, Operation, Schedule};
use furrow_core::workspaces::{self, UpkeepChanges, Workspace};
use furrow_core::{App, Error, workflows};

use crate::extract::{Pairs, Params, Seen};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, go};

/// As a `datetime-local` input has it.
const MINUTE: &str = "%Y-%m-%dT%H:%M";

pub fn routes() -> Router<App> {
    Router::new()
        .route("/schedules", get(show).post(save))
        .route("/schedules/{schedule}", get(show).post(save))
        .route("/schedules/{schedule}/delete", post(delete))
        .route("/auto-destroy", post(set_auto_destroy))
}

fn title(operation: &Operation) -> &'static str {
    match operation {
        Operation::PlanAndApply => "Plan and apply",
        Operation::PlanOnly => "Plan only",
        Operation::RefreshOnly => "Refresh the state",
        Operation::Destroy => "Destroy everything",
        Operation::DriftCheck => "Check for drift",
    }
}

fn destroy_at(workspace: &Workspace) -> String {
    let at = workspace.upkeep.auto_destroy_at.filter(|_| workspace.upkeep.idle_time.is_none());
    at.map(|at| at.format(MINUTE).to_string()).unwrap_or_default()
}

fn stored(it: &Schedule) -> Pairs {
    Pairs::of([
        ("description", it.description.clone()),
        ("cron", it.cron.clone()),
        ("time_zone", it.time_zone.clone()),
        ("operation", it.operation.to_string()),
        ("workflow", it.workflow_id.map(String::from).unwrap_or_default()),
        ("auto_apply", it.auto_apply.to_string()),
        ("paused", (!it.enabled).to_string()),
    ])
}

#[derive(Template)]
#[template(path = "schedules.html")]
struct Schedules {
    workspace: Permitted<Workspace>,
    schedules: Vec<Schedule>,
    workflows: Vec<Permitted<workflows::Template>>,
    editing: Option<Permitted<Schedule>>,
    form: Pairs,
    refusal: Refusal,
}

/// The one that the path names, if it names one.
async fn named(app: &App, workspace: &Permitted<Workspace>, params: &Params) -> Result<Option<Permitted<Schedule>>> {
    if params.text("schedule").is_empty() {
        return Ok(None);
    }
    let found = schedules::find(app, workspace.actor(), params.parse("schedule")?).await?;
    if found.workspace_id == workspace.id { Ok(Some(found)) } else { Err(Error::NotFound("schedule").into()) }
}

async fn render(
    app: &App,
    workspace: Permitted<Workspace>,
    editing: Option<Permitted<Schedule>>,
    typed: Option<Pairs>,
    refusal: Refusal,
) -> Result {
    let (schedules, workflows) = (schedules::list(app, &workspace).await?, workflows::list(app, &workspace).await?);
    let form = typed.or(editing.as_deref().map(stored)).unwrap_or_default();
    form_page(refusal.status(), Schedules { workspace, schedules, workflows, editing, form, refusal })
}

async fn show(app: State<App>, Seen(workspace): Seen<Workspace>, params: Params) -> Result {
    let editing = named(&app, &workspace, &params).await?;
    render(&app, workspace, editing, None, Refusal::default()).await
}

async fn save(app: State<App>, Seen(workspace): Seen<Workspace>, params: Params, Form(form): Form<Pairs>) -> Result {
    let changes = Changes {
        description: form.typed("description"),
        cron: form.typed("cron"),
        time_zone: form.typed("time_zone"),
        operation: form.parse_all("operation")?.pop(),
        workflow: Some(form.text("workflow").parse().ok()),
        auto_apply: Some(form.is_on("auto_apply")),
        enabled: Some(!form.is_on("paused")),
    };
    let editing = named(&app, &workspace, &params).await?;
    let saved = match &editing {
        Some(schedule) => schedules::update(&app, schedule, changes).await,
        None => schedules::create(&app, &workspace, changes).await,
    };
    match saved {
        Ok(_) => go(&paths::tab(&workspace, "schedules")),
        Err(error) => render(&app, workspace, editing, Some(form.clone()), Refusal::of(error)?.in_form("", form)).await,
    }
}

async fn delete(app: State<App>, Seen(workspace): Seen<Workspace>, params: Params) -> Result {
    schedules::delete(&app, &named(&app, &workspace, &params).await?.ok_or(Error::NotFound("schedule"))?).await?;
    go(&paths::tab(&workspace, "schedules"))
}

async fn set_auto_destroy(app: State<App>, Seen(workspace): Seen<Workspace>, Form(form): Form<Pairs>) -> Result {
    let updated = async {
        let typed = Some(form.text("destroy_at").trim().replace(' ', "T")).filter(|typed| !typed.is_empty());
        let at = typed.map(|typed| NaiveDateTime::parse_from_str(&typed, MINUTE).map(|at| at.and_utc())).transpose();
        let at = at.map_err(|_| Error::invalid("auto-destroy-at", "Give a time such as 2030-01-31 18:00."))?;
        let upkeep =
            UpkeepChanges { auto_destroy_at: Some(at), idle_time: Some(form.typed("idle_time")), ..Default::default() };
        workspaces::update(&app, &workspace, workspaces::Changes { upkeep, ..Default::default() }).await
    };
    match updated.await {
        Ok(_) => go(&paths::tab(&workspace, "schedules")),
        Err(error) => render(&app, workspace, None, None, Refusal::of(error)?.in_form("destroy", form)).await,
    }
}
