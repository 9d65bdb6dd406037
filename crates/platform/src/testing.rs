//! A database of its own for each test, with a clock that the test controls.
//!
//! All tests of one process share one embedded Postgres, and copy a migrated template database.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use furrow_tools::postgres::Postgres;
use furrow_tools::{Toolbox, default_tools_dir};
use sqlx::AssertSqlSafe;
use tempfile::TempDir;
use tokio::sync::OnceCell;
use url::Url;

use crate::database::{MIGRATIONS, connect};
use crate::storage::MasterKeySource;
use crate::{Platform, PlatformSettings};

/// No test's data has to survive a crash of the machine, and many tests hold a pool of connections at once.
const SETTINGS: [&str; 4] =
    ["synchronous_commit = off", "full_page_writes = off", "max_connections = 1000", "scram_iterations = 1"];

static POSTGRES: OnceCell<Postgres> = OnceCell::const_new();

/// What a server needs in order to open: an empty database, a blob store and a master key.
pub struct TestStorage {
    pub database_url: String,
    /// Deleted when this is dropped. Tests may put their own files here.
    pub dir: TempDir,
    database_name: String,
    clock_offset: Mutex<Duration>,
}

impl TestStorage {
    pub async fn create() -> Self {
        let postgres = POSTGRES.get_or_init(start_postgres).await;
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        execute(&postgres.url(), &format!("CREATE DATABASE {name} TEMPLATE migrated")).await;
        Self {
            database_url: url_of(postgres, &name),
            dir: tempfile::tempdir().unwrap(),
            database_name: name,
            clock_offset: Mutex::default(),
        }
    }

    pub fn store_url(&self) -> Url {
        let folder = self.dir.path().join("blobs");
        std::fs::create_dir_all(&folder).unwrap();
        Url::from_directory_path(folder).unwrap()
    }

    pub fn master_key(&self) -> MasterKeySource {
        MasterKeySource::Generated(self.dir.path().join("master.key"))
    }

    pub async fn open_platform(&self) -> Platform {
        let settings = PlatformSettings {
            public_url: "https://furrow.test".parse().unwrap(),
            lease: Duration::from_secs(60),
            token_overlap: Duration::from_secs(3600),
            guard: furrow_outbound::Guard::default(),
        };
        Platform::open(&self.database_url, &self.store_url(), self.master_key(), settings).await.unwrap()
    }

    /// Moves the database's clock forward. Everything that is due or expires by that clock follows: tasks, leases,
    /// schedules, sessions and retention. Signed tokens go by the system's clock, which does not move.
    pub async fn advance_clock(&self, by: Duration) {
        let offset = {
            let mut offset = self.clock_offset.lock().unwrap();
            *offset += by;
            *offset
        };
        execute(&self.database_url, &define_clock(offset)).await;
    }
}

impl Drop for TestStorage {
    /// Drops the database in the background. If the process ends first, [`cluster_dir`] deletes it in a later one.
    fn drop(&mut self) {
        let Some(postgres) = POSTGRES.get() else { return };
        let sql = format!("DROP DATABASE {} WITH (FORCE)", self.database_name);
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                if let Ok(mut connection) = connect(&postgres.url()).await {
                    _ = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await;
                }
            });
        });
    }
}

/// Returns SQL that defines a `now()` and a `clock_timestamp()` which are ahead of Postgres's own by `offset`.
///
/// The search path has them before Postgres's own. The offset is a literal, so that Postgres can inline them.
fn define_clock(offset: Duration) -> String {
    let define = |(name, volatility): (&str, &str)| {
        format!(
            "CREATE OR REPLACE FUNCTION test.{name}() RETURNS timestamptz LANGUAGE sql {volatility}
             RETURN pg_catalog.{name}() + interval '{} seconds';",
            offset.as_secs_f64()
        )
    };
    [("now", "STABLE"), ("clock_timestamp", "VOLATILE")].map(define).concat()
}

async fn execute(url: &str, sql: &str) {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connect(url).await.unwrap()).await.unwrap();
}

fn url_of(postgres: &Postgres, database: &str) -> String {
    let mut url = Url::parse(&postgres.url()).unwrap();
    url.set_path(database);
    url.into()
}

async fn start_postgres() -> Postgres {
    let mirror = std::env::var("FURROW_CONDA_MIRROR").ok().map(|url| url.parse().unwrap());
    let tools_dir = std::env::var_os("FURROW_TOOLS_DIR").map_or_else(default_tools_dir, Into::into);
    let (toolbox, dir) = (Toolbox::new(tools_dir, mirror), cluster_dir());
    let postgres = Postgres::start(&toolbox, &dir).await.unwrap();
    for setting in SETTINGS {
        execute(&postgres.url(), &format!("ALTER SYSTEM SET {setting}")).await;
    }
    postgres.stop().await;

    let postgres = Postgres::start(&toolbox, &dir).await.unwrap();
    let url = Url::parse(&postgres.url()).unwrap();
    for sql in [
        // This hashes the password with one iteration. A debug build is slow to do the usual 4096 for each connection.
        &format!("ALTER ROLE CURRENT_USER PASSWORD '{}'", url.password().unwrap()),
        "ALTER ROLE CURRENT_USER SET search_path = public, test, pg_catalog",
        "CREATE DATABASE migrated",
    ] {
        execute(url.as_str(), sql).await;
    }
    let template = url_of(&postgres, "migrated");
    // The clock is defined before the migrations run, so that column defaults and views use it too.
    execute(&template, &format!("CREATE SCHEMA test; {}", define_clock(Duration::ZERO))).await;
    MIGRATIONS.run(&mut connect(&template).await.unwrap()).await.unwrap();
    postgres
}

/// Postgres stops with this process, but a static is never dropped. So the folders of ended processes are deleted here.
fn cluster_dir() -> PathBuf {
    let parent = std::env::temp_dir().join("furrow-test-postgres");
    for entry in std::fs::read_dir(&parent).into_iter().flatten().flatten() {
        if !Path::new("/proc").join(entry.file_name()).exists() {
            _ = std::fs::remove_dir_all(entry.path());
        }
    }
    let own = parent.join(std::process::id().to_string());
    _ = std::fs::remove_dir_all(&own);
    std::fs::create_dir_all(&parent).unwrap();
    own
}
