//! The cost estimate that a workflow's script has handed in for a run.

use std::collections::BTreeMap;

use axum::extract::State;
use chrono::{DateTime, Utc};
use furrow_model::ids::CostEstimateId;
use furrow_model::run::cost::{CostEstimate, decimal};
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::Error;
use furrow_runs::runs::{self, Run};
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Caller, Params};
use crate::jsonapi::{One, Resource};

const NOUN: &str = "cost estimate";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(read_cost_estimate)).routes(routes!(read_cost_estimate_output))
}

pub fn id_of(run: &Run) -> Option<CostEstimateId> {
    run.cost_estimate.as_ref().map(|_| run.id.uuid().into())
}

async fn find(app: &App, actor: &Actor, params: &Params) -> Result<(Permitted<Run>, CostEstimate)> {
    let id: CostEstimateId = params.id(NOUN)?;
    let run = runs::find(app, actor, id.uuid().into()).await.map_err(Error::as_missing(NOUN))?;
    Ok(run.cost_estimate.clone().map(|estimate| (run, estimate)).ok_or(Error::NotFound(NOUN))?)
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct CostEstimateAttributes {
    /// Always `finished`. A run has no estimate until then.
    status: &'static str,
    status_timestamps: BTreeMap<&'static str, DateTime<Utc>>,
    /// A decimal number, as are the next two.
    prior_monthly_cost: String,
    proposed_monthly_cost: String,
    delta_monthly_cost: String,
    currency: String,
    resources_count: u32,
    matched_resources_count: u32,
    unmatched_resources_count: u32,
}

/// Show a run's cost estimate
#[utoipa::path(get, path = "/cost-estimates/{cost_estimate_id}", responses((status = 200, body = One<CostEstimateAttributes>)))]
async fn read_cost_estimate(
    app: State<App>,
    Caller(actor): Caller,
    params: Params,
) -> Result<One<CostEstimateAttributes>> {
    let (run, it) = find(&app, &actor, &params).await?;
    let finished_at = run.step(StepKind::Plan).and_then(|plan| plan.finished_at);
    let attributes = CostEstimateAttributes {
        status: "finished",
        status_timestamps: finished_at.map(|time| ("finished-at", time)).into_iter().collect(),
        prior_monthly_cost: decimal(it.prior),
        proposed_monthly_cost: decimal(it.proposed),
        delta_monthly_cost: decimal(it.delta()),
        resources_count: it.resources,
        matched_resources_count: it.matched_resources,
        unmatched_resources_count: it.resources - it.matched_resources,
        currency: it.currency,
    };
    Ok(Resource::new("cost-estimates", CostEstimateId::from(run.id.uuid()), attributes).into())
}

/// Show it as text
#[utoipa::path(get, path = "/cost-estimates/{cost_estimate_id}/output", responses((status = 200, content_type = "text/plain")))]
async fn read_cost_estimate_output(app: State<App>, Caller(actor): Caller, params: Params) -> Result<String> {
    Ok(format!("{}\n", find(&app, &actor, &params).await?.1.summary()))
}
