//! Listing an organization's workspaces.

use axum::extract::State;
use furrow_server::App;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Filter};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use super::workspaces::{WorkspaceAttributes, resource_for};
use crate::error::Result;
use crate::extract::{self, Cli, Paging, Query, Visible, words};
use crate::jsonapi::Many;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_workspaces))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Search {
    /// A part of the name, in any letter case.
    #[serde(rename = "search[name]")]
    name: Option<String>,
    /// The whole name, in which `*` stands for anything.
    #[serde(rename = "search[wildcard-name]")]
    pattern: Option<String>,
    /// Keys, separated by commas. For values, add `filter[tagged][0][key]` and `filter[tagged][0][value]`.
    #[serde(rename = "search[tags]")]
    tags: Option<String>,
    #[serde(rename = "search[exclude-tags]")]
    exclude_tags: Option<String>,
    #[serde(rename = "filter[project][id]")]
    project: Option<String>,
    /// Statuses, separated by commas.
    #[serde(rename = "filter[current-run][status]")]
    statuses: Option<String>,
    /// Any of `attention`, `waiting`, `saved`, `errored`, `held`, `drifted`, `findings`, `running`, `locked`,
    /// `succeeded`, `stopped` and `no-run`, separated by commas.
    #[serde(rename = "filter[status]")]
    conditions: Option<String>,
}

/// List an organization's workspaces, by name
#[utoipa::path(get, path = "/organizations/{organization}/workspaces", params(Paging, Search),
    responses((status = 200, body = Many<WorkspaceAttributes>)))]
async fn list_workspaces(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
    Query(all): Query<Vec<(String, String)>>,
    cli: Cli,
) -> Result<Many<WorkspaceAttributes>> {
    let statuses = words(&search.statuses).map(str::parse).collect::<Result<_, furrow_model::UnknownWord>>();
    let mut filter = Filter {
        statuses: statuses.map_err(|why| furrow_platform::Error::invalid("", format!("The status {why}.")))?,
        conditions: workspaces::Condition::parse_list(&search.conditions.unwrap_or_default())?,
        search: search.name.unwrap_or_default(),
        pattern: search.pattern.filter(|pattern| !pattern.is_empty()),
        project: words(&search.project).next().map(|id| extract::id("project", id)).transpose()?,
        with_tags: words(&search.tags).map(str::to_owned).collect(),
        without_tags: words(&search.exclude_tags).map(str::to_owned).collect(),
        ..Filter::default()
    };
    for (name, key) in all.iter().filter(|(name, _)| name.starts_with("filter[tagged]") && name.ends_with("[key]")) {
        let value = all.iter().find(|(other, value)| *other == name.replace("[key]", "[value]") && !value.is_empty());
        filter.with_tags.push(key.clone());
        filter.with_values.extend(value.map(|(_, value)| (key.clone(), value.clone())));
    }
    Ok(Many::of(workspaces::list(&app, &organization, &filter, paging.page()).await?, |found| resource_for(cli, found)))
}
