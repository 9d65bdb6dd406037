use askama::Template;
use axum::extract::State;
use axum::routing::get;
use axum::{Form, Router};
use furrow_core::App;
use furrow_core::access::Permitted;
use furrow_core::runs::{self, Origin, Request};
use furrow_core::workspaces::Workspace;
use furrow_model::RunOptions;
use serde::Deserialize;

use crate::extract::Seen;
use crate::paths;
use crate::render::{Refusal, Result, form_page, go, page};

pub fn routes() -> Router<App> {
    Router::new().route("/new-run", get(show).post(start))
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    #[default]
    Apply,
    PlanOnly,
    RefreshOnly,
    Destroy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    kind: Kind,
    message: String,
    targets: String,
    replace: String,
}

#[derive(Template)]
#[template(path = "new_run.html")]
struct NewRun {
    workspace: Permitted<Workspace>,
    form: Fields,
    refusal: Refusal,
}

async fn show(Seen(workspace): Seen<Workspace>) -> Result {
    workspace.require(crate::Action::Plan)?;
    page(NewRun { workspace, form: Fields::default(), refusal: Refusal::default() })
}

async fn start(State(app): State<App>, Seen(workspace): Seen<Workspace>, Form(form): Form<Fields>) -> Result {
    let addresses =
        |text: &str| text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect();
    let options = RunOptions {
        destroy: form.kind == Kind::Destroy,
        refresh_only: form.kind == Kind::RefreshOnly,
        targets: addresses(&form.targets),
        replace: addresses(&form.replace),
        ..RunOptions::default()
    };
    let request = Request {
        message: form.message.clone(),
        plan_only: form.kind == Kind::PlanOnly,
        // One wrong click must not destroy everything.
        auto_apply: options.destroy.then_some(false),
        ..Request::new(Origin::Ui, options)
    };
    match runs::create(&app, &workspace, request).await {
        Ok(run) => go(&paths::run(&run)),
        Err(error) => {
            let refusal = Refusal::of(error)?;
            form_page(refusal.status(), NewRun { workspace, form, refusal })
        }
    }
}
