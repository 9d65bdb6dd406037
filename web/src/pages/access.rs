//! Which teams have access to a workspace or to a project, and who approves a workspace's runs.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::access::{Access, Level};
use furrow_model::workspace::SettingsPatch;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::effective_access::{self, TeamAccess};
use furrow_tenancy::organizations::projects::{self, Project};
use furrow_tenancy::organizations::teams::grants::{self, Grant};
use furrow_tenancy::organizations::teams::{self, Team};
use furrow_tenancy::organizations::{self, Organization};
use furrow_tenancy::workspaces::{self, Changes, Workspace};
use serde_json::{Map, Value, json};

use crate::extract::{InPath, Pairs, Params, Visible};
use crate::forms::FormOutcome;
use crate::paths;
use crate::render::{Result, form_page};

/// The permissions of custom access. Each has a name, a label, its values (none for a checkbox), and whether it applies
/// only to projects.
const PERMISSIONS: [(&str, &str, &[&str], bool); 12] = [
    ("runs", "Runs", &["read", "plan", "apply"], false),
    ("variables", "Variables", &["none", "read", "write"], false),
    ("state-versions", "State", &["none", "read-outputs", "read", "write"], false),
    ("settings", "Project settings", &["read", "update", "delete"], true),
    ("teams", "Project access", &["none", "read", "manage"], true),
    ("variable-sets", "The project's variable sets", &["none", "read", "write"], true),
    ("locking", "Lock and unlock", &[], false),
    ("policy-overrides", "Override soft-mandatory policies and run tasks", &[], false),
    ("run-tasks", "Choose run tasks", &[], false),
    ("create", "Create workspaces", &[], true),
    ("move", "Move workspaces in and out", &[], true),
    ("delete", "Delete workspaces", &[], true),
];

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/workspaces/{workspace}/access", get(show_workspace).post(change_workspace))
        .route("/app/{organization}/workspaces/{workspace}/approvals", post(set_approvals))
        .route("/app/{organization}/projects/{project}/access", get(show_project).post(change_project))
}

impl InPath for Project {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(projects::find(app, actor, params.parse("project")?).await?)
    }
}

struct Field {
    name: &'static str,
    label: &'static str,
    choices: &'static [&'static str],
    value: String,
}

fn fields(access: Access, levels: &[Level]) -> impl Iterator<Item = Field> {
    let (now, is_project) = (json!(access), levels == Level::FOR_PROJECTS);
    PERMISSIONS.into_iter().filter(move |it| is_project || !it.3).map(move |(name, label, choices, _)| Field {
        name,
        label,
        choices,
        value: now[name].as_str().map_or(now[name].to_string(), str::to_owned),
    })
}

#[derive(Template)]
#[template(path = "grants.html")]
struct Grants {
    grants: Vec<Permitted<Grant>>,
    teams: Vec<Permitted<Team>>,
    levels: &'static [Level],
    may_manage: bool,
    /// The grant that the form shows.
    chosen: Option<Permitted<Grant>>,
}

impl Grants {
    async fn of<T>(app: &App, place: &Permitted<T>, query: &Pairs) -> Result<Self> {
        let grants = grants::list(app, place).await?;
        Ok(Self {
            chosen: grants.iter().find(|grant| query.has("team", grant.team_id)).cloned(),
            grants,
            teams: teams::list(app, place).await?,
            levels: grants::levels_for(place),
            may_manage: place.allows(grants::action_for(place)),
        })
    }

    /// The teams that could be given access.
    fn teams_without_access(&self) -> Vec<&Permitted<Team>> {
        self.teams
            .iter()
            .filter(|team| !team.is_owners && self.grants.iter().all(|grant| grant.team_id != team.id))
            .collect()
    }

    fn shown(&self) -> Access {
        self.chosen.as_ref().map_or(Access::preset(Level::Read), |grant| *grant.access)
    }

    fn fields(&self) -> Vec<Field> {
        fields(self.shown(), self.levels).collect()
    }

    fn describe(&self, grant: &Grant) -> String {
        let held = fields(*grant.access, self.levels).filter(|field| !matches!(field.value.as_str(), "none" | "false"));
        held.map(|it| if it.choices.is_empty() { it.label.into() } else { format!("{}: {}", it.label, it.value) })
            .collect::<Vec<String>>()
            .join(". ")
    }
}

/// Gives, changes or takes away the access of the form's team.
async fn change<T>(app: &App, place: &Permitted<T>, form: &Pairs) -> Result<FormOutcome> {
    place.require(grants::action_for(place))?;
    let team = form.parse_all("team")?.pop().ok_or(Error::NotFound("team"))?;
    let level = form.text("access").parse().ok();
    let value = |it: Field| {
        (
            it.name.to_owned(),
            if it.choices.is_empty() { form.is_on(it.name).into() } else { Value::from(form.text(it.name)) },
        )
    };
    let permissions: Map<_, _> = fields(Access::preset(Level::Custom), grants::levels_for(place))
        .filter(|_| level == Some(Level::Custom))
        .map(value)
        .collect();
    let changed = match grants::list(app, place).await?.iter().find(|grant| grant.team_id == team) {
        Some(grant) if form.is_on("remove") => grants::delete(app, grant).await,
        None if form.is_on("remove") => Ok(()),
        Some(grant) if form.is_on("change") => grants::update(app, grant, level, &permissions).await.map(drop),
        // This is refused if the team has access already, which only its own form changes.
        _ => grants::create(app, place, team, level, &permissions).await.map(drop),
    };
    FormOutcome::done(changed, "The access is saved.")
}

#[derive(Template)]
#[template(path = "workspace_access.html")]
struct WorkspaceAccess {
    workspace: Permitted<Workspace>,
    approver_shortages: Vec<String>,
    effective: Vec<TeamAccess>,
    access: Grants,
    news: FormOutcome,
}

fn approves(workspace: &Workspace, team: &Team) -> bool {
    workspace.approval_team.as_ref().is_some_and(|(id, _)| *id == team.id)
}

async fn render_workspace(app: &App, workspace: Permitted<Workspace>, query: &Pairs, news: FormOutcome) -> Result {
    let approver_shortages = furrow_runs::runs::approver_shortages::of_workspace(app, &workspace).await?;
    let effective = effective_access::list(app, &workspace).await?;
    form_page(
        news.refusal.status(),
        WorkspaceAccess {
            approver_shortages,
            effective,
            access: Grants::of(app, &workspace, query).await?,
            workspace,
            news,
        },
    )
}

async fn show_workspace(app: State<App>, Visible(workspace): Visible<Workspace>, Query(query): Query<Pairs>) -> Result {
    render_workspace(&app, workspace, &query, FormOutcome::default()).await
}

async fn change_workspace(app: State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    let news = change(&app, &workspace, &form).await?;
    render_workspace(&app, workspace, &Pairs::default(), news).await
}

async fn set_approvals(app: State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    let team = Some(form.text("team"))
        .filter(|id| !id.is_empty())
        .map(str::parse)
        .transpose()
        .map_err(|_| Error::NotFound("team"))?;
    // Text that is not a number becomes -1, and is refused as out of range.
    let count: i32 = form.text("count").trim().parse().unwrap_or(-1);
    let settings = SettingsPatch::default().with("required-approvals", count);
    let changes = Changes { settings, approval_team: Some(team), ..Changes::default() };
    let saved = workspaces::update(&app, &workspace, changes).await;
    let workspace = saved.as_ref().ok().cloned().unwrap_or(workspace);
    render_workspace(
        &app,
        workspace,
        &Pairs::default(),
        FormOutcome::done(saved, "The rule is saved.")?.in_form("approvals", form),
    )
    .await
}

#[derive(Template)]
#[template(path = "project_access.html")]
struct ProjectAccess {
    organization: Permitted<Organization>,
    project: Permitted<Project>,
    access: Grants,
    news: FormOutcome,
}

async fn render_project(app: &App, project: Permitted<Project>, query: &Pairs, news: FormOutcome) -> Result {
    let organization = organizations::find(app, project.actor(), &project.organization).await?;
    form_page(
        news.refusal.status(),
        ProjectAccess { access: Grants::of(app, &project, query).await?, organization, project, news },
    )
}

async fn show_project(app: State<App>, Visible(project): Visible<Project>, Query(query): Query<Pairs>) -> Result {
    render_project(&app, project, &query, FormOutcome::default()).await
}

async fn change_project(app: State<App>, Visible(project): Visible<Project>, Form(form): Form<Pairs>) -> Result {
    let news = change(&app, &project, &form).await?;
    render_project(&app, project, &Pairs::default(), news).await
}
