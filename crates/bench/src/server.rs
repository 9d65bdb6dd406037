//! A `furrow serve` with its defaults: its own Postgres, encrypted blobs on disk, and the best sandbox that works.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use furrow_model::run::stages::StageTimes;
use reqwest::{Method, RequestBuilder, Response};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::bare;
use crate::context::Bench;

const SECRET: &str = "only-for-this-benchmark-0123456789";
const SHARED_SETTINGS: [&str; 2] = ["FURROW_TOOLS_DIR", "FURROW_CONDA_MIRROR"];
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Server<'a> {
    bench: &'a Bench,
    process: Child,
    pub http: reqwest::Client,
    pub url: String,
    folder: TempDir,
}

/// Calls `probe` until it returns a value. The pauses grow, so that polling takes little CPU from the work being
/// measured. The result is late by at most 5 ms or 2 %.
pub async fn poll_until<T>(mut probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = probe().await? {
            return Ok(found);
        }
        ensure!(start.elapsed() < WAIT_TIMEOUT, "gave up waiting");
        tokio::time::sleep((start.elapsed() / 50).max(Duration::from_millis(5))).await;
    }
}

pub async fn send(request: RequestBuilder) -> Result<Response> {
    let response = request.send().await?;
    let (status, path) = (response.status(), response.url().path().to_owned());
    ensure!(status.as_u16() < 400, "{path} answered {status}: {}", response.text().await?);
    Ok(response)
}

pub fn text(value: &Value) -> Result<String> {
    Ok(value.as_str().with_context(|| format!("expected a string, not {value}"))?.to_owned())
}

impl<'a> Server<'a> {
    /// Starts a server and creates the organization `acme`.
    pub async fn start(bench: &'a Bench, flags: &[&str]) -> Result<Self> {
        Self::start_with(bench, flags, Vec::new()).await
    }

    pub async fn start_with(bench: &'a Bench, flags: &[&str], env: Vec<(&str, String)>) -> Result<Self> {
        let folder = bench.folder()?;
        let log = folder.path().join("log");
        let (output, mut command) = (File::create(&log)?, std::process::Command::new(&bench.binary));
        // Remove Furrow's variables. If they belong to a real installation, the benchmark would take over its database.
        let settings = std::env::vars_os().flat_map(|(name, _)| name.into_string());
        for name in settings.filter(|name| name.starts_with("FURROW_") && !SHARED_SETTINGS.contains(&name.as_str())) {
            command.env_remove(name);
        }
        command.args(["serve", "--listen=127.0.0.1:0", "--data-dir"]).env("FURROW_VCS_POLL_INTERVAL", "1h").envs(env);
        command.arg(folder.path().join("data")).args(flags).env("PATH", &bench.path).env("NO_PROXY", "127.0.0.1");
        command.envs([("FURROW_ADMIN_TOKEN", SECRET), ("FURROW_ADMIN_PASSWORD", SECRET)]);
        let process = command.stdout(output.try_clone()?).stderr(output).spawn()?;
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
        let mut server = Self { bench, process, http, url: String::new(), folder };
        server.url = poll_until(async || {
            let printed = fs::read_to_string(&log)?;
            ensure!(server.process.try_wait()?.is_none(), "the server has ended:\n{printed}");
            ensure!(!printed.contains("isolation: none"), "jobs have no sandbox here, so the figures would flatter");
            let rest = printed.split_once("Furrow is running at ").filter(|_| printed.contains("Executor:"));
            Ok(rest.and_then(|(_, rest)| rest.lines().next()).map(str::to_owned))
        })
        .await?;
        server.create("/organizations", json!({"name": "acme"})).await?;
        Ok(server)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(SECRET)
    }

    /// Signs in as the administrator and returns the session cookie.
    pub async fn sign_in(&self) -> Result<String> {
        self.submit_password(&format!("{}/login", self.url)).await
    }

    /// Creates a member whose team may write only to `workspace`, and returns that member's session cookie.
    pub async fn create_member(&self, workspace: &str) -> Result<String> {
        let user = self.create("/admin/users", json!({"username": "member"})).await?;
        let team = self.create("/organizations/acme/teams", json!({"name": "team"})).await?;
        let (team, workspace) = (json!({"id": team["id"]}), json!({"id": workspace}));
        let joining = json!({"attributes": {"username": "member"}, "relationships": {"teams": {"data": [team]}}});
        self.post("/organizations/acme/organization-memberships", joining).await?;
        let relationships = json!({"team": {"data": team}, "workspace": {"data": workspace}});
        self.post("/team-workspaces", json!({"attributes": {"access": "write"}, "relationships": relationships}))
            .await?;
        self.submit_password(&text(&user["attributes"]["reset-url"])?).await
    }

    async fn submit_password(&self, url: &str) -> Result<String> {
        let answer = send(self.http.post(url).form(&[("username", "admin"), ("password", SECRET)])).await?;
        let cookie = answer.headers().get("set-cookie").context("signing in has failed")?.to_str()?;
        Ok(cookie.split(';').next().unwrap_or_default().to_owned())
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(send(self.request(Method::GET, &format!("/api/v2{path}"))).await?.json::<Value>().await?["data"].take())
    }

    pub async fn post(&self, path: &str, data: Value) -> Result<Value> {
        let request = self.request(Method::POST, &format!("/api/v2{path}")).json(&json!({"data": data}));
        Ok(send(request).await?.json::<Value>().await?["data"].take())
    }

    pub async fn create(&self, path: &str, attributes: Value) -> Result<Value> {
        self.post(path, json!({"attributes": attributes})).await
    }

    /// Creates a workspace and returns its id.
    pub async fn create_workspace(
        &self,
        name: &str,
        repository: impl AsRef<Path>,
        mut settings: Value,
    ) -> Result<String> {
        settings["name"] = name.into();
        settings["vcs-repo"] = json!({"identifier": repository.as_ref()});
        text(&self.create("/organizations/acme/workspaces", settings).await?["id"])
    }

    pub async fn start_run(&self, workspace: &str, attributes: Value) -> Result<String> {
        let relationships = json!({"workspace": {"data": {"type": "workspaces", "id": workspace}}});
        text(&self.post("/runs", json!({"attributes": attributes, "relationships": relationships})).await?["id"])
    }

    pub async fn act(&self, run: &str, action: &str) -> Result<()> {
        send(self.request(Method::POST, &format!("/api/v2/runs/{run}/actions/{action}"))).await.map(drop)
    }

    /// Waits until the run has the status `wanted`. It blocks on the log, as the CLIs do, because polling would take
    /// much of a core.
    pub async fn wait(&self, id: &str, wanted: &str) -> Result<()> {
        let mut step = [("planned", "plan"), ("applied", "apply")].into_iter().find(|it| it.0 == wanted).map(|it| it.1);
        poll_until(async || {
            loop {
                let run = self.get(&format!("/runs/{id}")).await?;
                match (text(&run["attributes"]["status"])?.as_str(), step.take()) {
                    (status, _) if status == wanted => return Ok(Some(())),
                    (status @ ("errored" | "planned_and_finished"), _) => {
                        bail!("the run is {status}: {}", run["attributes"]["error"])
                    }
                    (_, Some(step)) => self.read_log(&self.log_url(&run, step).await?, |_| ()).await?,
                    (_, None) => return Ok(None),
                }
            }
        })
        .await
    }

    /// Returns the address of a step's log. `step` is `plan` or `apply`.
    pub async fn log_url(&self, run: &Value, step: &str) -> Result<String> {
        let step = &run["relationships"][step]["data"];
        text(
            &self.get(&format!("/{}/{}", text(&step["type"])?, text(&step["id"])?)).await?["attributes"]["log-read-url"],
        )
    }

    /// Reads a log to its end, and passes each chunk to `on_chunk`.
    pub async fn read_log(&self, url: &str, mut on_chunk: impl FnMut(&[u8])) -> Result<()> {
        let mut offset = 0;
        loop {
            let piece = send(self.http.get(url).query(&[("offset", offset)])).await?.bytes().await?;
            offset += piece.len();
            on_chunk(&piece);
            if piece.ends_with(b"\x03") {
                return Ok(());
            }
        }
    }

    pub fn database(&self) -> Result<String> {
        Ok(furrow_tools::postgres::Postgres::url_in(&self.path("data/postgres"))?)
    }

    pub async fn sql(&self, statements: &str) -> Result<String> {
        let mut psql = self.bench.command(self.bench.postgres.join("psql"));
        psql.args(["--no-align", "--tuples-only", &self.database()?, "--command", statements]);
        Ok(bare::output(&mut psql).await?.trim().to_owned())
    }

    /// Prints the median time of each stage of the runs so far.
    pub async fn print_stage_times(&self) -> Result<()> {
        for kind in ["plan", "apply"] {
            let medians = format!(
                "SELECT jsonb_object_agg(key, median) FROM (
                     SELECT key, percentile_disc(0.5) WITHIN GROUP (ORDER BY value::int) AS median
                     FROM steps, jsonb_each(stage_times) WHERE kind = '{kind}' GROUP BY key) stages"
            );
            if let Ok(times) = serde_json::from_str::<StageTimes>(&self.sql(&medians).await?) {
                println!("| … the {kind}'s stages | {times} | | | |");
            }
        }
        Ok(())
    }

    /// Returns the server's peak resident memory so far, in MB.
    pub fn peak_memory(&self) -> Result<f64> {
        megabytes(&self.process.id().to_string(), "status", "VmHWM:")
    }

    /// Returns the memory of the server and its executor together, in MB. `field` names a line of `smaps_rollup`.
    pub fn memory(&self, field: &str) -> Result<f64> {
        let own = self.process.id().to_string();
        let threads = fs::read_dir(format!("/proc/{own}/task"))?.flatten();
        let children = String::from_iter(threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))));
        let is_executor =
            |pid: &&str| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("executor"));
        let executor = children.split_whitespace().find(is_executor).context("the server has no executor")?;
        [&own, executor].into_iter().map(|pid| megabytes(pid, "smaps_rollup", field)).sum()
    }
}

pub fn megabytes(pid: &str, file: &str, field: &str) -> Result<f64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
    let number = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(number.context("the process has ended")?.parse::<f64>()? / 1024.0)
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        _ = rustix::process::kill_process(Pid::from_child(&self.process), Signal::INT);
        _ = self.process.wait();
    }
}
