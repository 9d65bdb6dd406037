//! The server's side of the executor protocol: claiming jobs, keeping their leases, and reporting on them.

pub mod claim;
mod description;
pub mod finish;
pub mod launches;
pub mod leases;
mod order;
pub mod presence;
pub mod reports;
