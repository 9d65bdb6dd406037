//! The `furrow` command.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use furrow::command_line::{Cli, Command};
use furrow::{backup, doctor, executor, idle, key_rotation, launcher, operator, serve, telemetry};
use furrow_cli::{commands, program};
use furrow_executor::{shim, terragrunt_wrapper};
use furrow_git::{lfs, tunnel};

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let words = program::arguments();
    if words.first().is_some_and(|program| std::path::Path::new(program).ends_with(terragrunt_wrapper::NAME)) {
        return terragrunt_wrapper::main();
    }
    // The shim starts for each of a job's commands, so it skips clap, whose setup would take most of its time.
    if words.get(1).is_some_and(|word| word == shim::SUBCOMMAND) {
        return shim::main();
    }
    let ended = match Cli::parse_from(words).command {
        Command::Serve(flags) => as_service("furrow-server", serve::run(*flags)).map(done),
        Command::Doctor(flags) => block_on(doctor::run(*flags)),
        Command::Executor(flags) => as_service("furrow-executor", executor::run(*flags)).map(done),
        Command::Launcher(flags) => as_service("furrow-launcher", launcher::run(*flags)).map(done),
        Command::Backup(flags) => block_on(backup::write(*flags)).map(done),
        Command::Restore(flags) => block_on(backup::restore(*flags)).map(done),
        Command::Operator(flags) => block_on(operator::run(*flags)).map(done),
        Command::MasterKey(flags) => block_on(key_rotation::run(*flags)).map(done),
        Command::GitTunnel { host, port } => block_on(async { Ok(tunnel::run(&host, port).await?) }).map(done),
        Command::Client(command) => block_on(commands::run(*command)),
        Command::Completions { shell } => program::print_completions(shell, &Cli::command()),
        Command::LocalExecutor => as_service("furrow-executor", executor::run_local()).map(done),
        Command::GitLfs { ports, command } => Err(lfs::run(&ports, &command).into()),
    };
    ended.unwrap_or_else(program::report)
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    telemetry::start(None).and_then(|_| program::block_on(work))
}

fn as_service(name: &'static str, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let _traces = telemetry::start(Some(name))?;
    idle::release_memory_when_idle();
    program::block_on(work)
}
