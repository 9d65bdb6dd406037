//! Which workspaces read each other's outputs, and what a plan does to them.

use axum::extract::State;
use axum::http::StatusCode;
use furrow_automation::dependencies::effects::{self, ReaderEffect};
use furrow_automation::dependencies::links::{self, End, Link, name_of};
use furrow_model::dependencies::Names;
use furrow_runs::runs::{Run, downstream};
use furrow_server::App;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{HIDDEN_NAME, Workspace};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::run_actions::Remark;
use crate::error::Result;
use crate::extract::{JsonBody, Paging, Query, Visible};
use crate::jsonapi::{Many, Resource};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_observed_dependencies))
        .routes(routes!(list_observed_dependents))
        .routes(routes!(list_all_observed_dependencies))
        .routes(routes!(list_downstream_effects))
        .routes(routes!(override_removal))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ObservedDependency {
    /// The workspace whose outputs are read.
    workspace_name: String,
    reader_name: String,
    /// The outputs that the reader uses. `null` if its code does not show which, or if you may not see the reader.
    outputs: Option<Vec<String>>,
    /// Whether one of them has changed since the reader last applied. `null` if you may not see the reader.
    outdated: Option<bool>,
    /// Whether the workspace that is read depends on its reader too, directly or through others.
    in_circle: Option<bool>,
}

fn page_of(paging: &Paging, links: Vec<Link>) -> Many<ObservedDependency> {
    let numbered = Vec::from_iter(links.into_iter().filter(|link| !link.is_run_trigger).enumerate());
    Many::of(paging.page_or_all().cut(numbered), |(position, link)| {
        let attributes = ObservedDependency {
            workspace_name: name_of(&link.source).into(),
            reader_name: name_of(&link.reader).into(),
            outputs: link.outputs.map(Vec::from_iter),
            outdated: link.reader.as_ref().map(|_| link.is_outdated),
            in_circle: link.reader.as_ref().map(|_| link.circle.is_some()),
        };
        let id = |end: &Option<End>| end.as_ref().map(|end| end.id);
        Resource::new("observed-dependencies", (position + 1).to_string(), attributes)
            .related("workspace", "workspaces", id(&link.source))
            .related("reader", "workspaces", id(&link.reader))
    })
}

/// List the workspaces whose outputs this one's runs have read
#[utoipa::path(get, path = "/workspaces/{workspace_id}/observed-dependencies", params(Paging), responses((status = 200, body = Many<ObservedDependency>)))]
async fn list_observed_dependencies(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Result<Many<ObservedDependency>> {
    Ok(page_of(&paging, links::of_workspace(&app, &workspace).await?.sources))
}

/// List the workspaces whose runs have read this one's outputs
#[utoipa::path(get, path = "/workspaces/{workspace_id}/observed-dependents", params(Paging), responses((status = 200, body = Many<ObservedDependency>)))]
async fn list_observed_dependents(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Result<Many<ObservedDependency>> {
    Ok(page_of(&paging, links::of_workspace(&app, &workspace).await?.readers))
}

/// List which workspaces of the organization read whose outputs
#[utoipa::path(get, path = "/organizations/{organization}/observed-dependencies", params(Paging), responses((status = 200, body = Many<ObservedDependency>)))]
async fn list_all_observed_dependencies(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<ObservedDependency>> {
    Ok(page_of(&paging, links::of_organization(&app, &organization).await?))
}

/// Of a reader that you may not see, every attribute but the name is `null` or empty.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct DownstreamEffect {
    workspace_name: String,
    /// `pending`, `planned`, `unknown`, `failed` or `not-previewed`.
    status: Option<&'static str>,
    /// The effect in words.
    summary: Option<String>,
    /// Why there is no plan.
    reason: Option<String>,
    /// The changing outputs that it uses.
    outputs: Vec<String>,
    /// Those of them that are known only after the apply.
    unknown_outputs: Vec<String>,
    /// Those of them that the plan removes.
    removed_outputs: Vec<String>,
    /// The counts are `null` unless the status is `planned`.
    resource_additions: Option<u32>,
    resource_changes: Option<u32>,
    resource_destructions: Option<u32>,
    /// Each also counts as an addition and as a destruction.
    resource_replacements: Option<u32>,
}

fn describe(it: &ReaderEffect) -> DownstreamEffect {
    let (effect, list) = (&it.effect, |names: &Names| Vec::from_iter(names.iter().cloned()));
    DownstreamEffect {
        workspace_name: it.workspace.clone(),
        status: Some(effect.status.as_str()),
        summary: Some(format!("This {} in {}. {}", effect.phrase(), it.workspace, it.details()).trim_end().into()),
        reason: Some(effect.reason.clone()).filter(|reason| !reason.is_empty()),
        outputs: list(&effect.outputs),
        unknown_outputs: list(&effect.unknown_outputs),
        removed_outputs: list(&it.removed_outputs),
        resource_additions: effect.plan.map(|plan| plan.counts.add),
        resource_changes: effect.plan.map(|plan| plan.counts.change),
        resource_destructions: effect.plan.map(|plan| plan.counts.destroy),
        resource_replacements: effect.plan.map(|plan| plan.replacements),
    }
}

/// List what a plan does to the workspaces that read its outputs
#[utoipa::path(get, path = "/runs/{run_id}/downstream-effects", params(Paging), responses((status = 200, body = Many<DownstreamEffect>)))]
async fn list_downstream_effects(
    app: State<App>,
    Visible(run): Visible<Run>,
    Query(paging): Query<Paging>,
) -> Result<Many<DownstreamEffect>> {
    let effects = effects::of_run(&app, &run).await?;
    let all = effects.shown.iter().map(Some).chain(std::iter::repeat_n(None, effects.hidden));
    Ok(Many::of(paging.page_or_all().cut(Vec::from_iter(all.enumerate())), |(position, it)| {
        let hidden = || DownstreamEffect { workspace_name: HIDDEN_NAME.into(), ..DownstreamEffect::default() };
        Resource::new("downstream-effects", (position + 1).to_string(), it.map_or_else(hidden, describe))
            .related("workspace", "workspaces", it.map(|it| it.workspace_id))
            .related("preview", "runs", it.and_then(|it| it.preview))
    }))
}

/// Accept that a plan removes outputs which other workspaces read. The comment is the reason
#[utoipa::path(post, path = "/runs/{run_id}/actions/override-removal", request_body = Remark, responses((status = 202)))]
async fn override_removal(
    app: State<App>,
    Visible(run): Visible<Run>,
    JsonBody(remark): JsonBody<Remark>,
) -> Result<StatusCode> {
    downstream::override_removal(&app, &run, &remark.comment.unwrap_or_default()).await?;
    Ok(StatusCode::ACCEPTED)
}
