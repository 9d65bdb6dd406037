//! Running an installation: several servers, watching them, retention and backups.

mod backups;
mod doctor;
mod format_1;
mod install;
mod monitoring;
mod retention;
mod servers;
