use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::{self, Organization};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Caller, Paging, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_organizations, create_organization))
        .routes(routes!(read_entitlements))
        .routes(routes!(read_organization, update_organization, delete_organization))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct OrganizationAttributes {
    name: String,
    email: String,
    external_id: String,
    created_at: DateTime<Utc>,
    permissions: OrganizationPermissions,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct OrganizationPermissions {
    can_update: bool,
    can_destroy: bool,
    can_create_workspace: bool,
    can_create_team: bool,
    can_update_api_token: bool,
}

#[derive(Deserialize, ToSchema)]
struct OrganizationInput {
    name: Option<String>,
    email: Option<String>,
}

impl RequestAttributes for OrganizationInput {
    const UNSUPPORTED: &[&str] = &[
        "attributes/assessments-enforced",
        "attributes/cost-estimation-enabled",
        "attributes/owners-team-saml-role-id",
        "attributes/session-timeout",
        "attributes/session-remember",
        "relationships/default-agent-pool",
    ];
}

fn resource(organization: Permitted<Organization>) -> Resource<OrganizationAttributes> {
    let attributes = OrganizationAttributes {
        name: organization.name.clone(),
        email: organization.email.clone(),
        external_id: organization.id.to_string(),
        created_at: organization.created_at,
        permissions: OrganizationPermissions {
            can_update: organization.allows(Action::ManageOrganization),
            can_destroy: organization.allows(Action::ManageOrganization),
            can_create_workspace: organization.allows_somewhere(Action::CreateWorkspace),
            can_create_team: organization.allows(Action::ManageTeams),
            can_update_api_token: organization.allows(Action::ManageOrganization),
        },
    };
    Resource::new("organizations", &organization.name, attributes)
}

/// List organizations
#[utoipa::path(get, path = "/organizations", params(Paging),
    responses((status = 200, body = Many<OrganizationAttributes>)))]
async fn list_organizations(
    State(app): State<App>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
) -> Result<Many<OrganizationAttributes>> {
    Ok(Many::of(paging.page().cut(organizations::list(&app, &actor).await?), resource))
}

/// Create an organization
#[utoipa::path(post, path = "/organizations", request_body = Input<OrganizationInput>,
    responses((status = 201, body = One<OrganizationAttributes>)))]
async fn create_organization(
    State(app): State<App>,
    Caller(actor): Caller,
    input: Input<OrganizationInput>,
) -> Result<Response> {
    let OrganizationInput { name, email } = input.data.attributes;
    let (name, email) = (name.unwrap_or_default(), email.unwrap_or_default());
    Ok(created(resource(organizations::create(&app, &actor, &name, &email).await?)))
}

/// Show an organization
#[utoipa::path(get, path = "/organizations/{organization}",
    responses((status = 200, body = One<OrganizationAttributes>)))]
async fn read_organization(Visible(organization): Visible<Organization>) -> One<OrganizationAttributes> {
    resource(organization).into()
}

/// Change an organization
#[utoipa::path(patch, path = "/organizations/{organization}", request_body = Input<OrganizationInput>,
    responses((status = 200, body = One<OrganizationAttributes>)))]
async fn update_organization(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
    input: Input<OrganizationInput>,
) -> Result<One<OrganizationAttributes>> {
    let OrganizationInput { name, email } = input.data.attributes;
    Ok(resource(organizations::update(&app, &organization, name.as_deref(), email.as_deref()).await?).into())
}

/// Delete an organization in which no workspace is locked or has resources
#[utoipa::path(delete, path = "/organizations/{organization}", responses((status = 204)))]
async fn delete_organization(
    State(app): State<App>,
    Visible(organization): Visible<Organization>,
) -> Result<StatusCode> {
    organizations::delete(&app, &organization).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Show which of HCP Terraform's features there are
#[utoipa::path(get, path = "/organizations/{organization}/entitlement-set",
    responses((status = 200, body = One<Entitlements>)))]
async fn read_entitlements(Visible(organization): Visible<Organization>) -> One<Entitlements> {
    Resource::new(
        "entitlement-sets",
        organization.id,
        Entitlements {
            operations: true,
            state_storage: true,
            agents: true,
            teams: true,
            sso: true,
            audit_logging: true,
            private_module_registry: true,
        },
    )
    .into()
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct Entitlements {
    operations: bool,
    state_storage: bool,
    agents: bool,
    teams: bool,
    sso: bool,
    audit_logging: bool,
    private_module_registry: bool,
}
