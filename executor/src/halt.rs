//! The ways in which a job ends early.

use std::io;

use furrow_model::plan::Counts;
use furrow_model::protocol::Outcome;
use furrow_model::{Problem, ProblemCode};

pub(crate) type Result<T, E = Halt> = std::result::Result<T, E>;

/// Only for the time before an apply's engine starts, when nothing can have changed.
#[derive(Debug)]
pub(crate) enum Halt {
    Interrupted,
    Failed(Problem),
}

pub(crate) fn fail(code: ProblemCode, summary: impl Into<String>, detail: impl Into<String>) -> Halt {
    Halt::Failed(Problem::new(code, summary, detail))
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        let detail = format!("{error}. Check the executor's free disk space and its log, then start a new run.");
        fail(ProblemCode::ExecutorFailed, "The executor could not handle the job's files", detail)
    }
}

impl From<furrow_client::Error> for Halt {
    fn from(error: furrow_client::Error) -> Self {
        match error {
            furrow_client::Error::Io(error) => error.into(),
            error if error.is_job_ended() => Self::Interrupted,
            error => fail(ProblemCode::ExecutorFailed, "The server could not serve the job", error.to_string()),
        }
    }
}

impl From<Halt> for Outcome {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Interrupted => Self::Interrupted { counts: Counts::default() },
            Halt::Failed(problem) => Self::Failed { problem, counts: Counts::default() },
        }
    }
}

/// Names `path` in an I/O error, which the standard library does not.
pub(crate) fn at(path: &std::path::Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
