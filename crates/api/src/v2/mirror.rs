//! The packages stored in the mirror of public providers.

use axum::extract::State;
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use furrow_registry::mirror::{self, Stored};
use furrow_server::App;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Caller, Paging, Params, Query};
use crate::jsonapi::{Many, Resource};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_mirrored_providers)).routes(routes!(forget_mirrored_provider))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct MirroredProvider {
    source: String,
    version: String,
    platform: String,
    shasum: String,
    size: i64,
    used_at: DateTime<Utc>,
}

/// List the zips that the mirror has stored
#[utoipa::path(get, path = "/admin/mirrored-providers", params(Paging), responses((status = 200, body = Many<MirroredProvider>)))]
async fn list_mirrored_providers(
    app: State<App>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
) -> Result<Many<MirroredProvider>> {
    Ok(Many::of(mirror::list(app.provider_mirror(), &actor, paging.page()).await?, |it| {
        let Stored { id, source, version, platform, checksum: shasum, size, used_at } = it;
        Resource::new("mirrored-providers", id, MirroredProvider { source, version, platform, shasum, size, used_at })
    }))
}

/// Have the mirror forget a zip's version, with all of its platforms
#[utoipa::path(delete, path = "/admin/mirrored-providers/{mirrored_provider_id}", responses((status = 204)))]
async fn forget_mirrored_provider(app: State<App>, Caller(actor): Caller, path: Params) -> Result<StatusCode> {
    mirror::forget(app.provider_mirror(), &actor, path.id("mirrored provider")?).await?;
    Ok(StatusCode::NO_CONTENT)
}
