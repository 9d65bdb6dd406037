//! Lists the runs of a workspace or an organization, and those that are queued.

use axum::extract::State;
use axum::http::StatusCode;
use furrow_model::run::lifecycle::RunStatus;
use furrow_runs::runs::{self, Filter};
use furrow_server::{App, activity};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::Workspace;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::run_schema::{RunAttributes, resource};
use crate::error::{ApiError, Result};
use crate::extract::{Include, Paging, Query, Visible, words};
use crate::jsonapi::{Many, One, Resource};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_runs))
        .routes(routes!(list_recent_runs))
        .routes(routes!(list_queue))
        .routes(routes!(read_capacity))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RunSearch {
    /// Statuses, separated by commas.
    #[serde(rename = "filter[status]")]
    statuses: Option<String>,
    /// `final`, `non_final` or `discardable`.
    #[serde(rename = "filter[status_group]")]
    status_group: Option<String>,
    /// Any of `plan_and_apply`, `plan_only`, `save_plan`, `refresh_only`, `destroy`, `empty_apply`, `test` and
    /// `state_operation`, separated by commas.
    #[serde(rename = "filter[operation]")]
    operations: Option<String>,
    /// Values of the attribute `source`, separated by commas.
    #[serde(rename = "filter[source]")]
    sources: Option<String>,
    #[serde(rename = "filter[agent_pool_names]")]
    pools: Option<String>,
    /// A part of the creator's username.
    #[serde(rename = "search[user]")]
    user: Option<String>,
    /// The start of the commit's id.
    #[serde(rename = "search[commit]")]
    commit: Option<String>,
    /// A run's id, or words from its message, its commit's id or its creator's username.
    #[serde(rename = "search[basic]")]
    words: Option<String>,
}

impl RunSearch {
    fn into_filter(self) -> Result<Filter> {
        let refusal = |why: String| ApiError::new(StatusCode::BAD_REQUEST, why);
        let lowered = |list| Vec::from_iter(words(list).map(str::to_lowercase));
        let mut statuses = lowered(&self.statuses);
        if let Some(group) = words(&self.status_group).next() {
            let is_in: fn(&&RunStatus) -> bool = match group {
                "final" => |it| it.is_final(),
                "non_final" => |it| !it.is_final(),
                "discardable" => |it| it.is_discardable(),
                _ => return Err(refusal("The filter[status_group] is final, non_final or discardable.".into())),
            };
            let is_named = |status: &String| statuses.is_empty() || statuses.contains(status);
            // The empty word keeps a list without any status from matching every run.
            statuses = RunStatus::ALL
                .iter()
                .filter(is_in)
                .map(ToString::to_string)
                .filter(is_named)
                .chain([String::new()])
                .collect();
        }
        let operation = |word: String| word.parse().map_err(|why| refusal(format!("The filter[operation] {why}.")));
        Ok(Filter {
            statuses,
            operations: lowered(&self.operations).into_iter().map(operation).collect::<Result<_>>()?,
            sources: lowered(&self.sources),
            workspaces: Vec::new(),
            pools: lowered(&self.pools),
            user: self.user.unwrap_or_default(),
            commit: self.commit.unwrap_or_default(),
            words: self.words.unwrap_or_default(),
        })
    }
}

/// List a workspace's runs, newest first
#[utoipa::path(get, path = "/workspaces/{workspace_id}/runs", params(Paging, RunSearch, Include), responses((status = 200, body = Many<RunAttributes>)))]
async fn list_runs(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
    Query(search): Query<RunSearch>,
) -> Result<Many<RunAttributes>> {
    Ok(Many::of(runs::list(&app, &workspace, &search.into_filter()?, paging.page()).await?, |run| resource(&run)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WorkspaceNames {
    #[serde(rename = "filter[workspace_names]")]
    names: Option<String>,
}

/// List the organization's runs, newest first. With no filter but the operation, the total counts only as far as the next page
#[utoipa::path(get, path = "/organizations/{organization}/runs", params(Paging, RunSearch, WorkspaceNames, Include),
    responses((status = 200, body = Many<RunAttributes>)))]
async fn list_recent_runs(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(search): Query<RunSearch>,
    Query(workspaces): Query<WorkspaceNames>,
) -> Result<Many<RunAttributes>> {
    let filter =
        Filter { workspaces: words(&workspaces.names).map(str::to_lowercase).collect(), ..search.into_filter()? };
    // Without other filters, only the most recently active workspaces need to be read.
    let runs = match filter == (Filter { operations: filter.operations.clone(), ..Filter::default() }) {
        true => {
            activity::recent(&app, organization.actor(), Some(&organization), &filter.operations, paging.page()).await?
        }
        false => runs::search(&app, &organization, &filter, paging.page()).await?,
    };
    Ok(Many::of(runs, |run| resource(&run)))
}

/// List the organization's runs that wait for an executor or have one, oldest first
#[utoipa::path(get, path = "/organizations/{organization}/runs/queue", params(Paging), responses((status = 200, body = Many<RunAttributes>)))]
async fn list_queue(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<RunAttributes>> {
    Ok(Many::of(paging.page().cut(runs::active(&app, &organization).await?), |run| resource(&run)))
}

#[derive(Serialize, ToSchema)]
struct Capacity {
    pending: usize,
    running: usize,
}

/// Count the runs of the queue
#[utoipa::path(get, path = "/organizations/{organization}/capacity", responses((status = 200, body = One<Capacity>)))]
async fn read_capacity(app: State<App>, Visible(organization): Visible<Organization>) -> Result<One<Capacity>> {
    let active = runs::active(&app, &organization).await?;
    let running = active.iter().filter(|run| matches!(run.status, RunStatus::Planning | RunStatus::Applying)).count();
    Ok(Resource::new(
        "organization-capacity",
        &organization.name,
        Capacity { pending: active.len() - running, running },
    )
    .into())
}
