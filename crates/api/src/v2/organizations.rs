//! Organizations and their settings.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_model::organization::OrganizationSettings;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::{self, Changes, Organization};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::execution::ExecutionInput;
use crate::error::Result;
use crate::extract::{Caller, Include, Paging, Query, Visible};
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
    #[serde(flatten)]
    #[schema(inline)]
    settings: OrganizationSettings,
    /// `remote`, `agent` or `local`.
    default_execution_mode: &'static str,
    /// Always `password`.
    collaborator_auth_policy: &'static str,
    /// Always true.
    user_tokens_enabled: bool,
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
    can_create_project: bool,
    can_manage_run_tasks: bool,
    can_traverse: bool,
    can_update_oauth: bool,
    can_update_sentinel: bool,
    can_update_api_token: bool,
}

/// It also takes each setting that an organization shows.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct OrganizationInput {
    name: Option<String>,
    email: Option<String>,
    /// For the workspaces and projects that have no choice of their own. `agent` needs the relationship
    /// `default-agent-pool`.
    default_execution_mode: Option<String>,
    #[serde(flatten)]
    #[schema(ignore)]
    settings: Map<String, Value>,
}

impl RequestAttributes for OrganizationInput {
    const UNSUPPORTED: &[&str] = &["attributes/enforce-hyok", "attributes/max-ttl-enabled"];
}

fn changes(input: Input<OrganizationInput>, now: Option<&Organization>) -> Result<Changes> {
    let it = &input.data.attributes;
    // Taking these would promise a protection that is not there.
    if it
        .settings
        .get("collaborator-auth-policy")
        .and_then(Value::as_str)
        .is_some_and(|it| !["", "password"].contains(&it))
    {
        let why = "Furrow has no second factor of its own. Require one at your provider of single sign-on.";
        return Err(Error::invalid("collaborator-auth-policy", why).into());
    } else if it.settings.get("user-tokens-enabled") == Some(&Value::Bool(false)) {
        return Err(
            Error::invalid("user-tokens-enabled", "Furrow cannot keep members from using their own tokens.").into()
        );
    }
    let execution = ExecutionInput {
        fields: ["default-execution-mode", "default-agent-pool"],
        mode: it.default_execution_mode.as_deref(),
        pool: input.related("default-agent-pool"),
        overwrites: None,
    };
    let default_execution = execution.read(now.map(|it| it.default_execution))?;
    let OrganizationInput { name, email, settings, .. } = input.data.attributes;
    Ok(Changes { name, email, settings, default_execution })
}

fn resource(organization: Permitted<Organization>) -> Resource<OrganizationAttributes> {
    let attributes = OrganizationAttributes {
        settings: organization.settings.clone(),
        default_execution_mode: organization.default_execution.mode(),
        collaborator_auth_policy: "password",
        user_tokens_enabled: true,
        name: organization.name.clone(),
        email: organization.email.clone(),
        external_id: organization.id.to_string(),
        created_at: organization.created_at,
        permissions: OrganizationPermissions {
            can_update: organization.allows(Action::ManageOrganization),
            can_destroy: organization.allows(Action::ManageOrganization),
            can_create_workspace: organization.allows_somewhere(Action::CreateWorkspace),
            can_create_team: organization.allows(Action::ManageTeams),
            can_create_project: organization.allows(Action::CreateProject),
            can_manage_run_tasks: organization.allows(Action::ManageRunTasks),
            can_traverse: true,
            can_update_oauth: organization.allows(Action::ManageVcs),
            can_update_sentinel: organization.allows(Action::ManagePolicies),
            can_update_api_token: organization.allows(Action::ManageOrganization),
        },
    };
    Resource::new("organizations", &organization.name, attributes)
        .related("default-project", "projects", Some(organization.default_project))
        .related("default-agent-pool", "agent-pools", organization.default_execution.pool())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Search {
    /// A part of the name or of the email address.
    q: Option<String>,
}

/// List organizations
#[utoipa::path(get, path = "/organizations", params(Paging, Search),
    responses((status = 200, body = Many<OrganizationAttributes>)))]
async fn list_organizations(
    State(app): State<App>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
    Query(search): Query<Search>,
) -> Result<Many<OrganizationAttributes>> {
    let (mut all, part) = (organizations::list(&app, &actor).await?, search.q.unwrap_or_default().to_lowercase());
    all.retain(|it| [&it.name, &it.email].iter().any(|text| text.to_lowercase().contains(&part)));
    Ok(Many::of(paging.page().cut(all), resource))
}

/// Create an organization
#[utoipa::path(post, path = "/organizations", request_body = Input<OrganizationInput>,
    responses((status = 201, body = One<OrganizationAttributes>)))]
async fn create_organization(
    State(app): State<App>,
    Caller(actor): Caller,
    input: Input<OrganizationInput>,
) -> Result<Response> {
    Ok(created(resource(organizations::create(&app, &actor, changes(input, None)?).await?)))
}

/// Show an organization
#[utoipa::path(get, path = "/organizations/{organization}", params(Include),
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
    Ok(resource(organizations::update(&app, &organization, changes(input, Some(&organization))?).await?).into())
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
            vcs_integrations: true,
            cost_estimation: true,
            run_tasks: true,
            global_run_tasks: true,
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
    vcs_integrations: bool,
    cost_estimation: bool,
    run_tasks: bool,
    global_run_tasks: bool,
}
