//! The repositories that a run was not allowed to fetch, with a button to allow each.

use askama::Template;
use axum::Form;
use axum::extract::State;
use furrow_runs::runs::Run;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_vcs::endpoint::fetches::{self, RefusedFetch};

use crate::extract::{Pairs, Visible};
use crate::paths;
use crate::render::Result;

#[derive(Template)]
#[template(path = "run/fetches.html")]
pub struct Fetches<'a> {
    run: &'a Permitted<Run>,
    refused: Vec<RefusedFetch>,
}

impl<'a> Fetches<'a> {
    pub async fn load(app: &App, run: &'a Permitted<Run>) -> furrow_platform::Result<Self> {
        Ok(Self { run, refused: fetches::refused(app, run).await? })
    }
}

pub async fn allow(app: State<App>, Visible(run): Visible<Run>, Form(form): Form<Pairs>) -> Result {
    let next = fetches::allow(&app, &run, form.text("repository")).await.map(|()| paths::run(&run));
    super::redirect_or_render(&app, run, form, next).await
}
