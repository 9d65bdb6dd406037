//! The API tokens of users, teams and organizations.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, Utc};
use furrow_model::ids::{TokenId, UserId};
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::api_tokens::left_tokens::{self, Creators};
use furrow_tenancy::api_tokens::{self, Holder};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::teams::{self, Team};
use furrow_tenancy::{accounts, pools};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::queries::Sorting;
use crate::error::Result;
use crate::extract::{Caller, Paging, Params, Query, Visible, words};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(read_token, delete_token))
        .routes(routes!(list_team_tokens))
        .routes(routes!(create_team_token))
        .routes(routes!(read_single_team_token, replace_single_team_token, delete_single_team_token))
        .routes(routes!(read_organization_token, replace_organization_token, delete_organization_token))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Token {
    description: String,
    /// The secret. Only the answer to its creation has it.
    token: Option<String>,
    created_at: DateTime<Utc>,
    /// To the minute.
    last_used_at: Option<DateTime<Utc>>,
    expired_at: Option<DateTime<Utc>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct TokenInput {
    description: Option<String>,
    /// Two years from now by default.
    expired_at: Option<DateTime<Utc>>,
}

impl RequestAttributes for TokenInput {
    const MAY_BE_ABSENT: bool = true;
}

pub fn resource(stored: accounts::Token, token: Option<String>) -> Resource<Token> {
    let accounts::Token { id, description, created_at, created_by, last_used_at, expires_at: expired_at, .. } = stored;
    Resource::new("authentication-tokens", id, Token { description, token, created_at, last_used_at, expired_at })
        .related("created-by", "users", created_by)
}

fn holder_resource(holder: &Holder, stored: accounts::Token, secret: Option<String>) -> Resource<Token> {
    holder.team.iter().fold(resource(stored, secret), |token, team| token.related("team", "teams", Some(team)))
}

async fn create(app: &App, holder: Permitted<Holder>, input: TokenInput) -> Result<Response> {
    let (token, secret) =
        api_tokens::create(app, &holder, &input.description.unwrap_or_default(), input.expired_at).await?;
    Ok(created(holder_resource(&holder, token, Some(secret))))
}

async fn read_single(app: &App, holder: Permitted<Holder>) -> Result<One<Token>> {
    Ok(holder_resource(&holder, api_tokens::single(app, &holder).await?, None).into())
}

async fn delete_single(app: &App, holder: Permitted<Holder>) -> Result<StatusCode> {
    api_tokens::revoke(app, holder.actor(), api_tokens::single(app, &holder).await?.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Returns the caller as a token holder, if the path names the caller. Nobody can manage another user's tokens.
fn own_holder(actor: &Actor, params: &Params) -> Result<Permitted<Holder>> {
    if params.text("user_id") != actor.id.to_string() {
        return Err(Error::NotFound("user").into());
    }
    Ok(api_tokens::own(actor)?)
}

/// List your API tokens
#[utoipa::path(get, path = "/users/{user_id}/authentication-tokens", params(Paging), responses((status = 200, body = Many<Token>)))]
async fn list_tokens(
    app: State<App>,
    Caller(actor): Caller,
    params: Params,
    Query(paging): Query<Paging>,
) -> Result<Many<Token>> {
    let tokens = api_tokens::list(&app, &own_holder(&actor, &params)?).await?;
    Ok(Many::of(paging.page_or_all().cut(tokens), |token| resource(token, None)))
}

/// Create an API token
#[utoipa::path(post, path = "/users/{user_id}/authentication-tokens", request_body = Input<TokenInput>,
    responses((status = 201, body = One<Token>)))]
async fn create_token(
    app: State<App>,
    Caller(actor): Caller,
    params: Params,
    input: Input<TokenInput>,
) -> Result<Response> {
    create(&app, own_holder(&actor, &params)?, input.data.attributes).await
}

/// Show a token of yours, or of a team, an organization or a pool, without its secret
#[utoipa::path(get, path = "/authentication-tokens/{token_id}", responses((status = 200, body = One<Token>)))]
async fn read_token(app: State<App>, Caller(actor): Caller, params: Params) -> Result<One<Token>> {
    let id = params.id("token")?;
    Ok(match api_tokens::find(&app, &actor, id).await {
        Err(Error::NotFound(_)) => resource(pools::tokens::find(&app, &actor, id).await?.1, None).into(),
        found => found.map(|(holder, token)| holder_resource(&holder, token, None))?.into(),
    })
}

/// Revoke a token of yours, or of a team, an organization or a pool
#[utoipa::path(delete, path = "/authentication-tokens/{token_id}", responses((status = 204)))]
async fn delete_token(app: State<App>, Caller(actor): Caller, params: Params) -> Result<StatusCode> {
    let id = params.id("token")?;
    match api_tokens::revoke(&app, &actor, id).await {
        Err(Error::NotFound(_)) => pools::tokens::revoke(&app, &actor, id).await?,
        revoked => revoked?,
    }
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TeamSearch {
    /// A part of the team's name.
    q: Option<String>,
    /// Keeps the unexpired tokens that these users made. It takes user ids separated by commas, or `former-members`.
    #[serde(rename = "filter[created-by]")]
    created_by: Option<String>,
}

/// Returns the ids of the tokens that `filter[created-by]` keeps.
async fn created_by(
    app: &App,
    organization: &Permitted<Organization>,
    filter: &Option<String>,
) -> Result<Vec<TokenId>> {
    let users: Vec<UserId>;
    let creators = if filter.as_deref() == Some("former-members") {
        Creators::FormerMembers
    } else {
        let why = "filter[created-by] takes user ids separated by commas, or former-members.";
        users =
            words(filter).map(|id| id.parse().map_err(|_| Error::invalid("", why))).collect::<Result<_, Error>>()?;
        Creators::Users(&users)
    };
    Ok(left_tokens::list(app, organization, creators).await?.iter().map(|left| left.token.id).collect())
}

/// Answers a request that removed `users` from an organization or a team.
///
/// Clients expect no body, so a `Link` header points to the team tokens that those users made, if the caller may revoke
/// any.
pub async fn after_removal<T>(
    app: &App,
    place: &Permitted<T>,
    organization: &str,
    users: &[UserId],
) -> Result<Response> {
    let left = left_tokens::list(app, place, Creators::Users(users)).await?;
    let link = left.iter().any(|token| token.team.is_some()).then(|| {
        let users = Vec::from_iter(users.iter().map(UserId::to_string)).join(",");
        let url = app.url(&format!("/api/v2/organizations/{organization}/team-tokens?filter%5Bcreated-by%5D={users}"));
        [(header::LINK, format!("<{url}>; rel=\"related\"; title=\"Team tokens that they made\""))]
    });
    Ok((StatusCode::NO_CONTENT, link, ()).into_response())
}

/// List the team tokens that you may manage
#[utoipa::path(get, path = "/organizations/{organization}/team-tokens", params(Paging, TeamSearch, Sorting), responses((status = 200, body = Many<Token>)))]
async fn list_team_tokens(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
    Query(search): Query<TeamSearch>,
    Query(sorting): Query<Sorting>,
) -> Result<Many<Token>> {
    let wanted = match search.created_by {
        Some(_) => Some(created_by(&app, &organization, &search.created_by).await?),
        None => None,
    };
    let (mut all, part) = (Vec::new(), search.q.unwrap_or_default().to_lowercase());
    for team in
        teams::list(&app, &organization).await?.into_iter().filter(|team| team.name.to_lowercase().contains(&part))
    {
        let holder = match api_tokens::of_team(&app, &team).await {
            Err(Error::Forbidden(_)) => continue,
            holder => holder?,
        };
        let mut tokens = api_tokens::list(&app, &holder).await?;
        tokens.retain(|token| wanted.as_ref().is_none_or(|wanted| wanted.contains(&token.id)));
        all.extend(tokens.into_iter().map(|token| holder_resource(&holder, token, None)));
    }
    let all = match sorting.by(&["team-name", "description", "created-at", "expired-at", "last-used-at"])? {
        // The teams come in the order of their names.
        Some(("team-name", true)) => all.into_iter().rev().collect(),
        Some(("team-name", false)) | None => all,
        Some((name, _)) => sorting.apply(all, &[name])?,
    };
    Ok(Many::of(paging.page().cut(all), |token| token))
}

/// Create one of a team's tokens
#[utoipa::path(post, path = "/teams/{team_id}/authentication-tokens", request_body = Input<TokenInput>,
    responses((status = 201, body = One<Token>)))]
async fn create_team_token(
    app: State<App>,
    Visible(team): Visible<Team>,
    input: Input<TokenInput>,
) -> Result<Response> {
    let (holder, input) = (api_tokens::of_team(&app, &team).await?, input.data.attributes);
    if input.description.as_ref().is_none_or(|text| text.trim().is_empty()) {
        return Err(Error::invalid("description", "Say what the token is for.").into());
    }
    create(&app, holder, input).await
}

/// Show the team's one token that has no description
#[utoipa::path(get, path = "/teams/{team_id}/authentication-token", responses((status = 200, body = One<Token>)))]
async fn read_single_team_token(app: State<App>, Visible(team): Visible<Team>) -> Result<One<Token>> {
    read_single(&app, api_tokens::of_team(&app, &team).await?).await
}

/// Create that token, in place of the one before it
#[utoipa::path(post, path = "/teams/{team_id}/authentication-token", request_body = Input<TokenInput>,
    responses((status = 201, body = One<Token>)))]
async fn replace_single_team_token(
    app: State<App>,
    Visible(team): Visible<Team>,
    input: Input<TokenInput>,
) -> Result<Response> {
    create(&app, api_tokens::of_team(&app, &team).await?, input.data.attributes).await
}

/// Revoke that token
#[utoipa::path(delete, path = "/teams/{team_id}/authentication-token", responses((status = 204)))]
async fn delete_single_team_token(app: State<App>, Visible(team): Visible<Team>) -> Result<StatusCode> {
    delete_single(&app, api_tokens::of_team(&app, &team).await?).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TokenKindQuery {
    /// `audit-trails` for the token that reads the audit log and does nothing else.
    token: Option<String>,
}

impl TokenKindQuery {
    async fn holder(self, app: &App, organization: &Permitted<Organization>) -> Result<Permitted<Holder>> {
        match self.token.as_deref().unwrap_or_default() {
            kind @ ("" | "organization" | "audit-trails") => {
                Ok(api_tokens::of_organization(app, organization, kind == "audit-trails").await?)
            }
            _ => Err(Error::invalid("", "The parameter token is audit-trails, or absent.").into()),
        }
    }
}

/// Show an organization's token
#[utoipa::path(
    get,
    path = "/organizations/{organization}/authentication-token",
    params(TokenKindQuery),
    responses((status = 200, body = One<Token>))
)]
async fn read_organization_token(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(query): Query<TokenKindQuery>,
) -> Result<One<Token>> {
    read_single(&app, query.holder(&app, &organization).await?).await
}

/// Create an organization's token, in place of the one before it
#[utoipa::path(post, path = "/organizations/{organization}/authentication-token", params(TokenKindQuery),
    request_body = Input<TokenInput>, responses((status = 201, body = One<Token>)))]
async fn replace_organization_token(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(query): Query<TokenKindQuery>,
    input: Input<TokenInput>,
) -> Result<Response> {
    create(&app, query.holder(&app, &organization).await?, input.data.attributes).await
}

/// Revoke an organization's token
#[utoipa::path(
    delete,
    path = "/organizations/{organization}/authentication-token",
    params(TokenKindQuery),
    responses((status = 204))
)]
async fn delete_organization_token(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(query): Query<TokenKindQuery>,
) -> Result<StatusCode> {
    delete_single(&app, query.holder(&app, &organization).await?).await
}
