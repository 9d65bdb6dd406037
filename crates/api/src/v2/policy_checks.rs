//! A run's policy check, in the shape that the engines' CLIs print.

use axum::extract::State;
use furrow_automation::policies::checks::{self, Check};
use furrow_model::automation::policies::{Answer, CheckStatus, Level};
use furrow_runs::runs::{self, Decision, Run, RunDecisions};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::run_actions::Remark;
use crate::error::Result;
use crate::extract::{Caller, Cli, JsonBody, Paging, Params, Query, Visible};
use crate::jsonapi::{Many, One, Resource};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_policy_checks))
        .routes(routes!(read_policy_check))
        .routes(routes!(read_policy_output))
        .routes(routes!(override_policy_check))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct PolicyCheck {
    /// `queued`, `passed`, `soft_failed`, `hard_failed`, `errored`, `overridden` or `canceled`.
    status: &'static str,
    scope: &'static str,
    result: Tally,
    evaluations: Vec<PolicyEvaluation>,
    overridden_by: Option<String>,
    override_reason: Option<String>,
    actions: CheckActions,
    permissions: CheckPermissions,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Tally {
    result: bool,
    passed: usize,
    total_failed: usize,
    advisory_failed: usize,
    soft_failed: usize,
    hard_failed: usize,
    errored: usize,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct PolicyEvaluation {
    policy_set: String,
    policy: String,
    enforcement_level: &'static str,
    /// `passed`, `failed` or `errored`.
    status: &'static str,
    messages: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct CheckActions {
    is_overridable: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct CheckPermissions {
    /// False to an engine, which cannot give a reason, and with `-auto-approve` would not even ask.
    can_override: bool,
}

fn resource(run: &Permitted<Run>, check: Check, cli: Cli) -> Resource<PolicyCheck> {
    let count = |answer, levels: &[Level]| {
        check.evaluations.iter().filter(|it| it.answer == answer && levels.contains(&it.level)).count()
    };
    let result = Tally {
        result: check.status == CheckStatus::Passed,
        passed: count(Answer::Passed, Level::ALL),
        total_failed: count(Answer::Failed, Level::ALL),
        advisory_failed: count(Answer::Failed, &[Level::Advisory]),
        soft_failed: count(Answer::Failed, &[Level::SoftMandatory]),
        hard_failed: count(Answer::Failed, &[Level::Mandatory]),
        errored: count(Answer::Errored, Level::ALL),
    };
    let evaluations = check.evaluations.into_iter().map(|it| PolicyEvaluation {
        policy_set: it.set,
        policy: it.policy,
        enforcement_level: it.level.as_str(),
        status: it.answer.as_str(),
        messages: it.messages,
    });
    let (overridden_by, override_reason) = check.overridden.unzip();
    // Report an overridden check to a CLI as passed. When applying a saved plan, it treats any other status as an
    // error.
    let status =
        if cli.0.is_some() && check.status == CheckStatus::Overridden { CheckStatus::Passed } else { check.status };
    let attributes = PolicyCheck {
        status: status.as_str(),
        scope: "organization",
        result,
        evaluations: evaluations.collect(),
        overridden_by,
        override_reason,
        actions: CheckActions { is_overridable: run.accepts(Decision::Override) },
        permissions: CheckPermissions { can_override: cli.0.is_none() && run.may(Decision::Override) },
    };
    Resource::new("policy-checks", check.id, attributes).related("run", "runs", Some(run.id))
}

/// List a run's policy check. It has one at most
#[utoipa::path(get, path = "/runs/{run_id}/policy-checks", params(Paging), responses((status = 200, body = Many<PolicyCheck>)))]
async fn list_policy_checks(
    app: State<App>,
    Visible(run): Visible<Run>,
    Query(paging): Query<Paging>,
    cli: Cli,
) -> Result<Many<PolicyCheck>> {
    let all = Vec::from_iter(checks::of_run(&app, &run).await?);
    Ok(Many::of(paging.page().cut(all), |check| resource(&run, check, cli)))
}

/// Show a policy check
#[utoipa::path(get, path = "/policy-checks/{policy_check_id}", responses((status = 200, body = One<PolicyCheck>)))]
async fn read_policy_check(
    app: State<App>,
    Caller(actor): Caller,
    params: Params,
    cli: Cli,
) -> Result<One<PolicyCheck>> {
    let (run, check) = checks::find(&app, &actor, params.id("policy check")?).await?;
    Ok(resource(&run, check, cli).into())
}

/// Show a policy check as text
#[utoipa::path(get, path = "/policy-checks/{policy_check_id}/output", responses((status = 200, content_type = "text/plain")))]
async fn read_policy_output(app: State<App>, Caller(actor): Caller, params: Params) -> Result<String> {
    Ok(checks::find(&app, &actor, params.id("policy check")?).await?.1.output())
}

/// Override the soft-mandatory policies that have failed. The comment is the reason, and is required
#[utoipa::path(post, path = "/policy-checks/{policy_check_id}/actions/override", request_body = Remark, responses((status = 200, body = One<PolicyCheck>)))]
async fn override_policy_check(
    app: State<App>,
    Caller(actor): Caller,
    params: Params,
    cli: Cli,
    JsonBody(remark): JsonBody<Remark>,
) -> Result<One<PolicyCheck>> {
    let (run, _) = checks::find(&app, &actor, params.id("policy check")?).await?;
    runs::decide(&app, &run, Decision::Override, &remark.comment.unwrap_or_default()).await?;
    read_policy_check(app, Caller(actor), params, cli).await
}
