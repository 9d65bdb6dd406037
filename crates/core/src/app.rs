use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{Connection, PgPool};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::signing::Signer;
use crate::storage::{self, Blobs, Keys, MasterKeySource};
use crate::wakeups::Wakeups;
use crate::{Error, Result, housekeeping};

/// Prepared on one connection. With the default of 100, Postgres would parse and plan the same ones again and again.
const STATEMENTS: usize = 1000;
const CONNECTIONS: u32 = 16;
/// How many of those who follow a log or a page are served at once. The other connections stay free for runs.
const VIEWERS: usize = 6;
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// A connection that was used so lately is not tested first.
const FRESH: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Settings {
    /// Where people and programs reach this installation.
    pub public_url: Url,
    /// An API token of `admin` that is valid while this server runs, and is not stored.
    pub admin_token: Option<String>,
    pub lease: Duration,
    /// How long an interrupted engine has before it is killed.
    pub cancel_grace: Duration,
    pub queue_timeout: Duration,
    pub plan_timeout: Duration,
    pub apply_timeout: Duration,
    pub retention: crate::retention::Retention,
    /// What `/metrics` asks for, if anything.
    pub metrics_token: Option<String>,
    pub audit_retention: Option<Duration>,
    pub session_lifetime: Duration,
    pub identity_lifetime: Duration,
    pub sso: Option<crate::accounts::sso::Settings>,
    /// A folder for disposable copies of repositories.
    pub mirrors: std::path::PathBuf,
    pub poll_interval: Duration,
    pub guard: furrow_outbound::Guard,
    /// Between two drift checks of a workspace that has them on.
    pub assessment_interval: Duration,
    pub opa: furrow_tools::opa::Opa,
    pub mail: Option<crate::notifications::Mail>,
    pub mirror: Arc<crate::registry::mirror::Mirror>,
}

/// Everything that an operation needs. Cheap to clone.
#[derive(Clone)]
pub struct App(Arc<Shared>);

pub struct Shared {
    pub settings: Settings,
    pub metrics: crate::metrics::Metrics,
    pub(crate) db: PgPool,
    pub(crate) keys: Arc<Keys>,
    pub(crate) blobs: Blobs,
    pub(crate) signer: Signer,
    pub(crate) wakeups: Wakeups,
    viewers: Semaphore,
    pub(crate) mirrors: furrow_vcs::Mirrors,
    pub(crate) hosts: furrow_vcs::hosts::Hosts,
    pub(crate) closing: CancellationToken,
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// Begins a transaction whose best plans do not depend on its values. Planning each time would take most of its time.
pub(crate) const BEGIN_ROUTINE: &str = "BEGIN; SET LOCAL plan_cache_mode = force_generic_plan";

pub(crate) static MIGRATIONS: sqlx::migrate::Migrator = sqlx::migrate!("../../migrations");

/// The driver would take any scheme for its own.
pub(crate) fn parse_database(url: &str) -> sqlx::Result<PgConnectOptions> {
    match Url::parse(url).as_ref().map(Url::scheme) {
        Ok("postgres" | "postgresql") | Err(_) => url.parse(),
        Ok(_) => Err(sqlx::Error::Configuration("it does not begin with postgres://".into())),
    }
}

fn options(database: &str) -> Result<PgConnectOptions> {
    parse_database(database).map_err(|error| Error::internal("The database URL is not valid", error))
}

pub(crate) async fn connect(database: &str) -> Result<sqlx::PgConnection> {
    let connection = sqlx::PgConnection::connect_with(&options(database)?).await;
    connection.map_err(|error| Error::internal("Cannot connect to the database", error))
}

impl App {
    /// Migrates the database, checks that the key and the store belong to it, and starts the background work.
    pub async fn open(database: &str, store: &Url, master_key: MasterKeySource, settings: Settings) -> Result<Self> {
        // A pool retries in silence, and would hide why the first connection fails.
        let mut first = connect(database).await?;
        MIGRATIONS.run(&mut first).await.map_err(|error| match error {
            sqlx::migrate::MigrateError::VersionMissing(_) => {
                Error::Internal("A newer Furrow has upgraded this database. Run that version or a later one.".into())
            }
            error => Error::internal("Cannot migrate the database", error),
        })?;
        drop(first);

        let pool = PgPoolOptions::new().max_connections(CONNECTIONS).acquire_timeout(Duration::from_secs(10));
        let pool = pool.test_before_acquire(false).before_acquire(|connection, since| {
            Box::pin(
                async move { if since.idle_for < FRESH { Ok(true) } else { connection.ping().await.map(|()| true) } },
            )
        });
        let db = pool.connect_lazy_with(options(database)?.statement_cache_capacity(STATEMENTS));
        let (keys, blobs) = storage::open(&db, store, master_key).await?;
        let closing = CancellationToken::new();
        let wakeups = Wakeups::listen(&db, closing.clone()).await?;
        // A day more than any job can take, for handing in what it has.
        let overlap = settings.apply_timeout.max(settings.plan_timeout) + Duration::from_secs(24 * 3600);
        let signer = Signer { keys: keys.clone(), overlap };
        let mirrors = furrow_vcs::Mirrors::open(settings.mirrors.clone(), settings.guard.clone());
        let mirrors = mirrors.map_err(|error| Error::internal("Cannot prepare the folder for mirrors", error))?;
        let hosts = furrow_vcs::hosts::Hosts::new(settings.guard.clone());
        let app = Self(Arc::new(Shared {
            mirrors,
            hosts,
            settings,
            signer,
            db,
            keys,
            blobs,
            wakeups,
            viewers: Semaphore::new(VIEWERS),
            closing,
            metrics: Default::default(),
        }));
        housekeeping::start(&app);
        Ok(app)
    }

    /// An absolute address for `path`, which starts with a slash.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.settings.public_url.as_str().trim_end_matches('/'))
    }

    /// The host, and any port, by which a `cloud` block names this installation.
    pub fn public_host(&self) -> &str {
        &self.settings.public_url[url::Position::BeforeHost..url::Position::AfterPort]
    }

    /// Does the work of one viewer in its turn, so that many viewers slow down each other and no run.
    pub async fn for_viewer<T>(&self, work: impl Future<Output = T>) -> T {
        let (turn, mut work) = (self.viewers.acquire().await, std::pin::pin!(work));
        if let Ok(done) = tokio::time::timeout(LONGEST_TURN, &mut work).await {
            return done;
        }
        // One that waits for a stalled blob store must not keep the others waiting.
        drop(turn);
        work.await
    }

    pub async fn check_ready(&self) -> Result<()> {
        sqlx::query!("SELECT id FROM installation").fetch_one(&self.db).await?;
        Ok(())
    }

    /// Ends long polls and background work, so that the HTTP server can finish its requests.
    pub fn begin_closing(&self) {
        self.closing.cancel();
    }
}
