//! Tries a policy that is not saved yet on the plan of a past run.

use furrow_model::automation::policies::{Answer, Evaluation, Level, Modules, Rule};
use furrow_model::run::lifecycle::{StepKind, StepStatus};
use furrow_platform::{Error, Result, crypto};
use furrow_runs::runs::Run;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::workspaces;

use super::evaluation::{details, evaluate_rule, hide_secrets};
use crate::Automation;

pub fn has_plan(run: &Run) -> bool {
    run.spec.plans() && run.step(StepKind::Plan).is_some_and(|plan| plan.status == StepStatus::Finished)
}

/// Evaluates the policy as a policy check would, and changes nothing about the run. An empty `query` selects the rule
/// `deny` of the source's package.
pub async fn try_on(app: &Automation, run: &Permitted<Run>, source: &str, query: &str) -> Result<Evaluation> {
    run.require(Action::ManagePolicies)?;
    if !has_plan(run) {
        return Err(Error::Conflict("The run has no finished plan. Choose another run.".into()));
    }
    furrow_runs::retention::require_plan(app, run.id).await?;
    super::check_source(app, source, query.trim()).await?;
    let _turn = super::EVALUATIONS_IN_REQUESTS.acquire().await;
    let sha256 = hex::encode(crypto::sha256(source));
    run.audit("policy.try").on(run.id, "").with(serde_json::json!({"sha256": sha256})).record_alone(app).await?;
    let workspace = workspaces::get(&mut *app.db.acquire().await?, run.workspace_id).await?;
    let rule =
        Rule { name: String::new(), query: super::query_or_default(query.trim(), source), level: Level::Advisory };
    let modules = Modules::from([(String::new(), source.to_owned())]);
    let (answer, messages) =
        match evaluate_rule(app, run.id, &details(app, run, &workspace).await?.to_string(), &modules, &rule).await {
            Ok(none) if none.is_empty() => (Answer::Passed, none),
            Ok(violations) => (Answer::Failed, violations),
            Err(why) => (Answer::Errored, vec![why]),
        };
    let mut result = [Evaluation { set: String::new(), policy: rule.name, level: rule.level, answer, messages }];
    hide_secrets(app, run, &mut result).await?;
    super::checks::hide_readers(app, run, &mut result).await?;
    let [evaluation] = result;
    Ok(evaluation)
}
