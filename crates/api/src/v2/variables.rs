use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use furrow_core::App;
use furrow_core::variables::{self, Changes, Listed};
use furrow_core::workspaces::Workspace;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Paging, Params, Query, Seen};
use crate::jsonapi::{Accepts, Input, Many, One, Resource, created, word};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_variables, create_variable)).routes(routes!(
        read_variable,
        update_variable,
        delete_variable
    ))
}

#[derive(Serialize, ToSchema)]
struct Variable {
    key: String,
    /// `null` when sensitive.
    value: Option<String>,
    category: &'static str,
    hcl: bool,
    sensitive: bool,
    description: String,
}

#[derive(Deserialize, ToSchema)]
struct VariableInput {
    key: Option<String>,
    value: Option<String>,
    /// `terraform` or `env`.
    category: Option<String>,
    hcl: Option<bool>,
    sensitive: Option<bool>,
    description: Option<String>,
}

impl Accepts for VariableInput {}

fn changes(input: Input<VariableInput>) -> Result<Changes> {
    let VariableInput { key, value, category, hcl, sensitive, description } = input.data.attributes;
    Ok(Changes { key, value, category: word("category", category)?, hcl, sensitive, description })
}

fn resource(
    workspace: &Workspace,
    Listed { id, key, value, category, hcl, description }: Listed,
) -> Resource<Variable> {
    let variable = Variable { key, sensitive: value.is_none(), value, category: category.as_str(), hcl, description };
    Resource::new("vars", id, variable).related("configurable", "workspaces", Some(workspace.id))
}

/// List a workspace's variables, all at once unless a page is asked for
#[utoipa::path(get, path = "/workspaces/{workspace_id}/vars", params(Paging),
    responses((status = 200, body = Many<Variable>)))]
async fn list_variables(
    State(app): State<App>,
    Seen(workspace): Seen<Workspace>,
    Query(paging): Query<Paging>,
) -> Result<Many<Variable>> {
    let page = paging.page_or_all().cut(variables::list(&app, &workspace).await?);
    Ok(Many::of(page, |variable| resource(&workspace, variable)))
}

/// Create a variable
#[utoipa::path(post, path = "/workspaces/{workspace_id}/vars", request_body = Input<VariableInput>,
    responses((status = 201, body = One<Variable>)))]
async fn create_variable(
    State(app): State<App>,
    Seen(workspace): Seen<Workspace>,
    input: Input<VariableInput>,
) -> Result<Response> {
    Ok(created(resource(&workspace, variables::save(&app, &workspace, None, changes(input)?).await?)))
}

/// Show a variable
#[utoipa::path(get, path = "/workspaces/{workspace_id}/vars/{variable_id}",
    responses((status = 200, body = One<Variable>)))]
async fn read_variable(
    State(app): State<App>,
    Seen(workspace): Seen<Workspace>,
    params: Params,
) -> Result<One<Variable>> {
    Ok(resource(&workspace, variables::find(&app, &workspace, params.id("variable")?).await?).into())
}

/// Change a variable
#[utoipa::path(patch, path = "/workspaces/{workspace_id}/vars/{variable_id}", request_body = Input<VariableInput>,
    responses((status = 200, body = One<Variable>)))]
async fn update_variable(
    State(app): State<App>,
    Seen(workspace): Seen<Workspace>,
    params: Params,
    input: Input<VariableInput>,
) -> Result<One<Variable>> {
    let id = params.id("variable")?;
    Ok(resource(&workspace, variables::save(&app, &workspace, Some(id), changes(input)?).await?).into())
}

/// Delete a variable
#[utoipa::path(delete, path = "/workspaces/{workspace_id}/vars/{variable_id}", responses((status = 204)))]
async fn delete_variable(
    State(app): State<App>,
    Seen(workspace): Seen<Workspace>,
    params: Params,
) -> Result<StatusCode> {
    variables::delete(&app, &workspace, params.id("variable")?).await?;
    Ok(StatusCode::NO_CONTENT)
}
