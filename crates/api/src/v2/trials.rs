//! Trying a policy or a workflow on a past run, before it is saved.

use axum::extract::State;
use axum::response::Response;
use furrow_automation::policies::trials;
use furrow_model::run::origin::Origin;
use furrow_runs::runs::{Run, workflow_trials};
use furrow_server::App;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::run_schema::RunAttributes;
use crate::error::Result;
use crate::extract::Visible;
use crate::jsonapi::{Input, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(try_policy)).routes(routes!(try_workflow))
}

#[derive(Deserialize, ToSchema)]
struct PolicyTrialInput {
    /// Rego.
    source: String,
    /// The rule that lists violations. By default, `deny` of the source's package.
    #[serde(default)]
    query: String,
}

impl RequestAttributes for PolicyTrialInput {}

#[derive(Serialize, ToSchema)]
struct PolicyTrial {
    /// `passed`, `failed` or `errored`.
    status: &'static str,
    messages: Vec<String>,
}

/// Evaluate a policy on this run's plan. Neither the policy nor the result is stored
#[utoipa::path(post, path = "/runs/{run_id}/policy-trials", request_body = Input<PolicyTrialInput>, responses((status = 200, body = One<PolicyTrial>)))]
async fn try_policy(
    app: State<App>,
    Visible(run): Visible<Run>,
    input: Input<PolicyTrialInput>,
) -> Result<One<PolicyTrial>> {
    let PolicyTrialInput { source, query } = input.data.attributes;
    let result = trials::try_on(&app, &run, &source, &query).await?;
    Ok(Resource::new(
        "policy-trials",
        run.id,
        PolicyTrial { status: result.answer.as_str(), messages: result.messages },
    )
    .into())
}

#[derive(Deserialize, ToSchema)]
struct WorkflowTrialInput {
    /// YAML.
    source: String,
}

impl RequestAttributes for WorkflowTrialInput {}

/// Start a plan-only run of this run's code with a workflow that is not saved
#[utoipa::path(post, path = "/runs/{run_id}/workflow-trials", request_body = Input<WorkflowTrialInput>, responses((status = 201, body = One<RunAttributes>)))]
async fn try_workflow(
    app: State<App>,
    Visible(run): Visible<Run>,
    input: Input<WorkflowTrialInput>,
) -> Result<Response> {
    let trial = workflow_trials::start(&app, &run, &input.data.attributes.source, Origin::Api).await?;
    Ok(created(super::run_schema::resource(&trial)))
}
