//! The runs of one commit or pull request, in groups.

use axum::extract::State;
use chrono::{DateTime, Utc};
use furrow_platform::{Error, Page};
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::sources::repositories::Repository;
use furrow_vcs::bulk_decisions;
use furrow_vcs::change_sets::{self, ChangeSet, unplanned};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{self, InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, parse_enum};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_change_sets)).routes(routes!(read_change_set)).routes(routes!(decide_on_runs))
}

impl InPath for ChangeSet {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(change_sets::find(app, actor, params.id("change set")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct ChangeSetAttributes {
    commit_sha: String,
    title: String,
    created_at: DateTime<Utc>,
    /// `null` in a list.
    groups: Option<Vec<RunGroup>>,
    /// The workspaces that the commit concerns, and in which it got no run. `null` in a list.
    unplanned: Option<Vec<UnplannedWorkspace>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct UnplannedWorkspace {
    workspace: String,
    /// `folder-gone`, `never-run`, `plans-off` or `refused`.
    reason: &'static str,
    /// For `folder-gone`, the addresses of its resources, if you may read its state.
    resources_left_behind: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RunGroup {
    key: String,
    /// In words, such as `unchanged` or `waiting for confirmation`.
    standing: &'static str,
    /// In words. `null` without a plan that has changes.
    plan: Option<String>,
    workspaces: Vec<String>,
    run_ids: Vec<String>,
}

fn resource(
    set: &ChangeSet,
    contents: Option<(Vec<RunGroup>, Vec<UnplannedWorkspace>)>,
) -> Resource<ChangeSetAttributes> {
    let (groups, unplanned) = contents.unzip();
    let attributes = ChangeSetAttributes {
        commit_sha: set.commit_id.clone(),
        title: set.title.clone(),
        created_at: set.created_at,
        groups,
        unplanned,
    };
    Resource::new("change-sets", set.id, attributes)
        .related("repository", "repositories", Some(set.repository_id))
        .related("pull-request", "pull-requests", set.pull_request_id)
}

/// List a repository's change sets, newest first
#[utoipa::path(get, path = "/repositories/{repository_id}/change-sets", params(Paging), responses((status = 200, body = Many<ChangeSetAttributes>)))]
async fn list_change_sets(
    app: State<App>,
    Visible(repository): Visible<Repository>,
    Query(paging): Query<Paging>,
) -> Result<Many<ChangeSetAttributes>> {
    Ok(Many::of(change_sets::list(&app, &repository, paging.page()).await?, |set| resource(&set, None)))
}

/// Show a change set, with the runs that you may see in groups of equivalent plans
#[utoipa::path(get, path = "/change-sets/{change_set_id}", responses((status = 200, body = One<ChangeSetAttributes>)))]
async fn read_change_set(app: State<App>, Visible(set): Visible<ChangeSet>) -> Result<One<ChangeSetAttributes>> {
    let groups = change_sets::groups(&app, &set).await?.into_iter().map(|group| RunGroup {
        key: group.key,
        standing: group.status_label,
        plan: group.plan_summary.map(|plan_summary| plan_summary.to_string()),
        workspaces: group.runs.iter().map(|run| run.workspace.clone()).collect(),
        run_ids: group.runs.iter().map(|run| run.id.into()).collect(),
    });
    let unplanned = unplanned::list(&app, &set).await?.into_iter().map(|it| UnplannedWorkspace {
        workspace: it.workspace,
        reason: it.reason.as_str(),
        resources_left_behind: it.addresses,
    });
    Ok(resource(&set, Some((groups.collect(), unplanned.collect()))).into())
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, rename_all = "kebab-case")]
struct GroupDecision {
    /// `apply`, `approve`, `discard` or `approve-for-merge`.
    decision: Option<String>,
    /// The key of a group, for all that are in it now.
    group: String,
    /// Or just these.
    run_ids: Vec<String>,
    comment: String,
}

impl RequestAttributes for GroupDecision {}

#[derive(Serialize, ToSchema)]
struct RunDecision {
    workspace: String,
    /// `null` if it was accepted.
    refusal: Option<String>,
}

/// Decide on many runs at once. Rights are checked in each workspace, and one refusal stops no other run
#[utoipa::path(post, path = "/change-sets/{change_set_id}/decisions", request_body = Input<GroupDecision>, responses((status = 200, body = Many<RunDecision>)))]
async fn decide_on_runs(
    app: State<App>,
    Visible(set): Visible<ChangeSet>,
    input: Input<GroupDecision>,
) -> Result<Many<RunDecision>> {
    let input = input.data.attributes;
    let verdict = parse_enum("decision", input.decision)?
        .ok_or_else(|| Error::invalid("decision", "Say what to do, such as apply."))?;
    let mut ids = input.run_ids.iter().map(|id| extract::id("run", id)).collect::<Result<Vec<_>>>()?;
    if ids.is_empty() {
        let group = change_sets::groups(&app, &set).await?.into_iter().find(|group| group.key == input.group);
        if group.is_none() && !input.group.is_empty() {
            let why = "No group has that key now: its runs may have moved on. Read the change set again.";
            return Err(Error::invalid("group", why).into());
        }
        ids.extend(group.iter().flat_map(|group| &group.runs).map(|run| run.id));
    }
    Ok(Many::of(
        Page::ALL.cut(bulk_decisions::decide(&app, &set, &ids, verdict, &input.comment).await?),
        |(run, result)| {
            Resource::new(
                "run-decisions",
                run.id,
                RunDecision { workspace: run.workspace, refusal: result.err().map(|error| error.to_string()) },
            )
        },
    ))
}
