//! Keeps the rules of docs/architecture.md: crates and folders depend one way, and only its owner writes a table.

mod crates;
mod folders;
mod source;
mod tables;
