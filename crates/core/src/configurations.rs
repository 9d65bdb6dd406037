//! Configuration versions: code that was uploaded, by a CLI or through the API, in place of a repository.

use std::time::Duration;

use furrow_model::RunOptions;
use furrow_model::archive::{self, MAX_PACKED_BYTES, Refusal};
use furrow_model::ids::{BlobId, ConfigurationId, WorkspaceId};

use crate::access::{Action, Actor, Pass, Permitted};
use crate::signing::Purpose;
use crate::storage::{Body, Download};
use crate::workspaces::{self, Workspace};
use crate::{App, Error, Page, Paged, Result, Time, Tx, runs};

#[derive(Clone, Debug)]
pub struct Configuration {
    pub id: ConfigurationId,
    pub workspace_id: WorkspaceId,
    blob_id: Option<BlobId>,
    size: Option<i64>,
    /// Its runs are plan-only.
    pub speculative: bool,
    /// It becomes the workspace's code only once a run has applied it.
    pub provisional: bool,
    pub auto_queue_runs: bool,
    pub created_at: Time,
}

impl Configuration {
    pub fn is_uploaded(&self) -> bool {
        self.blob_id.is_some()
    }

    /// Its bytes have been deleted for their age.
    pub fn is_archived(&self) -> bool {
        self.blob_id.is_none() && self.size.is_some()
    }
}

pub struct Request {
    pub speculative: bool,
    pub provisional: bool,
    pub auto_queue_runs: bool,
}

async fn load(
    tx: &mut Tx,
    workspace: Option<WorkspaceId>,
    id: Option<ConfigurationId>,
    page: Page,
) -> Result<Vec<Configuration>> {
    let found = sqlx::query_as!(
        Configuration,
        "SELECT id, workspace_id, blob_id, size, speculative, provisional, auto_queue_runs, created_at FROM configurations
         WHERE workspace_id = $1 OR id = $2 ORDER BY created_at DESC LIMIT $3 OFFSET $4",
        workspace.map(WorkspaceId::uuid),
        id.map(ConfigurationId::uuid),
        page.size,
        page.offset(),
    );
    Ok(found.fetch_all(tx).await?)
}

async fn load_one(tx: &mut Tx, id: ConfigurationId) -> Result<Configuration> {
    load(tx, None, Some(id), Page::ALL).await?.pop().ok_or(Error::NotFound("configuration version"))
}

pub async fn find(app: &App, actor: &Actor, id: ConfigurationId) -> Result<Permitted<Configuration>> {
    let configuration = load_one(&mut *app.db.acquire().await?, id).await?;
    let workspace = workspaces::find(app, actor, configuration.workspace_id).await;
    Ok(workspace.map_err(Error::as_missing("configuration version"))?.extend(configuration))
}

/// Newest first.
pub async fn list(app: &App, workspace: &Permitted<Workspace>, page: Page) -> Result<Paged<Permitted<Configuration>>> {
    let total = sqlx::query_scalar!(
        r#"SELECT count(*) AS "total!" FROM configurations WHERE workspace_id = $1"#,
        workspace.id.uuid()
    );
    let total = total.fetch_one(&app.db).await?;
    let items = load(&mut *app.db.acquire().await?, Some(workspace.id), None, page).await?;
    Ok(Paged { items: workspace.extend_to(items), page, total })
}

/// An upload that becomes the workspace's code is what other people's runs then apply.
fn require_uploader<T>(place: &Permitted<T>, becomes_current: bool) -> Result<()> {
    place.require(Action::Plan)?;
    if becomes_current { place.require(Action::Apply) } else { Ok(()) }
}

/// Also returns the secret of the URL to send its bytes to.
pub async fn create(
    app: &App,
    workspace: &Permitted<Workspace>,
    request: Request,
) -> Result<(Permitted<Configuration>, String)> {
    require_uploader(workspace, !request.speculative && !request.provisional)?;
    let (id, mut tx) = (ConfigurationId::generate(), app.db.begin().await?);
    sqlx::query!(
        "INSERT INTO configurations (id, workspace_id, speculative, provisional, auto_queue_runs) VALUES ($1, $2, $3, $4, $5)",
        id.uuid(),
        workspace.id.uuid(),
        request.speculative,
        request.provisional,
        request.auto_queue_runs,
    )
    .execute(&mut *tx)
    .await?;
    workspace.did("configuration.create").on(id, "").commit(tx).await?;
    let secret = app.signer.sign(Purpose::ConfigurationUpload, (id, workspace.actor().pass), Duration::from_secs(3600));
    Ok((find(app, workspace.actor(), id).await?, secret))
}

pub async fn upload(app: &App, secret: &str, body: Body) -> Result<()> {
    let (id, pass): (ConfigurationId, Pass) =
        app.signer.verify(Purpose::ConfigurationUpload, secret).map_err(|_| Error::NotFound("upload"))?;
    let configuration = find(app, &Actor::load(app, pass).await?, id).await?;
    let becomes_current = !configuration.speculative && !configuration.provisional;
    require_uploader(&configuration, becomes_current)?;
    let blob = app.blobs.write(body, "configuration", MAX_PACKED_BYTES).await?;
    let reader = app.blobs.blocking_reader(blob.id).await?;
    tokio::task::spawn_blocking(|| archive::check(reader)).await?.map_err(|why| match why {
        Refusal::TooLarge => Error::TooLarge(why.to_string()),
        why => Error::invalid("", why.to_string()),
    })?;

    let workspace = workspaces::find(app, configuration.actor(), configuration.workspace_id).await?;
    let mut tx = app.db.begin().await?;
    workspaces::lock_row(&mut tx, workspace.id).await?;
    let earlier =
        sqlx::query_scalar!("SELECT sha256 FROM configurations WHERE id = $1", id.uuid()).fetch_one(&mut *tx).await?;
    match earlier {
        // A client repeats its upload when the answer is lost.
        Some(earlier) if earlier == blob.sha256 => return Ok(()),
        Some(_) => {
            return Err(Error::Conflict(
                "This upload address has been used. Create a new configuration version.".into(),
            ));
        }
        None => {}
    }
    sqlx::query!(
        "UPDATE configurations SET blob_id = $2, size = $3, sha256 = $4 WHERE id = $1",
        id.uuid(),
        blob.id.uuid(),
        blob.size,
        blob.sha256
    )
    .execute(&mut *tx)
    .await?;
    if becomes_current {
        make_current(&mut tx, id).await?;
    }
    let details = serde_json::json!({"sha256": hex::encode(&blob.sha256)});
    workspace.did("configuration.upload").on(id, "").with(details).record(&mut tx).await?;
    if configuration.auto_queue_runs {
        let options = RunOptions::default();
        let request = runs::Request { configuration: Some(id), ..runs::Request::new(runs::Origin::Upload, options) };
        runs::insert(app, &mut tx, &workspace, request).await?;
    }
    Ok(tx.commit().await?)
}

/// Makes it what runs use that name no configuration, in a workspace without a repository.
pub(crate) async fn make_current(tx: &mut Tx, id: ConfigurationId) -> Result<()> {
    sqlx::query!("UPDATE workspaces SET configuration_id = $1 WHERE id = (SELECT workspace_id FROM configurations WHERE id = $1)", id.uuid())
        .execute(tx)
        .await?;
    Ok(())
}

fn archived() -> Error {
    Error::Conflict(
        "The upload was older than the server's --upload-retention, and has been deleted. Upload it again.".into(),
    )
}

pub(crate) async fn for_run(tx: &mut Tx, workspace: WorkspaceId, id: ConfigurationId) -> Result<Configuration> {
    match load_one(tx, id).await? {
        other if other.workspace_id != workspace => Err(Error::NotFound("configuration version in this workspace")),
        old if old.is_archived() => Err(archived()),
        pending if !pending.is_uploaded() => {
            Err(Error::Conflict("The configuration version has not been uploaded yet.".into()))
        }
        configuration => Ok(configuration),
    }
}

pub(crate) async fn open(app: &App, id: ConfigurationId) -> Result<Download> {
    let configuration = load_one(&mut *app.db.acquire().await?, id).await?;
    if configuration.is_archived() {
        return Err(archived());
    }
    let (blob, size) = configuration.blob_id.zip(configuration.size).ok_or(Error::NotFound("upload"))?;
    Ok(Download { size, body: app.blobs.read(blob).await? })
}

/// An upload often holds `.tfvars` and `.env` files, so this takes the same right as reading state.
pub async fn download(app: &App, configuration: &Permitted<Configuration>) -> Result<Download> {
    configuration.require(Action::ReadState)?;
    configuration.did("configuration.read").on(configuration.id, "").record_alone(app).await?;
    open(app, configuration.id).await
}

/// An upload goes with the last run that used it, unless it is its workspace's current code.
pub(crate) async fn discard_unused(app: &App) -> Result<()> {
    sqlx::query!(
        "DELETE FROM configurations c WHERE created_at < now() - interval '1 day'
         AND NOT EXISTS (SELECT FROM runs WHERE configuration_id = c.id)
         AND NOT EXISTS (SELECT FROM workspaces WHERE id = c.workspace_id AND configuration_id = c.id)"
    )
    .execute(&app.db)
    .await?;
    Ok(())
}
