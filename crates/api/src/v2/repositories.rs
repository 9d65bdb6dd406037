//! Inspects a repository before any run: its branches, tags and folders, and the variables that lack a value.

use axum::extract::State;
use furrow_model::code::configuration::Declaration;
use furrow_platform::{Error, Page};
use furrow_server::App;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::Workspace;
use furrow_vcs::survey::{self, Survey};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::Visible;
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(survey_repository)).routes(routes!(list_missing_variables))
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "kebab-case")]
pub struct SurveyedRepository {
    pub oauth_token_id: String,
    pub identifier: String,
    /// A branch, tag or commit. Empty is the default branch.
    pub branch: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct SurveyInput {
    vcs_repo: Option<SurveyedRepository>,
}

impl RequestAttributes for SurveyInput {}

#[derive(Serialize, ToSchema)]
struct RepositorySurvey {
    /// The one that was looked into.
    branch: String,
    branches: Vec<String>,
    tags: Vec<String>,
    /// Those with code or a Terragrunt unit. The root is empty.
    folders: Vec<String>,
}

/// Fetch a repository, and list its branches, tags and folders with code. Nothing is stored
#[utoipa::path(post, path = "/organizations/{organization}/repository-surveys", request_body = Input<SurveyInput>,
    responses((status = 200, body = One<RepositorySurvey>)))]
async fn survey_repository(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    input: Input<SurveyInput>,
) -> Result<One<RepositorySurvey>> {
    let wanted = input.data.attributes.vcs_repo.unwrap_or_default();
    let connection = super::connections::named(&wanted.oauth_token_id)?;
    let Survey { reference: branch, branches, tags, folders, name } =
        survey::survey(&app, &organization, connection, &wanted.identifier, &wanted.branch).await?;
    Ok(Resource::new("repository-surveys", name, RepositorySurvey { branch, branches, tags, folders }).into())
}

#[derive(Serialize, ToSchema)]
struct MissingVariable {
    key: String,
    description: String,
    sensitive: bool,
    /// Whether its type takes an HCL value.
    hcl: bool,
}

/// List the variables that the repository's code requires, and that nothing gives a value
#[utoipa::path(get, path = "/workspaces/{workspace_id}/missing-variables", responses((status = 200, body = Many<MissingVariable>)))]
async fn list_missing_variables(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
) -> Result<Many<MissingVariable>> {
    let why = "Only a run can tell. The working directory is not in a repository, or Terragrunt or flags give values.";
    let missing = survey::missing_variables(&app, &workspace).await?.ok_or_else(|| Error::Conflict(why.into()))?;
    let resource = |(key, Declaration { description, sensitive, needs_hcl: hcl, .. }): (String, _)| {
        Resource::new("missing-variables", key.clone(), MissingVariable { key, description, sensitive, hcl })
    };
    Ok(Many::of(Page::ALL.cut(Vec::from_iter(missing)), resource))
}
