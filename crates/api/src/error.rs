//! Converts errors to JSON:API error responses.

use std::sync::atomic::{AtomicI64, Ordering};

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::response::respond;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

pub struct ApiError {
    pub status: StatusCode,
    detail: String,
    pointer: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Errors {
    errors: Vec<ErrorObject>,
}

#[derive(Serialize, ToSchema)]
struct ErrorObject {
    /// The HTTP status, as a string.
    status: String,
    title: String,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<ErrorSource>,
}

#[derive(Serialize, ToSchema)]
struct ErrorSource {
    /// The part of the request at fault, such as `/data/attributes/name`.
    pointer: String,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), pointer: None }
    }

    pub fn invalid(pointer: String, detail: impl Into<String>) -> Self {
        Self { status: StatusCode::UNPROCESSABLE_ENTITY, detail: detail.into(), pointer: Some(pointer) }
    }
}

/// Limits the log to one outage error every five seconds, because every client retries during an outage. Internal
/// errors are always logged.
fn is_log_throttled(error: &furrow_platform::Error) -> bool {
    static LOGGED_AT: AtomicI64 = AtomicI64::new(0);
    let period = chrono::Utc::now().timestamp() / 5;
    !matches!(error, furrow_platform::Error::Internal(_)) && LOGGED_AT.swap(period, Ordering::Relaxed) == period
}

impl From<furrow_platform::Error> for ApiError {
    fn from(error: furrow_platform::Error) -> Self {
        let status = StatusCode::from_u16(error.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        if status.is_server_error() && !is_log_throttled(&error) {
            tracing::error!("{error}");
        }
        let pointer = match error {
            furrow_platform::Error::Invalid { field, .. } if !field.is_empty() => {
                Some(format!("/data/attributes/{field}"))
            }
            _ => None,
        };
        Self { status, detail: error.to_string(), pointer }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let error = ErrorObject {
            status: self.status.as_str().to_owned(),
            title: self.status.canonical_reason().unwrap_or("error").to_lowercase(),
            detail: self.detail,
            source: self.pointer.map(|pointer| ErrorSource { pointer }),
        };
        let mut response = (self.status, respond(&Errors { errors: vec![error] })).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
