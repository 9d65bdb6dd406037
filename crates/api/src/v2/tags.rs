//! Tags in both of HCP Terraform's forms: plain tags, and tag bindings, which workspaces inherit from their project.

use axum::extract::State;
use axum::http::StatusCode;
use furrow_model::ids::WorkspaceId;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::projects::{self, Project};
use furrow_tenancy::workspaces::{self, Changes, TagEdit, Tags, Workspace, tag_names};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{self, Caller, JsonBody, Paging, Params, Query, Visible};
use crate::jsonapi::{Linkage, Many, Resource};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tags, add_tags, remove_tags))
        .routes(routes!(list_tag_bindings, add_tag_bindings))
        .routes(routes!(list_effective_tag_bindings))
        .routes(routes!(list_project_tag_bindings, add_project_tag_bindings))
        .routes(routes!(list_effective_project_tag_bindings))
        .routes(routes!(list_organization_tags, delete_organization_tags))
        .routes(routes!(tag_workspaces))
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

fn resource(kind: &'static str, (key, value): (String, String)) -> Resource<Tag> {
    Resource::new(kind, format!("{ID_PREFIX}{key}"), Tag { name: key.clone(), key, value })
}

fn listed(tags: &Tags, kind: &'static str, paging: &Paging) -> Many<Tag> {
    Many::of(paging.page_or_all().cut(tags.clone().into_iter().collect()), |tag| resource(kind, tag))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct NameSearch {
    /// A part of the name.
    #[serde(default)]
    name: String,
}

/// List a workspace's plain tags
#[utoipa::path(get, path = "/workspaces/{workspace_id}/relationships/tags", params(Paging, NameSearch), responses((status = 200, body = Many<Tag>)))]
async fn list_tags(
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
    Query(search): Query<NameSearch>,
) -> Many<Tag> {
    let matching = workspace
        .tags
        .iter()
        .filter(|(key, _)| workspace.tag_lists.names.contains_key(*key) && key.contains(&search.name));
    listed(&matching.map(|(key, value)| (key.clone(), value.clone())).collect(), "tags", &paging)
}

async fn edit_names(app: &App, workspace: &Permitted<Workspace>, edit: TagEdit) -> Result<StatusCode> {
    workspaces::update(app, workspace, Changes { tag_names: Some(edit), ..Changes::default() }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Add plain tags
#[utoipa::path(post, path = "/workspaces/{workspace_id}/relationships/tags", request_body = Linkage, responses((status = 204)))]
async fn add_tags(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    JsonBody(tags): JsonBody<Linkage>,
) -> Result<StatusCode> {
    edit_names(&app, &workspace, TagEdit::Add(read(&tags))).await
}

/// Remove plain tags
#[utoipa::path(delete, path = "/workspaces/{workspace_id}/relationships/tags", request_body = Linkage, responses((status = 204)))]
async fn remove_tags(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    JsonBody(tags): JsonBody<Linkage>,
) -> Result<StatusCode> {
    edit_names(&app, &workspace, TagEdit::Remove(read(&tags).into_keys().collect())).await
}

/// List a workspace's own tag bindings
#[utoipa::path(get, path = "/workspaces/{workspace_id}/tag-bindings", params(Paging), responses((status = 200, body = Many<Tag>)))]
async fn list_tag_bindings(Visible(workspace): Visible<Workspace>, Query(paging): Query<Paging>) -> Many<Tag> {
    listed(&workspace.tag_lists.bindings, "tag-bindings", &paging)
}

/// List them together with those of its project, which have the link `inherited-from`
#[utoipa::path(get, path = "/workspaces/{workspace_id}/effective-tag-bindings", params(Paging), responses((status = 200, body = Many<Tag>)))]
async fn list_effective_tag_bindings(
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
) -> Many<Tag> {
    let own = &workspace.tag_lists.bindings;
    let all = Tags::from_iter(workspace.project_tags.clone().into_iter().chain(own.clone()));
    Many::of(paging.page_or_all().cut(all.into_iter().collect()), |tag| {
        let project = (!own.contains_key(&tag.0)).then(|| format!("/api/v2/projects/{}", workspace.project_id));
        resource("effective-tag-bindings", tag).link("inherited-from", project)
    })
}

/// Add tag bindings to a workspace, or change their values
#[utoipa::path(patch, path = "/workspaces/{workspace_id}/tag-bindings", request_body = Linkage, responses((status = 200, body = Many<Tag>)))]
async fn add_tag_bindings(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    Query(paging): Query<Paging>,
    JsonBody(tags): JsonBody<Linkage>,
) -> Result<Many<Tag>> {
    let changes = Changes { tag_bindings: Some(TagEdit::Add(read(&tags))), ..Changes::default() };
    Ok(listed(&workspaces::update(&app, &workspace, changes).await?.tag_lists.bindings, "tag-bindings", &paging))
}

/// List a project's tag bindings
#[utoipa::path(get, path = "/projects/{project_id}/tag-bindings", params(Paging), responses((status = 200, body = Many<Tag>)))]
async fn list_project_tag_bindings(Visible(project): Visible<Project>, Query(paging): Query<Paging>) -> Many<Tag> {
    listed(&project.tags, "tag-bindings", &paging)
}

/// The same, since a project inherits none
#[utoipa::path(get, path = "/projects/{project_id}/effective-tag-bindings", params(Paging), responses((status = 200, body = Many<Tag>)))]
async fn list_effective_project_tag_bindings(
    Visible(project): Visible<Project>,
    Query(paging): Query<Paging>,
) -> Many<Tag> {
    listed(&project.tags, "effective-tag-bindings", &paging)
}

/// Add tag bindings to a project, or change their values
#[utoipa::path(patch, path = "/projects/{project_id}/tag-bindings", request_body = Linkage, responses((status = 200, body = Many<Tag>)))]
async fn add_project_tag_bindings(
    app: State<App>,
    Visible(project): Visible<Project>,
    Query(paging): Query<Paging>,
    JsonBody(tags): JsonBody<Linkage>,
) -> Result<Many<Tag>> {
    let changes = projects::Changes { tags: Some(TagEdit::Add(read(&tags))), ..Default::default() };
    Ok(listed(&projects::update(&app, &project, changes).await?.tags, "tag-bindings", &paging))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct OrganizationTag {
    name: String,
    /// How many workspaces have it.
    instance_count: usize,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TagSearch {
    /// A part of the name.
    q: Option<String>,
    /// Leaves out the tags of this workspace.
    #[serde(rename = "filter[exclude][taggable][id]")]
    without: Option<String>,
}

/// List the plain tags of the workspaces that you may see
#[utoipa::path(get, path = "/organizations/{organization}/tags", params(Paging, TagSearch), responses((status = 200, body = Many<OrganizationTag>)))]
async fn list_organization_tags(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(search): Query<TagSearch>,
) -> Result<Many<OrganizationTag>> {
    let (part, without) =
        (search.q.unwrap_or_default().to_lowercase(), extract::optional_id("workspace", search.without)?);
    let mut all = tag_names::list(&app, &organization).await?;
    all.retain(|tag| tag.name.to_lowercase().contains(&part) && without.is_none_or(|id| !tag.workspaces.contains(&id)));
    Ok(Many::of(paging.page().cut(all), |tag| {
        let id = format!("{ID_PREFIX}{}", tag.name);
        Resource::new("tags", id, OrganizationTag { name: tag.name, instance_count: tag.workspaces.len() }).related(
            "organization",
            "organizations",
            Some(&organization.name),
        )
    }))
}

/// Take plain tags off all of the organization's workspaces
#[utoipa::path(delete, path = "/organizations/{organization}/tags", request_body = Linkage, responses((status = 204)))]
async fn delete_organization_tags(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    JsonBody(tags): JsonBody<Linkage>,
) -> Result<StatusCode> {
    organization.require(furrow_tenancy::access::Action::ManageWorkspace)?;
    let (names, all) = (read(&tags), tag_names::list(&app, &organization).await?);
    let tagged = all.into_iter().filter(|tag| names.contains_key(&tag.name)).flat_map(|tag| tag.workspaces);
    let tagged = Vec::from_iter(std::collections::BTreeSet::from_iter(tagged));
    tag_names::edit(&app, organization.actor(), &tagged, TagEdit::Remove(names.into_keys().collect())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Give workspaces a plain tag
#[utoipa::path(post, path = "/tags/{tag_id}/relationships/workspaces", request_body = Linkage, responses((status = 204)))]
async fn tag_workspaces(
    app: State<App>,
    Caller(actor): Caller,
    params: Params,
    JsonBody(list): JsonBody<Linkage>,
) -> Result<StatusCode> {
    let name = params.text("tag_id").strip_prefix(ID_PREFIX).ok_or(Error::NotFound("tag"))?;
    let edit = TagEdit::Add(Tags::from([(name.to_owned(), String::new())]));
    tag_names::edit(&app, &actor, &list.ids::<WorkspaceId>()?, edit).await?;
    Ok(StatusCode::NO_CONTENT)
}
