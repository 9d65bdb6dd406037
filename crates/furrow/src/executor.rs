//! Running an executor in this process.

use std::io;

use anyhow::{Context, Result};
use furrow_executor::{Config, Executor};

use crate::signals;

/// How `serve` starts its executor. Its settings and token are the first line of its input.
pub const LOCAL_SUBCOMMAND: &str = "local-executor";

pub async fn run_local() -> Result<()> {
    let shutdown = signals::listen()?;
    let line = io::stdin().lines().next().context("the server sent no settings")??;
    let config: Config = serde_json::from_str(&line)?;
    // The input closes when the server dies. Jobs in hand go on, and report to the next server.
    let drain = shutdown.drain.clone();
    std::thread::spawn(move || {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        drain.cancel();
    });
    let Some(executor) = shutdown.drain.run_until_cancelled(Executor::new(config, shutdown.clone())).await else {
        return Ok(());
    };
    let executor = executor?;
    println!("{}", executor.isolation());
    Ok(executor.run().await?)
}
