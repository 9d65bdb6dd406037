//! The caller's own account on a git host.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::sources::connections::Connection;
use furrow_vcs::links;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::Visible;
use crate::jsonapi::{Input, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(read_account_link, create_account_link, delete_account_link))
}

#[derive(Serialize, ToSchema)]
struct AccountLink {
    login: String,
    proved: bool,
    /// Only the answer to its creation has it. Post it from that account on an open pull request, within an hour.
    comment: Option<String>,
}

#[derive(Deserialize, ToSchema)]
struct AccountLinkInput {
    #[serde(default)]
    login: String,
}

impl RequestAttributes for AccountLinkInput {}

/// Show which account on the connection's host is yours
#[utoipa::path(get, path = "/oauth-clients/{oauth_client_id}/account-link", responses((status = 200, body = One<AccountLink>)))]
async fn read_account_link(app: State<App>, Visible(connection): Visible<Connection>) -> Result<One<AccountLink>> {
    let link = links::find(&app, &connection).await?.ok_or(Error::NotFound("account link"))?;
    Ok(Resource::new(
        "account-links",
        connection.id,
        AccountLink { login: link.login, proved: link.is_proved, comment: None },
    )
    .into())
}

/// Name your account on the connection's host, and get the comment that proves it
#[utoipa::path(post, path = "/oauth-clients/{oauth_client_id}/account-link", request_body = Input<AccountLinkInput>,
    responses((status = 201, body = One<AccountLink>)))]
async fn create_account_link(
    app: State<App>,
    Visible(connection): Visible<Connection>,
    input: Input<AccountLinkInput>,
) -> Result<Response> {
    let login = input.data.attributes.login;
    let comment = Some(links::begin(&app, &connection, &login).await?);
    Ok(created(Resource::new("account-links", connection.id, AccountLink { login, proved: false, comment })))
}

/// Unlink your account
#[utoipa::path(delete, path = "/oauth-clients/{oauth_client_id}/account-link", responses((status = 204)))]
async fn delete_account_link(app: State<App>, Visible(connection): Visible<Connection>) -> Result<StatusCode> {
    links::remove(&app, &connection).await?;
    Ok(StatusCode::NO_CONTENT)
}
