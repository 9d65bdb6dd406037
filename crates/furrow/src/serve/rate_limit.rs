//! Limits how many requests one token, session or anonymous address may send to this server.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum_extra::extract::CookieJar;
use axum_extra::headers::authorization::{Basic, Bearer};
use axum_extra::headers::{Authorization, HeaderMapExt};
use furrow_platform::signing::Purpose;
use furrow_platform::visit::ClientInfo;
use furrow_server::App;
use governor::{DefaultKeyedRateLimiter, Quota};
use serde::de::IgnoredAny;

const BURST_SECONDS: u32 = 20;
/// An address without a credential gets the rate divided by this.
const ANONYMOUS_DIVISOR: u32 = 5;
/// After this many requests, the callers whose allowance is whole again are forgotten.
const REQUESTS_PER_CLEANUP: u32 = 10_000;

pub struct RateLimit {
    app: App,
    rate: NonZeroU32,
    /// The keys are hashes, so that no secret is kept.
    credentials: DefaultKeyedRateLimiter<u64>,
    addresses: DefaultKeyedRateLimiter<Option<IpAddr>>,
    hasher: RandomState,
    requests: AtomicU32,
}

fn anonymous_rate(rate: NonZeroU32) -> NonZeroU32 {
    NonZeroU32::new(rate.get() / ANONYMOUS_DIVISOR).unwrap_or(NonZeroU32::MIN)
}

impl RateLimit {
    pub fn new(app: App, rate: NonZeroU32) -> Arc<Self> {
        let quota = |rate: NonZeroU32| {
            Quota::per_second(rate).allow_burst(NonZeroU32::new(rate.get() * BURST_SECONDS).unwrap_or(rate))
        };
        Arc::new(Self {
            credentials: DefaultKeyedRateLimiter::keyed(quota(rate)),
            addresses: DefaultKeyedRateLimiter::keyed(quota(anonymous_rate(rate))),
            hasher: RandomState::new(),
            requests: AtomicU32::new(0),
            app,
            rate,
        })
    }

    fn is_job_token(&self, token: &str) -> bool {
        self.app.signer.verify::<IgnoredAny>(Purpose::JobState, token).is_ok()
    }
}

fn credential(headers: &HeaderMap) -> Option<String> {
    let bearer = headers.typed_get::<Authorization<Bearer>>().map(|it| it.token().to_owned());
    let password = || headers.typed_get::<Authorization<Basic>>().map(|it| it.password().to_owned());
    let session = || CookieJar::from_headers(headers).get(furrow_web::SESSION_COOKIE).map(|it| it.value().to_owned());
    bearer.or_else(password).or_else(session)
}

/// One machine usually has a whole /64 of IPv6 addresses, so these count as one.
fn network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        other => other,
    }
}

/// Whether the route checks a proof of its own: an executor's token, a signed address, or a webhook's signature.
fn has_own_proof(route: &str) -> bool {
    route.starts_with(furrow_model::protocol::PREFIX)
        || route.starts_with("/webhooks/")
        || route.starts_with("/api/") && route.contains("{secret}")
}

/// Whether the route answers alike with any credential and with none, so that a made-up one would never be noticed.
fn is_public(route: &str) -> bool {
    ["/api/v2/openapi.json", "/assets/", "/docs"].iter().any(|start| route.starts_with(start))
}

fn refusal(caller: &str, rate: NonZeroU32, wants_page: bool) -> Response {
    let why = format!(
        "This {caller} has passed its limit on requests, which is {rate} a second. Wait a second, and try again."
    );
    let error = serde_json::json!({"errors": [{"status": "429", "title": "too many requests", "detail": why}]});
    let (kind, body) = if wants_page { ("text/plain", why) } else { ("application/vnd.api+json", error.to_string()) };
    // The allowance grows by at least one request each second. HCP Terraform's clients read the second header.
    let headers = [("retry-after", "1"), ("x-ratelimit-reset", "1"), ("content-type", kind)];
    (StatusCode::TOO_MANY_REQUESTS, headers, body).into_response()
}

/// A request whose credential or proof turns out to be wrong counts against its address afterwards. So a flood from one
/// address never shuts out the valid callers that share it.
pub async fn limit(State(limits): State<Arc<RateLimit>>, request: Request, next: Next) -> Response {
    let route = request.extensions().get().map_or("", MatchedPath::as_str);
    if matches!(route, "/healthz" | "/readyz") {
        return next.run(request).await;
    }
    if limits.requests.fetch_add(1, Ordering::Relaxed).is_multiple_of(REQUESTS_PER_CLEANUP) {
        limits.credentials.retain_recent();
        limits.addresses.retain_recent();
    }
    let address = request.extensions().get::<ClientInfo>().and_then(|visit| visit.address).map(network);
    let wants_page =
        request.headers().get(header::ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/html"));
    let count_against_address = || {
        let is_over = limits.addresses.check_key(&address).is_err();
        is_over.then(|| refusal("address, without a valid token,", anonymous_rate(limits.rate), wants_page))
    };
    let has_own_proof = has_own_proof(route);
    let refused = match credential(request.headers()).filter(|_| !is_public(route)) {
        _ if has_own_proof => None,
        Some(secret) => {
            let is_over = limits.credentials.check_key(&limits.hasher.hash_one(&secret)).is_err();
            (is_over && !limits.is_job_token(&secret)).then(|| refusal("token or session", limits.rate, wants_page))
        }
        None => match count_against_address() {
            None => return next.run(request).await,
            refused => refused,
        },
    };
    if let Some(refusal) = refused {
        return refusal;
    }
    // These routes do not tell a wrong proof from a missing object.
    let hides_refusals = has_own_proof && !route.starts_with(furrow_model::protocol::PREFIX);
    let response = next.run(request).await;
    let is_unproven = match response.status() {
        StatusCode::UNAUTHORIZED => true,
        StatusCode::SEE_OTHER => {
            response.headers().get(header::LOCATION).is_some_and(|to| to.as_bytes().starts_with(b"/login?"))
        }
        StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => hides_refusals,
        _ => false,
    };
    is_unproven.then(count_against_address).flatten().unwrap_or(response)
}
