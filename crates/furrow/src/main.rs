//! The `furrow` command.

mod executor;
mod input;
mod serve;
mod signals;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use furrow_executor::shim;
use tracing_subscriber::EnvFilter;

/// Chatty at their own `info` level, about nothing that an administrator acts on.
const DEFAULT_LOG: &str = "warn,furrow=info,sqlx=error,rattler=error";

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server, with its own Postgres and a local executor unless told otherwise
    Serve(Box<serve::Flags>),
    /// Run the jobs of a pool, connecting out to the server
    Executor(Box<executor::Flags>),
    #[command(name = executor::LOCAL_SUBCOMMAND, hide = true)]
    LocalExecutor,
    #[command(name = shim::SUBCOMMAND, hide = true)]
    Shim,
}

fn main() -> ExitCode {
    let ended = match Cli::parse().command {
        Command::Serve(flags) => block_on(serve::run(*flags)),
        Command::Executor(flags) => block_on(executor::run(*flags)),
        Command::LocalExecutor => block_on(executor::run_local()),
        Command::Shim => return shim::main(),
    };
    if let Err(error) = ended {
        eprintln!("Error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let filter = EnvFilter::try_from_env("FURROW_LOG").unwrap_or_else(|_| DEFAULT_LOG.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    // Reporting a closed stderr to stderr would panic, and take running jobs along.
    log.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
