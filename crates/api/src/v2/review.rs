//! The planned changes and the engine's diagnostics, as a run's page shows them.

use axum::extract::State;
use furrow_model::plan::review::{Change, Filter};
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::{Error, Paged};
use furrow_runs::progress::EventReader;
use furrow_runs::runs::{self, Run};
use furrow_server::App;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, steps};
use crate::error::Result;
use crate::extract::{Caller, Paging, Params, Query, Visible};
use crate::jsonapi::{Many, Resource};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_planned_changes)).routes(routes!(list_diagnostics))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ChangeFilter {
    /// A part of an address, of an attribute's path or of a value.
    q: Option<String>,
    /// An action, `output` or `drift`.
    #[serde(rename = "filter[kind]")]
    kind: Option<String>,
}

/// Has `section`, `action`, `address`, `module`, `moved-from`, `is-imported`, `deposed`, `notes`, `forced-by` and `rows`.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
struct PlannedChange(Change);

/// List a plan's changes without sensitive values, those that destroy first
#[utoipa::path(get, path = "/plans/{plan_id}/changes", params(Paging, ChangeFilter),
    responses((status = 200, body = Many<PlannedChange>)))]
async fn list_planned_changes(
    app: State<App>,
    Caller(actor): Caller,
    params: Params,
    Query(paging): Query<Paging>,
    Query(filter): Query<ChangeFilter>,
) -> Result<Many<PlannedChange>> {
    let ((run, _), page) = (steps::find(&app, &actor, &params, StepKind::Plan).await?, paging.page());
    let filter =
        Filter { search: filter.q.unwrap_or_default(), kind: filter.kind.unwrap_or_default(), ..Filter::default() };
    let found = runs::review(&app, &run, &filter, page).await?;
    let found = found.ok_or_else(|| Error::Conflict(format!("The run is {}, and has no plan.", run.status)))?;
    let resource = |change: Change| {
        let deposed = change.deposed.as_ref().map(|key| format!(":{key}")).unwrap_or_default();
        Resource::new(
            "planned-changes",
            format!("{}:{}{deposed}", change.section, change.address),
            PlannedChange(change),
        )
    };
    Ok(Many::of(Paged { items: found.changes, page, total: found.total as i64 }, resource))
}

#[derive(Serialize, ToSchema)]
struct Diagnostic {
    /// `plan` or `apply`.
    phase: &'static str,
    severity: String,
    summary: String,
    detail: String,
    address: Option<String>,
    /// From the working directory.
    file: Option<String>,
    line: Option<usize>,
    snippet: Option<String>,
}

/// List the first 50 errors and 50 warnings of the engine's plan and of its apply
#[utoipa::path(get, path = "/runs/{run_id}/diagnostics", params(Paging), responses((status = 200, body = Many<Diagnostic>)))]
async fn list_diagnostics(
    app: State<App>,
    Visible(run): Visible<Run>,
    Query(paging): Query<Paging>,
) -> Result<Many<Diagnostic>> {
    let mut all = Vec::new();
    for step in &run.steps {
        for it in EventReader::start(&app, &run, step.kind).await?.tracker.diagnostics {
            let (file, line) = it.range.map(|range| (range.filename, range.start.line)).unzip();
            let (severity, summary, detail, address) = (it.severity, it.summary, it.detail, it.address);
            let (phase, snippet) = (step.kind.as_str(), it.snippet.map(|snippet| snippet.code));
            all.push((all.len() + 1, Diagnostic { phase, severity, summary, detail, address, file, line, snippet }));
        }
    }
    Ok(Many::of(paging.page_or_all().cut(all), |(number, diagnostic)| Resource::new("diagnostics", number, diagnostic)))
}
