//! Simulates a branch, a workspace and its queue of runs with the same decisions that the server uses.

use std::convert::Infallible;

use proptest::prelude::*;

use super::*;

/// Each commit is identified by its index. It has a parent, and the number of the last change that concerns the
/// workspace.
struct Git {
    commits: Vec<(Option<usize>, u32)>,
    tip: usize,
}

impl Git {
    fn content(&self, commit: &str) -> u32 {
        self.commits[commit.parse::<usize>().unwrap()].1
    }

    fn add(&mut self, parent: Option<usize>, content: u32) {
        self.commits.push((parent, content));
        self.tip = self.commits.len() - 1;
    }
}

impl History for Git {
    type Error = Infallible;

    fn concerns(&mut self, before: &str, after: &str) -> Result<Result<String, String>, Infallible> {
        Ok(if self.content(before) == self.content(after) { Err("unrelated".into()) } else { Ok("changed".into()) })
    }

    fn leads_to(&self, tip: &str, commit: &str) -> bool {
        std::iter::successors(tip.parse().ok(), |&at: &usize| self.commits[at].0).any(|at| at.to_string() == commit)
    }
}

#[derive(Clone, Debug)]
struct Run {
    position: i64,
    commit: Option<String>,
    is_manual: bool,
    is_held: bool,
    /// Whether the run was superseded while it planned, and has not stopped yet.
    is_stopping: bool,
}

/// A run's status and problem, and whether an executor took its apply.
type Ending = (RunStatus, Option<ProblemCode>, bool);

const APPLIED: Ending = (RunStatus::Applied, None, true);
const DISCARDED: Ending = (RunStatus::Discarded, None, false);
const SUPERSEDED: Ending = (RunStatus::Discarded, Some(ProblemCode::Superseded), false);
const COMMIT_GONE: Ending = (RunStatus::Errored, Some(ProblemCode::CommitGone), true);
const PLAN_LOST: Ending = (RunStatus::Errored, Some(ProblemCode::ExecutorLost), false);
const UPSTREAM_STOPPED: Ending = (RunStatus::Discarded, Some(ProblemCode::UpstreamStopped), false);

const SUCCESSES: &[Ending] = &[APPLIED, (RunStatus::PlannedAndFinished, None, false)];
/// Endings that are a final result: the code's own failures, and a person's refusals.
const FINAL_RESULTS: &[Ending] = &[
    DISCARDED,
    (RunStatus::Canceled, None, false),
    (RunStatus::Canceled, Some(ProblemCode::ForceCanceled), true),
    (RunStatus::Errored, Some(ProblemCode::EngineFailed), false),
    (RunStatus::Errored, Some(ProblemCode::EngineFailed), true),
    (RunStatus::Errored, Some(ProblemCode::PolicyFailed), false),
];
/// After these endings, the next run of the same changes may apply automatically.
const RETRIED: &[Ending] = &[
    SUPERSEDED,
    COMMIT_GONE,
    PLAN_LOST,
    UPSTREAM_STOPPED,
    (RunStatus::Errored, Some(ProblemCode::PodFailed), false),
    (RunStatus::Errored, Some(ProblemCode::RepositoryUnreachable), true),
];
/// After these endings, the next run must wait for confirmation. A run from before a restore ends as `stale-plan`.
const HELD: &[Ending] = &[
    (RunStatus::Errored, Some(ProblemCode::StalePlan), false),
    (RunStatus::Errored, Some(ProblemCode::ExecutorLost), true),
    (RunStatus::Errored, Some(ProblemCode::StateNotSaved), true),
    (RunStatus::Discarded, Some(ProblemCode::ForceUnlocked), false),
    (RunStatus::Canceled, Some(ProblemCode::ForceUnlocked), false),
];

#[derive(Clone, Copy, Debug)]
enum Step {
    Push {
        concerns: bool,
    },
    Amend {
        concerns: bool,
    },
    /// A force-push back to a commit that the branch had before.
    Reset(usize),
    /// A poll. With `spares`, a new run does not supersede the first run, as if that would apply automatically. With
    /// `stops_later`, the first run is superseded but stops only later.
    Poll {
        spares: bool,
        stops_later: bool,
    },
    StartManualRun,
    /// The run that holds the workspace checks out the branch.
    CheckOut,
    /// The run that holds the workspace ends.
    End(Ending),
    /// The last run in the queue is discarded before its turn.
    DiscardLast,
    BlockUpstream(bool),
}

const POLL: Step = Step::Poll { spares: false, stops_later: false };

struct Simulation {
    git: Git,
    progress: Progress,
    /// The open runs. The first one holds the workspace.
    queue: Vec<Run>,
    runs: i64,
    is_blocked_upstream: bool,
    /// The contents that have had a final result.
    with_result: Vec<u32>,
    /// The content that was applied last.
    applied: u32,
    /// Whether the final result for some change was not a success.
    was_refused: bool,
    /// The commits of the interrupted runs that pushes started.
    interrupted: Vec<String>,
}

impl Simulation {
    fn new() -> Self {
        Self {
            git: Git { commits: vec![(None, 0)], tip: 0 },
            progress: Progress::at("0"),
            queue: Vec::new(),
            runs: 0,
            is_blocked_upstream: false,
            with_result: vec![0],
            applied: 0,
            was_refused: false,
            interrupted: Vec::new(),
        }
    }

    fn after(steps: &[Step]) -> Self {
        let mut simulation = Self::new();
        steps.iter().for_each(|&step| simulation.take(step));
        simulation
    }

    fn tip(&self) -> String {
        self.git.tip.to_string()
    }

    fn start(&mut self, commit: Option<String>, is_held: bool) -> i64 {
        self.runs += 1;
        let is_manual = commit.is_none();
        self.queue.push(Run { position: self.runs, commit, is_manual, is_held, is_stopping: false });
        self.runs
    }

    fn end(&mut self, at: usize, ending: Ending) {
        let run = self.queue.remove(at);
        let ending @ (status, problem, reached_apply) = if run.is_stopping { SUPERSEDED } else { ending };
        if let Some(commit) = &run.commit {
            let content = self.git.content(commit);
            if SUCCESSES.contains(&ending) {
                self.applied = content;
                self.with_result.push(content);
            } else if !run.is_manual && FINAL_RESULTS.contains(&ending) {
                self.was_refused = true;
                self.with_result.push(content);
            } else if !run.is_manual {
                self.interrupted.push(commit.clone());
            }
        }
        let ended = Ended {
            position: run.position,
            commit: run.commit.as_deref(),
            is_manual: run.is_manual,
            status,
            problem,
            reached_apply,
            was_unclaimed: false,
            is_workspace_deleted: false,
        };
        if let Some((held, _)) = self.progress.end(&ended) {
            self.queue.iter_mut().find(|run| run.position == held).expect("the covering run is open").is_held = true;
        }
    }

    /// Ends the runs whose commit is not `commit`, from the index `from` in the queue on.
    fn supersede(&mut self, commit: &str, from: usize) {
        for at in (from..self.queue.len()).rev() {
            if self.queue[at].commit.as_ref().is_some_and(|it| it != commit) {
                self.end(at, SUPERSEDED);
            }
        }
    }

    fn poll(&mut self, spares: bool, stops_later: bool) {
        let (tip, open_commits) = (self.tip(), Vec::from_iter(self.queue.iter().filter_map(|run| run.commit.clone())));
        let is_blocked_upstream = self.is_blocked_upstream;
        let poll = Poll { tip: &tip, open_commits: &open_commits, other_cause: None, is_blocked_upstream };
        let Ok(decision) = self.progress.decide(poll, &mut self.git);
        let hold = match decision {
            Decision::Pass { backlog, .. } => return self.progress = Progress { commit: tip, backlog },
            Decision::Run { hold, .. } => hold,
        };
        let open = self.queue.iter().enumerate().filter(|(_, run)| !run.is_stopping).map(|(at, run)| OpenRun {
            position: run.position,
            status: if at == 0 { RunStatus::Planning } else { RunStatus::Pending },
            commit: run.commit.clone(),
        });
        let choice = choose_run(&Vec::from_iter(open), &tip);
        if matches!(choice, Choice::AwaitCheckout(_)) {
            return;
        }
        let mut progress = self.progress.clone();
        self.supersede(&tip, usize::from(spares || stops_later));
        if let Some(first) = self.queue.first_mut().filter(|run| run.commit.as_ref().is_some_and(|it| *it != tip)) {
            first.is_stopping |= stops_later;
        }
        let run = match choice {
            Choice::Existing(run) => run,
            _ => {
                let is_second = self.queue.iter().any(|run| run.commit.as_ref() == Some(&tip) && !run.is_stopping);
                assert!(!is_second, "a second run starts for a commit that has an open one");
                self.start(Some(tip.clone()), hold.is_some())
            }
        };
        progress.cover(&tip, run, hold);
        self.progress = progress;
    }

    fn take(&mut self, step: Step) {
        let ((parent, content), fresh) = (self.git.commits[self.git.tip], self.git.commits.len() as u32);
        match step {
            Step::Push { concerns } => self.git.add(Some(self.git.tip), if concerns { fresh } else { content }),
            Step::Amend { concerns } => self.git.add(parent, if concerns { fresh } else { content }),
            Step::Reset(to) => self.git.tip = to % self.git.commits.len(),
            Step::Poll { spares, stops_later } => self.poll(spares, stops_later),
            Step::StartManualRun => _ = self.start(None, false),
            Step::CheckOut if self.queue.first().is_some_and(|run| run.commit.is_none()) => {
                let tip = self.tip();
                self.queue[0].commit = Some(tip.clone());
                self.supersede(&tip, 1);
                self.progress.check_out(&tip, self.queue[0].position);
            }
            Step::End(ending) if !self.queue.is_empty() => {
                if SUCCESSES.contains(&ending) {
                    self.take(Step::CheckOut);
                }
                self.end(0, ending);
            }
            Step::DiscardLast if self.queue.len() > 1 => self.end(self.queue.len() - 1, DISCARDED),
            Step::BlockUpstream(is_blocked) => self.is_blocked_upstream = is_blocked,
            Step::CheckOut | Step::End(_) | Step::DiscardLast => {}
        }
        let covering = self.progress.backlog.run;
        assert!(covering.is_none_or(|it| self.queue.iter().any(|run| run.position == it)), "it waits for no run");
    }

    /// The commit of each open run, and whether it waits for confirmation.
    fn open(&self) -> Vec<(&str, bool)> {
        self.queue.iter().map(|run| (run.commit.as_deref().unwrap_or("unknown"), run.is_held)).collect()
    }
}

const CHANGE: Step = Step::Push { concerns: true };
const REWORD: Step = Step::Amend { concerns: false };

#[test]
fn a_manual_run_handles_a_commit_only_by_succeeding() {
    let taken = [CHANGE, Step::StartManualRun, POLL, Step::CheckOut, POLL];
    let then = |steps: &[Step]| Simulation::after(&[&taken, steps].concat());
    assert_eq!(then(&[]).runs, 1);
    assert_eq!(then(&[Step::Push { concerns: false }, POLL]).runs, 1);
    assert_eq!(then(&[Step::End(APPLIED), POLL]).runs, 1);
    assert_eq!(then(&[Step::End(DISCARDED)]).open(), []);
    assert_eq!(then(&[Step::End(DISCARDED), POLL]).open(), [("1", true)]);
    assert_eq!(then(&[Step::End(DISCARDED), POLL, REWORD, POLL]).open(), [("2", true)]);
    assert_eq!(then(&[Step::End(DISCARDED), POLL, Step::End(DISCARDED), POLL]).open(), []);
    assert_eq!(then(&[Step::End(DISCARDED), POLL, CHANGE, POLL]).open(), [("2", false)]);

    let unrelated = [Step::Push { concerns: false }, Step::StartManualRun, Step::CheckOut, Step::End(DISCARDED), POLL];
    assert_eq!(Simulation::after(&unrelated).open(), []);
}

#[test]
fn a_push_that_waited_behind_a_discarded_run_of_its_commit_waits_for_confirmation() {
    let steps = [Step::StartManualRun, Step::CheckOut, Step::StartManualRun, CHANGE, POLL, Step::CheckOut];
    assert_eq!(Simulation::after(&[&steps[..], &[Step::End(DISCARDED)]].concat()).open(), [("1", true)]);
}

#[test]
fn each_ending_of_a_run_is_final_or_leads_to_another_run() {
    for (endings, open) in
        [(SUCCESSES, &[][..]), (FINAL_RESULTS, &[]), (RETRIED, &[("2", false)]), (HELD, &[("2", true)])]
    {
        for &ending in endings {
            assert_eq!(Simulation::after(&[CHANGE, POLL, REWORD, Step::End(ending), POLL]).open(), open, "{ending:?}");
        }
    }
}

#[test]
fn a_commit_is_not_retried_for_ever_nor_while_its_upstream_is_broken() {
    let lost = [&[CHANGE][..], &[POLL, Step::End(PLAN_LOST)].repeat(9)].concat();
    assert_eq!(Simulation::after(&lost).runs, i64::from(MAX_INTERRUPTIONS));
    assert_eq!(
        Simulation::after(&[&lost[..], &[Step::Push { concerns: false }, POLL]].concat()).open(),
        [("2", false)]
    );

    let mut simulation =
        Simulation::after(&[CHANGE, POLL, Step::BlockUpstream(true), Step::End(UPSTREAM_STOPPED), REWORD, POLL]);
    assert_eq!(simulation.open(), []);
    [Step::BlockUpstream(false), POLL].into_iter().for_each(|step| simulation.take(step));
    assert_eq!(simulation.open(), [("2", false)]);
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        3 => any::<bool>().prop_map(|concerns| Step::Push { concerns }),
        2 => any::<bool>().prop_map(|concerns| Step::Amend { concerns }),
        1 => (0..16usize).prop_map(Step::Reset),
        5 => any::<(bool, bool)>().prop_map(|(spares, stops_later)| Step::Poll { spares, stops_later }),
        2 => Just(Step::StartManualRun),
        3 => Just(Step::CheckOut),
        5 => prop::sample::select([SUCCESSES, SUCCESSES, FINAL_RESULTS, RETRIED, HELD].concat()).prop_map(Step::End),
        1 => Just(Step::DiscardLast),
        1 => any::<bool>().prop_map(Step::BlockUpstream),
    ];
    prop::collection::vec(step, 0..30)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, ..crate::seeded() })]

    #[test]
    fn every_change_ends_applied_failed_for_its_own_cause_or_declined(steps in steps()) {
        // From here on nobody pushes, and every run succeeds.
        let mut simulation = Simulation::after(&steps);
        simulation.take(Step::BlockUpstream(false));
        for _ in 0..steps.len() + 2 {
            simulation.take(POLL);
            simulation.take(Step::End(APPLIED));
        }
        simulation.take(POLL);
        prop_assert_eq!(simulation.open(), [], "runs never stop");

        let (tip, content) = (simulation.tip(), simulation.git.content(&simulation.tip()));
        if simulation.progress.backlog != Backlog::default() {
            // Furrow has stopped retrying a commit whose runs keep being interrupted. Any new commit starts another
            // run.
            prop_assert!(simulation.interrupted.iter().filter(|it| **it == tip).count() >= MAX_INTERRUPTIONS as usize);
            for step in [Step::Push { concerns: false }, POLL, Step::End(APPLIED)] {
                simulation.take(step);
            }
        }
        prop_assert!(simulation.with_result.contains(&content), "the branch's last change has had no final result");
        prop_assert!(simulation.was_refused || simulation.applied == content, "what is applied is not what the branch has");
    }
}
