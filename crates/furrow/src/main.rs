//! The `furrow` command.

mod commands;
mod executor;
mod input;
mod master_key;
mod serve;
mod signals;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use furrow_executor::shim;
use furrow_vcs::{lfs, tunnel};
use tracing_subscriber::EnvFilter;

/// Chatty at their own `info` level, about nothing that an administrator acts on.
const DEFAULT_LOG: &str = "warn,furrow=info,sqlx=error,rattler=error,rustls_platform_verifier=off";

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
    /// Change the master key while servers run
    MasterKey(Box<master_key::Flags>),
    #[command(flatten)]
    Client(Box<commands::Command>),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = executor::LOCAL_SUBCOMMAND, hide = true)]
    LocalExecutor,
    #[command(name = shim::SUBCOMMAND, hide = true)]
    Shim,
    #[command(name = tunnel::SUBCOMMAND, hide = true)]
    GitTunnel { host: String, port: u16 },
    #[command(name = lfs::SUBCOMMAND, hide = true)]
    GitLfs {
        #[arg(value_delimiter = ',', num_args = 1, required = true, action = clap::ArgAction::Set)]
        ports: Vec<u16>,
        command: String,
    },
}

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let mut words = Vec::from_iter(std::env::args_os());
    // Ansible gives an inventory script no arguments but these.
    if words.get(1).is_some_and(|word| word == "--list" || word == "--host") {
        words.insert(1, "inventory".into());
    }
    let ended = match Cli::parse_from(words).command {
        Command::Serve(flags) => block_on(serve::run(*flags)).map(done),
        Command::Executor(flags) => block_on(executor::run(*flags)).map(done),
        Command::MasterKey(flags) => block_on(master_key::run(*flags)).map(done),
        Command::GitTunnel { host, port } => block_on(async { Ok(tunnel::run(&host, port).await?) }).map(done),
        Command::Client(command) => block_on(commands::run(*command)),
        Command::Completions { shell } => print_completions(shell).map(done),
        Command::LocalExecutor => block_on(executor::run_local()).map(done),
        Command::GitLfs { ports, command } => Err(lfs::run(&ports, &command).into()),
        Command::Shim => return shim::main(),
    };
    ended.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if !error.to_string().starts_with("Broken pipe") {
            eprintln!("Error: {error:#}");
        }
        ExitCode::FAILURE
    })
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let public = Cli::command().get_subcommands().filter(|command| !command.is_hide_set()).cloned().collect::<Vec<_>>();
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut clap::Command::new("furrow").subcommands(public), "furrow", &mut script);
    Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let filter = EnvFilter::try_from_env("FURROW_LOG").unwrap_or_else(|_| DEFAULT_LOG.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    // Reporting a closed stderr to stderr would panic, and take running jobs along.
    log.with_ansi(std::io::stderr().is_terminal()).log_internal_errors(false).init();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
