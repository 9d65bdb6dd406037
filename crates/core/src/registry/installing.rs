//! What an engine's `init` asks of the registry.
//!
//! Invariant: a member may install all that the organization has published, and so may its running jobs.

use furrow_model::ids::OrganizationId;

use super::files::File;
use super::modules::{self, Module, Which};
use super::providers::{self, Provider};
use super::releases::{Platform, Release};
use crate::access::{Action, Actor, Visit};
use crate::jobs::JobAccess;
use crate::signing::Purpose;
use crate::{App, Error, Result, accounts, jobs, organizations};

/// Proof that a user or a running job is asking.
pub struct Installer(Who);

enum Who {
    User(Box<Actor>),
    Job(JobAccess),
}

/// Where the three files of one platform are, and the key that vouches for them.
pub struct Links {
    pub zip: String,
    pub sums: String,
    pub signature: String,
    pub armored_key: String,
}

impl Installer {
    pub async fn authenticate(app: &App, token: &str, visit: &Visit) -> Result<Self> {
        if jobs::address_for_engine(app, token).is_none() {
            return Ok(Self(Who::User(accounts::authenticate(app, token, visit).await?.into())));
        }
        let job = JobAccess::verify(app, Purpose::JobState, token).await?;
        job.require_running().map(|()| Self(Who::Job(job)))
    }

    async fn organization(&self, app: &App, namespace: &str) -> Result<OrganizationId> {
        match &self.0 {
            Who::User(actor) => {
                let organization = organizations::find(app, actor, namespace).await?;
                organization.require(Action::Browse).map(|()| organization.id)
            }
            Who::Job(job) => {
                let own = sqlx::query_scalar!(
                    "SELECT o.id FROM workspaces w JOIN organizations o ON o.id = w.organization_id WHERE w.id = $1 AND lower(o.name) = lower($2)",
                    job.workspace_id.uuid(),
                    namespace
                );
                own.fetch_optional(&app.db).await?.ok_or(Error::NotFound("organization"))
            }
        }
    }

    pub async fn module(&self, app: &App, [namespace, name, system]: [&str; 3]) -> Result<Module> {
        let organization = self.organization(app, namespace).await?;
        modules::load(app, Which::Named(organization, name, system)).await?.pop().ok_or(Error::NotFound("module"))
    }

    /// Where the version's archive is, and the module in it.
    pub async fn module_link(&self, app: &App, address: [&str; 3], version: &str) -> Result<String> {
        let module = self.module(app, address).await?;
        let version = module.version(version)?;
        let link = File::Blob(version.blob_id.ok_or(Error::NotFound("module version"))?, version.size)
            .link(app, "module.tar.gz");
        Ok(if version.folder.is_empty() { link } else { format!("{link}//{}", version.folder) })
    }

    pub async fn provider(&self, app: &App, [namespace, name]: [&str; 2]) -> Result<Provider> {
        let organization = self.organization(app, namespace).await?;
        providers::load(app, None, Some(organization), Some(name)).await?.pop().ok_or(Error::NotFound("provider"))
    }

    pub async fn package(
        &self,
        app: &App,
        address: [&str; 2],
        [version, os, arch]: [&str; 3],
    ) -> Result<(Release, Platform, Links)> {
        let release = self.provider(app, address).await?.release(version)?.clone();
        let platform = release.platform(os, arch)?.clone();
        let key = sqlx::query_scalar!(
            "SELECT k.armored FROM provider_versions v JOIN signing_keys k ON k.id = v.signing_key_id WHERE v.id = $1",
            release.id.uuid()
        );
        let (blob, armored_key) =
            platform.blob_id.zip(key.fetch_optional(&app.db).await?).ok_or(Error::NotFound("platform"))?;
        let links = Links {
            zip: File::Blob(blob, platform.size).link(app, &platform.filename),
            sums: File::Sums(release.id).link(app, "SHA256SUMS"),
            signature: File::Signature(release.id).link(app, "SHA256SUMS.sig"),
            armored_key,
        };
        Ok((release, platform, links))
    }
}
