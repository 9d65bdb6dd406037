//! The errors that end a job early.

use std::io;

use furrow_model::plan::Counts;
use furrow_model::protocol::Outcome;
use furrow_model::{Problem, ProblemCode};

pub(crate) type Result<T, E = JobError> = std::result::Result<T, E>;

/// An error that means that no infrastructure has changed. Do not return it once an apply's engine has started.
#[derive(Debug)]
pub(crate) enum JobError {
    Interrupted,
    Failed(Problem),
}

pub(crate) fn fail(code: ProblemCode, summary: impl Into<String>, detail: impl Into<String>) -> JobError {
    JobError::Failed(Problem::new(code, summary, detail))
}

impl From<io::Error> for JobError {
    fn from(error: io::Error) -> Self {
        if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
            let detail = format!("{error}. Free some space on the executor's machine, then start a new run.");
            return fail(ProblemCode::DiskFull, "The executor's disk is full", detail);
        }
        let detail = format!("{error}. Check the executor's free disk space and its log, then start a new run.");
        fail(ProblemCode::ExecutorFailed, "The executor could not handle the job's files", detail)
    }
}

impl From<furrow_client::Error> for JobError {
    fn from(error: furrow_client::Error) -> Self {
        match error {
            furrow_client::Error::Io(error) => error.into(),
            error if error.is_job_ended() => Self::Interrupted,
            error => fail(ProblemCode::ExecutorFailed, "The server could not serve the job", error.to_string()),
        }
    }
}

impl From<JobError> for Outcome {
    fn from(error: JobError) -> Self {
        match error {
            JobError::Interrupted => Self::Interrupted { counts: Counts::default() },
            JobError::Failed(problem) => Self::Failed { problem, counts: Counts::default() },
        }
    }
}
