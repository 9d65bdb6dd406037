//! An organization's run tasks. `attachments` has the page on which a workspace chooses among them.

pub mod attachments;

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_automation::run_tasks::{self, Changes, RunTask};
use furrow_model::run::tasks::Stage;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;

use crate::extract::{Pairs, Params, Visible};
use crate::forms::{Refusal, once_confirmed};
use crate::frame::redirect_with_toast;
use crate::paths;
use crate::render::{Result, form_page};

const PAGE: &str = "run-tasks";

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/run-tasks", get(show).post(save))
        .route("/app/{organization}/run-tasks/{run_task}", get(show).post(save))
        .route("/app/{organization}/run-tasks/{run_task}/delete", post(delete))
}

/// Names the stages in a phrase, such as "before the plan, after the plan".
fn describe(stages: &[Stage]) -> String {
    Vec::from_iter(stages.iter().map(|stage| stage.title().to_lowercase())).join(", ")
}

fn stored(task: Option<&RunTask>) -> Pairs {
    let Some(it) = task else {
        return Pairs::of([("enabled", true.to_string()), ("stage", Stage::PostPlan.to_string())]);
    };
    let fields = [
        ("name", it.name.clone()),
        ("description", it.description.clone()),
        ("url", it.url.clone()),
        ("enabled", it.enabled.to_string()),
        ("global", it.is_global.to_string()),
        ("level", it.level.to_string()),
    ];
    Pairs::of(fields.into_iter().chain(it.stages.iter().map(|stage| ("stage", stage.to_string()))))
}

#[derive(Template)]
#[template(path = "run_tasks/of_organization.html")]
struct RunTasks {
    organization: Permitted<Organization>,
    tasks: Vec<Permitted<RunTask>>,
    editing: Option<Permitted<RunTask>>,
    form: Pairs,
    refusal: Refusal,
}

async fn find(app: &App, organization: &Permitted<Organization>, params: &Params) -> Result<Permitted<RunTask>> {
    let task = run_tasks::find(app, organization.actor(), params.parse("run_task")?).await?;
    if task.organization == organization.name { Ok(task) } else { Err(Error::NotFound("run task").into()) }
}

async fn find_if_named(
    app: &App,
    organization: &Permitted<Organization>,
    params: &Params,
) -> Result<Option<Permitted<RunTask>>> {
    if params.text("run_task").is_empty() { Ok(None) } else { find(app, organization, params).await.map(Some) }
}

async fn render(
    app: &App,
    organization: Permitted<Organization>,
    editing: Option<Permitted<RunTask>>,
    typed: Option<Pairs>,
    refusal: Refusal,
) -> Result {
    organization.require(Action::ManageRunTasks)?;
    let (tasks, form) =
        (run_tasks::list(app, &organization).await?, typed.unwrap_or_else(|| stored(editing.as_deref())));
    form_page(refusal.status(), RunTasks { organization, tasks, editing, form, refusal })
}

async fn show(app: State<App>, Visible(organization): Visible<Organization>, params: Params) -> Result {
    let editing = find_if_named(&app, &organization, &params).await?;
    render(&app, organization, editing, None, Refusal::default()).await
}

fn changes(form: &Pairs) -> Result<Changes, Error> {
    Ok(Changes {
        name: form.typed("name"),
        description: form.description(),
        url: form.typed("url"),
        key: if form.is_on("unsigned") { Some(String::new()) } else { form.typed("key").filter(|key| !key.is_empty()) },
        enabled: Some(form.is_on("enabled")),
        is_global: Some(form.is_on("global")),
        stages: Some(form.parse_all("stage")?),
        level: form.parse_all("level")?.pop(),
    })
}

async fn save(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let editing = find_if_named(&app, &organization, &params).await?;
    let saved = match &editing {
        Some(task) => run_tasks::update(&app, task, changes(&form)?).await,
        None => run_tasks::create(&app, &organization, changes(&form)?).await,
    };
    let form = form.without(&["key"]);
    match Refusal::if_any(saved, "", form.clone())? {
        None => redirect_with_toast(&paths::organization_page(&organization.name, PAGE), "The run task is saved."),
        Some(refusal) => render(&app, organization, editing, Some(form), refusal).await,
    }
}

async fn delete(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let task = find(&app, &organization, &params).await?;
    let deleted = once_confirmed(&form, &task.name, run_tasks::delete(&app, &task)).await;
    match Refusal::if_any(deleted, "delete", form)? {
        None => redirect_with_toast(&paths::organization_page(&organization.name, PAGE), "The run task is deleted."),
        Some(refusal) => render(&app, organization, Some(task), None, refusal).await,
    }
}
