//! The repository paths that workspaces' runs have read.

use axum::extract::State;
use furrow_model::code::observed::Kind;
use furrow_server::App;
use furrow_tenancy::sources::repositories::Repository;
use furrow_tenancy::workspaces::{Workspace, observed_paths};
use furrow_vcs::observations;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Paging, Query, Visible};
use crate::jsonapi::{Many, Resource};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_observed_paths)).routes(routes!(list_affected_workspaces))
}

#[derive(Serialize, ToSchema)]
struct ObservedPath {
    /// From the repository's root, which is empty.
    path: String,
    /// `file`, of which any change counts, or `directory`, of which an entry that comes or goes does.
    kind: &'static str,
    /// For a directory, whether a file that comes or goes at any depth counts.
    recursive: bool,
    /// `plan`, `apply`, `script` or `code`.
    source: &'static str,
}

/// List the paths of its repository that a workspace's runs read
#[utoipa::path(get, path = "/workspaces/{workspace_id}/observed-paths", params(Paging), responses((status = 200, body = Many<ObservedPath>)))]
async fn list_observed_paths(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Result<Many<ObservedPath>> {
    let all = Vec::from_iter(observed_paths::of(&app, &workspace).await?);
    Ok(Many::of(paging.page_or_all().cut(all), |(path, (kind, source))| {
        let (recursive, kind) = if kind == Kind::Tree { (true, Kind::Directory) } else { (false, kind) };
        Resource::new(
            "observed-paths",
            format!("/{path}"),
            ObservedPath { path, kind: kind.as_str(), recursive, source: source.as_str() },
        )
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PathQuery {
    /// A file or a folder, from the repository's root.
    #[serde(default)]
    path: String,
}

#[derive(Serialize, ToSchema)]
struct AffectedWorkspace {
    name: String,
    reason: String,
}

/// List the workspaces that a change to a path would concern, its coming or going included
#[utoipa::path(get, path = "/repositories/{repository_id}/affected-workspaces", params(Paging, PathQuery),
    responses((status = 200, body = Many<AffectedWorkspace>)))]
async fn list_affected_workspaces(
    app: State<App>,
    Visible(repository): Visible<Repository>,
    Query(paging): Query<Paging>,
    Query(query): Query<PathQuery>,
) -> Result<Many<AffectedWorkspace>> {
    let all = observations::affected(&app, &repository, &query.path).await?;
    Ok(Many::of(paging.page_or_all().cut(all), |(workspace, reason)| {
        Resource::new("affected-workspaces", workspace.id, AffectedWorkspace { name: workspace.name.clone(), reason })
    }))
}
