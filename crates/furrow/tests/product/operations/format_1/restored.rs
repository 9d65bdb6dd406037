//! A server on the restored fixture, for which no time has passed and which can reach nothing that the fixture names.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use furrow_tools::postgres::Postgres;
use tempfile::TempDir;

use super::{BACKUP, MASTER_KEY, scene};
use crate::support::*;

pub struct Restored {
    server: Server,
    pub manifest: Value,
    /// The tables in the backup, in the text format of `COPY`.
    pub tables: BTreeMap<String, String>,
    database: String,
    _postgres: Postgres,
    _home: TempDir,
}

impl Deref for Restored {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

async fn rows(database: &str, statements: &[&str]) -> String {
    psql(database, statements).await.exits(0, "").out.trim().to_owned()
}

fn unpack(backup: &Path) -> (Value, BTreeMap<String, String>) {
    let mut archive = tar::Archive::new(zstd::Decoder::new(File::open(backup).unwrap()).unwrap());
    let mut texts = BTreeMap::new();
    for mut entry in archive.entries().unwrap().map(Result::unwrap) {
        let name = entry.path().unwrap().display().to_string();
        if !name.starts_with("blobs/") {
            entry.read_to_string(texts.entry(name.replace("tables/", "")).or_default()).unwrap();
        }
    }
    (serde_json::from_str(&texts.remove("manifest.json").unwrap()).unwrap(), texts)
}

/// Creates an empty database whose `now()` is fixed at `time`. Expiry, retention and schedules all use that clock.
async fn stopped_at(postgres: &Postgres, time: &str) -> String {
    // A debug build is slow to do the usual number of iterations for each connection.
    let owner = ["SET scram_iterations = 1", "CREATE USER past PASSWORD 'past'", "CREATE DATABASE past OWNER past"];
    rows(&postgres.url(), &owner).await;
    let mut url: url::Url = postgres.url().parse().unwrap();
    _ = (url.set_username("past"), url.set_password(Some("past")), url.set_path("past"));
    let clock = format!("CREATE FUNCTION now() RETURNS timestamptz LANGUAGE sql STABLE RETURN timestamptz '{time}'");
    rows(url.as_str(), &[&clock, "ALTER DATABASE past SET search_path = public, pg_catalog"]).await;
    url.into()
}

impl Restored {
    /// Restores the fixture. With its original `public_url`, the answers contain the same links.
    pub async fn from(fixture: &Path, public_url: &str) -> Self {
        let (home, (manifest, tables)) = (scratch(), unpack(&fixture.join(BACKUP)));
        let postgres = Postgres::start(&toolbox(), &home.path().join("postgres")).await.unwrap();
        let database = stopped_at(&postgres, manifest["created_at"].as_str().unwrap()).await;
        let (key, data) = (fs::read_to_string(fixture.join(MASTER_KEY)).unwrap(), home.path().join("data"));
        // Nothing listens on port 1, and the guard refuses the connection anyway.
        let mirrored = format!("{}=http://127.0.0.1:1", scene::REGISTRY);
        let env = [
            ("FURROW_DATABASE_URL", &*database),
            ("FURROW_DATA_DIR", data.to_str().unwrap()),
            ("FURROW_MASTER_KEY", &key),
            ("FURROW_PUBLIC_URL", public_url),
            ("FURROW_LOCAL_SLOTS", "0"),
            ("FURROW_REGISTRY_MIRROR", &mirrored),
            // Another test may be using the fixture's ports on loopback. Only the address of sshd is allowed.
            ("FURROW_OUTBOUND_DENY", "all"),
            ("FURROW_OUTBOUND_ALLOW", "127.0.0.5"),
        ];
        let mut restore = Command::new(FURROW);
        restore.arg("restore").arg(fixture.join(BACKUP)).envs(env);
        let restored = Ran::of(restore, "").await.exits(0, "It is restored");
        assert_lacks(&restored.text, "left out");
        // A failed task records a problem on its repository, so postpone the tasks until the repository has been read.
        rows(&database, &["UPDATE tasks SET due_at = now() + interval '1 day'"]).await;

        let listen = free_address("127.0.0.6").to_string();
        let server = Server::without_organization(&[&env[..], &[("FURROW_LISTEN", &listen)]].concat()).await;
        Self { server: server.at(&listen), manifest, tables, database, _postgres: postgres, _home: home }
    }

    pub async fn query(&self, statement: &str) -> String {
        rows(&self.database, &[statement]).await
    }

    /// Confirms the waiting run and claims its apply. No engine runs, because the one that saved the plan may be gone.
    pub async fn claim_waiting_run(&self, pool_token: &str) -> (Run, Client) {
        // Make this look like an upgrade in place, because a run from before a restore never applies.
        self.query("UPDATE installation SET restored_at = NULL, awaits_resume = false").await;
        let runs = self.list(&self.find("infra").await.path("/runs")).await;
        let waiting = runs.iter().find(|run| run["attributes"]["status"] == "planned").unwrap();
        let run = Run { client: Client::clone(self), id: waiting["id"].as_str().unwrap().to_owned() };
        run.act("apply").await.json();
        let executor = furrow_model::ids::ExecutorId::generate();
        let claim = json!({"executor": executor, "ticket": executor.uuid(), "address": "", "is_last": false});
        let request = self.anonymous("POST", "/api/executor/v1/claim").bearer_auth(pool_token).json(&claim);
        (run, Client::new(&self.url, Reply::to(request).await.json()["token"].as_str().unwrap()))
    }
}
