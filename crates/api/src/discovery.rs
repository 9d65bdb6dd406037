//! Service discovery for CLIs, OpenID discovery for clouds, and the token exchange of `tofu login`.

use axum::extract::State;
use axum::extract::rejection::FormRejection;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Form, Json, Router};
use furrow_platform::Error;
use furrow_platform::visit::ClientInfo;
use furrow_runs::identity;
use furrow_server::App;
use furrow_tenancy::accounts::login;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;

pub fn router() -> Router<App> {
    Router::new()
        .route("/.well-known/terraform.json", get(services))
        .route("/oauth/token", post(token))
        .route("/.well-known/openid-configuration", get(async |State(app): State<App>| Json(identity::discovery(&app))))
        .route(identity::KEYS_PATH, get(keys))
}

async fn keys(State(app): State<App>) -> Result<Json<Value>> {
    Ok(Json(identity::keys::published(&app).await?))
}

async fn services() -> Json<Value> {
    let login = json!({
        "client": "terraform-cli",
        "grant_types": ["authz_code"],
        "authz": "/oauth/authorize",
        "token": "/oauth/token",
        "ports": login::PORTS,
    });
    let mut services = furrow_model::protocol::services("");
    services["login.v1"] = login;
    Json(services)
}

#[derive(Deserialize)]
struct TokenRequest {
    code: String,
    code_verifier: String,
    redirect_uri: String,
}

async fn token(
    State(app): State<App>,
    Extension(visit): Extension<ClientInfo>,
    form: Result<Form<TokenRequest>, FormRejection>,
) -> Result<Response> {
    let refuse = |error, why: &str| (StatusCode::BAD_REQUEST, Json(json!({"error": error, "error_description": why})));
    let Ok(Form(form)) = form else {
        return Ok(refuse("invalid_request", "Send code, code_verifier and redirect_uri as a form.").into_response());
    };
    Ok(match login::exchange(&app, &form.code, &form.code_verifier, &form.redirect_uri, &visit).await {
        Err(Error::Unauthenticated) => {
            refuse("invalid_grant", "The code is wrong, used or expired. Log in again.").into_response()
        }
        token => ([(header::CACHE_CONTROL, "no-store")], Json(json!({"access_token": token?, "token_type": "bearer"})))
            .into_response(),
    })
}
