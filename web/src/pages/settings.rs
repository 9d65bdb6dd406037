//! Creating, changing and deleting a workspace.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::{Action, Permitted};
use furrow_core::organizations::{self, Organization};
use furrow_core::pools::{self, Pool};
use furrow_core::projects::{self, Project};
use furrow_core::repositories::{self, Survey};
use furrow_core::workspaces::{self, Changes, Execution, SourceChanges, TagEdit, Workspace};
use furrow_core::{App, locks};
use furrow_model::{Engine, StateBackend};
use serde::Deserialize;

use crate::extract::{Pairs, Seen};
use crate::forms::{Refusal, require_name};
use crate::paths;
use crate::render::{Result, form_page, go};

/// Stands among the pools for the execution mode `local`.
const LOCAL: &str = "local";

pub fn routes() -> Router<App> {
    Router::new().route("/settings", get(show).post(update)).route("/lock", post(lock)).route("/delete", post(delete))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    name: String,
    description: String,
    repository: String,
    reference: String,
    working_directory: String,
    engine: Engine,
    engine_version: String,
    terragrunt: bool,
    pool: String,
    project: String,
    tags: String,
    terraform_workspace: String,
    state_backend: String,
    submodules: bool,
    auto_apply: bool,
    allow_destroy_plan: bool,
    /// Asks for a look into the repository, and not yet for a workspace.
    survey: bool,
}

impl Fields {
    fn of(workspace: &Workspace) -> Self {
        let source = workspace.source.as_ref();
        Self {
            name: workspace.name.clone(),
            description: workspace.description.clone(),
            repository: source.map(|source| source.repository.clone()).unwrap_or_default(),
            reference: source.map(|source| source.reference.clone()).unwrap_or_default(),
            working_directory: workspace.working_directory.to_string(),
            engine: workspace.engine,
            engine_version: workspace.engine_version.clone(),
            terragrunt: workspace.terragrunt,
            pool: if workspace.is_local { LOCAL.into() } else { workspace.pool.map(String::from).unwrap_or_default() },
            project: workspace.project_id.into(),
            tags: crate::show::tags(&workspace.tags),
            terraform_workspace: workspace.terraform_workspace.clone(),
            state_backend: workspace.state_backend.map_or("", StateBackend::as_str).to_owned(),
            submodules: source.is_none_or(|source| source.submodules),
            auto_apply: workspace.auto_apply,
            allow_destroy_plan: workspace.allow_destroy_plan,
            survey: false,
        }
    }

    /// Fills in what the repository suggests, where nothing fitting was typed.
    fn follow(&mut self, survey: &Survey) {
        self.reference = survey.reference.clone();
        self.working_directory = self.working_directory.trim().trim_matches('/').to_owned();
        if !survey.folders.contains(&self.working_directory) {
            self.working_directory = survey.folders.first().cloned().unwrap_or_default();
        }
        if self.name.is_empty() {
            self.name = survey.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        }
    }

    fn changes(&self) -> Changes {
        let source = SourceChanges {
            repository: Some(self.repository.clone()),
            reference: Some(self.reference.clone()),
            submodules: Some(self.submodules),
        };
        Changes {
            name: Some(self.name.clone()),
            description: Some(self.description.clone()),
            engine: Some(self.engine),
            engine_version: Some(self.engine_version.clone()),
            terragrunt: Some(self.terragrunt),
            execution: Some(if self.pool == LOCAL {
                Execution::Local
            } else {
                self.pool.parse().map_or(Execution::Server, Execution::Pool)
            }),
            project: self.project.parse().ok(),
            tags: Some(TagEdit::Replace(workspaces::parse_tags(&self.tags))),
            terraform_workspace: Some(self.terraform_workspace.clone()),
            source: Some(Some(source).filter(|_| !self.repository.trim().is_empty())),
            working_directory: Some(self.working_directory.clone()),
            state_backend: Some(self.state_backend.parse().ok()),
            auto_apply: Some(self.auto_apply),
            allow_destroy_plan: Some(self.allow_destroy_plan),
            ..Changes::default()
        }
    }
}

struct Choices {
    pools: Vec<Permitted<Pool>>,
    projects: Vec<Permitted<Project>>,
}

impl Choices {
    async fn of(app: &App, organization: &Permitted<Organization>) -> Result<Self> {
        Ok(Self { pools: pools::list(app, organization).await?, projects: projects::list(app, organization).await? })
    }
}

#[derive(Template)]
#[template(path = "new_workspace.html")]
struct New {
    organization: Permitted<Organization>,
    choices: Choices,
    survey: Option<Survey>,
    form: Fields,
    refusal: Refusal,
}

async fn render_new(
    app: &App,
    organization: Permitted<Organization>,
    survey: Option<Survey>,
    form: Fields,
    refusal: Refusal,
) -> Result {
    let mut choices = Choices::of(app, &organization).await?;
    choices.projects.retain(|project| project.allows(Action::CreateWorkspace));
    if choices.projects.is_empty() {
        organization.require(Action::CreateWorkspace)?;
    }
    form_page(refusal.status(), New { choices, organization, survey, form, refusal })
}

pub async fn show_new(State(app): State<App>, Seen(organization): Seen<Organization>) -> Result {
    let form = Fields { submodules: true, allow_destroy_plan: true, ..Fields::default() };
    render_new(&app, organization, None, form, Refusal::default()).await
}

pub async fn create(
    State(app): State<App>,
    Seen(organization): Seen<Organization>,
    Form(mut form): Form<Fields>,
) -> Result {
    if form.survey {
        return match repositories::survey(&app, &organization, &form.repository, &form.reference).await {
            Ok(survey) => {
                form.follow(&survey);
                render_new(&app, organization, Some(survey), form, Refusal::default()).await
            }
            Err(error) => render_new(&app, organization, None, form, Refusal::of(error)?).await,
        };
    }
    match workspaces::create(&app, &organization, form.changes()).await {
        Ok(workspace) => go(&paths::workspace(&workspace)),
        Err(error) => render_new(&app, organization, None, form, Refusal::of(error)?).await,
    }
}

#[derive(Template)]
#[template(path = "settings.html")]
struct Settings {
    workspace: Permitted<Workspace>,
    choices: Choices,
    form: Fields,
    refusal: Refusal,
}

async fn render(app: &App, workspace: Permitted<Workspace>, form: Option<Fields>, refusal: Refusal) -> Result {
    let choices =
        Choices::of(app, &organizations::find(app, workspace.actor(), &workspace.organization).await?).await?;
    let form = form.unwrap_or_else(|| Fields::of(&workspace));
    form_page(refusal.status(), Settings { workspace, choices, form, refusal })
}

async fn show(State(app): State<App>, Seen(workspace): Seen<Workspace>) -> Result {
    render(&app, workspace, None, Refusal::default()).await
}

async fn update(State(app): State<App>, Seen(workspace): Seen<Workspace>, Form(form): Form<Fields>) -> Result {
    match workspaces::update(&app, &workspace, form.changes()).await {
        Ok(workspace) => go(&paths::workspace(&workspace)),
        Err(error) => render(&app, workspace, Some(form), Refusal::of(error)?).await,
    }
}

async fn lock(State(app): State<App>, Seen(workspace): Seen<Workspace>, Form(form): Form<Pairs>) -> Result {
    match locks::lock(&app, &workspace, form.text("reason")).await {
        Ok(_) => go(&paths::workspace(&workspace)),
        Err(error) => render(&app, workspace, None, Refusal::of(error)?.in_form("lock", form)).await,
    }
}

async fn delete(State(app): State<App>, Seen(workspace): Seen<Workspace>, Form(form): Form<Pairs>) -> Result {
    let deleted = async {
        require_name(&form, &workspace.name)?;
        workspaces::delete(&app, &workspace, form.is_on("force")).await
    };
    match deleted.await {
        Ok(()) => go(&paths::organization(&workspace.organization)),
        Err(error) => render(&app, workspace, None, Refusal::of(error)?.in_form("delete", form)).await,
    }
}
