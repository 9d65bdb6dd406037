//! Sends a document with the JSON:API media type.

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

pub const MEDIA_TYPE: &str = "application/vnd.api+json";

pub fn respond(document: &impl Serialize) -> Response {
    ([(header::CONTENT_TYPE, MEDIA_TYPE)], Json(document)).into_response()
}
