//! An organization's members and invitations.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, Utc};
use furrow_model::ids::UserId;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::teams::memberships::{self, Membership};
use furrow_tenancy::organizations::teams::{self, Team, invitations};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{InPath, Include, Paging, Params, Query, Visible, words};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_memberships, create_membership))
        .routes(routes!(read_membership, delete_membership))
}

impl InPath for Membership {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(memberships::find(app, actor, params.id("membership")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct MembershipAttributes {
    /// `invited` or `active`.
    status: &'static str,
    email: String,
    username: Option<String>,
    /// For you to hand over. Only the answer to its creation has it.
    invitation_url: Option<String>,
    expired_at: Option<DateTime<Utc>>,
}

fn status(member: &Membership) -> &'static str {
    if member.user_id.is_some() { "active" } else { "invited" }
}

/// Returns the member's user id. Clients expect one even for an invitation, so an invitation reports the id that a new
/// account would get by accepting it.
pub fn user_id(member: &Membership) -> UserId {
    member.user_id.unwrap_or(member.id.uuid().into())
}

pub fn user(member: &Membership) -> Resource<Value> {
    Resource::new(
        "users",
        user_id(member),
        json!({"username": member.username, "email": member.email, "is-service-account": false}),
    )
}

/// Builds the resource of a membership. `teams` must hold only the teams that the caller may see.
pub fn resource(member: &Membership, teams: &[Permitted<Team>]) -> Resource<MembershipAttributes> {
    let (email, username) = (member.email.clone(), member.username.clone());
    let attributes = MembershipAttributes {
        status: status(member),
        email,
        username,
        invitation_url: None,
        expired_at: member.expires_at,
    };
    Resource::new("organization-memberships", member.id, attributes)
        .related("organization", "organizations", Some(&member.organization))
        .related("user", "users", Some(user_id(member)))
        .related_many(
            "teams",
            "teams",
            teams.iter().filter(|team| team.members.contains(&member.id)).map(|team| team.id),
        )
}

fn included(include: &Include, members: &[Permitted<Membership>], teams: &[Permitted<Team>]) -> Vec<Box<RawValue>> {
    let [with_users, with_teams] = ["user", "teams"].map(|name| include.has(name));
    let users = members.iter().filter(|_| with_users).map(|member| user(member).erased());
    let theirs =
        teams.iter().filter(|team| with_teams && members.iter().any(|member| team.members.contains(&member.id)));
    users.chain(theirs.map(|team| super::teams::resource_without_members(team).erased())).collect()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct MemberFilter {
    /// A part of the username or of the email address.
    q: Option<String>,
    /// Whole addresses, separated by commas.
    #[serde(rename = "filter[email]")]
    emails: Option<String>,
    #[serde(rename = "filter[status]")]
    status: Option<String>,
}

/// List an organization's members and, for those who manage them, its invitations
#[utoipa::path(get, path = "/organizations/{organization}/organization-memberships", params(Paging, MemberFilter, Include),
    responses((status = 200, body = Many<MembershipAttributes>)))]
async fn list_memberships(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(filter): Query<MemberFilter>,
    Query(include): Query<Include>,
) -> Result<Many<MembershipAttributes>> {
    let (mut members, teams) = (memberships::list(&app, &organization).await?, teams::list(&app, &organization).await?);
    let part = filter.q.unwrap_or_default().to_lowercase();
    let admits =
        |list, text: &str| words(list).next().is_none() || words(list).any(|word| word.eq_ignore_ascii_case(text));
    members.retain(|member| {
        let has_part = format!("{} {}", member.name(), member.email).to_lowercase().contains(&part);
        // Match only addresses that are vouched for. Scripts grant access by email address, and any user can enter any
        // address in their account.
        let email = if member.email_is_vouched { member.email.as_str() } else { "" };
        has_part && admits(&filter.emails, email) && admits(&filter.status, status(member))
    });
    let page = paging.page().cut(members);
    let included = included(&include, &page.items, &teams);
    Ok(Many::of(page, |member| resource(&member, &teams)).including(included))
}

#[derive(Deserialize, ToSchema)]
struct MembershipInput {
    email: Option<String>,
    /// For site administrators: add this user at once, with no invitation.
    username: Option<String>,
}

impl RequestAttributes for MembershipInput {}

/// Invite someone, into any teams that the relationship `teams` names
#[utoipa::path(post, path = "/organizations/{organization}/organization-memberships", request_body = Input<MembershipInput>,
    responses((status = 201, body = One<MembershipAttributes>)))]
async fn create_membership(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    input: Input<MembershipInput>,
) -> Result<Response> {
    let teams = input.related_ids("teams")?.unwrap_or_default();
    let MembershipInput { email, username } = input.data.attributes;
    let (member, link) = match username.filter(|name| !name.is_empty()) {
        Some(name) => (memberships::add(&app, &organization, &name, &teams).await?, None),
        None => invitations::create(&app, &organization, &email.unwrap_or_default(), &teams)
            .await
            .map(|(it, link)| (it, Some(link)))?,
    };
    let mut data = resource(&member, &teams::list(&app, &organization).await?);
    data.attributes.invitation_url = link;
    Ok((StatusCode::CREATED, One { data, included: vec![user(&member).erased()] }).into_response())
}

/// Show a membership
#[utoipa::path(get, path = "/organization-memberships/{membership_id}", params(Include), responses((status = 200, body = One<MembershipAttributes>)))]
async fn read_membership(
    app: State<App>,
    Visible(member): Visible<Membership>,
    Query(include): Query<Include>,
) -> Result<One<MembershipAttributes>> {
    let teams = teams::list(&app, &member).await?;
    Ok(One { data: resource(&member, &teams), included: included(&include, &[member], &teams) })
}

/// Remove a member, withdraw an invitation, or leave
#[utoipa::path(delete, path = "/organization-memberships/{membership_id}", responses((status = 204, headers(("Link" = String, description = "Where to list the team tokens that a removed user made, if there are any")))))]
async fn delete_membership(app: State<App>, Visible(member): Visible<Membership>) -> Result<Response> {
    memberships::remove(&app, &member).await?;
    super::tokens::after_removal(&app, &member, &member.organization, member.user_id.as_slice()).await
}
