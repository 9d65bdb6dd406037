//! Gives each request an id and a tracing span.

use axum::extract::{MatchedPath, Request, State};
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use furrow_server::App;
use tracing::Instrument;

const HEADER: &str = "x-request-id";

/// Runs the request in its span. The span records the route and never the path, because some paths contain secrets.
pub async fn trace_request(State(app): State<App>, request: Request, next: Next) -> Response {
    let is_plain = |id: &&str| {
        (1..=64).contains(&id.len()) && id.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
    };
    let given = request.headers().get(HEADER).and_then(|id| id.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(|| uuid::Uuid::new_v4().simple().to_string(), str::to_owned);
    let (method, route) = (request.method(), request.extensions().get().map_or("", MatchedPath::as_str));
    let span = tracing::info_span!("request", request_id = %id, %method, %route, status = tracing::field::Empty);
    let mut response = next.run(request).instrument(span.clone()).await;
    let status = response.status().as_u16();
    span.record("status", status).in_scope(|| tracing::debug!("Answered"));
    app.metrics.answered(status);
    response.headers_mut().insert(HEADER, HeaderValue::from_str(&id).expect("the id is plain text"));
    response
}
