//! Listing an organization's workspaces.

use axum::extract::State;
use furrow_server::App;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Filter, Sort};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use super::queries::Sorting;
use super::workspaces::{WorkspaceAttributes, resource_for};
use crate::error::Result;
use crate::extract::{self, Cli, Include, Paging, Query, Visible, words};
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
    /// Plain tags or the keys of tag bindings, separated by commas.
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

/// These can be repeated with higher numbers, so they are read from all of the query's parameters.
#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "the fields only describe the parameters")]
pub struct TagFilter {
    /// The key of a tag binding. Count up for more.
    #[param(rename = "filter[tagged][0][key]")]
    key: Option<String>,
    #[param(rename = "filter[tagged][0][value]")]
    value: Option<String>,
}

impl TagFilter {
    pub fn read(all: &[(String, String)]) -> Filter {
        let mut filter = Filter::default();
        for (name, key) in all.iter().filter(|(name, _)| name.starts_with("filter[tagged]") && name.ends_with("[key]"))
        {
            let value =
                all.iter().find(|(other, value)| *other == name.replace("[key]", "[value]") && !value.is_empty());
            filter.with_tags.push(key.clone());
            filter.with_values.extend(value.map(|(_, value)| (key.clone(), value.clone())));
        }
        filter
    }
}

/// List an organization's workspaces, by `name` or by `current-run.created-at`
#[utoipa::path(get, path = "/organizations/{organization}/workspaces", params(Paging, Search, TagFilter, Sorting, Include),
    responses((status = 200, body = Many<WorkspaceAttributes>)))]
async fn list_workspaces(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
    Query(all): Query<Vec<(String, String)>>,
    Query(sorting): Query<Sorting>,
    cli: Cli,
) -> Result<Many<WorkspaceAttributes>> {
    let statuses = words(&search.statuses).map(str::parse).collect::<Result<_, furrow_model::UnknownWord>>();
    let (sort, is_reversed) = match sorting.by(&["name", "current-run.created-at", "latest-change-at"])? {
        None => (Sort::Name, false),
        Some(("name", is_reversed)) => (Sort::Name, is_reversed),
        Some((_, is_newest_first)) => (Sort::LatestRun, !is_newest_first),
    };
    let tagged = TagFilter::read(&all);
    let filter = Filter {
        sort,
        is_reversed,
        with_values: tagged.with_values,
        statuses: statuses.map_err(|why| furrow_platform::Error::invalid("", format!("The status {why}.")))?,
        conditions: workspaces::Condition::parse_list(&search.conditions.unwrap_or_default())?,
        search: search.name.unwrap_or_default(),
        pattern: search.pattern.filter(|pattern| !pattern.is_empty()),
        project: words(&search.project).next().map(|id| extract::id("project", id)).transpose()?,
        with_tags: words(&search.tags).map(str::to_owned).chain(tagged.with_tags).collect(),
        without_tags: words(&search.exclude_tags).map(str::to_owned).collect(),
    };
    Ok(Many::of(workspaces::list(&app, &organization, &filter, paging.page()).await?, |found| resource_for(cli, found)))
}
