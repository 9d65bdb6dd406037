//! A run's comments.

use axum::extract::State;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_platform::Page;
use furrow_runs::runs::{Run, comments};
use furrow_server::App;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Caller, Params, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_comments, create_comment)).routes(routes!(read_comment))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Comment {
    body: String,
    author: Option<String>,
    created_at: DateTime<Utc>,
}

fn resource(comments::Comment { id, author, body, created_at, .. }: comments::Comment) -> Resource<Comment> {
    Resource::new("comments", id, Comment { body, author, created_at })
}

#[derive(Deserialize, ToSchema)]
struct CommentInput {
    body: Option<String>,
}

impl RequestAttributes for CommentInput {}

/// List a run's comments, oldest first
#[utoipa::path(get, path = "/runs/{run_id}/comments", responses((status = 200, body = Many<Comment>)))]
async fn list_comments(State(app): State<App>, Visible(run): Visible<Run>) -> Result<Many<Comment>> {
    Ok(Many::of(Page::ALL.cut(comments::list(&app, &run).await?), resource))
}

/// Comment on a run
#[utoipa::path(post, path = "/runs/{run_id}/comments", request_body = Input<CommentInput>, responses((status = 201, body = One<Comment>)))]
async fn create_comment(
    State(app): State<App>,
    Visible(run): Visible<Run>,
    input: Input<CommentInput>,
) -> Result<Response> {
    Ok(created(resource(comments::create(&app, &run, &input.data.attributes.body.unwrap_or_default()).await?)))
}

/// Show a comment
#[utoipa::path(get, path = "/comments/{comment_id}", responses((status = 200, body = One<Comment>)))]
async fn read_comment(State(app): State<App>, Caller(actor): Caller, params: Params) -> Result<One<Comment>> {
    Ok(resource(comments::find(&app, &actor, params.id("comment")?).await?).into())
}
