//! The versions of a module.

use std::collections::HashMap;

use furrow_model::code::archive::{self, Refusal};
use furrow_model::ids::{BlobId, ModuleId, ModuleVersionId};
use furrow_model::modules::{Interface, MAX_BYTES, Package};
use furrow_platform::audit::AuditEntry;
use furrow_platform::storage::{Blob, Body};
use furrow_platform::{Error, Result, Time};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor, Permitted};
use serde_json::json;
use uuid::Uuid;

use super::Module;
use crate::modules;

pub const PUBLISH: &str = "module-version.publish";

#[derive(Clone, Debug)]
pub struct ModuleVersion {
    pub id: ModuleVersionId,
    module_id: ModuleId,
    pub version: String,
    /// The tag and the commit are both `None` for an uploaded version.
    pub tag: Option<String>,
    pub commit_id: Option<String>,
    pub blob_id: Option<BlobId>,
    pub size: i64,
    pub folder: String,
    pub created_at: Time,
}

impl ModuleVersion {
    /// A version that is not published is still waiting for its upload.
    pub fn is_published(&self) -> bool {
        self.blob_id.is_some()
    }
}

pub async fn load(app: &Runs, modules: &[Uuid]) -> Result<HashMap<ModuleId, Vec<ModuleVersion>>> {
    let all = sqlx::query_as!(
        ModuleVersion,
        "SELECT id, module_id, version, tag, commit_id, blob_id, size, folder, created_at FROM module_versions
         WHERE module_id = ANY($1) AND (blob_id IS NOT NULL OR sha256 IS NULL)",
        modules
    );
    let (mut all, mut by_module) = (all.fetch_all(&app.db).await?, HashMap::<_, Vec<_>>::new());
    all.sort_by_cached_key(|it| crate::newest_first(&it.version));
    all.into_iter().for_each(|it| by_module.entry(it.module_id).or_default().push(it));
    Ok(by_module)
}

pub async fn interface(app: &Runs, module: &Permitted<Module>, version: &str) -> Result<Interface> {
    let id = module.version(version)?.id.uuid();
    let sealed = sqlx::query_scalar!("SELECT sealed_interface FROM module_versions WHERE id = $1", id);
    app.keys.unseal_json(id, &sealed.fetch_optional(&app.db).await?.flatten().ok_or(Error::NotFound("module version"))?)
}

/// Creates a version that waits for its upload, and returns the updated module.
pub async fn create(app: &Runs, module: &Permitted<Module>, typed: &str) -> Result<Permitted<Module>> {
    module.require(Action::ManageModules)?;
    let (version, mut tx) = (crate::version(typed)?.to_string(), app.db.begin().await?);
    let row = sqlx::query!(
        "INSERT INTO module_versions (id, module_id, version) VALUES ($1, $2, $3)
         ON CONFLICT (module_id, version) DO UPDATE SET version = $3 RETURNING id, blob_id, sha256",
        ModuleVersionId::generate().uuid(),
        module.id.uuid(),
        version,
    );
    let row = row.fetch_one(&mut *tx).await?;
    if row.sha256.is_some() {
        return Err(crate::version_taken(&version, row.blob_id.is_none()));
    }
    module.audit("module-version.create").on(row.id, &format!("{} {version}", module.address())).commit(tx).await?;
    modules::find(app, module.actor(), module.id).await
}

/// An archive that has been stored and validated, but not yet published.
pub struct ValidatedArchive {
    blob: Blob,
    package: Package,
}

impl ValidatedArchive {
    /// Stores and validates an archive. `folder` is the module's folder in the archive, if that is known.
    pub async fn of(app: &Runs, body: Body, folder: Option<String>) -> Result<Self> {
        let blob = app.blobs.write(body, "module", MAX_BYTES).await?;
        let (first, second) = (app.blobs.blocking_reader(blob.id).await?, app.blobs.blocking_reader(blob.id).await?);
        let package = tokio::task::spawn_blocking(move || {
            archive::check(first).map_err(|why| match why {
                Refusal::TooLarge => Error::TooLarge(why.to_string()),
                why => Error::invalid("archive", why.to_string()),
            })?;
            Package::read(second, folder.as_deref()).map_err(|why| Error::invalid("archive", why))
        });
        Ok(Self { package: package.await??, blob })
    }

    /// Publishes the archive as `version`. `from` is the tag and the commit that it was built from, if any.
    pub async fn publish(
        self,
        app: &Runs,
        module: &Module,
        version: &str,
        from: Option<(&str, &str)>,
        entry: AuditEntry,
    ) -> Result<()> {
        let (Self { blob, package }, mut tx) = (self, app.db.begin().await?);
        let row = sqlx::query!(
            "INSERT INTO module_versions (id, module_id, version) SELECT $1, id, $3 FROM modules WHERE id = $2 FOR KEY SHARE
             ON CONFLICT (module_id, version) DO UPDATE SET version = $3 RETURNING id, blob_id, sha256",
            ModuleVersionId::generate().uuid(),
            module.id.uuid(),
            version,
        );
        let row = row.fetch_optional(&mut *tx).await?.ok_or(Error::NotFound("module"))?;
        match row.sha256 {
            // Accept the same archive again, because a client repeats its upload when the response is lost.
            Some(earlier) if earlier == blob.sha256 && row.blob_id.is_some() => return Ok(()),
            Some(_) => return Err(crate::version_taken(version, row.blob_id.is_none())),
            None => {}
        }
        sqlx::query!(
            "UPDATE module_versions SET blob_id = $2, size = $3, sha256 = $4, folder = $5, sealed_interface = $6, tag = $7,
                 commit_id = $8, created_at = now() WHERE id = $1",
            row.id.uuid(),
            blob.id.uuid(),
            blob.size,
            blob.sha256,
            package.folder,
            app.keys.seal_json(row.id.uuid(), &package.interface),
            from.map(|it| it.0),
            from.map(|it| it.1),
        )
        .execute(&mut *tx)
        .await?;
        let details =
            json!({"sha256": hex::encode(&blob.sha256), "tag": from.map(|it| it.0), "commit": from.map(|it| it.1)});
        entry.on(row.id, &format!("{} {version}", module.address())).with(details).commit(tx).await
    }
}

/// Publishes a .tar.gz as this version.
pub async fn upload(app: &Runs, module: &Permitted<Module>, typed: &str, body: Body) -> Result<()> {
    module.require(Action::ManageModules)?;
    let version = crate::version(typed)?.to_string();
    ValidatedArchive::of(app, body, None).await?.publish(app, module, &version, None, module.audit(PUBLISH)).await
}

pub async fn receive(app: &Runs, actor: &Actor, id: ModuleVersionId, body: Body) -> Result<()> {
    let row = sqlx::query!("SELECT module_id, version FROM module_versions WHERE id = $1", id.uuid());
    let row = row.fetch_optional(&app.db).await?.ok_or(Error::NotFound("module version"))?;
    upload(app, &modules::find(app, actor, row.module_id).await?, &row.version, body).await
}

pub async fn withdraw(app: &Runs, module: &Permitted<Module>, typed: &str) -> Result<()> {
    module.require(Action::ManageModules)?;
    let (version, mut tx) = (module.version(typed)?, app.db.begin().await?);
    sqlx::query!("DELETE FROM module_versions WHERE id = $1 AND sha256 IS NULL", version.id.uuid())
        .execute(&mut *tx)
        .await?;
    sqlx::query!("UPDATE module_versions SET blob_id = NULL, sealed_interface = NULL WHERE id = $1", version.id.uuid())
        .execute(&mut *tx)
        .await?;
    module
        .audit("module-version.withdraw")
        .on(version.id, &format!("{} {}", module.address(), version.version))
        .commit(tx)
        .await
}
