use askama::Template;
use axum::extract::State;
use axum::routing::get;
use axum::{Form, Router};
use furrow_automation::dependencies::links;
use furrow_model::RunOptions;
use furrow_model::run::origin::Origin;
use furrow_model::variables::files::read_tfvars;
use furrow_platform::Error;
use furrow_runs::runs::{self, Request};
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::workflows;
use furrow_tenancy::workspaces::Workspace;
use serde::Deserialize;

use crate::extract::Visible;
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, page, redirect};

pub fn routes() -> Router<App> {
    Router::new().route("/new-run", get(show).post(start))
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    #[default]
    Apply,
    PlanOnly,
    SavedPlan,
    RefreshOnly,
    Destroy,
    Test,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    kind: Kind,
    message: String,
    targets: String,
    exclude: String,
    replace: String,
    variables: String,
    /// If this is empty, the workspace's setting applies.
    auto_apply: String,
    /// If this is empty, the workspace's workflow applies.
    workflow: String,
    skip_refresh: bool,
    allow_empty_apply: bool,
    generate_config: bool,
    upgrade_providers: bool,
}

#[derive(Template)]
#[template(path = "new_run.html")]
struct NewRun {
    workspace: Permitted<Workspace>,
    workflows: Vec<Permitted<workflows::Template>>,
    /// A sentence that names the workspaces which read this one's outputs.
    readers: Option<String>,
    form: Fields,
    refusal: Refusal,
}

/// The workflows that the visitor may choose in place of the workspace's own.
async fn choices(app: &App, workspace: &Permitted<Workspace>) -> Result<Vec<Permitted<workflows::Template>>, Error> {
    let may_choose = workspace.workflow.is_none() || workspace.allows(Action::ManageWorkspace);
    if may_choose { workflows::list(app, workspace).await } else { Ok(Vec::new()) }
}

async fn show(app: State<App>, Visible(workspace): Visible<Workspace>) -> Result {
    workspace.require(Action::Plan)?;
    page(NewRun {
        workflows: choices(&app, &workspace).await?,
        readers: links::describe_readers(&app, &workspace).await?,
        workspace,
        form: Fields::default(),
        refusal: Refusal::default(),
    })
}

impl Fields {
    fn request(&self) -> Result<Request, Error> {
        let addresses =
            |text: &str| text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect();
        let options = RunOptions {
            destroy: self.kind == Kind::Destroy,
            refresh: !self.skip_refresh,
            refresh_only: self.kind == Kind::RefreshOnly,
            targets: addresses(&self.targets),
            exclude: addresses(&self.exclude),
            replace: addresses(&self.replace),
            allow_empty_apply: self.allow_empty_apply,
            generate_config: self.generate_config,
            upgrade_providers: self.upgrade_providers,
            state_operation: None,
            tests: (self.kind == Kind::Test).then(Vec::new),
        };
        let variables = read_tfvars(&self.variables).map_err(|why| Error::invalid("variables", format!("{why}.")))?;
        let in_hcl =
            |text: String| furrow_model::code::hcl::escape_templates(&serde_json::Value::from(text).to_string());
        let workflow = self.workflow.parse().ok();

        Ok(Request {
            workflow,
            message: self.message.clone(),
            plan_only: self.kind == Kind::PlanOnly,
            save_plan: self.kind == Kind::SavedPlan,
            auto_apply: self.auto_apply.parse().ok(),
            variables: variables
                .into_iter()
                .map(|it| (it.key, if it.hcl { it.value } else { in_hcl(it.value) }))
                .collect(),
            ..Request::new(Origin::Ui, options)
        })
    }
}

async fn start(State(app): State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Fields>) -> Result {
    let workflows = choices(&app, &workspace).await?;
    match async { runs::create(&app, &workspace, form.request()?).await }.await {
        Ok(run) => redirect(&paths::run(&run)),
        Err(error) => {
            let refusal = Refusal::of(error)?;
            let readers = links::describe_readers(&app, &workspace).await?;
            form_page(refusal.status(), NewRun { workspace, workflows, readers, form, refusal })
        }
    }
}
