//! What a run's plan does to the workspaces that read its outputs.

use askama::Template;
use furrow_automation::dependencies::effects::{self, Effects};
use furrow_model::run::origin::Origin;
use furrow_platform::Result;
use furrow_runs::runs::Run;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};

use crate::paths;

#[derive(Template)]
#[template(path = "run/downstream.html")]
pub struct Downstream<'a> {
    run: &'a Permitted<Run>,
    effects: Effects,
    /// If the run is a preview, the run whose plan it previews.
    previewed: Option<Permitted<Run>>,
}

impl<'a> Downstream<'a> {
    pub async fn load(app: &App, run: &'a Permitted<Run>) -> Result<Self> {
        let previewed = if run.origin == Origin::Preview { effects::previewed_run(app, run).await? } else { None };
        Ok(Self { run, effects: effects::of_run(app, run).await?, previewed })
    }
}
