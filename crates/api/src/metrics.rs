//! `/metrics`, and whether a request for it comes from the server's own machine.

use std::net::IpAddr;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::response::IntoResponse;
use furrow_server::App;

use crate::error::Result;
use crate::extract;

const PROXY_HEADERS: [&str; 6] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

pub async fn show(State(app): State<App>, parts: Parts) -> Result<impl IntoResponse> {
    let is_local = is_local(extract::visit(&parts).address, &parts.headers, app.public_host());
    let text = furrow_server::metrics::render(&app, extract::bearer(&parts).ok().as_deref(), is_local).await?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

fn is_loopback(host: &Authority) -> bool {
    let name = host.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Whether the request comes directly from this machine. A local reverse proxy also connects from loopback, so any sign
/// of a proxy makes the request remote.
fn is_local(peer: Option<IpAddr>, headers: &HeaderMap, public_host: &str) -> bool {
    let asked = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let (Some(asked), Ok(public)) = (asked, public_host.parse::<Authority>()) else { return false };
    // By default nginx adds no header and sends the upstream's address as `Host`. Only the public URL reveals it.
    let has_proxy = !is_loopback(&public) && (public.port().is_none() || public.port() != asked.port());
    peer.is_some_and(|peer| peer.is_loopback())
        && is_loopback(&asked)
        && !has_proxy
        && !PROXY_HEADERS.iter().any(|name| headers.contains_key(*name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_direct_request_from_loopback_is_local() {
        for (peer, host, header, public_host, expected) in [
            ("127.0.0.1", "127.0.0.1:8080", "accept", "127.0.0.1:8080", true),
            ("::1", "[::1]:8080", "accept", "localhost:8080", true),
            ("127.0.0.1", "localhost:8080", "accept", "furrow.example:8080", true),
            ("192.0.2.7", "127.0.0.1:8080", "accept", "127.0.0.1:8080", false),
            ("127.0.0.1", "furrow.example", "accept", "127.0.0.1:8080", false),
            ("127.0.0.1", "127.0.0.1:8080", "x-forwarded-for", "127.0.0.1:8080", false),
            ("127.0.0.1", "127.0.0.1:8080", "forwarded", "127.0.0.1:8080", false),
            ("127.0.0.1", "127.0.0.1:8080", "accept", "furrow.example", false),
            ("127.0.0.1", "127.0.0.1:8080", "accept", "furrow.example:8443", false),
            ("127.0.0.1", "localhost", "accept", "furrow.example", false),
        ] {
            let pairs = [("host", host), (header, "any")];
            let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let found = is_local(peer.parse().ok(), &HeaderMap::from_iter(headers), public_host);
            assert_eq!(found, expected, "from {peer} for {host} with {header}, at {public_host}");
        }
    }
}
