use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use furrow_platform::Error;
use furrow_platform::visit::Via;
use furrow_server::App;
use furrow_tenancy::access::{Kind, Permitted};
use furrow_tenancy::audit_log::{self, Entry, Filter, Format};
use furrow_tenancy::organizations::{self, Organization};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{Caller, Paging, Query, Visible};
use crate::jsonapi::{Many, Resource, parse_enum};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_audit_entries))
        .routes(routes!(export_audit_entries))
        .routes(routes!(list_all_audit_entries))
        .routes(routes!(export_all_audit_entries))
        .routes(routes!(read_audit_trail))
}

/// `created-at`, `action`, `actor`, `actor-id`, `via`, `token-id`, `address`, `organization`, `organization-id`,
/// `workspace`, `workspace-id`, `target`, `target-id` and `details`.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object)]
struct AuditEntry(Map<String, Value>);

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct AuditFilter {
    /// Words that must all occur in the action, the actor, the workspace, the target or the details.
    q: String,
    /// A name, or the id of a user, a token or a run.
    #[serde(rename = "filter[actor]")]
    actor: String,
    /// Such as `state.read`, or `state` for all that start so.
    #[serde(rename = "filter[action]")]
    action: String,
    /// A name or an id.
    #[serde(rename = "filter[workspace]")]
    workspace: String,
    /// A name or an id.
    #[serde(rename = "filter[target]")]
    target: String,
    /// A day in UTC, or an RFC 3339 time.
    #[serde(rename = "filter[since]")]
    since: String,
    #[serde(rename = "filter[until]")]
    until: String,
}

impl From<AuditFilter> for Filter {
    fn from(AuditFilter { q, actor, action, workspace, target, since, until }: AuditFilter) -> Self {
        Self { search: q, actor, action, workspace, target, since, until }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ExportFormat {
    /// `jsonl`, the default, or `csv`.
    format: Option<String>,
}

async fn list<T>(app: &App, place: &Permitted<T>, filter: AuditFilter, paging: Paging) -> Result<Many<AuditEntry>> {
    let resource = |entry: Entry| {
        let attributes = json!(entry)
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| *name != "id")
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        Resource::new("audit-entries", entry.id, AuditEntry(attributes))
    };
    Ok(Many::of(audit_log::list(app, place, &filter.into(), paging.page()).await?, resource))
}

async fn export<T>(
    app: &App,
    place: &Permitted<T>,
    filter: AuditFilter,
    ExportFormat { format }: ExportFormat,
) -> Result<Response> {
    let format = parse_enum("format", format)?.unwrap_or(Format::JsonLines);
    let body = Body::from_stream(audit_log::export(app, place, &filter.into(), format).await?);
    Ok(([(header::CONTENT_TYPE, format.media_type())], body).into_response())
}

/// List an organization's audit log, newest first
#[utoipa::path(get, path = "/organizations/{organization}/audit-entries", params(Paging, AuditFilter),
    responses((status = 200, body = Many<AuditEntry>)))]
async fn list_audit_entries(
    app: State<App>,
    Visible(it): Visible<Organization>,
    filter: Query<AuditFilter>,
    paging: Query<Paging>,
) -> Result<Many<AuditEntry>> {
    list(&app, &it, filter.0, paging.0).await
}

/// Download all of an organization's entries that match
#[utoipa::path(get, path = "/organizations/{organization}/audit-entries/export", params(ExportFormat, AuditFilter),
    responses((status = 200, content(("application/x-ndjson"), ("text/csv")))))]
async fn export_audit_entries(
    app: State<App>,
    Visible(it): Visible<Organization>,
    filter: Query<AuditFilter>,
    format: Query<ExportFormat>,
) -> Result<Response> {
    export(&app, &it, filter.0, format.0).await
}

/// List the whole audit log, sign-ins included, newest first
#[utoipa::path(get, path = "/admin/audit-entries", params(Paging, AuditFilter), responses((status = 200, body = Many<AuditEntry>)))]
async fn list_all_audit_entries(
    app: State<App>,
    Caller(actor): Caller,
    filter: Query<AuditFilter>,
    paging: Query<Paging>,
) -> Result<Many<AuditEntry>> {
    list(&app, &actor.site(), filter.0, paging.0).await
}

/// Download all entries that match
#[utoipa::path(get, path = "/admin/audit-entries/export", params(ExportFormat, AuditFilter),
    responses((status = 200, content(("application/x-ndjson"), ("text/csv")))))]
async fn export_all_audit_entries(
    app: State<App>,
    Caller(actor): Caller,
    filter: Query<AuditFilter>,
    format: Query<ExportFormat>,
) -> Result<Response> {
    export(&app, &actor.site(), filter.0, format.0).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TrailStart {
    since: Option<String>,
}

fn audit_trail_event(entry: &Entry) -> Value {
    let (noun, verb) = entry.action.split_once('.').unwrap_or_default();
    let kind = if matches!(entry.via, Via::Job | Via::Server) { "System" } else { "Client" };
    json!({
        "id": entry.id, "version": "0", "type": "Resource", "timestamp": entry.created_at, "request": {"id": null},
        "auth": {
            "accessor_id": entry.actor_id, "description": entry.actor, "type": kind, "impersonator_id": null,
            "organization_id": entry.organization_id,
        },
        "resource": {
            "id": entry.target_id, "type": noun, "action": verb,
            "meta": {"name": entry.target, "workspace": entry.workspace, "address": entry.address, "details": entry.details},
        },
    })
}

/// List the audit log of the token's organization in HCP Terraform's shape, which is not JSON:API
#[utoipa::path(get, path = "/organization/audit-trail", params(Paging, TrailStart), responses((status = 200, content_type = "application/json")))]
async fn read_audit_trail(
    app: State<App>,
    Caller(actor): Caller,
    Query(start): Query<TrailStart>,
    Query(paging): Query<Paging>,
) -> Result<Json<Value>> {
    let own = organizations::list(&app, &actor).await?.pop().filter(|_| actor.kind != Kind::Person);
    let why = "This route names no organization, so it takes the token of one. Otherwise use /organizations/ORG/audit-entries.";
    let filter = Filter { since: start.since.unwrap_or_default(), ..Filter::default() };
    let list = audit_log::list(&app, &own.ok_or_else(|| Error::Forbidden(why.into()))?, &filter, paging.page()).await?;
    let pagination = json!({
        "current_page": list.page.number, "prev_page": list.previous(), "next_page": list.next(),
        "total_pages": list.pages(), "total_count": list.total,
    });
    Ok(Json(json!({"data": list.items.iter().map(audit_trail_event).collect::<Vec<_>>(), "pagination": pagination})))
}
