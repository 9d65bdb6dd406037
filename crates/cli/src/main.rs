//! The client commands as a program of their own.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use furrow_cli::{commands, program};

/// The client of Furrow, a run server for OpenTofu and Terraform
#[derive(Parser)]
#[command(name = "furrow", version)]
enum Command {
    #[command(flatten)]
    Client(Box<commands::Command>),
    /// Print a script that completes these commands in a shell
    Completions { shell: program::Shell },
}

fn main() -> ExitCode {
    let ended = match Command::parse_from(program::arguments()) {
        Command::Client(command) => program::block_on(Box::pin(commands::run(*command))),
        Command::Completions { shell } => program::print_completions(shell, &Command::command()),
    };
    ended.unwrap_or_else(program::report)
}
