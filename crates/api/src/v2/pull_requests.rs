//! The pull requests of tracked repositories.

use axum::extract::State;
use axum::http::StatusCode;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::sources::repositories::Repository;
use furrow_vcs::pulls::{self, PullRequest};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{InPath, JsonBody, Paging, Params, Query, Visible};
use crate::jsonapi::{Many, One, Resource};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_pull_requests))
        .routes(routes!(read_pull_request))
        .routes(routes!(approve_pull_request))
}

impl InPath for PullRequest {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(pulls::find(app, actor, params.id("pull request")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct PullRequestAttributes {
    number: i64,
    title: String,
    url: String,
    author: String,
    commit_sha: String,
    head_branch: String,
    base_branch: String,
    is_open: bool,
    is_fork: bool,
    needs_approval: bool,
}

fn resource(it: &PullRequest) -> Resource<PullRequestAttributes> {
    let PullRequest { number, title, url, author, head: commit_sha, head_branch, base_branch, is_open, .. } =
        it.clone();
    let (is_fork, needs_approval) = (it.is_fork(), it.needs_approval());
    let attributes = PullRequestAttributes {
        number,
        title,
        url,
        author,
        commit_sha,
        head_branch,
        base_branch,
        is_open,
        is_fork,
        needs_approval,
    };
    Resource::new("pull-requests", it.id, attributes).related("repository", "repositories", Some(it.repository_id))
}

/// List a repository's open pull requests, newest first
#[utoipa::path(get, path = "/repositories/{repository_id}/pull-requests", params(Paging), responses((status = 200, body = Many<PullRequestAttributes>)))]
async fn list_pull_requests(
    app: State<App>,
    Visible(repository): Visible<Repository>,
    Query(paging): Query<Paging>,
) -> Result<Many<PullRequestAttributes>> {
    Ok(Many::of(pulls::list(&app, &repository, paging.page()).await?, |it| resource(&it)))
}

/// Show a pull request, with the change set of its head
#[utoipa::path(get, path = "/pull-requests/{pull_request_id}", responses((status = 200, body = One<PullRequestAttributes>)))]
async fn read_pull_request(app: State<App>, Visible(pull): Visible<PullRequest>) -> Result<One<PullRequestAttributes>> {
    Ok(resource(&pull)
        .related("change-set", "change-sets", pulls::change_set(&app, &pull).await?.map(|set| set.id))
        .into())
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Approval {
    /// The whole id of the head that was read.
    #[serde(default)]
    commit_sha: String,
}

/// Let one commit of a fork be planned, in the workspaces in which you may start runs
#[utoipa::path(post, path = "/pull-requests/{pull_request_id}/actions/approve", request_body = Approval, responses((status = 202)))]
async fn approve_pull_request(
    app: State<App>,
    Visible(pull): Visible<PullRequest>,
    JsonBody(approval): JsonBody<Approval>,
) -> Result<StatusCode> {
    pulls::approve(&app, &pull, &approval.commit_sha).await?;
    Ok(StatusCode::ACCEPTED)
}
