//! Request extractors whose rejections are JSON:API errors.

use std::collections::HashMap;
use std::str::FromStr;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum_extra::headers::authorization::Bearer;
use axum_extra::headers::{Authorization, HeaderMapExt};
use furrow_model::Engine;
use furrow_platform::storage::{Body, Download};
use furrow_platform::visit::ClientInfo;
use furrow_platform::{Error, Page};
use furrow_runs::runs::{self, Run};
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::accounts;
use furrow_tenancy::organizations::{self, Organization};
use furrow_tenancy::workspaces::{self, Workspace};
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

use crate::error::{ApiError, Result};
use crate::long_ids;

pub fn bearer_in(headers: &HeaderMap) -> Option<String> {
    headers.typed_get::<Authorization<Bearer>>().map(|header| header.token().to_owned())
}

pub fn bearer(parts: &Parts) -> Result<String> {
    Ok(bearer_in(&parts.headers).ok_or(Error::Unauthenticated)?)
}

pub fn visit(parts: &Parts) -> ClientInfo {
    parts.extensions.get().cloned().unwrap_or_default()
}

/// Parses an id. A malformed id is reported as not found.
pub fn id<T: FromStr>(noun: &'static str, text: &str) -> Result<T> {
    Ok(text.parse().map_err(|_| Error::NotFound(noun))?)
}

/// Parses an optional id, treating an empty string as `null`.
pub fn optional_id<T: FromStr>(noun: &'static str, text: Option<String>) -> Result<Option<T>> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(|text| id(noun, text)).transpose()
}

/// The user behind the request's token.
pub struct Caller(pub Actor);

impl FromRequestParts<App> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(accounts::authenticate(app, &bearer(parts)?, &visit(parts)).await?))
    }
}

/// The engine that sent the request, if one did.
#[derive(Clone, Copy)]
pub struct Cli(pub Option<Engine>);

impl<S: Send + Sync> FromRequestParts<S> for Cli {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        // Terraform does not name itself in any header, but both engines send `Terraform-Version`.
        let is_tofu =
            parts.headers.get(header::USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"OpenTofu"));
        Ok(Self(parts.headers.contains_key("terraform-version").then_some(if is_tofu {
            Engine::Tofu
        } else {
            Engine::Terraform
        })))
    }
}

/// Whether the request comes from HashiCorp's Kubernetes operator.
pub struct HcpOperator(pub bool);

impl<S: Send + Sync> FromRequestParts<S> for HcpOperator {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let agent = parts.headers.get(header::USER_AGENT);
        Ok(Self(agent.is_some_and(|agent| agent.as_bytes().starts_with(b"HCPTerraformOperator/"))))
    }
}

/// The request's `Content-Length`, used to refuse an oversized body before reading it.
pub struct Length(u64);

impl Length {
    pub fn at_most(&self, noun: &str, limit: u64) -> Result<()> {
        let refusal = || Error::TooLarge(format!("The {noun} is larger than the limit of {} MB.", limit >> 20));
        if self.0 > limit { Err(refusal().into()) } else { Ok(()) }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Length {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        Ok(Self(parts.headers.typed_get::<axum_extra::headers::ContentLength>().map_or(0, |length| length.0)))
    }
}

/// Splits a comma-separated list, and drops empty items.
pub fn words(list: &Option<String>) -> impl Iterator<Item = &str> {
    list.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|word| !word.is_empty())
}

/// The named parts of the path.
pub struct Params(HashMap<String, String>);

impl Params {
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// Parses the path parameter `{NOUN_id}`.
    pub fn id<T: FromStr>(&self, noun: &'static str) -> Result<T> {
        id(noun, self.text(&format!("{}_id", noun.replace(' ', "_"))))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|refusal| ApiError::new(StatusCode::BAD_REQUEST, refusal.body_text()))?.0))
    }
}

/// The object that the path names, with proof that the caller may see it.
pub struct Visible<T>(pub Permitted<T>);

pub trait InPath: Sized {
    fn find(app: &App, actor: &Actor, params: &Params) -> impl Future<Output = Result<Permitted<Self>>> + Send;
}

impl<T: InPath> FromRequestParts<App> for Visible<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let Caller(actor) = Caller::from_request_parts(parts, app).await?;
        T::find(app, &actor, &Params::from_request_parts(parts, app).await?).await.map(Self)
    }
}

impl InPath for Organization {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(organizations::find(app, actor, params.text("organization")).await?)
    }
}

impl InPath for Workspace {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(match params.text("workspace_name") {
            "" => workspaces::find(app, actor, params.id("workspace")?).await?,
            name => workspaces::find_by_name(app, actor, params.text("organization"), name).await?,
        })
    }
}

impl InPath for Run {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(runs::find(app, actor, params.id("run")?).await?)
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|refusal| ApiError::new(StatusCode::BAD_REQUEST, refusal.body_text()))?.0))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// From 1.
    #[serde(rename = "page[number]")]
    number: Option<i64>,
    /// 20 by default, 100 at most.
    #[serde(rename = "page[size]")]
    size: Option<i64>,
}

impl Paging {
    pub fn page(&self) -> Page {
        Page::new(self.number, self.size)
    }

    /// Returns the requested page, or everything if none is requested. The CLIs read only the first page of some lists.
    pub fn page_or_all(&self) -> Page {
        if self.number.is_none() && self.size.is_none() { Page::ALL } else { self.page() }
    }
}

/// JSON of any content type. An empty body reads as `{}`.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let body = Bytes::from_request(request, app).await.map_err(|refusal| match refusal.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                ApiError::new(refusal.status(), "The body is larger than the limit of 4 MB.")
            }
            status => ApiError::new(status, refusal.body_text()),
        })?;
        let body = long_ids::expand_in_body(app, &body).await?.map_or(body, Bytes::from);
        let parsed = serde_json::from_slice(if body.trim_ascii().is_empty() { b"{}" } else { &body });
        parsed.map(Self).map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, format!("Invalid JSON: {error}.")))
    }
}

pub fn stream(body: axum::body::Body) -> Body {
    body.into_data_stream().map_err(std::io::Error::other).boxed()
}

/// Reads and drops a body, because a client fails if it cannot send all of it.
pub async fn discard(body: axum::body::Body) -> Result<()> {
    let read = stream(body).try_fold(0, async |size, piece| match size + piece.len() {
        size if size as u64 > 2 * furrow_runs::state::MAX_STATE_BYTES => Err(std::io::Error::other("it is over 1 GB")),
        size => Ok(size),
    });
    read.await.map(drop).map_err(|error| Error::invalid("", format!("The body cannot be read: {error}.")).into())
}

pub fn send(download: Download, content_type: &'static str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, HeaderValue::from_static(content_type)),
        (header::CONTENT_LENGTH, download.size.into()),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ];
    (headers, axum::body::Body::from_stream(download.body)).into_response()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Include {
    /// Relationships, separated by commas, whose objects are to come along.
    include: Option<String>,
}

impl Include {
    /// For a route that has the objects at hand. Any others are included for it afterwards.
    pub fn has(&self, name: &str) -> bool {
        words(&self.include).any(|asked| asked.replace('_', "-") == name)
    }
}
