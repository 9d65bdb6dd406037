//! The run tasks of a workspace.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_automation::run_tasks::attachments::{self, Attachment, Changes};
use furrow_automation::run_tasks::{self, RunTask};
use furrow_model::run::tasks::Stage;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::workspaces::Workspace;

use super::PAGE;
use crate::extract::{Pairs, Params, Visible};
use crate::forms::Refusal;
use crate::frame::redirect_with_toast;
use crate::paths;
use crate::render::{Result, form_page};

/// The stages that are ticked at first, for a task that the workspace does not have yet.
const USUAL_STAGES: [Stage; 1] = [Stage::PostPlan];

pub fn routes() -> Router<App> {
    Router::new()
        .route("/run-tasks", get(show).post(attach))
        .route("/run-tasks/{workspace_task}", post(update))
        .route("/run-tasks/{workspace_task}/delete", post(detach))
}

#[derive(Template)]
#[template(path = "run_tasks/of_workspace.html")]
struct Attachments {
    workspace: Permitted<Workspace>,
    attached: Vec<Permitted<Attachment>>,
    global_names: Vec<String>,
    /// The organization's tasks that the workspace does not have.
    others: Vec<Permitted<RunTask>>,
    refusal: Refusal,
}

async fn render(app: &App, workspace: Permitted<Workspace>, refusal: Refusal) -> Result {
    let attached = attachments::list(app, &workspace).await?;
    let global_names = attachments::global_names(app, &workspace).await?;
    let mut others = run_tasks::list(app, &workspace).await?;
    others.retain(|task| attached.iter().all(|it| it.task_id != task.id));
    form_page(refusal.status(), Attachments { workspace, attached, global_names, others, refusal })
}

async fn redirect_or_render(app: &App, workspace: Permitted<Workspace>, refusal: Option<Refusal>) -> Result {
    match refusal {
        None => redirect_with_toast(&paths::tab(&workspace, PAGE), "The run tasks are saved."),
        Some(refusal) => render(app, workspace, refusal).await,
    }
}

async fn show(app: State<App>, Visible(workspace): Visible<Workspace>) -> Result {
    render(&app, workspace, Refusal::default()).await
}

async fn find(app: &App, workspace: &Permitted<Workspace>, params: &Params) -> Result<Permitted<Attachment>> {
    let found = attachments::find(app, workspace.actor(), params.parse("workspace_task")?).await?;
    if found.workspace_id == workspace.id { Ok(found) } else { Err(Error::NotFound("workspace task").into()) }
}

fn changes(form: &Pairs) -> Result<Changes, Error> {
    Ok(Changes {
        stages: Some(form.parse_all("stage")?),
        level: form.parse_all("level")?.pop(),
        overridable: Some(form.is_on("overridable")),
    })
}

async fn attach(app: State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    workspace.require(Action::AttachRunTasks)?;
    let task = form.parse_all("task")?.pop().ok_or_else(|| Error::invalid("task", "Choose a run task."))?;
    let created = attachments::create(&app, &workspace, task, changes(&form)?).await;
    redirect_or_render(&app, workspace, Refusal::if_any(created, "", form)?).await
}

async fn update(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let attachment = find(&app, &workspace, &params).await?;
    let saved = attachments::update(&app, &attachment, changes(&form)?).await;
    redirect_or_render(&app, workspace, Refusal::if_any(saved, attachment.id, form)?).await
}

async fn detach(app: State<App>, Visible(workspace): Visible<Workspace>, params: Params) -> Result {
    attachments::delete(&app, &find(&app, &workspace, &params).await?).await?;
    redirect_or_render(&app, workspace, None).await
}
