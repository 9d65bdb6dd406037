//! The two kinds of job, plan and apply, and the steps that they take around the engine's commands.

pub(crate) mod apply;
mod backend_state;
mod convergence;
mod init;
mod mock_outputs;
mod module_call;
mod observation;
mod output_uses;
pub(crate) mod plan;
mod plan_secrets;
mod redact;
mod state_operation;
mod test;
