//! The commands that act on a server as a user. They build on Linux, macOS and Windows, and need none of the server.

pub mod commands;
pub mod input;
pub mod program;
