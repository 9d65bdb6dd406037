//! The engines' `http` state backend.

use axum::body::Body;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, any, get};
use axum::{Json, Router};
use axum_extra::headers::authorization::Basic;
use axum_extra::headers::{Authorization, HeaderMapExt};
use base64::prelude::*;
use furrow_platform::Error;
use furrow_runs::state::MAX_STATE_BYTES;
use furrow_runs::state::backend::{BY_ID, Client, never_not_found};
use furrow_server::App;
use serde::Deserialize;
use serde_json::json;

use crate::error::{ApiError, Result};
use crate::extract::{self, JsonBody, Length, Params, Query};

pub fn router() -> Router<App> {
    Router::new()
        .route("/{organization}/{name}", get(read).post(write).put(write))
        .route("/{organization}/{name}/lock", any(lock))
        .fallback(async || refuse(Error::NotFound("state")))
}

/// Reads and writes a job's own state. The job's token is in the path.
pub fn job_state_route() -> MethodRouter<App> {
    get(read).post(write).put(write)
}

fn refuse(error: Error) -> ApiError {
    let broken_store = matches!(error, Error::Storage(_));
    let mut refusal = ApiError::from(never_not_found(error));
    if broken_store {
        // Engines silently retry any 5xx. After a 424 they give up and write errored.tfstate.
        refusal.status = StatusCode::FAILED_DEPENDENCY;
    }
    refusal
}

struct Authenticated(Client);

impl FromRequestParts<App> for Authenticated {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let path = Params::from_request_parts(parts, app).await?;
        let visit = extract::visit(parts);
        if !path.text("token").is_empty() {
            return Client::authenticate(app, path.text("token"), BY_ID, "", &visit).await.map(Self).map_err(refuse);
        }
        let token = match parts.headers.typed_get::<Authorization<Basic>>() {
            Some(basic) => basic.password().to_owned(),
            None => extract::bearer(parts)?,
        };
        Client::authenticate(app, &token, path.text("organization"), path.text("name"), &visit)
            .await
            .map(Self)
            .map_err(refuse)
    }
}

async fn read(State(app): State<App>, Authenticated(client): Authenticated) -> Result<Response> {
    Ok(match client.read(&app).await.map_err(refuse)? {
        Some(state) => extract::send(state, "application/json"),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct LockInfo {
    #[serde(rename = "ID")]
    id: String,
    operation: String,
    who: String,
}

impl LockInfo {
    fn id(&self) -> Option<&str> {
        Some(self.id.as_str()).filter(|id| !id.is_empty())
    }
}

async fn write(
    State(app): State<App>,
    Authenticated(client): Authenticated,
    Query(lock): Query<LockInfo>,
    headers: HeaderMap,
    length: Length,
    body: Body,
) -> Result<()> {
    length.at_most("state", MAX_STATE_BYTES)?;
    let md5 = headers.get("content-md5").map(|header| BASE64_STANDARD.decode(header)).transpose();
    let md5 = md5.map_err(|_| ApiError::new(StatusCode::BAD_REQUEST, "Content-MD5 must be in base64."))?;
    client.write(&app, lock.id(), md5.as_deref(), extract::stream(body)).await.map_err(refuse)
}

async fn lock(
    State(app): State<App>,
    Authenticated(client): Authenticated,
    method: Method,
    JsonBody(info): JsonBody<LockInfo>,
) -> Result<Response> {
    match method.as_str() {
        "LOCK" | "POST" => {
            let reason = format!("{} by {}", info.operation, info.who);
            if let Some(holder) = client.lock(&app, &info.id, &reason).await.map_err(refuse)? {
                let id = holder.engine_lock_id.clone().unwrap_or_else(|| holder.holder());
                let info =
                    json!({"ID": id, "Who": holder.holder(), "Info": holder.reason, "Created": holder.created_at});
                return Ok((StatusCode::LOCKED, Json(info)).into_response());
            }
        }
        "UNLOCK" | "DELETE" => client.unlock(&app, info.id()).await.map_err(refuse)?,
        _ => return Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "Use LOCK and UNLOCK, or POST and DELETE.")),
    }
    Ok(StatusCode::OK.into_response())
}
