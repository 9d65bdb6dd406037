//! The operator, Job executors and the deployment files, against a real API server.

mod deployment;
mod launcher;
mod operator;
mod operator_convert;
mod operator_scene;
