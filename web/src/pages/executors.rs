//! An organization's pools, with their executors, jobs and tokens.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::ids::WorkspaceId;
use furrow_model::protocol::Isolation;
use furrow_runs::executors::presence::{self, Executor, Status};
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::accounts::Token;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::projects::{self, Project};
use furrow_tenancy::pools::{self, Changes, Pool, ScopeChanges, tokens};
use furrow_tenancy::workspaces;

use crate::extract::{InPath, Pairs, Params, Visible};
use crate::forms::{Refusal, blame, keep_unseen, once_confirmed};
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/executors", get(show).post(create_pool))
        .route("/app/{organization}/pools/{pool}", post(update_pool))
        .route("/app/{organization}/pools/{pool}/scope", post(set_scope))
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
    /// The names of the allowed and of the excluded workspaces, as the form shows them.
    allowed: String,
    excluded: String,
}

#[derive(Template)]
#[template(path = "executors.html")]
struct Executors {
    organization: Permitted<Organization>,
    local: Vec<Executor>,
    sections: Vec<Section>,
    projects: Vec<Permitted<Project>>,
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

async fn names(app: &App, actor: &Actor, ids: &[WorkspaceId]) -> Result<String> {
    let mut names = Vec::from_iter(workspaces::find_all(app, actor, ids).await?.iter().map(|it| it.name.clone()));
    names.sort();
    Ok(names.join(", "))
}

async fn render(app: &App, organization: Permitted<Organization>, secret: Option<String>, refusal: Refusal) -> Result {
    let mut sections = Vec::new();
    for pool in pools::list(app, &organization).await? {
        let tokens = if pool.allows(Action::ManagePools) { tokens::list(app, &pool).await? } else { Vec::new() };
        let allowed = names(app, pool.actor(), &pool.allowed.workspaces).await?;
        let excluded = names(app, pool.actor(), &pool.allowed.excluded).await?;
        sections.push(Section { executors: presence::of_pool(app, &pool).await?, tokens, allowed, excluded, pool });
    }
    let local = presence::local(app, &organization).await?;
    let projects = projects::list(app, &organization).await?;
    form_page(
        refusal.status(),
        Executors { organization, local, sections, projects, address: app.url(""), secret, refusal },
    )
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
        scope: ScopeChanges::default(),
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

async fn set_scope(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Visible(pool): Visible<Pool>,
    Form(form): Form<Pairs>,
) -> Result {
    let (app, actor, form_sent, name) = (&app, pool.actor(), &form, &organization.name);
    let typed = |field: &'static str, stored: Vec<WorkspaceId>| async move {
        let named = workspaces::find_named(app, actor, name, form_sent.text(field)).await.map_err(blame(field))?;
        let seen = Vec::from_iter(workspaces::find_all(app, actor, &stored).await?.iter().map(|it| it.id));
        furrow_platform::Result::<_>::Ok(keep_unseen(named, &stored, &seen))
    };
    let saved = async {
        pool.require(Action::ManagePools)?;
        let seen = Vec::from_iter(projects::list(app, &organization).await?.iter().map(|it| it.id));
        let scope = ScopeChanges {
            is_organization_wide: Some(form.is_on("all")),
            projects: Some(keep_unseen(form.parse_all("project")?, &pool.allowed.projects, &seen)),
            workspaces: Some(typed("workspaces", pool.allowed.workspaces.clone()).await?),
            excluded: Some(typed("excluded", pool.allowed.excluded.clone()).await?),
        };
        pools::update(app, &pool, Changes { scope, ..Changes::default() }).await
    };
    let saved = saved.await;
    redirect_or_render(app, organization, Refusal::if_any(saved, format!("scope-{}", pool.id), form)?).await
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
