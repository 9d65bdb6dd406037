//! Changing, locking and deleting a workspace.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_automation::dependencies::links;
use furrow_model::Engine;
use furrow_runs::locks;
use furrow_server::{App, workspace_deletion};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations;
use furrow_tenancy::sources::repositories;
use furrow_tenancy::workspaces::{self, Changes, Workspace};
use serde::Deserialize;

use super::workspace_form::{Choices, Fields};
use crate::extract::{Pairs, Visible};
use crate::forms::{Refusal, once_confirmed};
use crate::frame::redirect_with_toast;
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new().route("/settings", get(show).post(update)).route("/lock", post(lock)).route("/delete", post(delete))
}

/// A part of the settings that has a page and a form of its own.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Section {
    #[default]
    General,
    Source,
    Execution,
    Applying,
    Vcs,
    Deletion,
}

#[derive(Deserialize)]
struct Chosen {
    section: Option<Section>,
}

impl Section {
    fn url(self, workspace: &Workspace) -> String {
        let name = match self {
            Self::General => "general",
            Self::Source => "source",
            Self::Execution => "execution",
            Self::Applying => "applying",
            Self::Vcs => "vcs",
            Self::Deletion => "deletion",
        };
        paths::settings(workspace, name)
    }

    /// Keeps the changes that this section has controls for. The plain settings are those whose controls were sent.
    fn only_own(self, all: Changes, is_admin: bool) -> Changes {
        let own = Changes::from(all.settings);
        match self {
            Self::General if !is_admin => Changes { project: all.project, ..own },
            Self::General => {
                Changes { name: all.name, description: all.description, project: all.project, tags: all.tags, ..own }
            }
            Self::Source => Changes {
                source: all.source,
                module: all.module,
                ssh_key: all.ssh_key,
                working_directory: all.working_directory,
                ..own
            },
            Self::Execution => Changes {
                engine: all.engine,
                engine_version: all.engine_version,
                execution: all.execution,
                state_backend: all.state_backend,
                terraform_workspace: all.terraform_workspace,
                ..own
            },
            Self::Applying => Changes { workflow: all.workflow, ..own },
            Self::Vcs | Self::Deletion => own,
        }
    }
}

#[derive(Template)]
#[template(path = "settings.html")]
struct SettingsPage {
    workspace: Permitted<Workspace>,
    section: Section,
    choices: Choices,
    /// A sentence that names the workspaces which read this one's outputs.
    readers: Option<String>,
    form: Fields,
    refusal: Refusal,
}

impl SettingsPage {
    fn action(&self) -> String {
        self.section.url(&self.workspace)
    }
}

async fn render(
    app: &App,
    workspace: Permitted<Workspace>,
    section: Section,
    form: Option<Fields>,
    refusal: Refusal,
) -> Result {
    let mut choices =
        Choices::of(app, &organizations::find(app, workspace.actor(), &workspace.organization).await?).await?;
    choices.projects.retain(|it| {
        it.id == workspace.project_id || workspaces::require_move(&workspace, workspace.project_id, it.id).is_ok()
    });
    if let Some(repository) = workspace.repository.as_ref().filter(|_| section == Section::Source) {
        choices.branches =
            repositories::branches(app, &repositories::find(app, workspace.actor(), repository.id).await?).await?;
    }
    let form = form.unwrap_or_else(|| Fields::of(&workspace));
    let readers = if section == Section::Deletion { links::describe_readers(app, &workspace).await? } else { None };
    form_page(refusal.status(), SettingsPage { workspace, section, choices, readers, form, refusal })
}

async fn show(State(app): State<App>, Visible(workspace): Visible<Workspace>, Query(chosen): Query<Chosen>) -> Result {
    render(&app, workspace, chosen.section.unwrap_or_default(), None, Refusal::default()).await
}

async fn update(
    State(app): State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(chosen): Query<Chosen>,
    Form(form): Form<Fields>,
) -> Result {
    let section = chosen.section.unwrap_or_default();
    let changes = section.only_own(form.changes()?, workspace.allows(Action::ManageWorkspace));
    match workspaces::update(&app, &workspace, changes).await {
        Ok(workspace) => redirect_with_toast(&section.url(&workspace), "The settings are saved."),
        Err(error) => render(&app, workspace, section, Some(form), Refusal::of(error)?).await,
    }
}

async fn lock(State(app): State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    match locks::lock(&app, &workspace, form.text("reason")).await {
        Ok(_) => redirect(&paths::workspace(&workspace)),
        Err(error) => render(&app, workspace, Section::Deletion, None, Refusal::of(error)?.in_form("lock", form)).await,
    }
}

async fn delete(State(app): State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    match once_confirmed(&form, &workspace.name, workspace_deletion::delete(&app, &workspace, form.is_on("force")))
        .await
    {
        Ok(()) => redirect_with_toast(&paths::organization(&workspace.organization), "The workspace is deleted."),
        Err(error) => {
            render(&app, workspace, Section::Deletion, None, Refusal::of(error)?.in_form("delete", form)).await
        }
    }
}
