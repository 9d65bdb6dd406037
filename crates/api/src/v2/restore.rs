//! The pause of automatic applies that follows a restore.

use axum::extract::State;
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use furrow_server::App;
use furrow_server::backup::resuming;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::Caller;
use crate::jsonapi::{One, Resource};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(read_restore)).routes(routes!(resume_after_restore))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Restore {
    /// `null` if the installation has never been restored.
    restored_at: Option<DateTime<Utc>>,
    /// No run applies by itself until an administrator resumes.
    auto_apply_paused: bool,
}

/// Show when the installation was last restored, and whether automatic applies are still paused
#[utoipa::path(get, path = "/admin/restore", responses((status = 200, body = One<Restore>)))]
async fn read_restore(app: State<App>, Caller(actor): Caller) -> Result<One<Restore>> {
    let status = resuming::status(&app, &actor).await?;
    let attributes = Restore { restored_at: status.restored_at, auto_apply_paused: status.awaits_resume };
    Ok(Resource::new("restores", "latest", attributes).into())
}

/// Let new runs apply by themselves again after a restore
#[utoipa::path(post, path = "/admin/restore/actions/resume", responses((status = 204)))]
async fn resume_after_restore(app: State<App>, Caller(actor): Caller) -> Result<StatusCode> {
    resuming::resume(&app, &actor).await?;
    Ok(StatusCode::NO_CONTENT)
}
