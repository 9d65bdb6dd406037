//! Where git hosts send their events.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use furrow_platform::Error;
use furrow_server::App;
use furrow_vcs::deliveries::{self, MAX_BODY_BYTES};

use crate::error::Result;
use crate::extract::{Length, Params};

pub fn router() -> Router<App> {
    Router::new().route("/webhooks/{repository_id}", post(receive))
}

/// Receives a delivery. An event that is of no use gets a success status too, because the host would otherwise disable
/// the webhook.
async fn receive(
    State(app): State<App>,
    params: Params,
    length: Length,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    let receiver = deliveries::receiver(&app, params.id("repository")?).await?;
    length.at_most("delivery", MAX_BODY_BYTES as u64)?;
    let cut_off =
        |error| Error::TooLarge(format!("The delivery was cut off, or is larger than the limit of 25 MB: {error}."));
    let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(cut_off)?;
    Ok(if receiver.receive(&app, &headers, &body).await? { StatusCode::ACCEPTED } else { StatusCode::OK })
}
