//! The registry lookups that an engine makes during `init`.
//!
//! Invariant: an organization's members and its running jobs may install everything that it has published.

use furrow_model::ids::OrganizationId;
use furrow_platform::signing::Purpose;
use furrow_platform::visit::ClientInfo;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_runs::jobs::{self, JobAccess};
use furrow_tenancy::access::{Action, Actor};
use furrow_tenancy::{accounts, organizations};

use crate::links::File;
use crate::modules::{self, Module, ModuleQuery};
use crate::providers::releases::{Platform, Release};
use crate::providers::{self, Provider};

/// Proof that the caller is an authenticated user or a running job.
pub struct Installer(Caller);

enum Caller {
    User(Box<Actor>),
    Job(JobAccess),
}

/// The URLs of one platform's zip, checksums and signature, with the public key that verifies the signature.
pub struct Links {
    pub zip: String,
    pub sums: String,
    pub signature: String,
    pub armored_key: String,
}

impl Installer {
    pub async fn authenticate(app: &Runs, token: &str, visit: &ClientInfo) -> Result<Self> {
        if jobs::address_for_engine(app, token).is_none() {
            return Ok(Self(Caller::User(accounts::authenticate(app, token, visit).await?.into())));
        }
        let job = JobAccess::verify(app, Purpose::JobState, token).await?;
        job.require_running().map(|()| Self(Caller::Job(job)))
    }

    async fn organization(&self, app: &Runs, namespace: &str) -> Result<OrganizationId> {
        match &self.0 {
            Caller::User(actor) => {
                let organization = organizations::find(app, actor, namespace).await?;
                organization.require(Action::Browse).map(|()| organization.id)
            }
            Caller::Job(job) => {
                let own = sqlx::query_scalar!(
                    "SELECT o.id FROM workspaces w JOIN organizations o ON o.id = w.organization_id WHERE w.id = $1 AND lower(o.name) = lower($2)",
                    job.workspace_id.uuid(),
                    namespace
                );
                own.fetch_optional(&app.db).await?.ok_or(Error::NotFound("organization"))
            }
        }
    }

    pub async fn module(&self, app: &Runs, [namespace, name, system]: [&str; 3]) -> Result<Module> {
        let organization = self.organization(app, namespace).await?;
        modules::load(app, ModuleQuery::Named(organization, name, system)).await?.pop().ok_or(Error::NotFound("module"))
    }

    /// Returns the URL of the version's archive, followed by the module's folder in the archive if it has one.
    /// Returns the address of the version's archive, and the version's id.
    pub async fn module_link(
        &self,
        app: &Runs,
        address: [&str; 3],
        version: &str,
    ) -> Result<(String, furrow_model::ids::ModuleVersionId)> {
        let module = self.module(app, address).await?;
        let version = module.version(version)?;
        let link = File::Blob(version.blob_id.ok_or(Error::NotFound("module version"))?, version.size)
            .link(app, "module.tar.gz");
        Ok((if version.folder.is_empty() { link } else { format!("{link}//{}", version.folder) }, version.id))
    }

    pub async fn provider(&self, app: &Runs, [namespace, name]: [&str; 2]) -> Result<Provider> {
        let organization = self.organization(app, namespace).await?;
        providers::load(app, None, Some(organization), Some(name)).await?.pop().ok_or(Error::NotFound("provider"))
    }

    pub async fn package(
        &self,
        app: &Runs,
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
