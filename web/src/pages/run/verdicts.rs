//! What has been said of a run's plan: by its policies, by Furrow's findings, and by its workflow's scripts.

use askama::Template;
use furrow_core::access::Permitted;
use furrow_core::findings::{self, Finding};
use furrow_core::policies::checks::{self, Check};
use furrow_core::runs::Run;
use furrow_core::workflows::reports;
use furrow_core::{App, Paged, Result};
use furrow_model::policies::{Answer, Evaluation, Level};

use crate::{markdown, paths};

#[derive(Template)]
#[template(path = "run/verdicts.html")]
pub struct Verdicts<'a> {
    run: &'a Permitted<Run>,
    check: Option<Check>,
    findings: Paged<Permitted<Finding>>,
    /// Titles, and markup that is safe.
    reports: Vec<(String, String)>,
}

impl<'a> Verdicts<'a> {
    pub async fn load(app: &App, run: &'a Permitted<Run>) -> Result<Self> {
        let mut check = checks::of_run(app, run).await?.filter(|check| !check.evaluations.is_empty());
        check.iter_mut().for_each(|check| check.evaluations.sort_by_key(|it| it.answer == Answer::Passed));
        let reports =
            reports::list(app, run).await?.into_iter().map(|it| (it.title, markdown::render(&it.markdown))).collect();
        Ok(Self { run, check, findings: findings::of_run(app, run, None).await?, reports })
    }
}

/// A class of the style sheet, and the words.
fn badge(it: &Evaluation) -> (&'static str, &'static str) {
    match it.answer {
        Answer::Passed => ("good", "Passed"),
        Answer::Errored => ("bad", "Not evaluated"),
        Answer::Failed if it.level == Level::Advisory => ("changed", "Failed"),
        Answer::Failed => ("bad", "Failed"),
    }
}
