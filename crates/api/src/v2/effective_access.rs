//! Who can do what in a workspace, and through which team.

use axum::extract::State;
use furrow_server::App;
use furrow_tenancy::effective_access::{self, PERMISSIONS};
use furrow_tenancy::workspaces::Workspace;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Paging, Query, Visible};
use crate::jsonapi::{Many, Resource};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_effective_access))
}

#[derive(Serialize, ToSchema)]
struct EffectiveAccess {
    team: String,
    /// Where the team's rights come from: the organization, the project or the workspace.
    sources: Vec<String>,
    /// Any of `read-runs`, `plan`, `apply`, `read-variables`, `write-variables`, `read-outputs`, `read-state`,
    /// `write-state`, `lock` and `admin`.
    permissions: Vec<&'static str>,
    /// Usernames.
    members: Vec<String>,
}

/// List the teams that can see a workspace, with all that each can do there. Without admin access, only your own teams
#[utoipa::path(get, path = "/workspaces/{workspace_id}/effective-access", params(Paging), responses((status = 200, body = Many<EffectiveAccess>)))]
async fn list_effective_access(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Result<Many<EffectiveAccess>> {
    Ok(Many::of(paging.page().cut(effective_access::list(&app, &workspace).await?), |it| {
        let permissions =
            PERMISSIONS.iter().filter(|(action, ..)| it.rights.has(*action)).map(|(_, name, _)| *name).collect();
        let attributes =
            EffectiveAccess { team: it.team.name.clone(), sources: it.sources, permissions, members: it.members };
        Resource::new("effective-access", it.team.id, attributes)
    }))
}
