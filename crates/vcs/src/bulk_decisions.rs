//! Applies, approves or discards many of a change set's runs at once.

use std::collections::HashSet;

use furrow_model::ids::RunId;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_runs::runs::{self, Decision, Run, RunDecisions};
use furrow_tenancy::access::Permitted;

use crate::change_sets::ChangeSet;
use crate::pulls::merge_approvals;

furrow_model::text_enum! {
    pub enum BulkDecision {
        Apply = "apply",
        Approve = "approve",
        Discard = "discard",
        ApproveForMerge = "approve-for-merge",
    }
}

impl BulkDecision {
    fn decision(self) -> Option<Decision> {
        self.as_str().parse().ok()
    }

    pub fn is_offered(self, run: &Permitted<Run>) -> bool {
        self.decision().map_or_else(|| merge_approvals::is_offered(run), |decision| run.offers(decision))
    }
}

/// Decides on each run separately, with the actor's rights in that run's workspace. Returns an error only if the
/// request is invalid or the decision fails for every run.
pub async fn decide(
    app: &Runs,
    set: &Permitted<ChangeSet>,
    ids: &[RunId],
    bulk_decision: BulkDecision,
    comment: &str,
) -> Result<Vec<(Run, Result<()>)>> {
    let mut runs = set.actor().filter_visible(runs::load(app, &Vec::from_iter(ids.iter().map(|id| id.uuid()))).await?);
    runs.retain(|run| run.change_set == Some(set.id));
    if runs.is_empty() || runs.len() < HashSet::<&RunId>::from_iter(ids).len() {
        return Err(Error::invalid("", "Name a group, or runs of this change set. Nothing was decided."));
    }
    let mut results = Vec::new();
    for run in runs {
        let result = match bulk_decision.decision() {
            Some(decision) => runs::decide(app, &run, decision, comment).await,
            None => merge_approvals::give(app, &run).await,
        };
        results.push((Run::clone(&run), result));
    }
    if results.iter().all(|(_, result)| result.is_err()) {
        return results.swap_remove(0).1.map(|()| results);
    }
    Ok(results)
}
