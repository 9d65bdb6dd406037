//! Evaluates policies with the `opa` program.
//!
//! Invariant: a policy sees only its input. It has no network and no environment, and its time and memory are limited.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::sync::OnceCell;

use crate::{PackageSet, Toolbox};

const BLOCKED_BUILTINS: [&str; 3] = ["http.send", "net.lookup_ip_addr", "opa.runtime"];
const MAX_OUTPUT: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The policy's source is invalid, whatever the input.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Failed(String),
    #[error("OPA cannot be run: {0}")]
    Unavailable(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

#[derive(Clone)]
pub struct Opa {
    custom_program: Option<PathBuf>,
    toolbox: Toolbox,
    time_limit: Duration,
    /// The program's path and the capabilities that policies get, both determined on first use.
    ready: Arc<OnceCell<(PathBuf, Vec<u8>)>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Output {
    result: Value,
    errors: Vec<OpaError>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OpaError {
    code: String,
    message: String,
    location: Value,
}

impl Output {
    fn has_parse_error(&self) -> bool {
        self.errors.iter().any(|it| it.code == "rego_parse_error")
    }
}

impl OpaError {
    /// Converts the error to a failure that names the module. OPA knows a module only by its number.
    fn to_failure(&self, modules: &BTreeMap<String, String>) -> Failure {
        let number = self.location["file"]
            .as_str()
            .and_then(|file| file.strip_prefix("rego/")?.strip_suffix(".rego")?.parse().ok());
        let place = match (number.and_then(|number| modules.keys().nth(number)), &self.location["row"]) {
            (Some(file), row) if !file.is_empty() => format!("Line {row} of {file}: "),
            (Some(_), row) => format!("Line {row}: "),
            (None, _) => String::new(),
        };
        let is_blocked = BLOCKED_BUILTINS.iter().any(|name| self.message == format!("undefined function {name}"));
        let hint = if is_blocked { " A policy reaches neither the network nor the server." } else { "" };
        let why = format!("{place}{}.{hint}", self.message.chars().take(1000).collect::<String>());
        if self.code.starts_with("rego_") { Failure::Invalid(why) } else { Failure::Failed(why) }
    }
}

fn write_modules(folder: &Path, modules: &BTreeMap<String, String>) -> Result<(), Failure> {
    std::fs::create_dir(folder)?;
    for (number, (name, source)) in modules.iter().enumerate() {
        // Data files keep their paths, which OPA uses as keys. Rego files are numbered, because users choose their
        // names.
        let is_data = [".json", ".yaml", ".yml"].iter().any(|ending| name.ends_with(ending));
        let path = if is_data { PathBuf::from(name) } else { format!("{number}.rego").into() };
        if !path.components().all(|step| matches!(step, Component::Normal(_))) {
            return Err(Failure::Invalid(format!("{name:?} is not a path in the set.")));
        }
        let path = folder.join(path);
        std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
        std::fs::write(path, source.trim_start_matches('\u{feff}'))?;
    }
    Ok(())
}

impl Opa {
    /// If the user gives no `custom_program` program, OPA is installed when it is first needed.
    pub fn new(custom_program: Option<PathBuf>, toolbox: Toolbox, time_limit: Duration) -> Self {
        Self { custom_program, toolbox, time_limit, ready: Arc::default() }
    }

    async fn prepare(&self) -> Result<(PathBuf, Vec<u8>), Failure> {
        let program = match &self.custom_program {
            Some(custom_program) => custom_program.clone(),
            None => self.toolbox.install(&PackageSet::opa()).await.map_err(io::Error::other)?.join("bin/opa"),
        };
        let listed = Command::new(&program).args(["capabilities", "--current"]).env_clear().output().await?;
        let mut capabilities: Value = serde_json::from_slice(&listed.stdout).map_err(io::Error::other)?;
        let builtins =
            capabilities["builtins"].as_array_mut().ok_or_else(|| io::Error::other("it lists no functions"))?;
        builtins.retain(|it| !BLOCKED_BUILTINS.iter().any(|name| it["name"] == *name));
        capabilities["allow_net"] = Value::Array(Vec::new());
        Ok((program, capabilities.to_string().into_bytes()))
    }

    /// Returns the value of `query`, or `None` if it is undefined. `input` is called to open the input for each
    /// attempt.
    pub async fn evaluate<R, F>(
        &self,
        modules: &BTreeMap<String, String>,
        query: &str,
        input: impl Fn() -> F,
    ) -> Result<Option<Value>, Failure>
    where
        R: AsyncRead + Unpin,
        F: Future<Output = io::Result<R>>,
    {
        let (program, capabilities) = self.ready.get_or_try_init(|| self.prepare()).await?;
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("capabilities.json"), capabilities)?;
        write_modules(&folder.path().join("rego"), modules)?;
        let mut output = self.run(program, folder.path(), &[query], input().await?).await?;
        if output.has_parse_error() {
            let as_v0 = self.run(program, folder.path(), &["--v0-compatible", query], input().await?).await?;
            output = Some(as_v0).filter(|it| !it.has_parse_error()).unwrap_or(output);
        }
        match output.errors.first() {
            Some(error) => Err(error.to_failure(modules)),
            None => Ok(output.result.pointer_mut("/0/expressions/0/value").map(Value::take)),
        }
    }

    async fn run(
        &self,
        program: &Path,
        folder: &Path,
        extra_args: &[&str],
        mut input: impl AsyncRead + Unpin,
    ) -> Result<Output, Failure> {
        let mut command = Command::new(program);
        command.args([
            "eval",
            "--format=json",
            "--stdin-input",
            "--strict-builtin-errors",
            "--capabilities=capabilities.json",
            "--data=rego",
        ]);
        // OPA gets its own timeout, so that it exits even if this server is killed.
        command
            .arg(format!("--timeout={}s", self.time_limit.as_secs() + 1))
            .args(extra_args)
            .env_clear()
            .current_dir(folder);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        limit_memory(child.id());
        let piped = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut stdin, stdout), stderr) = piped.expect("they are piped");
        let feed = async move {
            match tokio::io::copy(&mut input, &mut stdin).await {
                // OPA exited without reading its input, and its output says why.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
                fed => fed.map(drop),
            }
        };
        let exchange = async { tokio::try_join!(feed, read(stdout), read(stderr)) };
        let timed_out = || format!("It was stopped after the limit of {} seconds.", self.time_limit.as_secs());
        let ((), answer, error_output) =
            tokio::time::timeout(self.time_limit, exchange).await.map_err(|_| Failure::Failed(timed_out()))??;
        serde_json::from_slice(&answer).map_err(|_| {
            let error_output = String::from_utf8_lossy(&error_output)
                .lines()
                .next()
                .unwrap_or("It ran out of memory, or answered more than 16 MB")
                .to_owned();
            Failure::Failed(format!("OPA gave no answer. {error_output}."))
        })
    }
}

async fn read(pipe: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(MAX_OUTPUT).read_to_end(&mut bytes).await.map(|_| bytes)
}

/// Limits the memory of the OPA process. Call this before sending the input, so that it applies before any policy runs.
#[cfg(target_os = "linux")]
fn limit_memory(process: Option<u32>) {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    const MAX_BYTES: Option<u64> = Some(4 << 30);
    if let Some(process) = process.and_then(|id| Pid::from_raw(id as i32)) {
        _ = prlimit(Some(process), Resource::Data, Rlimit { current: MAX_BYTES, maximum: MAX_BYTES });
    }
}

#[cfg(not(target_os = "linux"))]
fn limit_memory(_: Option<u32>) {}
