//! The page of a run, and the decisions made on it.

mod fetches;
mod log;
mod plan;
mod timeline;
mod verdicts;
mod view;

use askama::Template;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::access::Permitted;
use furrow_core::runs::{self, Decision, Origin, Request, Run, comments};
use furrow_core::workspaces::{self, Changes};
use furrow_core::{App, Topic, workflows};

use self::view::RunView;
use crate::extract::{Listing, Pairs, Params, Seen};
use crate::forms::{Refusal, require_name};
use crate::live::{self, Update, View};
use crate::paths;
use crate::render::{Result, form_page, go};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/", get(show))
        .route("/live", get(follow))
        .route("/allow-fetch", post(fetches::allow))
        .route("/comments", post(comment))
        .route("/again", post(again))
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
    let update = RunView::new(&run, listing.clone(), "").update(app, run.actor()).await?;
    form_page(refusal.status(), RunPage { run, listing, update, refusal })
}

async fn show(app: State<App>, Seen(run): Seen<Run>, Query(listing): Query<Listing>) -> Result {
    render(&app, run, listing, Refusal::default()).await
}

async fn follow(
    State(app): State<App>,
    Seen(run): Seen<Run>,
    Query(listing): Query<Listing>,
    Query(query): Query<Pairs>,
    headers: HeaderMap,
) -> Result {
    let cursor = headers.get("last-event-id").and_then(|id| id.to_str().ok()).unwrap_or(query.text("at"));
    Ok(live::follow(app, run.actor().clone(), vec![Topic::run(&run)], RunView::new(&run, listing, cursor)))
}

/// `next` is the run to show.
async fn conclude(app: &App, run: Permitted<Run>, form: Pairs, next: furrow_core::Result<String>) -> Result {
    match next {
        Ok(path) => go(&path),
        Err(error) => render(app, run, Listing::default(), Refusal::of(error)?.in_form("", form)).await,
    }
}

fn asks_for_name(run: &Run, decision: Decision) -> bool {
    match decision {
        Decision::Confirm => run.spec.options.destroy,
        Decision::Approve | Decision::Override => run.spec.options.destroy && run.has_consent(),
        decision => decision == Decision::ForceCancel,
    }
}

async fn decide(app: State<App>, Seen(run): Seen<Run>, params: Params, Form(form): Form<Pairs>) -> Result {
    let decision = params.parse("decision")?;
    let decided = async {
        if asks_for_name(&run, decision) && run.offers(decision) {
            require_name(&form, &run.workspace)?;
        }
        runs::decide(&app, &run, decision, form.text("comment")).await.map(|()| paths::run(&run))
    };
    let next = decided.await;
    conclude(&app, run, form, next).await
}

async fn comment(app: State<App>, Seen(run): Seen<Run>, Form(form): Form<Pairs>) -> Result {
    if form.text("comment").is_empty() && !form.text("confirmation").is_empty() {
        let why = "Enter only adds a comment. Type the name again, and press the button beside it.";
        return conclude(&app, run, form, Err(furrow_core::Error::invalid("confirmation", why))).await;
    }
    let next = comments::create(&app, &run, form.text("comment")).await.map(|_| paths::run(&run) + "#comments");
    conclude(&app, run, form, next).await
}

/// Starts a run with the same options, after settling where the state lives if that was the question.
async fn again(app: State<App>, Seen(run): Seen<Run>, Form(form): Form<Pairs>) -> Result {
    let state_backend = form.parse_all("state_backend")?.pop();
    let started = async {
        let workspace = workspaces::find(&app, run.actor(), run.workspace_id).await?;
        if state_backend.is_some() {
            workspaces::update(&app, &workspace, Changes { state_backend: Some(state_backend), ..Changes::default() })
                .await?;
        }
        // One that was chosen for the run, and not one that the workspace has left behind since.
        let chosen = run.spec.workflow.as_ref().filter(|it| workspace.workflow.is_none() || !it.suits_every_run());
        let all = workflows::list(&app, &workspace).await?;
        let request = Request {
            workflow: chosen.and_then(|chosen| all.iter().find(|it| it.name == chosen.name)).map(|it| it.id),
            configuration: run.spec.upload(),
            save_plan: run.save_plan,
            message: run.message.clone(),
            plan_only: run.plan_only,
            auto_apply: (!run.auto_apply || run.spec.options.destroy || state_backend.is_some()).then_some(false),
            ..Request::new(Origin::Ui, run.spec.options.clone())
        };
        runs::create(&app, &workspace, request).await.map(|new| paths::run(&new))
    };
    let next = started.await;
    conclude(&app, run, form, next).await
}
