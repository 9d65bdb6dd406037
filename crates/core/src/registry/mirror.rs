//! A mirror of public providers that fills as it is asked.
//!
//! Invariant: it holds only what a registry gives to anyone, and only zips with the checksum that their publisher had
//! signed when the version was first asked for.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use furrow_model::Engine;
use furrow_model::ids::{BlobId, MirroredId};
use furrow_model::providers::ProviderAddress;
use furrow_tools::MAX_ARCHIVE_BYTES;
use furrow_tools::registries::{Published, Registries};
use futures::{StreamExt, TryStreamExt};
use semver::Version;
use serde_json::json;
use sqlx::types::Json;

use super::files::File;
use super::installing::Installer;
use crate::access::{Action, Actor};
use crate::audit::Act;
use crate::{App, Error, Page, Paged, Result, Time};

/// How long a registry's list of versions is believed.
const FRESH: Duration = Duration::from_secs(300);
/// Below the 10 s after which the engines give up on a mirror.
const PATIENCE: Duration = Duration::from_secs(6);

pub struct Mirror {
    pub hosts: Vec<String>,
    registries: Registries,
    retention: Duration,
    /// So that those who want the same zip at once wait for one download.
    fetching: Mutex<HashMap<MirroredId, Weak<tokio::sync::Mutex<()>>>>,
}

impl Mirror {
    pub fn new(hosts: Vec<String>, registries: Registries, retention: Duration) -> Self {
        Self { hosts, registries, retention, fetching: Mutex::default() }
    }

    fn address(&self, source: &str) -> Result<ProviderAddress> {
        let address = ProviderAddress::parse(source, Engine::Tofu).ok_or(Error::NotFound("provider"))?;
        if self.hosts.iter().any(|host| host == address.parts()[0]) {
            return Ok(address);
        }
        Err(Error::Forbidden(format!(
            "The server does not mirror {}. An administrator can add it to --mirrored-registry.",
            address.parts()[0]
        )))
    }

    fn turn(&self, id: MirroredId) -> Arc<tokio::sync::Mutex<()>> {
        let mut all = self.fetching.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, turn| turn.strong_count() > 0);
        let turn = all.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(id, Arc::downgrade(&turn));
        turn
    }
}

fn upstream(error: furrow_tools::Error) -> Error {
    match error {
        furrow_tools::Error::NotPublished(_) => Error::NotFound("provider or version in its registry"),
        furrow_tools::Error::Unverified { .. } => Error::Conflict(format!("The mirror refuses it: {error}.")),
        error => Error::Unavailable(format!("The mirror does not have it yet, and {error}.")),
    }
}

async fn listing(app: &App, address: &ProviderAddress) -> Result<Published> {
    let known = sqlx::query_scalar!(
        "SELECT versions FROM mirrored_listings WHERE source = $1 AND listed_at > now() - make_interval(secs => $2)",
        address.to_string(),
        FRESH.as_secs_f64(),
    );
    if let Some(known) = known.fetch_optional(&app.db).await? {
        return Ok(known.0);
    }
    let published = app.settings.mirror.registries.published(address.parts()).await.map_err(upstream)?;
    sqlx::query!(
        "INSERT INTO mirrored_listings (source, versions) VALUES ($1, $2) ON CONFLICT (source) DO UPDATE SET versions = $2, listed_at = now()",
        address.to_string(),
        Json(&published) as _,
    )
    .execute(&app.db)
    .await?;
    Ok(published)
}

/// The registry's, and those that are stored. While the registry is away, only the latter.
pub async fn versions(app: &App, _: &Installer, source: &str) -> Result<Vec<String>> {
    let address = app.settings.mirror.address(source)?;
    let stored = sqlx::query_scalar!(
        "SELECT DISTINCT version FROM mirrored_packages WHERE source = $1 AND blob_id IS NOT NULL",
        address.to_string()
    );
    let stored = stored.fetch_all(&app.db).await?;
    let listed = match stored.is_empty() {
        true => listing(app, &address).await?,
        false => {
            tokio::time::timeout(PATIENCE, listing(app, &address)).await.ok().and_then(Result::ok).unwrap_or_default()
        }
    };
    Ok(listed.keys().map(Version::to_string).chain(stored).collect())
}

async fn learn(app: &App, address: &ProviderAddress, version: &Version) -> Result<()> {
    let mut platforms =
        listing(app, address).await?.remove(version).ok_or(Error::NotFound("version in the provider's registry"))?;
    if platforms.is_empty() {
        platforms.extend(["linux_amd64", "linux_arm64"].map(str::to_owned));
    }
    let releases =
        app.settings.mirror.registries.releases(address.parts(), version, &platforms).await.map_err(upstream)?;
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

/// The link and the checksum of each platform's zip.
pub async fn archives(
    app: &App,
    _: &Installer,
    source: &str,
    version: &str,
) -> Result<BTreeMap<String, (String, String)>> {
    let (address, version) =
        (app.settings.mirror.address(source)?, version.parse::<Version>().map_err(|_| Error::NotFound("version"))?);
    let (source, number) = (address.to_string(), version.to_string());
    let known = || {
        sqlx::query!("UPDATE mirrored_packages SET used_at = now() WHERE source = $1 AND version = $2 RETURNING id, platform, checksum", source, number)
            .fetch_all(&app.db)
    };
    let mut rows = known().await?;
    if rows.is_empty() {
        // It goes on if the engine gives up, so that the engine's second try finds it.
        let app = app.clone();
        tokio::spawn(async move { learn(&app, &address, &version).await }).await??;
        rows = known().await?;
    }
    Ok(rows
        .into_iter()
        .map(|row| (row.platform, (File::Mirrored(row.id).link(app, "provider.zip"), row.checksum)))
        .collect())
}

async fn fetch(app: App, id: MirroredId) -> Result<(BlobId, i64)> {
    let (mirror, turn) = (&app.settings.mirror, app.settings.mirror.turn(id));
    let _turn = turn.lock().await;
    let row = sqlx::query!(
        "SELECT source, version, platform, checksum, blob_id, size FROM mirrored_packages WHERE id = $1",
        id.uuid()
    );
    let row = row.fetch_optional(&app.db).await?.ok_or(Error::NotFound("file"))?;
    if let Some(blob) = row.blob_id {
        return Ok((blob, row.size));
    }
    let (address, version) = (mirror.address(&row.source)?, row.version.parse().map_err(|_| Error::NotFound("file"))?);
    let release = mirror.registries.release(address.parts(), &version, &row.platform).await.map_err(upstream)?;
    let body = mirror.registries.open(&release).await.map_err(upstream)?.bytes_stream();
    let blob = app
        .blobs
        .write(body.map_err(|error| std::io::Error::other(error.without_url())).boxed(), "provider", MAX_ARCHIVE_BYTES)
        .await?;
    furrow_tools::compare(&release.filename, &hex::encode(&blob.sha256), &row.checksum).map_err(upstream)?;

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
    Act::by_server("mirrored-provider.fetch").on(id, &format!("{address} {version}")).with(details).commit(tx).await?;
    Ok((blob.id, blob.size))
}

/// A download outlives the request that began it.
pub(super) async fn package(app: &App, id: MirroredId) -> Result<(BlobId, i64)> {
    tokio::spawn(fetch(app.clone(), id)).await?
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

pub async fn list(app: &App, actor: &Actor, page: Page) -> Result<Paged<Stored>> {
    actor.site().require(Action::ManageSite)?;
    let all = sqlx::query_as!(
        Stored,
        "SELECT id, source, version, platform, checksum, size, used_at FROM mirrored_packages WHERE blob_id IS NOT NULL ORDER BY source, id DESC"
    );
    Ok(page.cut(all.fetch_all(&app.db).await?))
}

/// Forgets the zip's version with all of its platforms. It is fetched anew when it is next asked for.
pub async fn forget(app: &App, actor: &Actor, id: MirroredId) -> Result<()> {
    actor.site().require(Action::ManageSite)?;
    let mut tx = app.db.begin().await?;
    let gone = sqlx::query!(
        "DELETE FROM mirrored_packages WHERE (source, version) = (SELECT source, version FROM mirrored_packages WHERE id = $1) RETURNING source, version",
        id.uuid()
    );
    let gone = gone.fetch_all(&mut *tx).await?.pop().ok_or(Error::NotFound("mirrored provider"))?;
    actor.did("mirrored-provider.delete").on(id, &format!("{} {}", gone.source, gone.version)).commit(tx).await
}

pub(crate) async fn discard_unused(app: &App) -> Result<()> {
    sqlx::query!(
        "WITH listings AS (DELETE FROM mirrored_listings WHERE listed_at < now() - make_interval(secs => $2))
         DELETE FROM mirrored_packages WHERE used_at < now() - make_interval(secs => $1)",
        app.settings.mirror.retention.as_secs_f64(),
        FRESH.as_secs_f64(),
    )
    .execute(&app.db)
    .await?;
    Ok(())
}
