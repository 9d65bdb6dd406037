//! The `furrow` command.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use furrow::{backup, commands, doctor, executor, idle, key_rotation, launcher, operator, serve, telemetry};
use furrow_executor::{shim, terragrunt_wrapper};
use furrow_git::{lfs, tunnel};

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
    /// Check what `serve` needs with the same flags, and say how to fix what is wrong
    Doctor(Box<serve::Flags>),
    /// Run the jobs of a pool, connecting out to the server
    Executor(Box<executor::Flags>),
    /// Give each job of a pool a Kubernetes Job of its own
    Launcher(Box<launcher::Flags>),
    /// Write a consistent copy of the database and the blob store, while servers run
    Backup(Box<backup::Backup>),
    /// Load a backup into an empty database and blob store
    Restore(Box<backup::Restore>),
    /// Run the Kubernetes operator for Module and Workspace resources
    Operator(Box<operator::Flags>),
    /// Change the master key while servers run
    MasterKey(Box<key_rotation::Flags>),
    #[command(flatten)]
    Client(Box<commands::Command>),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = executor::LOCAL_SUBCOMMAND, hide = true)]
    LocalExecutor,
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
    if words.first().is_some_and(|program| std::path::Path::new(program).ends_with(terragrunt_wrapper::NAME)) {
        return terragrunt_wrapper::main();
    }
    // The shim starts for each of a job's commands, so it skips clap, whose setup would take most of its time.
    if words.get(1).is_some_and(|word| word == shim::SUBCOMMAND) {
        return shim::main();
    }
    // Ansible calls an inventory script with only these arguments, so they imply the `inventory` command.
    if words.get(1).is_some_and(|word| word == "--list" || word == "--host") {
        words.insert(1, "inventory".into());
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
        Command::Completions { shell } => print_completions(shell).map(done),
        Command::LocalExecutor => as_service("furrow-executor", executor::run_local()).map(done),
        Command::GitLfs { ports, command } => Err(lfs::run(&ports, &command).into()),
    };
    ended.unwrap_or_else(|error| {
        // A broken pipe needs no message: a reader such as `head` has stopped reading.
        if !error.to_string().starts_with("Broken pipe") {
            let message = format!("{error:#}");
            let without_code = message.rsplit_once(" (os error ").filter(|it| !it.1.contains(' ')).map(|it| it.0);
            eprintln!("Error: {}", without_code.unwrap_or(&message));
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
    telemetry::start(None).and_then(|_| run(work))
}

fn as_service(name: &'static str, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let _traces = telemetry::start(Some(name))?;
    idle::release_memory_when_idle();
    run(work)
}

fn run<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
