//! Tells whether a job's workflow has scripts.

use furrow_model::protocol::Job;
use furrow_model::workflow::{Point, Workflow};

pub(crate) fn has_scripts_at(job: &Job, points: &[Point]) -> bool {
    job.spec.workflow.iter().flat_map(Workflow::scripts).any(|(_, script)| points.contains(&script.point))
}

pub(crate) fn has_scripts(job: &Job) -> bool {
    has_scripts_at(job, Point::ALL) || job.spec.workflow.as_ref().is_some_and(|workflow| workflow.on_failure.is_some())
}
