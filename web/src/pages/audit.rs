//! The audit log of an organization, and that of the whole site.

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::get;
use furrow_platform::{Error, Page, Paged};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::audit_log::{self, Choices, Entry, Filter, Format};
use furrow_tenancy::organizations::Organization;
use serde_json::Value;

use crate::extract::{Pairs, Visible};
use crate::forms::Refusal;
use crate::render::{Result, attachment, form_page};
use crate::session::Visitor;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/audit", get(of_organization))
        .route(
            "/app/{organization}/audit/export",
            get(async |app: State<App>, Visible::<Organization>(it), Query(query)| export(&app, &it, query).await),
        )
        .route("/admin/audit", get(of_site))
        .route(
            "/admin/audit/export",
            get(async |app: State<App>, Visitor(actor), Query(query)| export(&app, &actor.site(), query).await),
        )
}

fn filter(query: &Pairs) -> Filter {
    let [search, actor, action, workspace, target, since, until] =
        ["search", "actor", "action", "workspace", "target", "since", "until"].map(|name| query.text(name).to_owned());
    Filter { search, actor, action, workspace, target, since, until }
}

#[derive(Template)]
#[template(path = "audit_entries.html")]
struct Entries {
    entries: Paged<Entry>,
    choices: Choices,
    query: Pairs,
    is_of_site: bool,
    refusal: Refusal,
}

impl Entries {
    async fn of<T>(app: &App, place: &Permitted<T>, query: Pairs, is_of_site: bool) -> Result<Self> {
        let choices = audit_log::choices(app, place).await?;
        let page = Page::new(query.text("page").parse().ok(), Some(50));
        let (entries, refusal) = match audit_log::list(app, place, &filter(&query), page).await {
            Ok(entries) => (entries, Refusal::default()),
            Err(error) => (page.cut(Vec::new()), Refusal::of(error)?),
        };
        Ok(Self { entries, choices, query, is_of_site, refusal })
    }
}

/// One of an entry's details. `before` is set if the entry records a change of it.
struct Detail {
    name: String,
    before: Option<String>,
    value: String,
}

fn in_words(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::Bool(is_on) => if *is_on { "on" } else { "off" }.into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(in_words)).join(", "),
        Value::Object(fields) => {
            Vec::from_iter(fields.iter().map(|(name, value)| format!("{name}: {}", in_words(value)))).join(", ")
        }
    };
    if text.is_empty() { "none".into() } else { text }
}

fn details(entry: &Entry) -> Vec<Detail> {
    let detail = |(name, value): (&String, &Value)| match value.get("from").zip(value.get("to")) {
        Some((before, after)) => Detail { name: name.clone(), before: Some(in_words(before)), value: in_words(after) },
        None => Detail { name: name.clone(), before: None, value: in_words(value) },
    };
    entry.details.as_object().into_iter().flatten().map(detail).collect()
}

#[derive(Template)]
#[template(path = "audit.html")]
struct OrganizationAuditPage {
    organization: Permitted<Organization>,
    entries: Entries,
}

async fn of_organization(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(query): Query<Pairs>,
) -> Result {
    let entries = Entries::of(&app, &organization, query, false).await?;
    form_page(entries.refusal.status(), OrganizationAuditPage { organization, entries })
}

#[derive(Template)]
#[template(path = "admin_audit.html")]
struct SiteAuditPage {
    entries: Entries,
}

async fn of_site(app: State<App>, Visitor(actor): Visitor, Query(query): Query<Pairs>) -> Result {
    let entries = Entries::of(&app, &actor.site(), query, true).await?;
    form_page(entries.refusal.status(), SiteAuditPage { entries })
}

async fn export<T>(app: &App, place: &Permitted<T>, query: Pairs) -> Result {
    let format = query
        .parse_all("format")
        .map_err(|_| Error::invalid("", "The format is csv or jsonl."))?
        .pop()
        .unwrap_or(Format::Csv);
    attachment(&format!("audit.{format}"), audit_log::export(app, place, &filter(&query), format).await?)
}
