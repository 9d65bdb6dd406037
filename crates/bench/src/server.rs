//! A `furrow serve` with its defaults: its own Postgres, encrypted blobs on disk, and the best sandbox that works.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Method, RequestBuilder, Response};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Bench, bare};

const SECRET: &str = "only-for-this-benchmark-0123456789";
const PATIENCE: Duration = Duration::from_secs(900);

pub struct Server<'a> {
    bench: &'a Bench,
    process: Child,
    pub http: reqwest::Client,
    pub url: String,
    folder: TempDir,
}

/// Asks so seldom that it takes little from what is waited for, and is late by 5 ms or 2 % at most.
pub async fn until<T>(mut probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = probe().await? {
            return Ok(found);
        }
        ensure!(start.elapsed() < PATIENCE, "gave up waiting");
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
    /// With the organization `acme`.
    pub async fn start(bench: &'a Bench, flags: &[&str]) -> Result<Self> {
        let folder = bench.folder()?;
        let log = folder.path().join("log");
        let (output, mut command) = (File::create(&log)?, std::process::Command::new(&bench.binary));
        command.args(["serve", "--listen=127.0.0.1:0", "--vcs-poll-interval=1h", "--data-dir"]);
        command.arg(folder.path().join("data")).args(flags).env("PATH", &bench.path).env("NO_PROXY", "127.0.0.1");
        command.envs([("FURROW_ADMIN_TOKEN", SECRET), ("FURROW_ADMIN_PASSWORD", SECRET)]);
        let process = command.stdout(output.try_clone()?).stderr(output).spawn()?;
        let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
        let mut server = Self { bench, process, http, url: String::new(), folder };
        server.url = until(async || {
            let said = fs::read_to_string(&log)?;
            ensure!(server.process.try_wait()?.is_none(), "the server has ended:\n{said}");
            ensure!(!said.contains("isolation: none"), "jobs have no sandbox here, so the figures would flatter");
            let rest = said.split_once("Furrow is running at ").filter(|_| said.contains("Executor:"));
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

    /// The cookie of a browser that has signed in.
    pub async fn sign_in(&self) -> Result<String> {
        let form = [("username", "admin"), ("password", SECRET)];
        let answer = send(self.http.post(format!("{}/login", self.url)).form(&form)).await?;
        let cookie = answer.headers().get("set-cookie").context("signing in has failed")?.to_str()?;
        Ok(cookie.split(';').next().unwrap_or_default().to_owned())
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        Ok(send(self.request(Method::GET, &format!("/api/v2{path}"))).await?.json::<Value>().await?["data"].take())
    }

    async fn post(&self, path: &str, data: Value) -> Result<Value> {
        let request = self.request(Method::POST, &format!("/api/v2{path}")).json(&json!({"data": data}));
        Ok(send(request).await?.json::<Value>().await?["data"].take())
    }

    pub async fn create(&self, path: &str, attributes: Value) -> Result<Value> {
        self.post(path, json!({"attributes": attributes})).await
    }

    /// Returns its id, once the server has had its first look at the repository.
    pub async fn workspace(&self, name: &str, repository: &Path, mut settings: Value) -> Result<String> {
        settings["name"] = name.into();
        settings["vcs-repo"] = json!({"identifier": repository});
        let workspace = self.create("/organizations/acme/workspaces", settings).await?;
        let path = format!("/repositories/{}", text(&workspace["relationships"]["repository"]["data"]["id"])?);
        until(async || Ok(self.get(&path).await?["attributes"]["polled-at"].as_str().map(drop))).await?;
        text(&workspace["id"])
    }

    pub async fn start_run(&self, workspace: &str, attributes: Value) -> Result<String> {
        let relationships = json!({"workspace": {"data": {"type": "workspaces", "id": workspace}}});
        text(&self.post("/runs", json!({"attributes": attributes, "relationships": relationships})).await?["id"])
    }

    pub async fn act(&self, run: &str, action: &str) -> Result<()> {
        send(self.request(Method::POST, &format!("/api/v2/runs/{run}/actions/{action}"))).await.map(drop)
    }

    pub async fn wait(&self, run: &str, wanted: &str) -> Result<()> {
        until(async || {
            let run = self.get(&format!("/runs/{run}")).await?["attributes"].take();
            match text(&run["status"])?.as_str() {
                status if status == wanted => Ok(Some(())),
                status @ ("errored" | "planned_and_finished") => bail!("the run is {status}: {}", run["error"]),
                _ => Ok(None),
            }
        })
        .await
    }

    pub fn database(&self) -> Result<String> {
        Ok(furrow_tools::postgres::Postgres::url_in(&self.path("data/postgres"))?)
    }

    pub async fn sql(&self, statements: &str) -> Result<String> {
        let mut psql = self.bench.command(self.bench.postgres.join("psql"));
        psql.args(["--no-align", "--tuples-only", &self.database()?, "--command", statements]);
        Ok(bare::output(&mut psql).await?.trim().to_owned())
    }

    /// In MB. `field` is `VmRSS` for what is resident now, and `VmHWM` for the most so far.
    pub fn memory(&self, field: &str) -> Result<f64> {
        megabytes(&self.process.id().to_string(), field)
    }

    pub fn executor_memory(&self) -> Result<f64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id()))?.flatten();
        let children = String::from_iter(threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))));
        let is_executor =
            |pid: &&str| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains("executor"));
        megabytes(children.split_whitespace().find(is_executor).context("the server has no executor")?, "VmRSS")
    }
}

fn megabytes(pid: &str, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let number = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
    Ok(number.context("the process has ended")?.parse::<f64>()? / 1024.0)
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        _ = rustix::process::kill_process(Pid::from_child(&self.process), Signal::INT);
        _ = self.process.wait();
    }
}
