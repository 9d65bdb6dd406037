//! Logs and events by offset. The secret is in the path, because the CLIs send no token and replace the query.

use std::time::Duration;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use furrow_runs::logs::Log;
use furrow_server::App;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Params, Query};

const START: u8 = 0x02;
const END: u8 = 0x03;
const MAX_READ_BYTES: usize = 4 << 20;
/// How long a read waits for new output. Waiting keeps a CLI from backing off.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(2);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(read_log)).routes(routes!(read_events))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Window {
    offset: Option<u64>,
    /// 4 MB by default, and at most.
    limit: Option<usize>,
}

impl Window {
    fn bounds(&self) -> (u64, usize) {
        (self.offset.unwrap_or(0), self.limit.unwrap_or(MAX_READ_BYTES).min(MAX_READ_BYTES))
    }
}

fn respond(content_type: &'static str, bytes: Vec<u8>) -> Response {
    ([(header::CONTENT_TYPE, content_type), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], bytes).into_response()
}

/// Read a log, which starts with byte 0x02 and, once complete, ends with 0x03
#[utoipa::path(get, path = "/logs/{secret}", params(Window), security(()),
    responses((status = 200, content_type = "text/plain")))]
async fn read_log(State(app): State<App>, params: Params, Query(window): Query<Window>) -> Result<Response> {
    let log = Log::from_link(&app, params.text("secret"))?;
    let (offset, limit) = window.bounds();
    let (mut bytes, from, timeout) = match offset.checked_sub(1) {
        None => (vec![START], 0, Duration::ZERO),
        Some(from) => (Vec::new(), from, LONG_POLL_TIMEOUT),
    };
    let slice = log.read(&app, from, limit, timeout).await?;
    let complete = slice.final_length == from.checked_add(slice.bytes.len() as u64);
    bytes.extend(slice.bytes.into_iter().chain((complete && slice.final_length.is_some()).then_some(END)));
    bytes.truncate(limit);
    Ok(respond("text/plain; charset=utf-8", bytes))
}

/// Read the engine's machine-readable events, with secrets masked
#[utoipa::path(get, path = "/events/{secret}", params(Window), security(()),
    responses((status = 200, content_type = "application/x-ndjson")))]
async fn read_events(State(app): State<App>, params: Params, Query(window): Query<Window>) -> Result<Response> {
    let (offset, limit) = window.bounds();
    let slice = Log::from_link(&app, params.text("secret"))?.read(&app, offset, limit, LONG_POLL_TIMEOUT).await?;
    Ok(respond("application/x-ndjson", slice.bytes.into()))
}
