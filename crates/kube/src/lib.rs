//! What runs against Kubernetes: the operator, and the launcher of Job executors.

pub mod launcher;
pub mod operator;
