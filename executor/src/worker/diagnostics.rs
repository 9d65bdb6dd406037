//! The sandbox and engine checks of `furrow doctor`. They start programs the same way as a job does.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use furrow_model::Engine;
use furrow_model::protocol::Isolation;
use furrow_tools::PackageSet;

use crate::base::dirs::{self, JobDirs};
use crate::base::options::{Config, Options};
use crate::base::programs::all_on_path;
use crate::prepare::engines::Engines;
use crate::sandbox::Sandbox;
use crate::sandbox::shim::Launch;
pub use crate::sandbox::{IsolationFailure, isolation_advice};

const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Diagnostics {
    config: Config,
    work_dir: PathBuf,
    sandbox: Option<Sandbox>,
    _scratch: tempfile::TempDir,
    /// The isolation levels that do not work, best first, each with the reason.
    pub refusals: Vec<IsolationFailure>,
}

pub struct EngineCheck {
    pub engine: Engine,
    pub program: PathBuf,
    pub is_on_path: bool,
    /// The engine's version, or the reason why it does not run.
    pub version: Result<String, String>,
}

impl Diagnostics {
    /// Finds the sandbox that an executor would choose. Nothing is written to the executor's `work_dir`.
    pub async fn start(mut options: Options, work_dir: PathBuf) -> io::Result<Self> {
        options.tools_dir = std::path::absolute(&options.tools_dir)?;
        for path in options.pass_path.iter_mut().chain([&mut options.checkout_root]) {
            *path = std::path::absolute(&path)?;
        }
        let scratch = tempfile::tempdir()?;
        let config = Config {
            address: "http://localhost".parse().expect("it is a URL"),
            token: String::new(),
            ca_file: None,
            name: String::new(),
            work_dir: scratch.path().to_owned(),
            slots: 1,
            once: true,
            options,
        };
        let sandbox = Sandbox::new(&config)?;
        let refusals = sandbox.choose(&config).await;
        let sandbox = Some(sandbox).filter(Sandbox::is_ready);
        Ok(Self { config, work_dir, sandbox, _scratch: scratch, refusals })
    }

    pub fn isolation(&self) -> Option<Isolation> {
        self.sandbox.as_ref().map(Sandbox::level)
    }

    /// Runs each engine on `PATH`, and the bundled OpenTofu if it is installed. Returns `None` if no sandbox works.
    pub async fn engines(&self) -> Option<Vec<EngineCheck>> {
        let (sandbox, mut all) = (self.sandbox.as_ref()?, Vec::new());
        let on_path = Engine::ALL.iter().flat_map(|&engine| {
            all_on_path(engine.as_str()).into_iter().map(move |program| (engine, program.clone(), program))
        });
        let bundled = self.config.options.toolbox().installed(&PackageSet::opentofu());
        for (engine, program, files) in on_path.chain(bundled.map(|it| (Engine::Tofu, it.join("bin/tofu"), it))) {
            let is_on_path = files == program;
            let version = self.version_of(sandbox, &program, files).await.map_err(|error| error.to_string());
            all.push(EngineCheck { engine, program, is_on_path, version });
        }
        Some(all)
    }

    /// Lists the releases that earlier runs have downloaded, such as `terraform 1.9.8`.
    pub fn downloaded(&self) -> Result<Vec<String>, furrow_tools::Error> {
        let engines = Engines::new(&Config { work_dir: self.work_dir.clone(), ..self.config.clone() })?;
        let of = |&engine: &Engine| engines.downloaded(engine).into_iter().map(move |it| format!("{engine} {it}"));
        Ok(Engine::ALL.iter().flat_map(of).collect())
    }

    async fn version_of(&self, sandbox: &Sandbox, program: &Path, files: PathBuf) -> io::Result<String> {
        let dirs = JobDirs::scratch(self.config.work_dir.join("engine"), &self.config.options.checkout_root)?;
        let [out, errors] = ["out", "errors"].map(|name| dirs.host(dirs::TMP).join(name));
        let path = std::env::var("PATH").unwrap_or_default();
        let launch = Launch {
            program: program.to_owned(),
            args: vec!["version".into(), "-json".into()],
            engine: None,
            env: [("PATH".into(), path), ("CHECKPOINT_DISABLE".into(), "1".into())].into(),
            cwd: "/".into(),
            grace: Duration::ZERO,
            orphan_grace: Duration::ZERO,
            joins_output: false,
            landlock: None,
            network: None,
            rlimits: None,
        };
        let mut process =
            sandbox.open(&dirs, &[files], File::create(&out)?, File::create(&errors)?)?.start(launch).await?;
        let code =
            tokio::time::timeout(VERSION_TIMEOUT, process.wait()).await.map_err(|_| io::Error::other("it hangs"))??;
        if code != 0 {
            return Err(io::Error::other(format!("it exits with {code}: {}", fs::read_to_string(errors)?.trim())));
        }
        let answer = serde_json::from_slice::<serde_json::Value>(&fs::read(out)?).unwrap_or_default();
        let version = answer["terraform_version"].as_str().map(str::to_owned);
        version.ok_or_else(|| io::Error::other("`version -json` does not tell a version"))
    }
}
