use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::App;
use furrow_core::access::{Action, Actor, Permitted};
use furrow_core::organizations::{self, Organization};
use furrow_core::workflows::{self, Changes, Template as Workflow};
use furrow_model::workflow::{EXAMPLES, Kind};

use crate::extract::{InPath, Pairs, Params, Seen};
use crate::forms::{Refusal, once_confirmed};
use crate::paths;
use crate::render::{Result, form_page, go};

const PLAIN: &str = "steps:\n  - type: plan\n  - type: apply\n";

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
struct List {
    organization: Permitted<Organization>,
    workflows: Vec<Permitted<Workflow>>,
    /// The name and the source to begin with.
    draft: (&'static str, &'static str),
    refusal: Refusal,
}

async fn render_list(app: &App, organization: Permitted<Organization>, example: &str, refusal: Refusal) -> Result {
    let draft = EXAMPLES.into_iter().find(|it| it.0 == example).unwrap_or(("", PLAIN));
    form_page(
        refusal.status(),
        List { workflows: workflows::list(app, &organization).await?, organization, draft, refusal },
    )
}

async fn list(app: State<App>, Seen(organization): Seen<Organization>, Query(query): Query<Pairs>) -> Result {
    render_list(&app, organization, query.text("example"), Refusal::default()).await
}

async fn create(app: State<App>, Seen(organization): Seen<Organization>, Form(form): Form<Pairs>) -> Result {
    match workflows::create(&app, &organization, changes(&form)).await {
        Ok(workflow) => go(&path(&workflow)),
        Err(error) => render_list(&app, organization, "", Refusal::of(error)?.in_form("", form)).await,
    }
}

#[derive(Template)]
#[template(path = "workflows/one.html")]
struct One {
    organization: Permitted<Organization>,
    workflow: Permitted<Workflow>,
    refusal: Refusal,
}

async fn render(app: &App, workflow: Permitted<Workflow>, refusal: Refusal) -> Result {
    let organization = organizations::find(app, workflow.actor(), &workflow.organization).await?;
    form_page(refusal.status(), One { organization, workflow, refusal })
}

async fn show(app: State<App>, Seen(workflow): Seen<Workflow>) -> Result {
    render(&app, workflow, Refusal::default()).await
}

async fn update(app: State<App>, Seen(workflow): Seen<Workflow>, Form(form): Form<Pairs>) -> Result {
    match workflows::update(&app, &workflow, changes(&form)).await {
        Ok(_) => go(&path(&workflow)),
        Err(error) => render(&app, workflow, Refusal::of(error)?.in_form("", form)).await,
    }
}

async fn delete(app: State<App>, Seen(workflow): Seen<Workflow>, Form(form): Form<Pairs>) -> Result {
    match once_confirmed(&form, &workflow.name, workflows::delete(&app, &workflow)).await {
        Ok(()) => go(&paths::organization_page(&workflow.organization, "workflows")),
        Err(error) => render(&app, workflow, Refusal::of(error)?.in_form("delete", form)).await,
    }
}
