//! A branch, a workspace and its queue of runs, driven through the decisions that the server uses.

use std::convert::Infallible;

use proptest::prelude::*;

use super::*;

/// Each commit is known by its index, and has a parent and the number of the last change that concerns the workspace.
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
    /// It has been superseded while it planned, and has yet to stop.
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
/// The code's own failures, and a person's refusals.
const VERDICTS: &[Ending] = &[
    DISCARDED,
    (RunStatus::Canceled, None, false),
    (RunStatus::Canceled, Some(ProblemCode::ForceCanceled), true),
    (RunStatus::Errored, Some(ProblemCode::EngineFailed), false),
    (RunStatus::Errored, Some(ProblemCode::EngineFailed), true),
    (RunStatus::Errored, Some(ProblemCode::PolicyFailed), false),
];
/// After these, the next run of the same changes may apply by itself.
const HARMLESS: &[Ending] = &[
    SUPERSEDED,
    COMMIT_GONE,
    PLAN_LOST,
    UPSTREAM_STOPPED,
    (RunStatus::Errored, Some(ProblemCode::PodFailed), false),
    (RunStatus::Errored, Some(ProblemCode::RepositoryUnreachable), true),
];
/// After these, it must wait for a person. A run from before a restore ends as `stale-plan`.
const ALARMING: &[Ending] = &[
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
    /// A run that is planning and will apply by itself is spared by the new run, and one that is planning stops later.
    Poll {
        spares: bool,
        stops_later: bool,
    },
    StartByHand,
    /// The run that has the workspace checks the branch out.
    CheckOut,
    /// The run that has the workspace ends.
    End(Ending),
    /// The last run in the queue is discarded before its turn.
    DiscardLast,
    BlockUpstream(bool),
}

const POLL: Step = Step::Poll { spares: false, stops_later: false };

struct World {
    git: Git,
    progress: Progress,
    /// The first has the workspace.
    queue: Vec<Run>,
    runs: i64,
    is_blocked_upstream: bool,
    /// The contents that have had a verdict, and the one that was applied last.
    judged: Vec<u32>,
    applied: u32,
    /// Whether anything but a success has had the last word on some change.
    was_refused: bool,
    /// The commits of the interrupted runs that pushes started.
    interrupted: Vec<String>,
}

impl World {
    fn new() -> Self {
        Self {
            git: Git { commits: vec![(None, 0)], tip: 0 },
            progress: Progress::at("0"),
            queue: Vec::new(),
            runs: 0,
            is_blocked_upstream: false,
            judged: vec![0],
            applied: 0,
            was_refused: false,
            interrupted: Vec::new(),
        }
    }

    fn after(steps: &[Step]) -> Self {
        let mut world = Self::new();
        steps.iter().for_each(|&step| world.take(step));
        world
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
                self.judged.push(content);
            } else if !run.is_manual && VERDICTS.contains(&ending) {
                self.was_refused = true;
                self.judged.push(content);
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

    /// Ends the runs of other commits than `commit`, from the place `from` in the queue on.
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
            Step::StartByHand => _ = self.start(None, false),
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
fn a_run_by_hand_handles_a_commit_only_by_succeeding() {
    let taken = [CHANGE, Step::StartByHand, POLL, Step::CheckOut, POLL];
    let then = |steps: &[Step]| World::after(&[&taken, steps].concat());
    assert_eq!(then(&[]).runs, 1);
    assert_eq!(then(&[Step::Push { concerns: false }, POLL]).runs, 1);
    assert_eq!(then(&[Step::End(APPLIED), POLL]).runs, 1);
    assert_eq!(then(&[Step::End(DISCARDED)]).open(), []);
    assert_eq!(then(&[Step::End(DISCARDED), POLL]).open(), [("1", true)]);
    assert_eq!(then(&[Step::End(DISCARDED), POLL, REWORD, POLL]).open(), [("2", true)]);
    assert_eq!(then(&[Step::End(DISCARDED), POLL, Step::End(DISCARDED), POLL]).open(), []);
    assert_eq!(then(&[Step::End(DISCARDED), POLL, CHANGE, POLL]).open(), [("2", false)]);

    let unrelated = [Step::Push { concerns: false }, Step::StartByHand, Step::CheckOut, Step::End(DISCARDED), POLL];
    assert_eq!(World::after(&unrelated).open(), []);
}

#[test]
fn a_push_that_waited_behind_a_discarded_run_of_its_commit_waits_for_confirmation() {
    let steps = [Step::StartByHand, Step::CheckOut, Step::StartByHand, CHANGE, POLL, Step::CheckOut];
    assert_eq!(World::after(&[&steps[..], &[Step::End(DISCARDED)]].concat()).open(), [("1", true)]);
}

#[test]
fn each_ending_of_a_push_is_a_verdict_or_leads_to_another_run() {
    for (endings, open) in
        [(SUCCESSES, &[][..]), (VERDICTS, &[]), (HARMLESS, &[("2", false)]), (ALARMING, &[("2", true)])]
    {
        for &ending in endings {
            assert_eq!(World::after(&[CHANGE, POLL, REWORD, Step::End(ending), POLL]).open(), open, "{ending:?}");
        }
    }
}

#[test]
fn a_commit_is_not_retried_for_ever_nor_while_its_upstream_is_broken() {
    let lost = [&[CHANGE][..], &[POLL, Step::End(PLAN_LOST)].repeat(9)].concat();
    assert_eq!(World::after(&lost).runs, i64::from(MAX_INTERRUPTIONS));
    assert_eq!(World::after(&[&lost[..], &[Step::Push { concerns: false }, POLL]].concat()).open(), [("2", false)]);

    let mut world = World::after(&[CHANGE, POLL, Step::BlockUpstream(true), Step::End(UPSTREAM_STOPPED), REWORD, POLL]);
    assert_eq!(world.open(), []);
    [Step::BlockUpstream(false), POLL].into_iter().for_each(|step| world.take(step));
    assert_eq!(world.open(), [("2", false)]);
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        3 => any::<bool>().prop_map(|concerns| Step::Push { concerns }),
        2 => any::<bool>().prop_map(|concerns| Step::Amend { concerns }),
        1 => (0..16usize).prop_map(Step::Reset),
        5 => any::<(bool, bool)>().prop_map(|(spares, stops_later)| Step::Poll { spares, stops_later }),
        2 => Just(Step::StartByHand),
        3 => Just(Step::CheckOut),
        5 => prop::sample::select([SUCCESSES, SUCCESSES, VERDICTS, HARMLESS, ALARMING].concat()).prop_map(Step::End),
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
        let mut world = World::after(&steps);
        world.take(Step::BlockUpstream(false));
        for _ in 0..steps.len() + 2 {
            world.take(POLL);
            world.take(Step::End(APPLIED));
        }
        world.take(POLL);
        prop_assert_eq!(world.open(), [], "runs never stop");

        let (tip, content) = (world.tip(), world.git.content(&world.tip()));
        if world.progress.backlog != Backlog::default() {
            // Furrow has stopped repeating a commit whose runs keep dying, and any new commit starts another.
            prop_assert!(world.interrupted.iter().filter(|it| **it == tip).count() >= MAX_INTERRUPTIONS as usize);
            for step in [Step::Push { concerns: false }, POLL, Step::End(APPLIED)] {
                world.take(step);
            }
        }
        prop_assert!(world.judged.contains(&content), "the branch's last change has had no verdict");
        prop_assert!(world.was_refused || world.applied == content, "what is applied is not what the branch has");
    }
}
