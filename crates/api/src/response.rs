//! Sends a document with the JSON:API media type.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

pub const MEDIA_TYPE: &str = "application/vnd.api+json";

/// Collects the body of an answer that [`respond`] has made.
pub async fn read(body: Body) -> furrow_platform::Result<Bytes> {
    axum::body::to_bytes(body, usize::MAX)
        .await
        .map_err(|error| furrow_platform::Error::internal("Cannot read an answer", error))
}

pub fn respond(document: &impl Serialize) -> Response {
    ([(header::CONTENT_TYPE, MEDIA_TYPE)], Json(document)).into_response()
}
