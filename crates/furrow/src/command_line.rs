//! The subcommands of `furrow`. Their help texts are also the manual's reference.

use clap::{Parser, Subcommand};
use furrow_cli::{commands, program};
use furrow_git::{lfs, tunnel};

use crate::{backup, executor, key_rotation, launcher, operator, serve};

#[derive(Parser)]
#[command(version, about)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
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
    Completions { shell: program::Shell },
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
