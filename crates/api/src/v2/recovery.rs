use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_runs::state::recovery::{self, Candidate};
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::workspaces::Workspace;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::state::StateVersionAttributes;
use crate::error::Result;
use crate::extract::{self, InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Many, One, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(compare_recovery_candidate))
        .routes(routes!(list_recovery_candidates))
        .routes(routes!(read_recovery_candidate, delete_recovery_candidate))
        .routes(routes!(download_recovery_candidate))
        .routes(routes!(promote_recovery_candidate))
}

impl InPath for Candidate {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(recovery::find(app, actor, params.id("recovery candidate")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RecoveryCandidate {
    /// Why it did not become the current state.
    reason: String,
    serial: i64,
    lineage: String,
    size: i64,
    resource_count: Option<i64>,
    download_url: String,
    created_at: DateTime<Utc>,
    promoted_at: Option<DateTime<Utc>>,
}

fn resource(app: &App, candidate: &Candidate) -> Resource<RecoveryCandidate> {
    let attributes = RecoveryCandidate {
        reason: candidate.reason.clone(),
        serial: candidate.serial,
        lineage: candidate.lineage.clone(),
        size: candidate.size,
        resource_count: candidate.resources,
        download_url: app.url(&format!("/api/v2/recovery-candidates/{}/download", candidate.id)),
        created_at: candidate.created_at,
        promoted_at: candidate.promoted_at,
    };
    Resource::new("recovery-candidates", candidate.id, attributes)
        .related("workspace", "workspaces", Some(candidate.workspace_id))
        .related("run", "runs", candidate.run_id)
}

/// List the states that were written but could not become current, newest first
#[utoipa::path(get, path = "/workspaces/{workspace_id}/recovery-candidates", params(Paging),
    responses((status = 200, body = Many<RecoveryCandidate>)))]
async fn list_recovery_candidates(
    State(app): State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Result<Many<RecoveryCandidate>> {
    Ok(Many::of(paging.page().cut(recovery::list(&app, &workspace).await?), |candidate| resource(&app, &candidate)))
}

/// Show a recovery candidate
#[utoipa::path(get, path = "/recovery-candidates/{recovery_candidate_id}",
    responses((status = 200, body = One<RecoveryCandidate>)))]
async fn read_recovery_candidate(
    State(app): State<App>,
    Visible(candidate): Visible<Candidate>,
) -> One<RecoveryCandidate> {
    resource(&app, &candidate).into()
}

/// Download a recovery candidate
#[utoipa::path(get, path = "/recovery-candidates/{recovery_candidate_id}/download",
    responses((status = 200, content_type = "application/json")))]
async fn download_recovery_candidate(
    State(app): State<App>,
    Visible(candidate): Visible<Candidate>,
) -> Result<Response> {
    Ok(extract::send(recovery::download(&app, &candidate).await?, "application/json"))
}

/// Make a recovery candidate the current state
#[utoipa::path(post, path = "/recovery-candidates/{recovery_candidate_id}/actions/promote",
    responses((status = 201, body = One<StateVersionAttributes>)))]
async fn promote_recovery_candidate(
    State(app): State<App>,
    Visible(candidate): Visible<Candidate>,
) -> Result<Response> {
    let version = recovery::promote(&app, &candidate).await?;
    Ok(created(super::state::resource(&app, &version)))
}

/// Discard a recovery candidate for good
#[utoipa::path(delete, path = "/recovery-candidates/{recovery_candidate_id}", responses((status = 204)))]
async fn delete_recovery_candidate(
    State(app): State<App>,
    Visible(candidate): Visible<Candidate>,
) -> Result<StatusCode> {
    recovery::discard(&app, &candidate).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Addresses of resources.
#[derive(Serialize, ToSchema)]
struct CandidateDifference {
    added: Vec<String>,
    removed: Vec<String>,
    /// In both, with different ids.
    replaced: Vec<String>,
}

/// Show what promoting a recovery candidate would change
#[utoipa::path(get, path = "/recovery-candidates/{recovery_candidate_id}/difference",
    responses((status = 200, body = One<CandidateDifference>)))]
async fn compare_recovery_candidate(
    State(app): State<App>,
    Visible(candidate): Visible<Candidate>,
) -> Result<One<CandidateDifference>> {
    let encrypted = || furrow_platform::Error::Conflict("A state that the engine encrypted cannot be compared.".into());
    let recovery::Difference { added, removed, replaced } =
        recovery::compare(&app, &candidate).await?.ok_or_else(encrypted)?;
    Ok(Resource::new("state-differences", candidate.id, CandidateDifference { added, removed, replaced }).into())
}
