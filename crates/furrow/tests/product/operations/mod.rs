//! Running an installation: several servers, monitoring, diagnostics and backups.

mod backups;
mod doctor;
mod format_1;
mod install;
mod monitoring;
mod servers;
