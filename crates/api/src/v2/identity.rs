//! Workload identity: what a workspace's jobs are given, and the keys that sign it.

use axum::extract::State;
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use furrow_platform::Page;
use furrow_runs::identity::{self, Preview, keys};
use furrow_server::App;
use furrow_tenancy::workspaces::Workspace;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Caller, Visible};
use crate::jsonapi::{Many, Resource};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_workload_identities))
        .routes(routes!(list_signing_keys))
        .routes(routes!(rotate_signing_key))
        .routes(routes!(trim_signing_keys))
}

#[derive(Serialize, ToSchema)]
struct WorkloadIdentity {
    phase: &'static str,
    issuer: String,
    subject: String,
    logins: Vec<CloudLogin>,
    /// What is wrong with the variables, if anything.
    error: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct CloudLogin {
    cloud: &'static str,
    alias: String,
    audience: String,
    role: String,
}

/// Show as whom a workspace's plans and applies would sign in to which clouds
#[utoipa::path(get, path = "/workspaces/{workspace_id}/workload-identities", responses((status = 200, body = Many<WorkloadIdentity>)))]
async fn list_workload_identities(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
) -> Result<Many<WorkloadIdentity>> {
    let resource = |Preview { phase, subject, logins }| {
        let error = logins.as_ref().err().cloned();
        let logins = logins.into_iter().flatten();
        let logins = logins.map(|it| CloudLogin {
            cloud: it.cloud.title(),
            role: it.cloud.role().into(),
            alias: it.alias,
            audience: it.audience,
        });
        let attributes =
            WorkloadIdentity { phase: phase.as_str(), issuer: app.url(""), subject, logins: logins.collect(), error };
        Resource::new("workload-identities", format!("{}-{phase}", workspace.id), attributes)
    };
    Ok(Many::of(Page::ALL.cut(identity::preview(&app, &workspace).await?.into()), resource))
}

#[derive(Serialize, ToSchema)]
struct SigningKey {
    /// `next`, `current` or `retired`.
    status: &'static str,
    since: DateTime<Utc>,
}

/// List the keys that are published. Each id is the `kid` of its tokens
#[utoipa::path(get, path = "/admin/oidc-settings/keys", responses((status = 200, body = Many<SigningKey>)))]
async fn list_signing_keys(app: State<App>, Caller(actor): Caller) -> Result<Many<SigningKey>> {
    let resource = |key: keys::Key| {
        Resource::new("signing-keys", key.id, SigningKey { status: key.status.as_str(), since: key.since })
    };
    Ok(Many::of(Page::ALL.cut(keys::list(&app, &actor).await?), resource))
}

/// Sign with the next key from now on
#[utoipa::path(post, path = "/admin/oidc-settings/actions/rotate-key", responses((status = 204)))]
async fn rotate_signing_key(app: State<App>, Caller(actor): Caller) -> Result<StatusCode> {
    keys::rotate(&app, &actor).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stop publishing retired keys now
#[utoipa::path(post, path = "/admin/oidc-settings/actions/trim-key", responses((status = 204)))]
async fn trim_signing_keys(app: State<App>, Caller(actor): Caller) -> Result<StatusCode> {
    keys::trim(&app, &actor).await?;
    Ok(StatusCode::NO_CONTENT)
}
