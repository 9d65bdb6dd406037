//! The stages of a run's tasks, with each task's result and outcomes.

use askama::Template;
use axum::extract::{Query, State};
use furrow_automation::run_tasks::outcomes::{self, Outcome};
use furrow_automation::run_tasks::stages::{self, TaskResult, TaskStage};
use furrow_model::markdown;
use furrow_model::run::tasks::{Level, OutcomeTag, Stage, Status, TagLevel};
use furrow_platform::{Error, Page, Paged, Time};
use furrow_runs::runs::Run;
use furrow_server::App;
use furrow_tenancy::access::Permitted;

use crate::extract::{Listing, Params, Visible};
use crate::paths;
use crate::render::{Result, page};

/// How many outcomes of each result the run's page shows. The result's own page has them all.
const SHOWN_OUTCOMES: i64 = 10;
/// The run's page leaves a longer body to the result's own page.
const MAX_SHOWN_BODY_BYTES: usize = 8_000;

/// It differs whenever a stage, a result or an outcome has changed.
pub type Revision = Vec<(Status, Time)>;

pub fn revision(stages: &[TaskStage]) -> Revision {
    let of_results = stages.iter().flat_map(|stage| &stage.results).map(|it| (it.status, it.updated_at));
    stages.iter().map(|it| (it.status, it.updated_at)).chain(of_results).collect()
}

#[derive(Template)]
#[template(path = "run/task_result.html")]
struct ShownResult {
    result: Permitted<TaskResult>,
    outcomes: Paged<Outcome>,
    /// The address of the result's own page, unless that is where it is shown.
    more: Option<String>,
}

impl ShownResult {
    /// Returns the CSS class and the text of its badge.
    fn badge(&self) -> (&'static str, &'static str) {
        match badge(&self.result.status) {
            ("bad", words) if self.result.level == Level::Advisory => ("changed", words),
            other => other,
        }
    }

    /// Returns the sanitized HTML of the outcome's body, unless that is left to the result's own page.
    fn body(&self, outcome: &Outcome) -> Option<String> {
        (self.more.is_none() || outcome.body.len() <= MAX_SHOWN_BODY_BYTES).then(|| markdown::render(&outcome.body))
    }

    fn has_more(&self) -> bool {
        self.outcomes.pages() > 1 || self.outcomes.items.iter().any(|it| it.body.len() > MAX_SHOWN_BODY_BYTES)
    }
}

#[derive(Template)]
#[template(path = "run/tasks.html")]
pub struct Tasks {
    stages: Vec<(TaskStage, Vec<ShownResult>)>,
}

impl Tasks {
    pub async fn load(app: &App, run: &Permitted<Run>, all: Vec<TaskStage>) -> Result<Self, Error> {
        let mut stages = Vec::new();
        for mut stage in all {
            let mut shown = Vec::new();
            for result in run.extend_to(std::mem::take(&mut stage.results)) {
                let outcomes = outcomes::list(app, &result, Page::new(None, Some(SHOWN_OUTCOMES))).await?;
                let more = Some(format!("{}/task-results/{}", paths::run(run), result.id));
                shown.push(ShownResult { result, outcomes, more });
            }
            stages.push((stage, shown));
        }
        Ok(Self { stages })
    }
}

/// Returns the CSS class and the text of the badge for a stage or a result.
fn badge(status: &Status) -> (&'static str, &'static str) {
    match status {
        Status::Pending => ("pending", "Pending"),
        Status::Running => ("running", "Running"),
        Status::Passed => ("good", "Passed"),
        Status::Failed => ("bad", "Failed"),
        Status::AwaitingOverride => ("planned", "Needs an override"),
        Status::Errored => ("bad", "No verdict"),
        Status::Canceled => ("stopped", "Canceled"),
        Status::Unreachable => ("stopped", "Not reached"),
    }
}

/// A stage that let the run go on is green only if each of its tasks has passed.
fn stage_badge(stage: &TaskStage, results: &[ShownResult]) -> (&'static str, &'static str) {
    match stage.status {
        _ if stage.overridden_by.is_some() => ("changed", "Overridden"),
        Status::Passed if results.iter().any(|it| it.result.status != Status::Passed) => {
            ("changed", "Passed with warnings")
        }
        status => badge(&status),
    }
}

fn tone(tag: &OutcomeTag) -> &'static str {
    match tag.level.unwrap_or_default() {
        TagLevel::None | TagLevel::Info => "info",
        TagLevel::Warning => "changed",
        TagLevel::Error => "bad",
    }
}

/// Whether an address that a task has sent may become a link.
fn is_web_address(address: &str) -> bool {
    url::Url::parse(address).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

#[derive(Template)]
#[template(path = "run/task_result_page.html")]
struct ResultPage {
    run: Permitted<Run>,
    stage: Stage,
    shown: ShownResult,
}

pub async fn show_result(
    app: State<App>,
    Visible(run): Visible<Run>,
    params: Params,
    Query(listing): Query<Listing>,
) -> Result {
    let (stage, result) = stages::find_result(&app, run.actor(), params.parse("task_result")?).await?;
    if stage.run_id != run.id {
        return Err(Error::NotFound("task result").into());
    }
    let outcomes = outcomes::list(&app, &result, listing.page_of(50)).await?;
    page(ResultPage { run, stage: stage.stage, shown: ShownResult { result, outcomes, more: None } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_of_the_web_becomes_a_link() {
        assert!(is_web_address("https://scanner.example.invalid/report") && is_web_address("HTTP://example.invalid"));
        assert!(!["", "javascript:alert(1)", "data:text/html,hi", "//example.invalid"].into_iter().any(is_web_address));
    }
}
