//! The page of a run, and the decisions made on it.

mod downstream;
mod fetches;
mod log;
mod plan;
mod tails;
mod tasks;
mod timeline;
mod verdicts;
mod view;

use askama::Template;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Extension, Form, Router};
use furrow_model::run::origin::Origin;
use furrow_platform::wakeups::Topic;
use furrow_runs::runs::{self, Decision, Request, Run, RunDecisions, comments};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::workflows;
use furrow_tenancy::workspaces::{self, Changes};

use self::tails::{LogFollower, SharedTails, Tails};
use self::view::RunView;
use crate::extract::{Listing, Pairs, Params, Visible};
use crate::forms::{Refusal, require_name};
use crate::live::{self, Cursor, Update, View};
use crate::paths;
use crate::render::{Result, form_page, redirect};

/// The cursor says whether the page has the plan, and which lines it has of each of the two logs.
const CURSOR_LENGTH: usize = 5;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/", get(show))
        .route("/live", get(stream_updates).layer(Extension(SharedTails::default())))
        .route("/allow-fetch", post(fetches::allow))
        .route("/comments", post(comment))
        .route("/task-results/{task_result}", get(tasks::show_result))
        .route("/again", post(repeat_run))
        .route("/actions/override-removal", post(override_removal))
        .route("/actions/{decision}", post(decide))
        .merge(log::routes())
}

#[derive(Template)]
#[template(path = "run/page.html")]
struct RunPage {
    run: Permitted<Run>,
    listing: Listing,
    update: Update,
    refusal: Refusal,
}

async fn render(app: &App, run: Permitted<Run>, listing: Listing, refusal: Refusal) -> Result {
    let cursor = Cursor::default();
    let mut update = RunView::new(&run, listing.clone(), &cursor).update(app, run.actor()).await?;
    // Read the logs after the run, so that they are complete if the run has ended.
    update.merge(Tails::at(&cursor).advance(app, &run).await?.1);
    form_page(refusal.status(), RunPage { run, listing, update, refusal })
}

async fn show(app: State<App>, Visible(run): Visible<Run>, Query(listing): Query<Listing>) -> Result {
    render(&app, run, listing, Refusal::default()).await
}

async fn stream_updates(
    State(app): State<App>,
    Visible(run): Visible<Run>,
    Query(listing): Query<Listing>,
    Query(query): Query<Pairs>,
    Extension(shared): Extension<SharedTails>,
    headers: HeaderMap,
) -> Result {
    let cursor = headers.get("last-event-id").and_then(|id| id.to_str().ok()).unwrap_or(query.text("at"));
    let (cursor, actor, topics) = (Cursor::parse(cursor, CURSOR_LENGTH), run.actor().clone(), [Topic::run(run.id)]);
    let view = RunView::new(&run, listing, &cursor);
    let mut logs = LogFollower { shared, run: run.into(), tails: Tails::at(&cursor) };
    Ok(live::stream(app, |page| async move {
        page.resume_at(cursor);
        let last = tokio::select! {
            last = page.follow(&actor, &topics, view) => last,
            never = logs.follow(&page) => match never {},
        };
        if let Some(last) = last {
            logs.catch_up(&page).await;
            page.send(last).await;
        }
    }))
}

/// Redirects to the run at the path `next`. If `next` is an error, shows this run again with the refusal.
async fn redirect_or_render(
    app: &App,
    run: Permitted<Run>,
    form: Pairs,
    next: furrow_platform::Result<String>,
) -> Result {
    match next {
        Ok(path) => redirect(&path),
        Err(error) => render(app, run, Listing::default(), Refusal::of(error)?.in_form("", form)).await,
    }
}

fn asks_for_name(run: &Run, decision: Decision) -> bool {
    match decision {
        Decision::Confirm => run.spec.options.destroy,
        Decision::Approve | Decision::Override | Decision::OverrideTasks | Decision::OverrideFreeze => {
            run.spec.options.destroy && run.has_consent()
        }
        decision => decision == Decision::ForceCancel,
    }
}

async fn decide(app: State<App>, Visible(run): Visible<Run>, params: Params, Form(form): Form<Pairs>) -> Result {
    let decision = params.parse("decision")?;
    let decided = async {
        if asks_for_name(&run, decision) && run.offers(decision) {
            require_name(&form, &run.workspace)?;
        }
        runs::decide(&app, &run, decision, form.text("comment")).await.map(|()| paths::run(&run))
    };
    let next = decided.await;
    redirect_or_render(&app, run, form, next).await
}

async fn override_removal(app: State<App>, Visible(run): Visible<Run>, Form(form): Form<Pairs>) -> Result {
    let next = runs::downstream::override_removal(&app, &run, form.text("comment")).await.map(|()| paths::run(&run));
    redirect_or_render(&app, run, form, next).await
}

async fn comment(app: State<App>, Visible(run): Visible<Run>, Form(form): Form<Pairs>) -> Result {
    if form.text("comment").is_empty() && !form.text("confirmation").is_empty() {
        let why = "Enter only adds a comment. Type the name again, and press the button beside it.";
        return redirect_or_render(&app, run, form, Err(furrow_platform::Error::invalid("confirmation", why))).await;
    }
    let next = comments::create(&app, &run, form.text("comment")).await.map(|_| paths::run(&run) + "#comments");
    redirect_or_render(&app, run, form, next).await
}

/// Starts a new run with the same options. If the form says where the state lives, saves that setting first.
async fn repeat_run(app: State<App>, Visible(run): Visible<Run>, Form(form): Form<Pairs>) -> Result {
    let state_backend = form.parse_all("state_backend")?.pop();
    let started = async {
        if run.spec.is_trial {
            let why = "This run tried a workflow that was not saved. Try it again from the workflow's page.";
            return Err(furrow_platform::Error::Conflict(why.into()));
        }
        let workspace = workspaces::find(&app, run.actor(), run.workspace_id).await?;
        if state_backend.is_some() {
            workspaces::update(&app, &workspace, Changes { state_backend: Some(state_backend), ..Changes::default() })
                .await?;
        }
        // Reuse the workflow only if it was chosen for this run. If it may have been the workspace's own, the
        // workspace's current workflow applies instead.
        let chosen = run.spec.workflow.as_ref().filter(|it| workspace.workflow.is_none() || !it.suits_every_run());
        let all = workflows::list(&app, &workspace).await?;
        let request = Request {
            workflow: chosen.and_then(|chosen| all.iter().find(|it| it.name == chosen.name)).map(|it| it.id),
            configuration: run.spec.upload(),
            save_plan: run.save_plan,
            message: run.message.clone(),
            plan_only: run.plan_only,
            auto_apply: (!run.auto_apply || state_backend.is_some()).then_some(false),
            ..Request::new(Origin::Ui, run.spec.options.clone())
        };
        runs::create(&app, &workspace, request).await.map(|new| paths::run(&new))
    };
    let next = started.await;
    redirect_or_render(&app, run, form, next).await
}
