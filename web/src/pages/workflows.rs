use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::workflow::{EXAMPLES, Kind};
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::{self, Organization};
use furrow_tenancy::workflows::{self, Changes, Template as Workflow};

use crate::extract::{InPath, Pairs, Params, Visible};
use crate::forms::{Refusal, once_confirmed};
use crate::paths;
use crate::render::{Result, form_page, redirect};

const DEFAULT_SOURCE: &str = "steps:\n  - type: plan\n  - type: apply\n";

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/workflows", get(list).post(create))
        .route("/app/{organization}/workflows/{workflow}", get(show).post(update))
        .route("/app/{organization}/workflows/{workflow}/delete", post(delete))
}

impl InPath for Workflow {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(workflows::find(app, actor, params.parse("workflow")?).await?)
    }
}

fn changes(form: &Pairs) -> Changes {
    Changes { name: form.typed("name"), description: form.typed("description"), source: form.typed("source") }
}

fn path(it: &Workflow) -> String {
    format!("/app/{}/workflows/{}", it.organization, it.id)
}

#[derive(Template)]
#[template(path = "workflows/list.html")]
struct WorkflowsPage {
    organization: Permitted<Organization>,
    workflows: Vec<Permitted<Workflow>>,
    /// The name and the source with which the form for a new workflow starts.
    draft: (&'static str, &'static str),
    refusal: Refusal,
}

async fn render_list(app: &App, organization: Permitted<Organization>, example: &str, refusal: Refusal) -> Result {
    let draft = EXAMPLES.into_iter().find(|it| it.0 == example).unwrap_or(("", DEFAULT_SOURCE));
    form_page(
        refusal.status(),
        WorkflowsPage { workflows: workflows::list(app, &organization).await?, organization, draft, refusal },
    )
}

async fn list(app: State<App>, Visible(organization): Visible<Organization>, Query(query): Query<Pairs>) -> Result {
    render_list(&app, organization, query.text("example"), Refusal::default()).await
}

async fn create(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<Pairs>) -> Result {
    match workflows::create(&app, &organization, changes(&form)).await {
        Ok(workflow) => redirect(&path(&workflow)),
        Err(error) => render_list(&app, organization, "", Refusal::of(error)?.in_form("", form)).await,
    }
}

#[derive(Template)]
#[template(path = "workflows/one.html")]
struct WorkflowPage {
    organization: Permitted<Organization>,
    workflow: Permitted<Workflow>,
    refusal: Refusal,
}

async fn render(app: &App, workflow: Permitted<Workflow>, refusal: Refusal) -> Result {
    let organization = organizations::find(app, workflow.actor(), &workflow.organization).await?;
    form_page(refusal.status(), WorkflowPage { organization, workflow, refusal })
}

async fn show(app: State<App>, Visible(workflow): Visible<Workflow>) -> Result {
    render(&app, workflow, Refusal::default()).await
}

async fn update(app: State<App>, Visible(workflow): Visible<Workflow>, Form(form): Form<Pairs>) -> Result {
    match workflows::update(&app, &workflow, changes(&form)).await {
        Ok(_) => redirect(&path(&workflow)),
        Err(error) => render(&app, workflow, Refusal::of(error)?.in_form("", form)).await,
    }
}

async fn delete(app: State<App>, Visible(workflow): Visible<Workflow>, Form(form): Form<Pairs>) -> Result {
    match once_confirmed(&form, &workflow.name, workflows::delete(&app, &workflow)).await {
        Ok(()) => redirect(&paths::organization_page(&workflow.organization, "workflows")),
        Err(error) => render(&app, workflow, Refusal::of(error)?.in_form("delete", form)).await,
    }
}
