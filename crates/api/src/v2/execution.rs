//! Reads the execution mode and the pool of a workspace, or the defaults for them.

use furrow_platform::Error;
use furrow_tenancy::workspaces::Execution;

use crate::error::Result;

pub struct ExecutionInput<'a> {
    /// The attributes that have the mode and the pool, for errors.
    pub fields: [&'static str; 2],
    pub mode: Option<&'a str>,
    pub pool: Option<&'a str>,
    /// `false` asks for the inherited mode, whatever else is given. `true` without a mode keeps the present one.
    pub overwrites: Option<bool>,
}

impl ExecutionInput<'_> {
    /// `now` is the effective mode before the request. Returns `None` if the request leaves the choice as it is.
    pub fn read(self, now: Option<Execution>) -> Result<Option<Execution>> {
        let [mode_field, pool_field] = self.fields;
        let refuse = |field, why: &str| Err(Error::invalid(field, why).into());
        let pool = self.pool.map(str::trim).filter(|id| !id.is_empty()).map(str::parse);
        Ok(match (self.mode.unwrap_or_default().trim().to_lowercase().as_str(), pool) {
            _ if self.overwrites == Some(false) => Some(Execution::Inherited),
            ("", None) => now.filter(|_| self.overwrites == Some(true)),
            ("agent", None) if now.and_then(Execution::pool).is_some() => now,
            ("remote", None) => Some(Execution::Server),
            ("local", None) => Some(Execution::Local),
            ("" | "agent", Some(Ok(pool))) => Some(Execution::Pool(pool)),
            ("" | "agent", _) => return refuse(pool_field, "Give the id of a pool, which starts with apool-."),
            ("remote" | "local", Some(_)) => return refuse(pool_field, "A pool needs the execution mode agent."),
            _ => return refuse(mode_field, "The execution mode is remote, agent or local."),
        })
    }
}
