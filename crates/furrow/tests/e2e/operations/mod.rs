//! Running an installation: several servers, watching them, retention and backups.

mod backups;
mod monitoring;
mod retention;
mod servers;
