//! Rewrites a job's outcome so that it names the limit or the full disk that has caused it.

use furrow_model::protocol::Outcome;
use furrow_model::protocol::limits::{JobLimits, size};
use furrow_model::{Problem, ProblemCode};

use super::Limit;

const DISK_FULL: &str = "The executor's disk is full";
const FREE_THE_DISK: &str = "Free some space on the executor's machine, then start a new run.";
const MAY_BE_INCOMPLETE: &str = "The apply may have changed things that are not in the state.";

pub(super) fn problem_of_limit(limit: Limit, limits: JobLimits) -> Problem {
    let passed = |amount: String, flag: &str| {
        let detail = format!(
            "Find what used that much in the log. To allow more, raise the pool's limit on the Executors page, \
             or the executor's {flag}."
        );
        Problem::new(ProblemCode::LimitExceeded, format!("The job passed its limit of {amount}"), detail)
    };
    match limit {
        Limit::Memory => passed(format!("{} of memory", size(limits.memory_mb)), "--job-memory"),
        Limit::Disk => passed(format!("{} of disk", size(limits.disk_mb)), "--job-disk"),
        Limit::Processes => passed(format!("{} processes", limits.processes), "--job-processes"),
        Limit::Reserve => Problem::new(
            ProblemCode::DiskFull,
            "The job was stopped before it filled the executor's disk",
            "Its files have been removed. Find what wrote that much in the log, or give the executor a larger disk.",
        ),
    }
}

/// Returns `None` if the job has succeeded all the same.
pub(super) fn for_limit(outcome: &Outcome, limit: Limit, limits: JobLimits) -> Option<Outcome> {
    let cause = problem_of_limit(limit, limits);
    match outcome {
        Outcome::Planned { .. } | Outcome::Applied { .. } => None,
        &Outcome::Failed { counts, .. } | &Outcome::Interrupted { counts } => {
            Some(Outcome::Failed { problem: cause, counts })
        }
        Outcome::Incomplete { problem, .. } => {
            let more = if problem.code == ProblemCode::StateNotSaved { &problem.detail } else { MAY_BE_INCOMPLETE };
            Some(outcome.clone().map_problem(|_| Problem { detail: format!("{}\n\n{more}", cause.detail), ..cause }))
        }
    }
}

/// Returns `None` if nothing points to the executor's disk. `was_full` says whether it was seen to be full.
pub(super) fn for_full_disk(outcome: &Outcome, was_full: bool) -> Option<Outcome> {
    let (Outcome::Failed { problem, .. } | Outcome::Incomplete { problem, .. }) = outcome else { return None };
    if problem.code == ProblemCode::DiskFull {
        return None;
    }
    let is_sign = |line: &&str| {
        let line = line.to_lowercase();
        ["no space left on device", "disk quota exceeded", "out of diskspace"].iter().any(|sign| line.contains(sign))
    };
    // The user's code may report the disk of another machine, and so may the server.
    let is_from_code = matches!(problem.code, ProblemCode::EngineFailed | ProblemCode::ScriptFailed);
    let is_from_server = problem.detail.contains("The server");
    let sign = problem.detail.lines().find(is_sign).filter(|_| was_full || !is_from_code && !is_from_server);
    let detail = match (sign, outcome) {
        (None, _) if !was_full => return None,
        (_, Outcome::Incomplete { .. }) => {
            format!("Some of the engine's output is lost. {}:\n\n{}", problem.summary, problem.detail)
        }
        (Some(sign), _) => format!("{}:\n\n{}\n\n{FREE_THE_DISK}", problem.summary, sign.trim()),
        (None, _) => {
            let detail =
                format!("{}\n\nThe executor's disk was full during the job, which may be the cause.", problem.detail);
            return Some(outcome.clone().map_problem(|problem| Problem { detail, ..problem }));
        }
    };
    Some(outcome.clone().map_problem(|_| Problem::new(ProblemCode::DiskFull, DISK_FULL, detail)))
}

#[cfg(test)]
mod tests {
    use ProblemCode::*;

    use super::*;

    fn problem_of(outcome: Option<Outcome>) -> Option<Problem> {
        let (Outcome::Failed { problem, .. } | Outcome::Incomplete { problem, .. }) = outcome? else { return None };
        Some(problem)
    }

    #[test]
    fn only_the_executors_own_disk_is_blamed() {
        let no_space = "write error: No space left on device";
        for (code, detail, was_full, wanted) in [
            (RepositoryUnreachable, no_space, false, Some(DiskFull)),
            (EngineFailed, no_space, true, Some(DiskFull)),
            (EngineFailed, no_space, false, None),
            (EngineFailed, "Unsupported argument", true, Some(EngineFailed)),
            (ExecutorFailed, "The server cannot write to its blob store: No space left on device", false, None),
        ] {
            let outcome = Outcome::Failed { problem: Problem::new(code, "Failed", detail), counts: Default::default() };
            assert_eq!(problem_of(for_full_disk(&outcome, was_full)).map(|it| it.code), wanted, "{code} {detail}");
        }
    }

    #[test]
    fn a_limit_never_hides_that_an_apply_is_incomplete() {
        let (limits, counts) = (JobLimits { memory_mb: 500, ..Default::default() }, Default::default());
        let killed = Outcome::Incomplete { problem: Problem::new(ExecutorFailed, "Killed", ""), counts };
        let explained = for_limit(&killed, Limit::Memory, limits);
        assert!(matches!(explained, Some(Outcome::Incomplete { .. })));
        assert_eq!(problem_of(explained).unwrap().summary, "The job passed its limit of 500 MB of memory");
        assert!(for_limit(&Outcome::Applied { counts }, Limit::Memory, limits).is_none());
    }
}
