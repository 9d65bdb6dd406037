//! Read-only access over Git's smart HTTP protocol and the Git LFS protocol.

use std::io::Read;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use furrow_model::protocol::{GIT, PREFIX, git_address};
use furrow_platform::{Error, Result};
use furrow_runs::jobs;
use furrow_server::App;
use furrow_vcs::endpoint;
use serde::Deserialize;
use serde_json::json;

use crate::extract;

const MAX_REQUEST_BYTES: u64 = 16 << 20;

pub fn router() -> Router<App> {
    Router::new().route(&format!("{GIT}{{*path}}"), get(serve).post(serve))
}

/// Formats errors for the client: Git shows a message only if it is plain text, and git-lfs only if it is JSON.
async fn serve(State(app): State<App>, parts: Parts, body: Bytes) -> Response {
    answer(&app, &parts, body).await.unwrap_or_else(|error| {
        let status = StatusCode::from_u16(error.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        if parts.uri.path().contains("/info/lfs/") {
            return (status, axum::Json(json!({"message": error.to_string()}))).into_response();
        }
        (status, format!("{error}\n")).into_response()
    })
}

fn read_only_error() -> Error {
    Error::Forbidden("A job can only fetch from here. To push, put credentials of your own in the address.".into())
}

async fn answer(app: &App, parts: &Parts, body: Bytes) -> Result<Response> {
    let token = extract::bearer(parts).map_err(|_| Error::Unauthenticated)?;
    let reader = endpoint::authenticate(app, &token).await?;
    // The path stays percent-encoded, because it becomes part of a URL again.
    let whole = parts.uri.path().strip_prefix(GIT).and_then(git_address).ok_or_else(read_only_error)?;
    let has = |name, part| {
        parts.headers.get(name).and_then(|value| value.to_str().ok()).is_some_and(|value: &str| value.contains(part))
    };
    let is_post = parts.method == Method::POST;

    if let Some((address, rest)) = whole.rsplit_once("/info/lfs/objects/") {
        if is_post && rest == "batch" {
            let base = jobs::address_for_engine(app, &token).unwrap_or_default();
            return batch(&format!("{base}{PREFIX}{}", parts.uri.path().trim_end_matches("/batch")), &body);
        }
        let object = rest.split_once('/').and_then(|(oid, size)| Some((oid, size.parse().ok()?))).filter(|_| !is_post);
        return Ok(extract::send(
            reader.lfs_object(app, address, object.ok_or_else(read_only_error)?).await?,
            "application/octet-stream",
        ));
    }
    let (address, request, kind) = match (whole.strip_suffix("/info/refs"), whole.strip_suffix("/git-upload-pack")) {
        (Some(address), _) if parts.uri.query() == Some("service=git-upload-pack") => (address, None, "advertisement"),
        (_, Some(address)) if is_post && has("content-encoding", "gzip") => {
            let mut request = Vec::new();
            let read = flate2::read::GzDecoder::new(&body[..]).take(MAX_REQUEST_BYTES).read_to_end(&mut request);
            read.map_err(|error| Error::invalid("", format!("The request cannot be unpacked: {error}.")))?;
            (address, Some(request), "result")
        }
        (_, Some(address)) if is_post => (address, Some(body.into()), "result"),
        _ => return Err(read_only_error()),
    };
    let stream = reader.upload_pack(app, address, request, has("git-protocol", "version=2")).await?;
    let headers = [
        (header::CONTENT_TYPE, format!("application/x-git-upload-pack-{kind}")),
        (header::CACHE_CONTROL, "no-store".into()),
    ];
    Ok((headers, Body::from_stream(stream)).into_response())
}

#[derive(Deserialize)]
struct LfsBatch {
    operation: String,
    objects: Vec<LfsObject>,
}

#[derive(Deserialize)]
struct LfsObject {
    oid: String,
    size: u64,
}

/// Answers an LFS batch request with a download link for every object. Access is checked at the download.
fn batch(objects_url: &str, body: &[u8]) -> Result<Response> {
    let batch = serde_json::from_slice::<LfsBatch>(body)
        .ok()
        .filter(|batch| batch.operation == "download")
        .ok_or_else(read_only_error)?;
    let offer = |LfsObject { oid, size }| json!({"oid": oid, "size": size, "authenticated": true, "actions": {"download": {"href": format!("{objects_url}/{oid}/{size}")}}});
    let answer = json!({"transfer": "basic", "objects": Vec::from_iter(batch.objects.into_iter().map(offer))});
    Ok(([(header::CONTENT_TYPE, "application/vnd.git-lfs+json")], answer.to_string()).into_response())
}
