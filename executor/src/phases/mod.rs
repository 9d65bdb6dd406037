//! The two kinds of job, plan and apply, and the steps that they take around the engine's commands.

pub(crate) mod apply;
mod convergence;
mod module_call;
mod observation;
pub(crate) mod plan;
mod plan_secrets;
mod redact;
mod terragrunt_dependencies;
