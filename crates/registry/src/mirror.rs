//! A pull-through mirror of public providers.
//!
//! Invariant: the mirror holds only what a registry serves to anyone, and only zips with the checksum that their
//! publisher had signed when the version was first requested.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use furrow_model::Engine;
use furrow_model::code::providers::ProviderAddress;
use furrow_model::ids::{BlobId, MirroredId};
use furrow_platform::audit::AuditEntry;
use furrow_platform::{Error, Page, Paged, Result, Time};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor};
use furrow_tools::MAX_ARCHIVE_BYTES;
use furrow_tools::registries::{Published, Registries};
use futures::{StreamExt, TryStreamExt};
use semver::Version;
use serde_json::json;
use sqlx::types::Json;

use crate::installing::Installer;
use crate::links::File;

/// How long a registry's list of versions is cached.
const LISTING_TTL: Duration = Duration::from_secs(300);
/// How long to wait for a registry's list of versions. The engines give up on a mirror after 10 s.
const LISTING_TIMEOUT: Duration = Duration::from_secs(6);

#[derive(Clone)]
pub struct MirrorSettings {
    /// The registries that may be mirrored.
    pub hosts: Vec<String>,
    pub registries: Arc<Registries>,
    /// How long a provider is kept after it was last asked for.
    pub retention: Duration,
}

type DownloadLocks = HashMap<MirroredId, Weak<tokio::sync::Mutex<()>>>;

/// What this module's operations need. It is cheap to clone, and dereferences to the [`Runs`] below it.
#[derive(Clone)]
pub struct Mirror {
    runs: Runs,
    pub upstream: Arc<MirrorSettings>,
    /// One lock for each zip, so that concurrent requests for it share one download.
    download_locks: Arc<Mutex<DownloadLocks>>,
}

impl std::ops::Deref for Mirror {
    type Target = Runs;

    fn deref(&self) -> &Runs {
        &self.runs
    }
}

impl Mirror {
    pub fn new(runs: Runs, upstream: MirrorSettings) -> Self {
        Self { runs, upstream: upstream.into(), download_locks: Arc::default() }
    }

    fn address(&self, source: &str) -> Result<ProviderAddress> {
        let address = ProviderAddress::parse(source, Engine::Tofu).ok_or(Error::NotFound("provider"))?;
        if self.upstream.hosts.iter().any(|host| host == address.parts()[0]) {
            return Ok(address);
        }
        Err(Error::Forbidden(format!(
            "The server does not mirror {}. An administrator can add it to --mirrored-registry.",
            address.parts()[0]
        )))
    }

    fn download_lock(&self, id: MirroredId) -> Arc<tokio::sync::Mutex<()>> {
        let mut all = self.download_locks.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, zip_lock| zip_lock.strong_count() > 0);
        let zip_lock = all.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(id, Arc::downgrade(&zip_lock));
        zip_lock
    }
}

fn upstream(error: furrow_tools::Error) -> Error {
    match error {
        furrow_tools::Error::NotPublished(_) => Error::NotFound("provider or version in its registry"),
        furrow_tools::Error::Unverified { .. } => Error::Conflict(format!("The mirror refuses it: {error}.")),
        error => Error::Unavailable(format!("The mirror does not have it yet, and {error}.")),
    }
}

async fn listing(app: &Mirror, address: &ProviderAddress) -> Result<Published> {
    let known = sqlx::query_scalar!(
        "SELECT versions FROM mirrored_listings WHERE source = $1 AND listed_at > now() - make_interval(secs => $2)",
        address.to_string(),
        LISTING_TTL.as_secs_f64(),
    );
    if let Some(known) = known.fetch_optional(&app.db).await? {
        return Ok(known.0);
    }
    let published = app.upstream.registries.published(address.parts()).await.map_err(upstream)?;
    sqlx::query!(
        "INSERT INTO mirrored_listings (source, versions) VALUES ($1, $2) ON CONFLICT (source) DO UPDATE SET versions = $2, listed_at = now()",
        address.to_string(),
        Json(&published) as _,
    )
    .execute(&app.db)
    .await?;
    Ok(published)
}

/// Returns the versions that the upstream registry lists, and those that are stored. While the registry is unreachable,
/// only the stored ones are returned.
pub async fn versions(app: &Mirror, _: &Installer, source: &str) -> Result<Vec<String>> {
    let address = app.address(source)?;
    let stored = sqlx::query_scalar!(
        "SELECT DISTINCT version FROM mirrored_packages WHERE source = $1 AND blob_id IS NOT NULL",
        address.to_string()
    );
    let stored = stored.fetch_all(&app.db).await?;
    let listed = match stored.is_empty() {
        true => listing(app, &address).await?,
        false => tokio::time::timeout(LISTING_TIMEOUT, listing(app, &address))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default(),
    };
    Ok(listed.keys().map(Version::to_string).chain(stored).collect())
}

async fn store_checksums(app: &Mirror, address: &ProviderAddress, version: &Version) -> Result<()> {
    let mut platforms =
        listing(app, address).await?.remove(version).ok_or(Error::NotFound("version in the provider's registry"))?;
    if platforms.is_empty() {
        platforms.extend(["linux_amd64", "linux_arm64"].map(str::to_owned));
    }
    let releases = app.upstream.registries.releases(address.parts(), version, &platforms).await.map_err(upstream)?;
    sqlx::query!(
        "INSERT INTO mirrored_packages (source, version, id, platform, checksum)
         SELECT $1, $2, * FROM unnest($3::uuid[], $4::text[], $5::text[]) ON CONFLICT DO NOTHING",
        address.to_string(),
        version.to_string(),
        &Vec::from_iter(releases.keys().map(|_| MirroredId::generate().uuid())),
        &Vec::from_iter(releases.keys().cloned()),
        &Vec::from_iter(releases.into_values().map(|release| release.checksum)),
    )
    .execute(&app.db)
    .await?;
    Ok(())
}

/// Returns the URL and the checksum of each platform's zip.
pub async fn archives(
    app: &Mirror,
    _: &Installer,
    source: &str,
    version: &str,
) -> Result<BTreeMap<String, (String, String)>> {
    let (address, version) =
        (app.address(source)?, version.parse::<Version>().map_err(|_| Error::NotFound("version"))?);
    let (source, number) = (address.to_string(), version.to_string());
    let known = || {
        sqlx::query!("UPDATE mirrored_packages SET used_at = now() WHERE source = $1 AND version = $2 RETURNING id, platform, checksum", source, number)
            .fetch_all(&app.db)
    };
    let mut rows = known().await?;
    if rows.is_empty() {
        // The spawned task continues if the engine gives up, so that the engine's retry finds the checksums.
        let app = app.clone();
        tokio::spawn(async move { store_checksums(&app, &address, &version).await }).await??;
        rows = known().await?;
    }
    Ok(rows
        .into_iter()
        .map(|row| (row.platform, (File::Mirrored(row.id).link(app, "provider.zip"), row.checksum)))
        .collect())
}

async fn fetch_zip(app: Mirror, id: MirroredId) -> Result<(BlobId, i64)> {
    let zip_lock = app.download_lock(id);
    let _guard = zip_lock.lock().await;
    let row = sqlx::query!(
        "SELECT source, version, platform, checksum, blob_id, size FROM mirrored_packages WHERE id = $1",
        id.uuid()
    );
    let row = row.fetch_optional(&app.db).await?.ok_or(Error::NotFound("file"))?;
    if let Some(blob) = row.blob_id {
        return Ok((blob, row.size));
    }
    let (address, version) = (app.address(&row.source)?, row.version.parse().map_err(|_| Error::NotFound("file"))?);
    let release = app.upstream.registries.release(address.parts(), &version, &row.platform).await.map_err(upstream)?;
    let body = app.upstream.registries.open(&release).await.map_err(upstream)?.bytes_stream();
    let blob = app
        .blobs
        .write(body.map_err(|error| std::io::Error::other(error.without_url())).boxed(), "provider", MAX_ARCHIVE_BYTES)
        .await?;
    furrow_tools::verify_checksum(&release.filename, &hex::encode(&blob.sha256), &row.checksum).map_err(upstream)?;

    let mut tx = app.db.begin().await?;
    sqlx::query!(
        "UPDATE mirrored_packages SET blob_id = $2, size = $3 WHERE id = $1 AND blob_id IS NULL",
        id.uuid(),
        blob.id.uuid(),
        blob.size
    )
    .execute(&mut *tx)
    .await?;
    let details = json!({"platform": row.platform, "sha256": row.checksum});
    AuditEntry::by_server("mirrored-provider.fetch")
        .on(id, &format!("{address} {version}"))
        .with(details)
        .commit(tx)
        .await?;
    Ok((blob.id, blob.size))
}

/// Returns the zip's blob and size, downloading it first if needed. The download continues if the request is dropped.
pub async fn package(app: &Mirror, id: MirroredId) -> Result<(BlobId, i64)> {
    tokio::spawn(fetch_zip(app.clone(), id)).await?
}

pub struct Stored {
    pub id: MirroredId,
    pub source: String,
    pub version: String,
    pub platform: String,
    pub checksum: String,
    pub size: i64,
    pub used_at: Time,
}

pub async fn list(app: &Mirror, actor: &Actor, page: Page) -> Result<Paged<Stored>> {
    actor.site().require(Action::ManageSite)?;
    let all = sqlx::query_as!(
        Stored,
        "SELECT id, source, version, platform, checksum, size, used_at FROM mirrored_packages WHERE blob_id IS NOT NULL ORDER BY source, id DESC"
    );
    Ok(page.cut(all.fetch_all(&app.db).await?))
}

/// Removes the zip's version from the mirror, with all of its platforms. The next request for it fetches it again.
pub async fn forget(app: &Mirror, actor: &Actor, id: MirroredId) -> Result<()> {
    actor.site().require(Action::ManageSite)?;
    let mut tx = app.db.begin().await?;
    let gone = sqlx::query!(
        "DELETE FROM mirrored_packages WHERE (source, version) = (SELECT source, version FROM mirrored_packages WHERE id = $1) RETURNING source, version",
        id.uuid()
    );
    let gone = gone.fetch_all(&mut *tx).await?.pop().ok_or(Error::NotFound("mirrored provider"))?;
    actor.audit("mirrored-provider.delete").on(id, &format!("{} {}", gone.source, gone.version)).commit(tx).await
}

pub async fn discard_unused(app: &Mirror) -> Result<()> {
    sqlx::query!(
        "WITH listings AS (DELETE FROM mirrored_listings WHERE listed_at < now() - make_interval(secs => $2))
         DELETE FROM mirrored_packages WHERE used_at < now() - make_interval(secs => $1)",
        app.upstream.retention.as_secs_f64(),
        LISTING_TTL.as_secs_f64(),
    )
    .execute(&app.db)
    .await?;
    Ok(())
}
