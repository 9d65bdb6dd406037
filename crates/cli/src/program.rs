//! What the client and the whole `furrow` program do alike at their start and their end.

use std::ffi::OsString;
use std::process::ExitCode;

pub use clap_complete::Shell;

/// Returns the command line. Ansible calls an inventory script with only `--list` or `--host`, so these imply the
/// `inventory` command.
pub fn arguments() -> Vec<OsString> {
    let mut words = Vec::from_iter(std::env::args_os());
    if words.get(1).is_some_and(|word| word == "--list" || word == "--host") {
        words.insert(1, "inventory".into());
    }
    words
}

pub fn print_completions(shell: Shell, program: &clap::Command) -> anyhow::Result<ExitCode> {
    let public = Vec::from_iter(program.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut clap::Command::new("furrow").subcommands(public), "furrow", &mut script);
    std::io::Write::write_all(&mut std::io::stdout(), &script)?;
    Ok(ExitCode::SUCCESS)
}

/// Runs `work` to its end, without waiting for what it has left in the background.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Prints the error, and returns the exit code for it.
pub fn report(error: anyhow::Error) -> ExitCode {
    // A broken pipe needs no message: a reader such as `head` has stopped reading.
    if !error.to_string().starts_with("Broken pipe") {
        eprintln!("Error: {}", furrow_model::messages::plain(&format!("{error:#}")));
    }
    ExitCode::FAILURE
}
