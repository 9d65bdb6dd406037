//! The projects that may use a connection.

use axum::extract::State;
use axum::http::StatusCode;
use furrow_model::ids::ProjectId;
use furrow_platform::edit::Edit;
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::sources::connections::{self, Connection, ScopeChanges};
use utoipa_axum::routes;

use crate::error::Result;
use crate::extract::{JsonBody, Visible};
use crate::jsonapi::Linkage;
use crate::v2::Routes;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(allow_projects, disallow_projects))
}

async fn edit(app: &App, connection: &Permitted<Connection>, edit: Edit<ProjectId>) -> Result<StatusCode> {
    connections::set_scope(app, connection, ScopeChanges { projects: Some(edit), ..ScopeChanges::default() }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Let more projects use a connection
#[utoipa::path(post, path = "/oauth-clients/{oauth_client_id}/relationships/projects", request_body = Linkage, responses((status = 204)))]
async fn allow_projects(
    app: State<App>,
    Visible(connection): Visible<Connection>,
    JsonBody(list): JsonBody<Linkage>,
) -> Result<StatusCode> {
    edit(&app, &connection, Edit::Add(list.ids()?)).await
}

/// Take projects off a connection
#[utoipa::path(delete, path = "/oauth-clients/{oauth_client_id}/relationships/projects", request_body = Linkage, responses((status = 204)))]
async fn disallow_projects(
    app: State<App>,
    Visible(connection): Visible<Connection>,
    JsonBody(list): JsonBody<Linkage>,
) -> Result<StatusCode> {
    edit(&app, &connection, Edit::Remove(list.ids()?)).await
}
