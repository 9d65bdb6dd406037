//! The keys that sign an organization's providers. HCP Terraform has these routes outside `/api/v2`.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use furrow_platform::Error;
use furrow_registry::providers::keys::{self, SigningKey};
use furrow_server::App;
use furrow_tenancy::organizations::{self, Organization};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::extract::{Caller, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn router() -> Router<App> {
    Router::new()
        .route("/api/registry/private/v2/gpg-keys", get(list).post(create))
        .route("/api/registry/private/v2/gpg-keys/{organization}/{key_id}", get(read).delete(delete))
}

fn resource(namespace: &str, key: SigningKey) -> Resource<Value> {
    let attributes = json!({
        "namespace": namespace, "key-id": key.key_id, "ascii-armor": key.armored, "created-at": key.created_at, "updated-at": key.created_at,
    });
    Resource::new("gpg-keys", key.id, attributes)
}

async fn list(
    app: State<App>,
    Caller(actor): Caller,
    Query(paging): Query<Paging>,
    Query(all): Query<Vec<(String, String)>>,
) -> Result<Many<Value>> {
    let names = Vec::from_iter(all.iter().filter(|it| it.0 == "filter[namespace]").flat_map(|it| it.1.split(',')));
    if names.is_empty() {
        return Err(Error::invalid("", "Name the organization in filter[namespace].").into());
    }
    let mut found = Vec::new();
    for name in names {
        let organization = organizations::find(&app, &actor, name.trim()).await?;
        found.extend(keys::list(&app, &organization).await?.into_iter().map(|key| resource(&organization.name, key)));
    }
    Ok(Many::of(paging.page().cut(found), |key| key))
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct KeyInput {
    namespace: String,
    ascii_armor: String,
}

impl RequestAttributes for KeyInput {}

async fn create(app: State<App>, Caller(actor): Caller, input: Input<KeyInput>) -> Result<Response> {
    let KeyInput { namespace, ascii_armor } = input.data.attributes;
    let organization = organizations::find(&app, &actor, namespace.trim()).await?;
    Ok(created(resource(&organization.name, keys::create(&app, &organization, &ascii_armor).await?)))
}

async fn read(app: State<App>, Visible(it): Visible<Organization>, path: Params) -> Result<One<Value>> {
    Ok(resource(&it.name, keys::find(&app, &it, path.text("key_id")).await?).into())
}

async fn delete(app: State<App>, Visible(it): Visible<Organization>, path: Params) -> Result<StatusCode> {
    keys::delete(&app, &it, path.text("key_id")).await?;
    Ok(StatusCode::NO_CONTENT)
}
