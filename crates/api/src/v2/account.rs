//! The caller, and the caller's API tokens.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_core::access::Actor;
use furrow_core::{App, Error, accounts, pools};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Caller, Paging, Params, Query};
use crate::jsonapi::{Accepts, Input, Many, One, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(read_account))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(read_token, delete_token))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct User {
    username: String,
    is_site_admin: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Token {
    description: String,
    /// The secret. Only the answer to its creation has it.
    token: Option<String>,
    created_at: DateTime<Utc>,
    last_used_at: Option<DateTime<Utc>>,
    expired_at: Option<DateTime<Utc>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct TokenInput {
    description: Option<String>,
    expired_at: Option<DateTime<Utc>>,
}

impl Accepts for TokenInput {}

pub fn resource(stored: accounts::Token, token: Option<String>) -> Resource<Token> {
    let accounts::Token { id, description, created_at, last_used_at, expires_at: expired_at } = stored;
    Resource::new("authentication-tokens", id, Token { description, token, created_at, last_used_at, expired_at })
}

/// Tokens are managed by their owner alone.
fn require_self(actor: &Actor, params: &Params) -> Result<()> {
    if params.text("user_id") == actor.id.to_string() { Ok(()) } else { Err(Error::NotFound("user").into()) }
}

/// Show whom the token stands for
#[utoipa::path(get, path = "/account/details", responses((status = 200, body = One<User>)))]
async fn read_account(Caller(actor): Caller) -> One<User> {
    Resource::new("users", actor.id, User { username: actor.username, is_site_admin: actor.site_admin }).into()
}

/// List your API tokens
#[utoipa::path(get, path = "/users/{user_id}/authentication-tokens", params(Paging),
    responses((status = 200, body = Many<Token>)))]
async fn list_tokens(
    State(app): State<App>,
    Caller(actor): Caller,
    params: Params,
    Query(paging): Query<Paging>,
) -> Result<Many<Token>> {
    require_self(&actor, &params)?;
    Ok(Many::of(paging.page_or_all().cut(accounts::list_tokens(&app, &actor).await?), |token| resource(token, None)))
}

/// Create an API token
#[utoipa::path(post, path = "/users/{user_id}/authentication-tokens", request_body = Input<TokenInput>,
    responses((status = 201, body = One<Token>)))]
async fn create_token(
    State(app): State<App>,
    Caller(actor): Caller,
    params: Params,
    input: Input<TokenInput>,
) -> Result<Response> {
    require_self(&actor, &params)?;
    let TokenInput { description, expired_at } = input.data.attributes;
    let (token, secret) = accounts::create_token(&app, &actor, &description.unwrap_or_default(), expired_at).await?;
    Ok(created(resource(token, Some(secret))))
}

/// Show a token of yours or of a pool, without its secret
#[utoipa::path(get, path = "/authentication-tokens/{token_id}", responses((status = 200, body = One<Token>)))]
async fn read_token(State(app): State<App>, Caller(actor): Caller, params: Params) -> Result<One<Token>> {
    let id = params.id("token")?;
    let token = match accounts::find_token(&app, &actor, id).await {
        Err(Error::NotFound(_)) => pools::tokens::find(&app, &actor, id).await,
        own => own,
    };
    Ok(resource(token?, None).into())
}

/// Revoke a token of yours or of a pool
#[utoipa::path(delete, path = "/authentication-tokens/{token_id}", responses((status = 204)))]
async fn delete_token(State(app): State<App>, Caller(actor): Caller, params: Params) -> Result<StatusCode> {
    let id = params.id("token")?;
    match accounts::delete_token(&app, &actor, id).await {
        Err(Error::NotFound(_)) => pools::tokens::revoke(&app, &actor, id).await?,
        own => own?,
    }
    Ok(StatusCode::NO_CONTENT)
}
