//! The policy check, the findings and the workflow reports of a run's plan.

use askama::Template;
use furrow_automation::findings::{self, Finding, FindingAnswers};
use furrow_automation::policies::checks::{self, Check};
use furrow_model::automation::policies::{Answer, Evaluation, Level};
use furrow_model::markdown;
use furrow_platform::{Paged, Result};
use furrow_runs::runs::Run;
use furrow_runs::workflow_reports;
use furrow_server::App;
use furrow_tenancy::access::Permitted;

use crate::paths;

#[derive(Template)]
#[template(path = "run/verdicts.html")]
pub struct Verdicts<'a> {
    run: &'a Permitted<Run>,
    check: Option<Check>,
    findings: Paged<Permitted<Finding>>,
    /// The title and the sanitized HTML of each report.
    reports: Vec<(String, String)>,
}

impl<'a> Verdicts<'a> {
    pub async fn load(app: &App, run: &'a Permitted<Run>) -> Result<Self> {
        let mut check = checks::of_run(app, run).await?.filter(|check| !check.evaluations.is_empty());
        check.iter_mut().for_each(|check| check.evaluations.sort_by_key(|it| it.answer == Answer::Passed));
        let reports = workflow_reports::list(app, run)
            .await?
            .into_iter()
            .map(|it| (it.title, markdown::render(&it.markdown)))
            .collect();
        Ok(Self { run, check, findings: findings::of_run(app, run, None).await?, reports })
    }
}

/// Returns the CSS class and the text of an evaluation's badge.
fn badge(it: &Evaluation) -> (&'static str, &'static str) {
    match it.answer {
        Answer::Passed => ("good", "Passed"),
        Answer::Errored => ("bad", "Not evaluated"),
        Answer::Failed if it.level == Level::Advisory => ("changed", "Failed"),
        Answer::Failed => ("bad", "Failed"),
    }
}
