//! Policies that are written in Furrow.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_automation::policies::{self, Changes, Policy};
use furrow_model::automation::policies::Level;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub const KIND: &str = "opa";

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_policies, create_policy))
        .routes(routes!(read_policy, update_policy, delete_policy))
        .routes(routes!(upload_policy))
        .routes(routes!(download_policy))
}

impl InPath for Policy {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(policies::find(app, actor, params.id("policy")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct PolicyAttributes {
    name: String,
    description: String,
    kind: &'static str,
    query: String,
    enforcement_level: &'static str,
    /// The same level, as older clients read it.
    enforce: [Enforcement; 1],
    policy_set_count: i64,
    updated_at: DateTime<Utc>,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Enforcement {
    path: Option<String>,
    mode: Option<String>,
}

fn resource(it: Permitted<Policy>) -> Resource<PolicyAttributes> {
    let attributes = PolicyAttributes {
        name: it.name.clone(),
        description: it.description.clone(),
        kind: KIND,
        query: it.rule().query,
        enforcement_level: it.level.as_str(),
        enforce: [Enforcement { path: Some(format!("{}.rego", it.name)), mode: Some(it.level.to_string()) }],
        policy_set_count: it.sets,
        updated_at: it.updated_at,
    };
    Resource::new("policies", it.id, attributes).related("organization", "organizations", Some(&it.organization))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct PolicyInput {
    name: Option<String>,
    description: Option<String>,
    /// Only `opa`.
    kind: Option<String>,
    /// The rule that lists violations. By default `deny` in the source's package.
    query: Option<String>,
    /// `advisory` (the default), `soft-mandatory` or `mandatory`.
    enforcement_level: Option<String>,
    enforce: Option<Vec<Enforcement>>,
    /// The Rego, in place of an upload.
    source: Option<String>,
}

impl RequestAttributes for PolicyInput {}

pub fn check_kind(kind: Option<&str>) -> Result<()> {
    if kind.is_none_or(|kind| ["", KIND].contains(&kind.trim().to_lowercase().as_str())) {
        return Ok(());
    }
    Err(Error::invalid("kind", "Furrow evaluates only Rego. Give the kind opa.").into())
}

fn changes(input: Input<PolicyInput>) -> Result<Changes> {
    let PolicyInput { name, description, kind, query, enforcement_level, enforce, source } = input.data.attributes;
    check_kind(kind.as_deref())?;
    let level = enforcement_level.filter(|it| !it.is_empty()).or(enforce.into_iter().flatten().find_map(|it| it.mode));
    let level = level.map(|typed| Level::read(&typed)).transpose();
    let level = level.map_err(|why| Error::invalid("enforcement-level", format!("The enforcement-level {why}.")))?;
    Ok(Changes { name, description, query, level, source })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PolicySearch {
    /// A part of the name.
    #[serde(default, rename = "search[name]")]
    name: String,
    #[serde(rename = "filter[kind]")]
    kind: Option<String>,
}

impl PolicySearch {
    pub fn admits(&self, name: &str) -> bool {
        check_kind(self.kind.as_deref()).is_ok() && name.to_lowercase().contains(&self.name.to_lowercase())
    }
}

/// List an organization's policies
#[utoipa::path(get, path = "/organizations/{organization}/policies", params(Paging, PolicySearch), responses((status = 200, body = Many<PolicyAttributes>)))]
async fn list_policies(
    app: State<App>,
    Visible(it): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(search): Query<PolicySearch>,
) -> Result<Many<PolicyAttributes>> {
    let mut all = policies::list(&app, &it).await?;
    all.retain(|policy| search.admits(&policy.name));
    Ok(Many::of(paging.page().cut(all), resource))
}

/// Create a policy. It holds once a policy set has it
#[utoipa::path(post, path = "/organizations/{organization}/policies", request_body = Input<PolicyInput>, responses((status = 201, body = One<PolicyAttributes>)))]
async fn create_policy(
    app: State<App>,
    Visible(it): Visible<Organization>,
    input: Input<PolicyInput>,
) -> Result<Response> {
    if input.related_list("policy-sets")?.is_some_and(|list| !list.data.is_empty()) {
        return Err(Error::invalid("", "Add the policy to a set at /policy-sets/ID/relationships/policies.").into());
    }
    Ok(created(resource(policies::create(&app, &it, changes(input)?).await?)))
}

/// Show a policy
#[utoipa::path(get, path = "/policies/{policy_id}", responses((status = 200, body = One<PolicyAttributes>)))]
async fn read_policy(Visible(it): Visible<Policy>) -> One<PolicyAttributes> {
    resource(it).into()
}

/// Change a policy
#[utoipa::path(patch, path = "/policies/{policy_id}", request_body = Input<PolicyInput>, responses((status = 200, body = One<PolicyAttributes>)))]
async fn update_policy(
    app: State<App>,
    Visible(it): Visible<Policy>,
    input: Input<PolicyInput>,
) -> Result<One<PolicyAttributes>> {
    Ok(resource(policies::update(&app, &it, changes(input)?).await?).into())
}

/// Delete a policy, and take it out of its sets
#[utoipa::path(delete, path = "/policies/{policy_id}", responses((status = 204)))]
async fn delete_policy(app: State<App>, Visible(it): Visible<Policy>) -> Result<StatusCode> {
    policies::delete(&app, &it).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Replace a policy's Rego with the body
#[utoipa::path(put, path = "/policies/{policy_id}/upload", request_body(content_type = "application/octet-stream"), responses((status = 200, body = One<PolicyAttributes>)))]
async fn upload_policy(app: State<App>, Visible(it): Visible<Policy>, body: Bytes) -> Result<One<PolicyAttributes>> {
    let source = String::from_utf8(body.into()).map_err(|_| Error::invalid("", "The policy is not text in UTF-8."))?;
    Ok(resource(policies::update(&app, &it, Changes { source: Some(source), ..Changes::default() }).await?).into())
}

/// Download a policy's Rego
#[utoipa::path(get, path = "/policies/{policy_id}/download", responses((status = 200, content_type = "text/plain")))]
async fn download_policy(Visible(it): Visible<Policy>) -> String {
    it.source.clone()
}
