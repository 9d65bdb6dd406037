//! What an installation of several servers needs: an external Postgres, and SeaweedFS, a real S3 server.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use furrow_tools::postgres::Postgres;
use tempfile::TempDir;

use super::{Client, Launch, Process, Ran, Server, json, psql, scratch, toolbox, until};

const SECRET: &str = "s3-secret-for-tests";

pub struct Outside {
    /// The variables that point a server or a command at both services. The database user is not a superuser.
    pub env: Vec<(&'static str, String)>,
    /// The address below which SeaweedFS serves the bucket's objects without a signature.
    pub bucket_url: String,
    weed: Process,
    _postgres: Postgres,
    _home: TempDir,
}

impl Outside {
    pub async fn start() -> Self {
        // SeaweedFS needs eight ports, so it gets its own address. It also uses sockets in /tmp that are named by port
        // alone, so two instances with the same ports would mix their data.
        static STARTED: AtomicU16 = AtomicU16::new(0);
        let (home, [a, b, ..]) = (scratch(), uuid::Uuid::new_v4().into_bytes());
        let ip = format!("127.83.{a}.{}", b % 250 + 1);
        let first = 12_000 + (std::process::id() % 250) as u16 * 32 + STARTED.fetch_add(4, Ordering::Relaxed);
        let [master, volume, filer, s3] = [0, 1, 2, 3].map(|step| first + step);
        let identity = json!({"name": "furrow", "credentials": [{"accessKey": "furrow", "secretKey": SECRET}], "actions": ["Admin"]});
        fs::write(home.path().join("s3.json"), json!({"identities": [identity]}).to_string()).unwrap();
        let program = furrow_tools::testing::s3(&toolbox()).await.unwrap();
        let weed = |line: &str| {
            let mut command = Command::new(&program);
            command.args(line.split(' ')).env_clear().env("HOME", home.path()).current_dir(home.path());
            command
        };
        let flags = "-dir=. -master.peers=none -master.volumeSizeLimitMB=64 -volume.max=30 -volume.minFreeSpace=0 -s3 -s3.config=s3.json \
                     -s3.port.iceberg=0 -s3.localSocket=s3.sock -filer.localSocket=filer.sock";
        let ports = format!("-master.port={master} -volume.port={volume} -filer.port={filer} -s3.port={s3}");
        let process = Process::start(&mut weed(&format!("server -ip={ip} {ports} {flags}")), home.path());

        let postgres = Postgres::start(&toolbox(), &home.path().join("postgres")).await.unwrap();
        let setup =
            ["SET scram_iterations = 1", "CREATE USER plain PASSWORD 'plain'", "CREATE DATABASE plain OWNER plain"];
        psql(&postgres.url(), &setup).await.exits(0, "CREATE DATABASE");
        let mut database: url::Url = postgres.url().parse().unwrap();
        database.set_username("plain").unwrap();
        database.set_password(Some("plain")).unwrap();
        database.set_path("plain");

        let endpoint = format!("http://{ip}:{s3}");
        until("S3", async || Client::new(&endpoint, "").anonymous("GET", "/healthz").send().await.ok()).await;
        Ran::of(weed(&format!("shell -master={ip}:{master} -filer={ip}:{filer}")), "s3.bucket.create -name furrow\n")
            .await
            .exits(0, "created bucket");
        let fixed = [
            ("FURROW_STORAGE_URL", "s3://furrow/main"),
            ("AWS_ACCESS_KEY_ID", "furrow"),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ENDPOINT", &endpoint),
            ("NO_PROXY", "127.0.0.0/8"),
            ("FURROW_DATABASE_URL", database.as_str()),
        ];
        Self {
            env: fixed.map(|(name, value)| (name, value.to_owned())).into(),
            bucket_url: format!("http://{ip}:{filer}/buckets/furrow"),
            weed: process,
            _postgres: postgres,
            _home: home,
        }
    }

    pub fn env(&self) -> Vec<(&str, &str)> {
        self.env.iter().map(|(name, value)| (*name, value.as_str())).collect()
    }
}

impl Drop for Outside {
    /// Kills SeaweedFS, which would take ten seconds to shut down.
    fn drop(&mut self) {
        self.weed.signal(rustix::process::Signal::KILL);
    }
}

impl Server {
    /// Returns a way to start a second server on the same database and blob store, with no executor.
    pub fn twin(&self) -> Launch {
        self.launch
            .clone()
            .env("FURROW_LISTEN", "127.0.0.1:0")
            .env("FURROW_LOCAL_SLOTS", "0")
            .env("FURROW_DATA_DIR", self.path("second"))
            .env("FURROW_DATABASE_URL", self.database())
            .env("FURROW_STORAGE_URL", format!("file://{}", self.path("data/storage").display()))
            .env("FURROW_MASTER_KEY_FILE", self.path("data/master.key"))
    }
}
