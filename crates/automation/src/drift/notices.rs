//! The notifications that a drift check's result causes.

use furrow_model::automation::notices::{Notice, Trigger};
use furrow_platform::{Result, Tx};
use furrow_runs::Runs;
use serde_json::json;

use super::Assessment;
use crate::notifications::events::{new_notice, queue, run_page};

/// Queues notices for a new result, but only for what the `prior` result has not reported already.
pub(crate) async fn queue_for_result(
    app: &Runs,
    tx: &mut Tx,
    new: &Assessment,
    prior: Option<&Assessment>,
) -> Result<()> {
    let reported = prior.filter(|prior| !prior.is_outdated);
    let is_other_drift = reported.is_none_or(|reported| {
        (reported.resources_drifted, &reported.addresses) != (new.resources_drifted, &new.addresses)
    });
    let news = [
        (new.resources_drifted > 0 && is_other_drift, Trigger::Drifted, "Drift Detected", new.addresses.clone()),
        (
            new.error.is_some() && reported.is_none_or(|reported| reported.error != new.error),
            Trigger::AssessmentFailed,
            "Health Assessment Errored",
            Vec::from_iter(new.error.clone()),
        ),
        (
            new.checks_failed > reported.map_or(0, |reported| reported.checks_failed),
            Trigger::CheckFailure,
            "Check Failed",
            vec![format!("Checks that fail: {}.", new.checks_failed)],
        ),
    ];
    for (_, trigger, title, lines) in news.into_iter().filter(|it| it.0) {
        let notice = new_notice(app, tx, new.workspace_id, trigger, title).await?;
        let details = json!({"new_assessment_result": new.summary(app), "prior_assessment_result": prior.map(|it| it.summary(app))});
        queue(tx, Notice { lines, details, url: run_page(app, &notice, new.run_id), ..notice }).await?;
    }
    Ok(())
}
