//! Creating a workspace for each root module of a repository.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::Engine;
use furrow_model::workspace::SettingsPatch;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces;
use furrow_vcs::discovery::rules::{self, Rule};
use furrow_vcs::discovery::{self, Accepted, Chosen, Defaults, Found, Search};

use crate::extract::{Pairs, Params, Visible};
use crate::forms::Refusal;
use crate::pages::workspace_form::{Choices, Fields};
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/discover", get(show).post(submit))
        .route("/app/{organization}/discovery-rules/{discovery_rule}/delete", post(delete_rule))
}

#[derive(Default)]
struct Progress {
    found: Option<Found>,
    /// The error says why there was nothing to create.
    accepted: Option<Result<Vec<Accepted>, &'static str>>,
}

impl Progress {
    fn created(&self) -> usize {
        self.accepted.iter().flatten().flatten().filter(|it| it.workspace.is_some()).count()
    }
}

#[derive(Template)]
#[template(path = "vcs/discovery.html")]
struct Discovery {
    organization: Permitted<Organization>,
    choices: Choices,
    rules: Vec<Permitted<Rule>>,
    /// The values of the controls that this page shares with a workspace's form.
    form: Fields,
    chosen: Pairs,
    progress: Progress,
    refusal: Refusal,
}

async fn render(
    app: &App,
    organization: Permitted<Organization>,
    chosen: Pairs,
    progress: Progress,
    refusal: Refusal,
) -> Result {
    let mut choices = Choices::of(app, &organization).await?;
    choices.projects.retain(|project| project.allows(Action::CreateWorkspace));
    if choices.projects.is_empty() && !organization.allows(Action::ManageVcs) {
        organization.require(Action::CreateWorkspace)?;
    }
    let first = choices.connections.first().map(|it| it.id.to_string());
    let form = Fields {
        connection: chosen.all("connection").next().map(str::to_owned).or(first).unwrap_or_default(),
        repository: chosen.text("repository").into(),
        ..Fields::default()
    };
    let rules = rules::list(app, &organization).await?;
    form_page(refusal.status(), Discovery { organization, choices, rules, form, chosen, progress, refusal })
}

async fn show(app: State<App>, Visible(organization): Visible<Organization>) -> Result {
    render(&app, organization, Pairs::default(), Progress::default(), Refusal::default()).await
}

async fn advance(
    app: &App,
    organization: &Permitted<Organization>,
    form: &Pairs,
    progress: &mut Progress,
) -> Result<(), Error> {
    let lines = |name| form.text(name).lines().map(str::to_owned).collect();
    let search = Search {
        connection: form.text("connection").parse().ok(),
        identifier: form.text("repository").into(),
        reference: form.text("reference").trim().into(),
        patterns: lines("patterns"),
        exclusions: lines("exclusions"),
        name_pattern: form.text("name_pattern").into(),
    };
    if !form.is_on("accept") {
        progress.found = Some(discovery::propose(app, organization, &search).await?);
        return Ok(());
    }
    let defaults = Defaults {
        project: form.text("project").parse().ok(),
        engine: form.text("engine").parse().ok(),
        pool: form.text("pool").parse().ok(),
        is_on_server: form.has("pool", ""),
        state_backend: form.text("state_backend").parse().ok(),
        tags: workspaces::parse_tags(form.text("tags")),
        terraform_workspace: form.text("terraform_workspace").into(),
        settings: SettingsPatch::default()
            .with("backend-config", Vec::from_iter(form.text("backend_config").lines()))
            .with("auto-apply", form.is_on("auto_apply"))
            .with("queue-all-runs", form.is_on("queue_all_runs"))
            .with("apply-after-merge", form.is_on("apply_after_merge")),
        ..Defaults::default()
    };
    let chosen = Chosen::Ids(form.all("proposal").map(str::to_owned).collect());
    progress.accepted = Some(discovery::accept(app, organization, &search, &defaults, chosen).await?);
    if form.is_on("rule") {
        rules::create(app, organization, search, defaults, false).await?;
    }
    Ok(())
}

async fn submit(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<Pairs>) -> Result {
    let mut progress = Progress::default();
    let refusal = advance(&app, &organization, &form, &mut progress).await.err().map(Refusal::of).transpose()?;
    render(&app, organization, form, progress, refusal.unwrap_or_default()).await
}

async fn delete_rule(app: State<App>, Visible(organization): Visible<Organization>, params: Params) -> Result {
    rules::delete(&app, organization.actor(), params.parse("discovery_rule")?).await?;
    redirect(&paths::organization_page(&organization.name, "discover"))
}
