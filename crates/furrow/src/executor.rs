//! Running an executor in this process.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use furrow_cli::input;
use furrow_executor::{Config, Executor, Options};
use url::Url;

use crate::signals;

/// How a program joins a pool.
#[derive(clap::Args)]
#[command(after_help = "The pool's token comes from --token-file or from FURROW_EXECUTOR_TOKEN.")]
pub struct PoolFlags {
    /// The server
    #[arg(long, env = "FURROW_ADDRESS", value_name = "URL", value_parser = input::parse_server_url)]
    pub address: Url,

    /// A PEM certificate to trust for the server
    #[arg(long, env = "FURROW_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,

    /// A file that holds a token of the pool, or the server's token for shared executors
    #[arg(long, env = "FURROW_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    pool: PoolFlags,

    /// Take one job, and exit when it has ended
    #[arg(long, env = "FURROW_ONCE", value_parser = clap::builder::BoolishValueParser::new())]
    once: bool,

    /// How many jobs to run at once
    #[arg(long, env = "FURROW_SLOTS", value_name = "N", default_value_t = 4)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    slots: u16,

    /// What pages and logs call this executor
    #[arg(long, env = "FURROW_NAME", default_value_t = furrow_executor::host_name())]
    name: String,

    /// The folder for the cache and for running jobs. Several executors may share it
    #[arg(long, env = "FURROW_WORK_DIR", value_name = "DIR")]
    #[arg(default_value_os_t = furrow_tools::default_data_dir().join("executor"))]
    work_dir: PathBuf,

    #[command(flatten)]
    options: Options,
}

/// Reads an executor's token from the environment variable, or from the file that `flag` has named.
pub(crate) fn read_token(variable: &str, flag: &str, file: Option<&Path>) -> Result<Option<String>> {
    let token = match (file, input::secret(variable)) {
        (Some(_), Some(_)) => bail!("Both {variable} and {flag} are set. Keep one."),
        (Some(file), None) => fs::read_to_string(file).with_context(|| format!("Cannot read {}", file.display()))?,
        (None, Some(token)) => token,
        (None, None) => return Ok(None),
    };
    let token = token.trim_start_matches('\u{feff}').trim().to_owned();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        bail!("The token must be one word, with nothing else in {variable} or in the file of {flag}.");
    }
    Ok(Some(token))
}

impl PoolFlags {
    pub fn token(&self) -> Result<String> {
        let token = read_token("FURROW_EXECUTOR_TOKEN", "--token-file", self.token_file.as_deref())?;
        token.context("Give a token of the pool with --token-file or FURROW_EXECUTOR_TOKEN.")
    }
}

pub async fn run(flags: Flags) -> Result<()> {
    let token = flags.pool.token()?;
    let Flags { pool: PoolFlags { address, ca_file, token_file }, once, slots, name, work_dir, mut options } = flags;
    let slots = if once { 1 } else { slots };
    options.hide_path.extend(token_file);
    let shutdown = signals::listen()?;
    let executor =
        Executor::new(Config { address, ca_file, token, name, work_dir, slots, once, options }, shutdown.clone());
    match shutdown.drain.run_until_cancelled(executor).await {
        Some(executor) => Ok(executor?.run().await?),
        None => Ok(()),
    }
}

/// The hidden subcommand with which `serve` starts its executor. The first line of standard input holds the executor's
/// settings and token.
pub const LOCAL_SUBCOMMAND: &str = "local-executor";

pub async fn run_local() -> Result<()> {
    let shutdown = signals::listen()?;
    let line = io::stdin().lines().next().context("the server sent no settings")??;
    let config: Config = serde_json::from_str(&line)?;
    // Standard input closes when the server dies. Running jobs then continue, and report to the next server.
    let drain = shutdown.drain.clone();
    std::thread::spawn(move || {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        drain.cancel();
    });
    let Some(executor) = shutdown.drain.run_until_cancelled(Executor::new(config, shutdown.clone())).await else {
        return Ok(());
    };
    let executor = executor?;
    println!("{}", executor.describe());
    Ok(executor.run().await?)
}
