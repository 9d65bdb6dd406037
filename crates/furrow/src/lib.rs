//! The subcommands of `furrow`. They form a library so that tests can build the real server in their own process.

pub mod backup;
pub mod command_line;
pub mod doctor;
pub mod executor;
pub mod idle;
mod installation;
pub mod key_rotation;
pub mod launcher;
mod master_key;
pub mod operator;
pub mod serve;
mod signals;
pub mod telemetry;
