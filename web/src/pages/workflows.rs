use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::run::origin::Origin;
use furrow_model::workflow::{EXAMPLES, Kind};
use furrow_runs::runs::{Run, workflow_trials};
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::{self, Organization};
use furrow_tenancy::workflows::{self, Changes, Template as Workflow};

use super::past_runs;
use crate::extract::{InPath, Pairs, Params, Visible};
use crate::forms::{Refusal, once_confirmed};
use crate::frame::redirect_with_toast;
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
    Changes { name: form.typed("name"), description: form.description(), source: form.typed("source") }
}

fn path(it: &Workflow) -> String {
    format!("/app/{}/workflows/{}", it.organization, it.id)
}

/// The form in which a workflow is written.
#[derive(Template)]
#[template(path = "workflows/editor.html")]
struct Editor {
    action: String,
    is_new: bool,
    stored: Pairs,
    past_runs: Vec<Permitted<Run>>,
    /// The run that was just started to try the workflow.
    trial: Option<Permitted<Run>>,
    refusal: Refusal,
}

impl Editor {
    async fn new(
        app: &App,
        organization: &Permitted<Organization>,
        workflow: Option<&Workflow>,
        example: &str,
    ) -> Result<Self> {
        let (name, source) = EXAMPLES.into_iter().find(|it| it.0 == example).unwrap_or(("", DEFAULT_SOURCE));
        let (name, description, source) =
            workflow.map_or((name, "", source), |it| (&it.name, &it.description, &it.source));
        let suits = |run: &Permitted<Run>| {
            run.allows(Action::ManageWorkflows) && run.allows(Action::Plan) && workflow_trials::can_repeat(run)
        };
        Ok(Self {
            action: workflow.map_or_else(|| paths::organization_page(&organization.name, "workflows"), path),
            is_new: workflow.is_none(),
            stored: Pairs::of([("name", name.into()), ("description", description.into()), ("source", source.into())]),
            past_runs: past_runs::list(app, organization, suits).await?,
            trial: None,
            refusal: Refusal::default(),
        })
    }

    /// Saves the workflow, or tries it if the form asks for that. Returns the workflow if it was saved.
    async fn submit(
        &mut self,
        app: &App,
        organization: &Permitted<Organization>,
        workflow: Option<&Permitted<Workflow>>,
        form: Pairs,
    ) -> Result<Option<Permitted<Workflow>>> {
        let handled = async {
            if form.is_on("try") {
                let past = past_runs::chosen(app, organization, &form).await?;
                self.trial = Some(workflow_trials::start(app, &past, form.text("source"), Origin::Ui).await?);
                return Ok(None);
            }
            match workflow {
                Some(workflow) => workflows::update(app, workflow, changes(&form)).await.map(Some),
                None => workflows::create(app, organization, changes(&form)).await.map(Some),
            }
        };
        match handled.await {
            Ok(saved) => {
                self.stored = form;
                Ok(saved)
            }
            Err(error) => {
                self.refusal = Refusal::of(error)?.in_form("", form);
                Ok(None)
            }
        }
    }
}

#[derive(Template)]
#[template(path = "workflows/list.html")]
struct WorkflowsPage {
    organization: Permitted<Organization>,
    workflows: Vec<Permitted<Workflow>>,
    editor: Editor,
}

async fn render_list(app: &App, organization: Permitted<Organization>, editor: Editor) -> Result {
    let workflows = workflows::list(app, &organization).await?;
    form_page(editor.refusal.status(), WorkflowsPage { workflows, organization, editor })
}

async fn list(app: State<App>, Visible(organization): Visible<Organization>, Query(query): Query<Pairs>) -> Result {
    let editor = Editor::new(&app, &organization, None, query.text("example")).await?;
    render_list(&app, organization, editor).await
}

async fn create(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<Pairs>) -> Result {
    let mut editor = Editor::new(&app, &organization, None, "").await?;
    match editor.submit(&app, &organization, None, form).await? {
        Some(workflow) => redirect_with_toast(&path(&workflow), "The workflow is saved."),
        None => render_list(&app, organization, editor).await,
    }
}

#[derive(Template)]
#[template(path = "workflows/one.html")]
struct WorkflowPage {
    organization: Permitted<Organization>,
    workflow: Permitted<Workflow>,
    editor: Editor,
}

impl WorkflowPage {
    async fn load(app: &App, workflow: Permitted<Workflow>) -> Result<Self> {
        let organization = organizations::find(app, workflow.actor(), &workflow.organization).await?;
        Ok(Self { editor: Editor::new(app, &organization, Some(&workflow), "").await?, organization, workflow })
    }

    fn respond(self) -> Result {
        form_page(self.editor.refusal.status(), self)
    }
}

async fn show(app: State<App>, Visible(workflow): Visible<Workflow>) -> Result {
    WorkflowPage::load(&app, workflow).await?.respond()
}

async fn update(app: State<App>, Visible(workflow): Visible<Workflow>, Form(form): Form<Pairs>) -> Result {
    let mut page = WorkflowPage::load(&app, workflow).await?;
    match page.editor.submit(&app, &page.organization, Some(&page.workflow), form).await? {
        Some(workflow) => redirect_with_toast(&path(&workflow), "The workflow is saved."),
        None => page.respond(),
    }
}

async fn delete(app: State<App>, Visible(workflow): Visible<Workflow>, Form(form): Form<Pairs>) -> Result {
    let Err(error) = once_confirmed(&form, &workflow.name, workflows::delete(&app, &workflow)).await else {
        return redirect(&paths::organization_page(&workflow.organization, "workflows"));
    };
    let mut page = WorkflowPage::load(&app, workflow).await?;
    page.editor.refusal = Refusal::of(error)?.in_form("delete", form);
    page.respond()
}
