//! An organization's pools, with their executors, jobs and tokens.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::protocol::Isolation;
use furrow_runs::executors::presence::{self, Executor, Status};
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::accounts::Token;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::pools::{self, Changes, Pool, tokens};

use crate::extract::{InPath, Pairs, Params, Visible};
use crate::forms::{Refusal, once_confirmed};
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/executors", get(show).post(create_pool))
        .route("/app/{organization}/pools/{pool}", post(update_pool))
        .route("/app/{organization}/pools/{pool}/delete", post(delete_pool))
        .route("/app/{organization}/pools/{pool}/tokens", post(create_token))
        .route("/app/{organization}/pool-tokens/{token}/delete", post(revoke_token))
}

impl InPath for Pool {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(pools::find(app, actor, params.parse("pool")?).await?)
    }
}

struct Section {
    pool: Permitted<Pool>,
    executors: Vec<Executor>,
    tokens: Vec<Token>,
}

#[derive(Template)]
#[template(path = "executors.html")]
struct Executors {
    organization: Permitted<Organization>,
    local: Vec<Executor>,
    sections: Vec<Section>,
    address: String,
    secret: Option<String>,
    refusal: Refusal,
}

/// Whether the executor has exited or fallen silent, and has no job that someone may be looking for.
fn has_stopped(executor: &Executor) -> bool {
    matches!(executor.status, Status::Exited | Status::Unknown) && executor.jobs.is_empty()
}

/// Returns the executors that have stopped, or the others.
fn only(executors: &[Executor], stopped: bool) -> Vec<&Executor> {
    executors.iter().filter(|executor| has_stopped(executor) == stopped).collect()
}

async fn render(app: &App, organization: Permitted<Organization>, secret: Option<String>, refusal: Refusal) -> Result {
    let mut sections = Vec::new();
    for pool in pools::list(app, &organization).await? {
        let tokens = if pool.allows(Action::ManagePools) { tokens::list(app, &pool).await? } else { Vec::new() };
        sections.push(Section { executors: presence::of_pool(app, &pool).await?, tokens, pool });
    }
    let local = presence::local(app, &organization).await?;
    form_page(refusal.status(), Executors { organization, local, sections, address: app.url(""), secret, refusal })
}

async fn redirect_or_render(app: &App, organization: Permitted<Organization>, refusal: Option<Refusal>) -> Result {
    match refusal {
        None => redirect(&paths::organization_page(&organization.name, "executors")),
        Some(refusal) => render(app, organization, None, refusal).await,
    }
}

async fn show(State(app): State<App>, Visible(organization): Visible<Organization>) -> Result {
    render(&app, organization, None, Refusal::default()).await
}

/// Reads only the fields that were sent, because each of the pool's forms has only some of them.
fn changes(form: &Pairs) -> Changes {
    let given = |name: &str| form.all(name).next().map(str::to_owned);
    // A text that is no number becomes -1, which each of these settings refuses with its own message.
    let number = |name| given(name).map(|text| text.trim().parse().unwrap_or(-1));
    Changes {
        name: given("name"),
        max_launches: number("kubernetes-max-jobs"),
        pod_template: given("kubernetes-pod-template"),
        job_memory_mb: number("job-memory-mb"),
        job_disk_mb: number("job-disk-mb"),
        job_processes: number("job-processes"),
    }
}

async fn create_pool(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<Pairs>) -> Result {
    let created = pools::create(&app, &organization, changes(&form)).await;
    redirect_or_render(&app, organization, Refusal::if_any(created, "", form)?).await
}

async fn update_pool(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Visible(pool): Visible<Pool>,
    Form(form): Form<Pairs>,
) -> Result {
    let saved = pools::update(&app, &pool, changes(&form)).await;
    redirect_or_render(&app, organization, Refusal::if_any(saved, pool.id, form)?).await
}

async fn delete_pool(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Visible(pool): Visible<Pool>,
    Form(form): Form<Pairs>,
) -> Result {
    let deleted = once_confirmed(&form, &pool.name, pools::delete(&app, &pool)).await;
    redirect_or_render(&app, organization, Refusal::if_any(deleted, pool.id, form)?).await
}

async fn create_token(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Visible(pool): Visible<Pool>,
    Form(form): Form<Pairs>,
) -> Result {
    match tokens::create(&app, &pool, form.text("description")).await {
        Ok((_, secret)) => render(&app, organization, Some(secret), Refusal::default()).await,
        refused => redirect_or_render(&app, organization, Refusal::if_any(refused, pool.id, form)?).await,
    }
}

async fn revoke_token(State(app): State<App>, Visible(organization): Visible<Organization>, params: Params) -> Result {
    let revoked = tokens::revoke(&app, organization.actor(), params.parse("token")?).await;
    redirect_or_render(&app, organization, Refusal::if_any(revoked, "", Pairs::default())?).await
}
