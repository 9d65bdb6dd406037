//! A workspace's tags, in both of HCP Terraform's forms.

use axum::extract::State;
use axum::http::StatusCode;
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::workspaces::{self, Changes, TagEdit, Tags, Workspace};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{JsonBody, Paging, Query, Visible};
use crate::jsonapi::{Linkage, Many, Resource};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tags, add_tags, remove_tags))
        .routes(routes!(list_tag_bindings, add_tag_bindings))
        .routes(routes!(list_effective_tag_bindings))
}

const ID_PREFIX: &str = "tag-";

/// Reads the tags of a request. Clients name a tag by its id, its `name` or its `key`.
pub fn read(list: &Linkage) -> Tags {
    let tags = list.data.iter().map(|tag| {
        let text = |name| tag.attributes[name].as_str().filter(|text| !text.is_empty());
        let key = text("name").or(text("key")).or(tag.id.strip_prefix(ID_PREFIX));
        (key.unwrap_or_default().to_owned(), text("value").unwrap_or_default().to_owned())
    });
    tags.collect()
}

#[derive(Serialize, ToSchema)]
struct Tag {
    name: String,
    key: String,
    value: String,
}

fn listed(workspace: &Workspace, kind: &'static str, paging: &Paging) -> Many<Tag> {
    let resource = |(key, value): (String, String)| {
        Resource::new(kind, format!("{ID_PREFIX}{key}"), Tag { name: key.clone(), key, value })
    };
    Many::of(paging.page_or_all().cut(workspace.tags.clone().into_iter().collect()), resource)
}

async fn edit(app: &App, workspace: &Permitted<Workspace>, edit: TagEdit) -> Result<Permitted<Workspace>> {
    Ok(workspaces::update(app, workspace, Changes { tags: Some(edit), ..Changes::default() }).await?)
}

/// List a workspace's tags
#[utoipa::path(get, path = "/workspaces/{workspace_id}/relationships/tags", params(Paging), responses((status = 200, body = Many<Tag>)))]
async fn list_tags(Visible(workspace): Visible<Workspace>, Query(paging): Query<Paging>) -> Many<Tag> {
    listed(&workspace, "tags", &paging)
}

/// Add tags
#[utoipa::path(post, path = "/workspaces/{workspace_id}/relationships/tags", request_body = Linkage, responses((status = 204)))]
async fn add_tags(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    JsonBody(tags): JsonBody<Linkage>,
) -> Result<StatusCode> {
    edit(&app, &workspace, TagEdit::Add(read(&tags))).await.map(|_| StatusCode::NO_CONTENT)
}

/// Remove tags
#[utoipa::path(delete, path = "/workspaces/{workspace_id}/relationships/tags", request_body = Linkage, responses((status = 204)))]
async fn remove_tags(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    JsonBody(tags): JsonBody<Linkage>,
) -> Result<StatusCode> {
    edit(&app, &workspace, TagEdit::Remove(read(&tags).into_keys().collect())).await.map(|_| StatusCode::NO_CONTENT)
}

/// List a workspace's tags with their values
#[utoipa::path(get, path = "/workspaces/{workspace_id}/tag-bindings", params(Paging), responses((status = 200, body = Many<Tag>)))]
async fn list_tag_bindings(Visible(workspace): Visible<Workspace>, Query(paging): Query<Paging>) -> Many<Tag> {
    listed(&workspace, "tag-bindings", &paging)
}

/// The same, since projects have no tags to inherit
#[utoipa::path(get, path = "/workspaces/{workspace_id}/effective-tag-bindings", params(Paging), responses((status = 200, body = Many<Tag>)))]
async fn list_effective_tag_bindings(
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Many<Tag> {
    listed(&workspace, "effective-tag-bindings", &paging)
}

/// Add tags, or change their values
#[utoipa::path(patch, path = "/workspaces/{workspace_id}/tag-bindings", request_body = Linkage, responses((status = 200, body = Many<Tag>)))]
async fn add_tag_bindings(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
    JsonBody(tags): JsonBody<Linkage>,
) -> Result<Many<Tag>> {
    Ok(listed(&*edit(&app, &workspace, TagEdit::Add(read(&tags))).await?, "tag-bindings", &paging))
}
