//! Findings, which report resources that do not converge.

use axum::extract::State;
use chrono::{DateTime, Utc};
use furrow_automation::findings::{self, Answer, Finding, Status};
use furrow_runs::runs::Run;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::Workspace;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Many, One, Resource, parse_enum};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_findings))
        .routes(routes!(list_findings_of_organization))
        .routes(routes!(list_findings_of_run))
        .routes(routes!(read_finding))
        .routes(routes!(acknowledge_finding))
        .routes(routes!(mute_finding))
        .routes(routes!(unmute_finding))
}

impl InPath for Finding {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(findings::find(app, actor, params.id("finding")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct FindingAttributes {
    /// `id-changed`, `never-converges` or `contended`.
    kind: &'static str,
    address: String,
    /// What was seen, its likely cause, and what to do.
    detail: String,
    /// The paths of those that keep changing.
    attribute_paths: Vec<String>,
    /// `open`, `muted` or `cleared`.
    status: &'static str,
    pauses_auto_apply: bool,
    workspace_name: String,
    occurrences: i32,
    acknowledged_by: Option<String>,
    muted_by: Option<String>,
    created_at: DateTime<Utc>,
    last_seen_at: DateTime<Utc>,
    stopped_at: Option<DateTime<Utc>>,
}

fn resource(finding: Permitted<Finding>) -> Resource<FindingAttributes> {
    let it = Finding::clone(&finding);
    let attributes = FindingAttributes {
        kind: it.kind.as_str(),
        address: it.address,
        detail: it.detail,
        attribute_paths: it.attributes,
        status: it.status.as_str(),
        pauses_auto_apply: it.is_pausing,
        workspace_name: it.workspace,
        occurrences: it.occurrences,
        acknowledged_by: it.acknowledged_by,
        muted_by: it.muted_by,
        created_at: it.created_at,
        last_seen_at: it.seen_at,
        stopped_at: it.stopped_at,
    };
    Resource::new("findings", it.id, attributes).related("workspace", "workspaces", Some(it.workspace_id)).related(
        "run",
        "runs",
        it.last_run,
    )
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// `open` (the default), `muted` or `cleared`.
    #[serde(rename = "filter[status]")]
    status: Option<String>,
}

impl Filter {
    fn status(self) -> Result<Status> {
        Ok(parse_enum("status", self.status)?.unwrap_or(Status::Open))
    }
}

type List = Many<FindingAttributes>;

/// List a workspace's findings, those that pause it first
#[utoipa::path(get, path = "/workspaces/{workspace_id}/findings", params(Paging, Filter), responses((status = 200, body = Many<FindingAttributes>)))]
async fn list_findings(
    app: State<App>,
    Visible(it): Visible<Workspace>,
    Query(paging): Query<Paging>,
    Query(filter): Query<Filter>,
) -> Result<List> {
    Ok(Many::of(findings::of_workspace(&app, &it, filter.status()?, paging.page()).await?, resource))
}

/// List the findings of all workspaces that you may see
#[utoipa::path(get, path = "/organizations/{organization}/findings", params(Paging, Filter), responses((status = 200, body = Many<FindingAttributes>)))]
async fn list_findings_of_organization(
    app: State<App>,
    Visible(it): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(filter): Query<Filter>,
) -> Result<List> {
    Ok(Many::of(findings::of_organization(&app, &it, filter.status()?, paging.page()).await?, resource))
}

/// List the findings that a run has shown. For an open run or a pull request's, also its workspace's open ones
#[utoipa::path(get, path = "/runs/{run_id}/findings", params(Paging), responses((status = 200, body = Many<FindingAttributes>)))]
async fn list_findings_of_run(
    app: State<App>,
    Visible(run): Visible<Run>,
    Query(paging): Query<Paging>,
) -> Result<List> {
    Ok(Many::of(findings::of_run(&app, &run, Some(paging.page())).await?, resource))
}

/// Show a finding
#[utoipa::path(get, path = "/findings/{finding_id}", responses((status = 200, body = One<FindingAttributes>)))]
async fn read_finding(Visible(it): Visible<Finding>) -> One<FindingAttributes> {
    resource(it).into()
}

async fn answer(app: &App, it: &Permitted<Finding>, answer: Answer) -> Result<One<FindingAttributes>> {
    findings::answer(app, it, answer).await?;
    Ok(resource(findings::find(app, it.actor(), it.id).await?).into())
}

/// Let the workspace apply by itself again, until it happens anew
#[utoipa::path(post, path = "/findings/{finding_id}/actions/acknowledge", responses((status = 200, body = One<FindingAttributes>)))]
async fn acknowledge_finding(app: State<App>, Visible(it): Visible<Finding>) -> Result<One<FindingAttributes>> {
    answer(&app, &it, Answer::Acknowledge).await
}

/// Mute all findings of this one's address, and those to come
#[utoipa::path(post, path = "/findings/{finding_id}/actions/mute", responses((status = 200, body = One<FindingAttributes>)))]
async fn mute_finding(app: State<App>, Visible(it): Visible<Finding>) -> Result<One<FindingAttributes>> {
    answer(&app, &it, Answer::Mute).await
}

/// Unmute this finding's address
#[utoipa::path(post, path = "/findings/{finding_id}/actions/unmute", responses((status = 200, body = One<FindingAttributes>)))]
async fn unmute_finding(app: State<App>, Visible(it): Visible<Finding>) -> Result<One<FindingAttributes>> {
    answer(&app, &it, Answer::Unmute).await
}
