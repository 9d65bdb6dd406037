use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use furrow_model::access::Privilege;
use furrow_model::ids::MembershipId;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::teams::memberships::{self, Membership};
use furrow_tenancy::organizations::teams::{self, Changes, Team};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{InPath, Include, JsonBody, Paging, Params, Query, Visible, words};
use crate::jsonapi::{Input, Linkage, Many, One, RequestAttributes, Resource, created, nullable};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_teams, create_team))
        .routes(routes!(read_team, update_team, delete_team))
        .routes(routes!(add_team_users, remove_team_users))
        .routes(routes!(add_team_members, remove_team_members))
}

impl InPath for Team {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(teams::find(app, actor, params.id("team")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct TeamAttributes {
    name: String,
    /// `secret` or `organization`.
    visibility: &'static str,
    /// The identity provider's group whose members join the team when they sign in.
    sso_team_id: Option<String>,
    allow_member_token_management: bool,
    /// Invitations included.
    users_count: usize,
    organization_access: BTreeMap<&'static str, bool>,
    permissions: TeamPermissions,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct TeamPermissions {
    can_destroy: bool,
    can_update_membership: bool,
}

pub fn resource_without_members(team: &Permitted<Team>) -> Resource<TeamAttributes> {
    let attributes = TeamAttributes {
        name: team.name.clone(),
        visibility: team.visibility(),
        sso_team_id: Some(team.sso_group.clone()).filter(|group| !group.is_empty()),
        allow_member_token_management: team.members_manage_tokens,
        users_count: team.members.len(),
        organization_access: Privilege::ALL
            .iter()
            .map(|&privilege| (privilege.as_str(), team.has(privilege)))
            .collect(),
        permissions: TeamPermissions {
            can_destroy: team.allows(Action::ManageTeams) && !team.is_owners,
            can_update_membership: team.allows(Action::ManageMembership),
        },
    };
    Resource::new("teams", team.id, attributes).related("organization", "organizations", Some(&team.organization))
}

fn resource(team: &Permitted<Team>, all: &[Permitted<Membership>]) -> Resource<TeamAttributes> {
    let members = all.iter().filter(|member| team.members.contains(&member.id));
    resource_without_members(team)
        .related_many("users", "users", members.clone().filter_map(|member| member.user_id))
        .related_many("organization-memberships", "organization-memberships", members.map(|member| member.id))
}

fn included(include: &Include, teams: &[Permitted<Team>], all: &[Permitted<Membership>]) -> Vec<Box<RawValue>> {
    let [with_users, with_memberships] = ["users", "organization-memberships"].map(|name| include.has(name));
    let members = all.iter().filter(|member| teams.iter().any(|team| team.members.contains(&member.id)));
    let users = members.clone().filter(|_| with_users).map(|member| super::memberships::user(member).erased());
    users
        .chain(members.filter(|_| with_memberships).map(|member| super::memberships::resource(member, teams).erased()))
        .collect()
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct TeamInput {
    name: Option<String>,
    visibility: Option<String>,
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    sso_team_id: Option<Option<String>>,
    allow_member_token_management: Option<bool>,
    /// Those that are left out stay as they are.
    organization_access: Option<BTreeMap<String, Option<bool>>>,
}

impl RequestAttributes for TeamInput {}

fn changes(input: Input<TeamInput>) -> Result<Changes> {
    let input = input.data.attributes;
    let is_secret = match input.visibility.unwrap_or_default().trim().to_lowercase().as_str() {
        "" => None,
        word @ ("secret" | "organization") => Some(word == "secret"),
        _ => return Err(Error::invalid("visibility", "The visibility is secret or organization.").into()),
    };
    let mut privileges = Vec::new();
    for (name, on) in input.organization_access.into_iter().flatten() {
        match (name.parse(), on) {
            (Ok(privilege), Some(on)) => privileges.push((privilege, on)),
            (Err(why), Some(true)) => {
                return Err(Error::invalid("organization-access", format!("The access {why}.")).into());
            }
            _ => {}
        }
    }
    let (sso_group, members_manage_tokens) =
        (input.sso_team_id.map(Option::unwrap_or_default), input.allow_member_token_management);
    Ok(Changes { name: input.name, is_secret, privileges, sso_group, members_manage_tokens })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TeamFilter {
    /// Whole names, separated by commas.
    #[serde(rename = "filter[names]")]
    names: Option<String>,
    /// A part of the name.
    q: Option<String>,
}

/// List the teams that you may see
#[utoipa::path(get, path = "/organizations/{organization}/teams", params(Paging, TeamFilter, Include),
    responses((status = 200, body = Many<TeamAttributes>)))]
async fn list_teams(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(TeamFilter { names, q }): Query<TeamFilter>,
    Query(include): Query<Include>,
) -> Result<Many<TeamAttributes>> {
    let (members, mut teams) = (memberships::list(&app, &organization).await?, teams::list(&app, &organization).await?);
    let part = q.unwrap_or_default().to_lowercase();
    let is_named =
        |name: &str| words(&names).next().is_none() || words(&names).any(|wanted| wanted.eq_ignore_ascii_case(name));
    teams.retain(|team| team.name.to_lowercase().contains(&part) && is_named(&team.name));
    let page = paging.page().cut(teams);
    let included = included(&include, &page.items, &members);
    Ok(Many::of(page, |team| resource(&team, &members)).including(included))
}

/// Create a team
#[utoipa::path(post, path = "/organizations/{organization}/teams", request_body = Input<TeamInput>,
    responses((status = 201, body = One<TeamAttributes>)))]
async fn create_team(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    input: Input<TeamInput>,
) -> Result<Response> {
    Ok(created(resource(&teams::create(&app, &organization, changes(input)?).await?, &[])))
}

/// Show a team
#[utoipa::path(get, path = "/teams/{team_id}", params(Include), responses((status = 200, body = One<TeamAttributes>)))]
async fn read_team(
    app: State<App>,
    Visible(team): Visible<Team>,
    Query(include): Query<Include>,
) -> Result<One<TeamAttributes>> {
    let members = memberships::list(&app, &team).await?;
    Ok(One { data: resource(&team, &members), included: included(&include, &[team], &members) })
}

/// Change a team
#[utoipa::path(patch, path = "/teams/{team_id}", request_body = Input<TeamInput>, responses((status = 200, body = One<TeamAttributes>)))]
async fn update_team(
    app: State<App>,
    Visible(team): Visible<Team>,
    input: Input<TeamInput>,
) -> Result<One<TeamAttributes>> {
    let team = teams::update(&app, &team, changes(input)?).await?;
    Ok(resource(&team, &memberships::list(&app, &team).await?).into())
}

/// Delete a team, with its access and its tokens
#[utoipa::path(delete, path = "/teams/{team_id}", responses((status = 204)))]
async fn delete_team(app: State<App>, Visible(team): Visible<Team>) -> Result<StatusCode> {
    teams::delete(&app, &team).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn memberships_by_username(app: &App, team: &Permitted<Team>, list: Linkage) -> Result<Vec<MembershipId>> {
    Ok(memberships::named(app, team, &list.ids()?).await?)
}

async fn add(app: &App, team: &Permitted<Team>, members: Vec<MembershipId>) -> Result<StatusCode> {
    memberships::set_in_team(app, team, &members, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn remove(app: &App, team: &Permitted<Team>, members: Vec<MembershipId>) -> Result<Response> {
    memberships::set_in_team(app, team, &members, false).await?;
    let all = memberships::list(app, team).await?;
    let users = Vec::from_iter(all.iter().filter(|it| members.contains(&it.id)).filter_map(|it| it.user_id));
    super::tokens::after_removal(app, team, &team.organization, &users).await
}

/// Put members into a team. Each `id` is a username
#[utoipa::path(post, path = "/teams/{team_id}/relationships/users", request_body = Linkage, responses((status = 204)))]
async fn add_team_users(
    app: State<App>,
    Visible(team): Visible<Team>,
    JsonBody(list): JsonBody<Linkage>,
) -> Result<StatusCode> {
    add(&app, &team, memberships_by_username(&app, &team, list).await?).await
}

/// Take members out of a team. Each `id` is a username
#[utoipa::path(delete, path = "/teams/{team_id}/relationships/users", request_body = Linkage, responses((status = 204, headers(("Link" = String, description = "Where to list the team tokens that a removed user made, if there are any")))))]
async fn remove_team_users(
    app: State<App>,
    Visible(team): Visible<Team>,
    JsonBody(list): JsonBody<Linkage>,
) -> Result<Response> {
    remove(&app, &team, memberships_by_username(&app, &team, list).await?).await
}

/// Put members or invitations into a team
#[utoipa::path(post, path = "/teams/{team_id}/relationships/organization-memberships", request_body = Linkage, responses((status = 204)))]
async fn add_team_members(
    app: State<App>,
    Visible(team): Visible<Team>,
    JsonBody(list): JsonBody<Linkage>,
) -> Result<StatusCode> {
    add(&app, &team, list.ids()?).await
}

/// Take members or invitations out of a team
#[utoipa::path(delete, path = "/teams/{team_id}/relationships/organization-memberships", request_body = Linkage, responses((status = 204, headers(("Link" = String, description = "Where to list the team tokens that a removed user made, if there are any")))))]
async fn remove_team_members(
    app: State<App>,
    Visible(team): Visible<Team>,
    JsonBody(list): JsonBody<Linkage>,
) -> Result<Response> {
    remove(&app, &team, list.ids()?).await
}
