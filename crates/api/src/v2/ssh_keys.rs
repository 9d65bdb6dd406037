//! An organization's SSH keys and known host keys.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use chrono::{DateTime, Utc};
use furrow_platform::Page;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::sources::host_keys;
use furrow_tenancy::sources::ssh_keys::{self, SshKey};
use furrow_tenancy::workspaces::{self, Changes, Workspace};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::workspaces::WorkspaceAttributes;
use crate::error::Result;
use crate::extract::{self, Caller, InPath, Paging, Params, Query, Visible};
use crate::jsonapi::{Input, Many, One, RequestAttributes, Resource, created};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_ssh_keys, create_ssh_key))
        .routes(routes!(read_ssh_key, update_ssh_key, delete_ssh_key))
        .routes(routes!(assign_ssh_key))
        .routes(routes!(list_host_keys, pin_host_keys))
        .routes(routes!(delete_host_key))
}

impl InPath for SshKey {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(ssh_keys::find(app, actor, params.id("ssh key")?).await?)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct SshKeyAttributes {
    name: String,
    public_key: String,
    fingerprint: String,
}

fn resource(key: Permitted<SshKey>) -> Resource<SshKeyAttributes> {
    let attributes =
        SshKeyAttributes { name: key.name.clone(), public_key: key.public_key.clone(), fingerprint: key.fingerprint() };
    Resource::new("ssh-keys", key.id, attributes)
}

#[derive(Deserialize, ToSchema)]
struct NewSshKey {
    name: Option<String>,
    /// A private key without a passphrase, which is never shown again. Furrow makes one if it is absent.
    value: Option<String>,
}

impl RequestAttributes for NewSshKey {}

#[derive(Deserialize, ToSchema)]
struct SshKeyName {
    name: Option<String>,
}

impl RequestAttributes for SshKeyName {
    const UNSUPPORTED: &[&str] = &["attributes/value"];
}

/// List an organization's SSH keys
#[utoipa::path(get, path = "/organizations/{organization}/ssh-keys", params(Paging), responses((status = 200, body = Many<SshKeyAttributes>)))]
async fn list_ssh_keys(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<SshKeyAttributes>> {
    Ok(Many::of(paging.page().cut(ssh_keys::list(&app, &organization).await?), resource))
}

/// Add an SSH key, or have one made
#[utoipa::path(post, path = "/organizations/{organization}/ssh-keys", request_body = Input<NewSshKey>,
    responses((status = 201, body = One<SshKeyAttributes>)))]
async fn create_ssh_key(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    input: Input<NewSshKey>,
) -> Result<Response> {
    let NewSshKey { name, value } = input.data.attributes;
    Ok(created(resource(
        ssh_keys::create(&app, &organization, &name.unwrap_or_default(), &value.unwrap_or_default()).await?,
    )))
}

/// Show an SSH key's public half
#[utoipa::path(get, path = "/ssh-keys/{ssh_key_id}", responses((status = 200, body = One<SshKeyAttributes>)))]
async fn read_ssh_key(Visible(key): Visible<SshKey>) -> One<SshKeyAttributes> {
    resource(key).into()
}

/// Rename an SSH key
#[utoipa::path(patch, path = "/ssh-keys/{ssh_key_id}", request_body = Input<SshKeyName>, responses((status = 200, body = One<SshKeyAttributes>)))]
async fn update_ssh_key(
    app: State<App>,
    Visible(key): Visible<SshKey>,
    input: Input<SshKeyName>,
) -> Result<One<SshKeyAttributes>> {
    Ok(resource(ssh_keys::rename(&app, &key, input.data.attributes.name.as_ref().unwrap_or(&key.name)).await?).into())
}

/// Delete an SSH key that no connection uses. Its workspaces are left without one
#[utoipa::path(delete, path = "/ssh-keys/{ssh_key_id}", responses((status = 204)))]
async fn delete_ssh_key(app: State<App>, Visible(key): Visible<SshKey>) -> Result<StatusCode> {
    ssh_keys::delete(&app, &key).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
struct Assignment {
    /// `null` takes the key away.
    id: Option<String>,
}

impl RequestAttributes for Assignment {}

/// Choose the key with which a workspace's modules and submodules are fetched over SSH
#[utoipa::path(patch, path = "/workspaces/{workspace_id}/relationships/ssh-key", request_body = Input<Assignment>,
    responses((status = 200, body = One<WorkspaceAttributes>)))]
async fn assign_ssh_key(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    input: Input<Assignment>,
) -> Result<One<WorkspaceAttributes>> {
    let key = input.data.attributes.id.filter(|id| !id.is_empty()).map(|id| extract::id("SSH key", &id)).transpose()?;
    Ok(super::workspaces::resource(
        workspaces::update(&app, &workspace, Changes { ssh_key: Some(key), ..Changes::default() }).await?,
    )
    .into())
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct HostKey {
    /// With its port.
    host: String,
    key: String,
    fingerprint: String,
    /// Nobody has vouched for it: it is the one that the host showed first.
    on_first_use: bool,
    created_at: DateTime<Utc>,
}

async fn host_keys(app: &App, organization: &Permitted<Organization>, page: Page) -> Result<Many<HostKey>> {
    Ok(Many::of(page.cut(host_keys::list(app, organization).await?), |it| {
        let (host, key, fingerprint) = (it.host.clone(), it.key.clone(), it.fingerprint());
        Resource::new(
            "ssh-host-keys",
            it.id,
            HostKey { host, key, fingerprint, on_first_use: it.on_first_use, created_at: it.created_at },
        )
    }))
}

/// List the pinned keys of SSH hosts
#[utoipa::path(get, path = "/organizations/{organization}/ssh-host-keys", params(Paging), responses((status = 200, body = Many<HostKey>)))]
async fn list_host_keys(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(paging): Query<Paging>,
) -> Result<Many<HostKey>> {
    host_keys(&app, &organization, paging.page()).await
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct KnownHosts {
    /// Lines as `ssh-keyscan` prints them.
    #[serde(default)]
    known_hosts: String,
}

impl RequestAttributes for KnownHosts {}

/// Pin keys, in place of those that their hosts have
#[utoipa::path(post, path = "/organizations/{organization}/ssh-host-keys", request_body = Input<KnownHosts>, responses((status = 200, body = Many<HostKey>)))]
async fn pin_host_keys(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    input: Input<KnownHosts>,
) -> Result<Many<HostKey>> {
    host_keys::pin(&app, &organization, &input.data.attributes.known_hosts).await?;
    host_keys(&app, &organization, Page::ALL).await
}

/// Forget a host key. A host that has none is pinned again at its next use
#[utoipa::path(delete, path = "/ssh-host-keys/{host_key_id}", responses((status = 204)))]
async fn delete_host_key(app: State<App>, Caller(actor): Caller, params: Params) -> Result<StatusCode> {
    host_keys::delete(&app, &actor, params.id("host key")?).await?;
    Ok(StatusCode::NO_CONTENT)
}
