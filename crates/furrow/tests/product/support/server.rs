//! The built binary as a server, with its own Postgres and a real executor.

use std::ffi::OsString;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use super::{Client, FURROW, Installation, ORG, Pool, Process, Ran, SmallDisk, TOKEN, engines, json, scratch, toolbox};

/// A way to start `furrow`. Every flag has a variable, so variables are all it takes.
#[derive(Clone)]
pub struct Launch {
    folder: PathBuf,
    env: Vec<(String, OsString)>,
    /// The command, up to its subcommand.
    words: Vec<OsString>,
}

/// `FURROW_TEST_PROGRAM` names another build, such as a release for a long soak test.
fn program() -> OsString {
    std::env::var_os("FURROW_TEST_PROGRAM").unwrap_or(FURROW.into())
}

impl Launch {
    pub async fn new(folder: &Path) -> Self {
        let engines = engines().await;
        fs::create_dir_all(folder.join("gates")).unwrap();
        Self { folder: folder.to_owned(), env: Vec::new(), words: vec![program()] }
            .env("NO_PROXY", "127.0.0.1")
            .env("PATH", format!("{}:{}", engines.bin.display(), std::env::var("PATH").unwrap()))
            .env("FURROW_DATA_DIR", folder.join("data"))
            .env("FURROW_LISTEN", "127.0.0.1:0")
            .env("FURROW_ADMIN_TOKEN", TOKEN)
            .env("FURROW_PROVIDER_MIRROR", engines.mirror)
            .env("FURROW_PASS_PATH", folder.join("gates"))
            .env("FURROW_CANCEL_GRACE", "20s")
            .env("FURROW_VCS_POLL_INTERVAL", "1h")
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.to_owned(), value.into()));
        self
    }

    /// Starts the program where it sees that disk, and no other small one.
    pub fn on(self, disk: &SmallDisk) -> Self {
        Self { words: disk.enter().into_iter().chain([program()]).collect(), ..self }
    }

    /// Makes one system call fail, as an older kernel or a container's seccomp profile does.
    pub async fn without_system_call(self, number: i64, errno: i32) -> Self {
        // Load the call's number. If it is this one, return the error, and otherwise allow the call.
        let program =
            [(0x20, 0, 0), (0x15, 1, number as u32), (0x06, 0, 0x5_0000 | errno as u32), (0x06, 0, 0x7fff_0000)];
        let encode =
            |(code, skip, value): (u16, u8, u32)| [&code.to_ne_bytes()[..], &[0, skip], &value.to_ne_bytes()].concat();
        let filter = self.folder.join(format!("filter-{number}"));
        fs::write(&filter, program.map(encode).concat()).unwrap();
        let bwrap = toolbox().install(&furrow_tools::PackageSet::bubblewrap()).await.unwrap().join("bin/bwrap");
        let script = format!(
            r#"exec {} --die-with-parent --dev-bind / / --seccomp 3 "$@" 3<{}"#,
            bwrap.display(),
            filter.display()
        );
        Self { words: ["/bin/sh", "-c", &script, "sh", FURROW].map(OsString::from).into(), ..self }
    }

    pub fn spawn(&self, subcommand: &str) -> Process {
        let mut command = Command::new(&self.words[0]);
        Process::start(command.args(&self.words[1..]).arg(subcommand).envs(self.env.clone()), &self.folder)
    }

    /// Returns the process and its address.
    pub async fn serve(&self) -> (Process, String) {
        let mut process = self.spawn("serve");
        let url = process.prints("Furrow is running at ").await;
        // The tests' own client speaks plain HTTP, which a server with TLS still takes from loopback.
        (process, url.replace("https:", "http:"))
    }

    /// Asserts that the subcommand refuses to start, and returns its output.
    pub async fn refusal(&self, subcommand: &str) -> String {
        let mut process = self.spawn(subcommand);
        assert!(!process.ended().await.success(), "{}", process.output());
        process.output()
    }
}

async fn copy(from: &Path, to: &Path) {
    let mut command = Command::new("cp");
    command.arg("-a").args([from, to]);
    Ran::of(command, "").await.exits(0, "");
}

/// Returns a folder with two data folders to copy, which is much faster than creating them. `blank` has an empty
/// Postgres, and a server has started once on `used`.
async fn templates() -> &'static Path {
    static KEPT: tokio::sync::OnceCell<PathBuf> = tokio::sync::OnceCell::const_new();
    let create = async || {
        let (folder, kept) = (scratch(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("data-folders"));
        let (data, made) = (folder.path().join("data"), folder.path().join("data/postgres"));
        fs::create_dir(&data).unwrap();
        let open = async || furrow_tools::postgres::Postgres::start(&toolbox(), &made).await.unwrap().stop().await;
        open().await;
        // A debug build is slow to do the usual 4096 iterations for each connection. The next start sets a new
        // password.
        fs::write(made.join("cluster/postgresql.auto.conf"), "scram_iterations = 1\n").unwrap();
        fs::remove_file(made.join("password")).unwrap();
        open().await;
        _ = fs::remove_dir_all(&kept);
        fs::create_dir(&kept).unwrap();
        copy(&data, &kept.join("blank")).await;
        let (mut first, url) = Launch::new(folder.path()).await.env("FURROW_LOCAL_SLOTS", "0").serve().await;
        Client::new(&url, "").page("/.well-known/jwks").await.json();
        first.stop(Signal::INT).await;
        copy(&data, &kept.join("used")).await;
        kept
    };
    KEPT.get_or_init(create).await
}

/// A server in its own process, with the organization [`ORG`].
pub struct Server {
    pub process: Process,
    pub launch: Launch,
    installation: Installation,
}

impl Deref for Server {
    type Target = Installation;

    fn deref(&self) -> &Installation {
        &self.installation
    }
}

impl Server {
    pub async fn start() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(env: &[(&str, &str)]) -> Self {
        let server = Self::without_organization(env).await;
        server.create("/organizations", json!({"name": ORG})).await;
        server
    }

    pub async fn without_organization(env: &[(&str, &str)]) -> Self {
        Self::on(None, env).await
    }

    /// Starts a server that has no organization, where it sees that disk.
    pub async fn on(disk: Option<&SmallDisk>, env: &[(&str, &str)]) -> Self {
        let folder = scratch();
        let launch = env.iter().fold(Launch::new(folder.path()).await, |launch, (name, value)| launch.env(name, value));
        let launch = disk.into_iter().fold(launch, Launch::on);
        let sets = |names: &[&str]| env.iter().any(|(name, _)| names.contains(name));
        if !sets(&["FURROW_DATABASE_URL", "FURROW_DATA_DIR"]) {
            let is_new = sets(&["FURROW_MASTER_KEY", "FURROW_MASTER_KEY_FILE", "FURROW_STORAGE_URL"]);
            copy(&templates().await.join(if is_new { "blank" } else { "used" }), &folder.path().join("data")).await;
        }
        let (process, url) = launch.serve().await;
        let installation = Installation { client: Client::new(&url, TOKEN), folder, database_url: None };
        Self { process, launch: launch.env("FURROW_LISTEN", url.trim_start_matches("http://")), installation }
    }

    /// Sends requests to `listen`. Use this for a server whose public address differs from where it listens.
    pub fn at(mut self, listen: &str) -> Self {
        self.installation.client = Client::new(&format!("http://{listen}"), TOKEN);
        self
    }

    /// Starts the server again at the same address, after it has ended.
    pub async fn resume(&mut self) {
        self.process = self.launch.serve().await.0;
    }

    pub async fn restart(&mut self, signal: Signal) {
        self.process.stop(signal).await;
        self.resume().await;
    }

    /// Moves the data folder, with the embedded Postgres and the local executor's work, to a small disk.
    pub async fn move_to_small_disk(&mut self, megabytes: u64) -> SmallDisk {
        self.process.stop(Signal::TERM).await;
        let disk = SmallDisk::mount(&self.path("data"), megabytes).await;
        copy(&self.path("data/."), &disk.path("")).await;
        self.launch = self.launch.clone().on(&disk);
        self.resume().await;
        disk
    }

    /// Starts an executor and waits until it joins the pool. Its work folder is `name`, and its token is in
    /// `name.token`.
    pub async fn executor(&self, pool: &Pool, name: &str, env: &[(&str, &str)]) -> Process {
        self.executor_by(self.launch.clone(), pool, name, env).await
    }

    pub async fn executor_by(&self, launch: Launch, pool: &Pool, name: &str, env: &[(&str, &str)]) -> Process {
        let token_file = self.path(&format!("{name}.token"));
        fs::write(&token_file, format!("{}\r\n", pool.token)).unwrap();
        let launch = launch.env("FURROW_ADDRESS", &self.url).env("FURROW_TOKEN_FILE", token_file);
        let launch = launch.env("FURROW_NAME", name).env("FURROW_WORK_DIR", self.path(name));
        let mut executor = env.iter().fold(launch, |launch, (name, value)| launch.env(name, value)).spawn("executor");
        executor.prints("takes jobs from").await;
        executor
    }

    /// Returns a shell command that prints "at gate NAME", and ends once the test has opened that gate.
    pub fn gate(&self, name: &str) -> String {
        format!("echo at gate {name}; until [ -e {} ]; do sleep 0.1; done", self.path("gates").join(name).display())
    }

    pub fn open(&self, gate: &str) {
        fs::write(self.path("gates").join(gate), "").unwrap();
    }

    /// Returns code that creates `first`, waits at the gate while it creates `second`, and then creates `third`.
    pub fn gated_code(&self, gate: &str) -> String {
        format!(
            r#"
            resource "terraform_data" "first" {{}}
            resource "terraform_data" "second" {{
              input = terraform_data.first.id
              provisioner "local-exec" {{ command = "{}" }}
            }}
            resource "terraform_data" "third" {{ input = terraform_data.second.id }}
            "#,
            self.gate(gate)
        )
    }
}
