//! The audit log of an organization, and that of the whole site.

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::get;
use furrow_platform::{Error, Page, Paged};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::audit_log::{self, Entry, Filter, Format};
use furrow_tenancy::organizations::Organization;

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
    let [actor, action, workspace, target, since, until] =
        ["actor", "action", "workspace", "target", "since", "until"].map(|name| query.text(name).to_owned());
    Filter { actor, action, workspace, target, since, until }
}

#[derive(Template)]
#[template(path = "audit_entries.html")]
struct Entries {
    entries: Paged<Entry>,
    query: Pairs,
    is_of_site: bool,
    refusal: Refusal,
}

impl Entries {
    async fn of<T>(app: &App, place: &Permitted<T>, query: Pairs, is_of_site: bool) -> Result<Self> {
        let page = Page::new(query.text("page").parse().ok(), Some(50));
        let (entries, refusal) = match audit_log::list(app, place, &filter(&query), page).await {
            Ok(entries) => (entries, Refusal::default()),
            Err(error) => (page.cut(Vec::new()), Refusal::of(error)?),
        };
        Ok(Self { entries, query, is_of_site, refusal })
    }

    /// Returns the filters as a query string, for paging and export links.
    fn filter_query(&self) -> String {
        url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(self.query.0.iter().filter(|(name, _)| name != "page"))
            .finish()
    }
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
