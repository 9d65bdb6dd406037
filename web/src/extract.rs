//! Reading requests: who is looking, at what, and what they have typed.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use axum::extract::{FromRequestParts, Multipart, Path};
use axum::http::Method;
use axum::http::request::Parts;
use axum::response::IntoResponse;
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use furrow_core::access::{Actor, Permitted};
use furrow_core::organizations::{self, Organization};
use furrow_core::runs::{self, Run};
use furrow_core::storage::Body;
use furrow_core::workspaces::{self, Workspace};
use furrow_core::{App, Error, Page, accounts};
use futures::channel::mpsc;
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;

use crate::paths;
use crate::render::{PageError, Result, go};
use crate::submissions::note_subject;

pub const SESSION: &str = "furrow_session";

pub fn cookie(app: &App, name: &'static str, value: String, lifetime: Duration) -> Cookie<'static> {
    let cookie = Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Lax);
    cookie.secure(app.settings.public_url.scheme() == "https").max_age(lifetime.try_into().unwrap_or_default()).build()
}

/// Answers a successful sign-in.
pub fn enter(app: &App, session: String, next: &str) -> Result {
    let cookies = CookieJar::new().add(cookie(app, SESSION, session, app.settings.session_lifetime));
    Ok((cookies, go(paths::on_this_site(next))?).into_response())
}

/// The user who is signed in. Several extractors of one request share one look-up.
#[derive(Clone)]
pub struct Visitor(pub Actor);

impl FromRequestParts<App> for Visitor {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        if let Some(known) = parts.extensions.get::<Self>() {
            return Ok(known.clone());
        }
        let cookies = CookieJar::from_headers(&parts.headers);
        let visit = parts.extensions.get().cloned().unwrap_or_default();
        match accounts::sessions::resume(app, cookies.get(SESSION).map_or("", Cookie::value), &visit).await {
            Err(Error::Unauthenticated) if parts.headers.contains_key("hx-request") => Err(PageError::Reload),
            Err(Error::Unauthenticated) => {
                let here = parts.uri.path_and_query().filter(|_| parts.method == Method::GET);
                Err(PageError::SignIn(here.map_or("/", |here| here.as_str()).to_owned()))
            }
            actor => {
                let visitor = Self(actor?);
                parts.extensions.insert(visitor.clone());
                Ok(visitor)
            }
        }
    }
}

/// The named parts of the path.
pub struct Params(HashMap<String, String>);

impl Params {
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn parse<T: FromStr>(&self, name: &'static str) -> Result<T> {
        Ok(self.text(name).parse().map_err(|_| Error::NotFound(name))?)
    }
}

impl FromRequestParts<App> for Params {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(Path::from_request_parts(parts, app).await.map_err(|_| Error::NotFound("page"))?.0))
    }
}

/// The object that the path names, with proof that the visitor may see it.
pub struct Seen<T>(pub Permitted<T>);

pub trait InPath: Sized {
    fn find(app: &App, actor: &Actor, params: &Params) -> impl Future<Output = Result<Permitted<Self>>> + Send;
}

impl<T: InPath> FromRequestParts<App> for Seen<T> {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let Visitor(actor) = Visitor::from_request_parts(parts, app).await?;
        T::find(app, &actor, &Params::from_request_parts(parts, app).await?).await.map(Self)
    }
}

impl InPath for Organization {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        let organization = organizations::find(app, actor, params.text("organization")).await?;
        note_subject("Organization with this name", organization.id);
        Ok(organization)
    }
}

impl InPath for Workspace {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        let workspace =
            workspaces::find_by_name(app, actor, params.text("organization"), params.text("workspace")).await?;
        note_subject("Workspace with this name", workspace.id);
        Ok(workspace)
    }
}

/// By its id alone, so that a link outlives a rename.
impl InPath for Run {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(runs::find(app, actor, params.parse("run")?).await?)
    }
}

/// The filters of a list. Each list takes some of them.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub page: Option<i64>,
    pub search: String,
    pub project: String,
    pub tags: String,
    pub status: String,
    pub kind: String,
    pub address: String,
    pub version: String,
    pub from: String,
    pub to: String,
}

impl Listing {
    /// What a link to another page must keep.
    pub fn query(&self) -> String {
        let Self { page: _, search, project, tags, status, kind, address, version, from, to } = self;
        let names = ["search", "project", "tags", "status", "kind", "address", "version", "from", "to"];
        let pairs = names.into_iter().zip([search, project, tags, status, kind, address, version, from, to]);
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs.filter(|it| !it.1.is_empty())).finish()
    }

    /// With the page's number.
    pub fn whole_query(&self) -> String {
        format!("page={}&{}", self.page().number, self.query())
    }

    pub fn page(&self) -> Page {
        self.page_of(30)
    }

    pub fn page_of(&self, size: i64) -> Page {
        Page::new(self.page, Some(size))
    }
}

/// A form that repeats a name for each box that is ticked.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Pairs(pub Vec<(String, String)>);

impl Pairs {
    /// What is stored, as a form would send it.
    pub fn of(fields: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        Self(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }

    /// For a field of a set of changes.
    pub fn typed(&self, name: &str) -> Option<String> {
        Some(self.text(name).to_owned())
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(field, _)| field == name).map(|(_, value)| value.as_str())
    }

    pub fn text<'a>(&'a self, name: &'a str) -> &'a str {
        self.all(name).next().unwrap_or_default()
    }

    /// A secret is not sent back with a refusal.
    pub fn without(mut self, secrets: &[&str]) -> Self {
        self.0.retain(|(name, _)| !secrets.contains(&name.as_str()));
        self
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.text(name) == "true"
    }

    pub fn has(&self, name: &str, value: impl ToString) -> bool {
        self.all(name).any(|given| given == value.to_string())
    }

    pub fn parse_all<T: FromStr>(&self, name: &'static str) -> Result<Vec<T>, Error> {
        self.all(name).map(|text| text.parse().map_err(|_| Error::NotFound(name))).collect()
    }
}

/// Streams a form's file to `store`, with the fields that come before it. Returns those too.
pub async fn with_file<T, F: Future<Output = Result<T, Error>>>(
    mut form: Multipart,
    name: &'static str,
    store: impl FnOnce(Pairs, Body) -> F,
) -> (Pairs, Result<T, Error>) {
    let mut typed = Pairs::default();
    while let Ok(Some(mut field)) = form.next_field().await {
        let key = field.name().unwrap_or_default().to_owned();
        if key == name {
            let (sender, body) = mpsc::channel(1);
            let feed = field.map_err(std::io::Error::other).map(Ok).forward(sender);
            let stored = futures::join!(store(typed.clone(), body.boxed()), feed).0;
            return (typed, stored);
        }
        // Such a form has no limit on its size.
        let mut value = Vec::new();
        while let Ok(Some(piece)) = field.chunk().await {
            value.extend(piece.iter().take(1024 - value.len()));
        }
        typed.0.extend((typed.0.len() < 10).then(|| (key, String::from_utf8_lossy(&value).into_owned())));
    }
    (typed, Err(Error::invalid(name, "Choose a file.")))
}
