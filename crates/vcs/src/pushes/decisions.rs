//! Decides from a repository's current refs which of its workspaces get a run.

use std::collections::{HashMap, HashSet};

use furrow_git::{Mirror, Refs, Revision};
use furrow_model::ids::WorkspaceId;
use furrow_model::vcs::pushes::{Backlog, Decision, Interruption, Poll, Progress};
use furrow_platform::Result;

use crate::change_sets::unplanned::Reason;
use crate::deliveries::Moved;
use crate::short;
use crate::tracking::{Differences, HistoryFor, TrackingWorkspace};

pub enum TriggerDecision {
    /// Nothing is new for the workspace.
    Idle(String),
    Skip(Skip),
    Start(Start),
}

/// The commit is marked as handled for the workspace, without a run.
pub struct Skip {
    pub why: String,
    pub revision: Revision,
    pub tag: Option<String>,
    pub lacks_folder: bool,
    pub backlog: Backlog,
    /// Set if the commit affects the workspace even though it gets no run.
    pub unplanned: Option<Reason>,
}

pub struct Start {
    pub cause: String,
    pub revision: Revision,
    pub tag: Option<String>,
    pub hold: Option<Interruption>,
}

/// Decides for each workspace. `workspaces` must list upstream workspaces before those that depend on them.
pub(crate) fn decide_all(
    mirror: &Mirror,
    refs: &Refs,
    moved: &Moved,
    is_replay: bool,
    workspaces: Vec<TrackingWorkspace>,
) -> Result<Vec<(TriggerDecision, TrackingWorkspace)>> {
    let (differences, tips, starting) = (Differences::new(mirror), HashMap::new(), HashSet::new());
    let mut decider = Decider { mirror, refs, moved, is_replay, differences, tips, starting };
    let decide = |workspace: TrackingWorkspace| {
        let decision = match decider.decide_for(&workspace)? {
            TriggerDecision::Start(Start { revision, tag, .. })
                if decider.differences.lacks_folder(&workspace, &revision.commit)? =>
            {
                let is_news = workspace.has_run && !workspace.lacks_folder;
                let (why, unplanned) = (Reason::FolderGone.explanation().into(), is_news.then_some(Reason::FolderGone));
                TriggerDecision::Skip(Skip {
                    why,
                    revision,
                    tag,
                    lacks_folder: true,
                    backlog: Backlog::default(),
                    unplanned,
                })
            }
            decision => decision,
        };
        decider.starting.extend(matches!(decision, TriggerDecision::Start(_)).then_some(workspace.id));
        Ok((decision, workspace))
    };
    workspaces.into_iter().map(decide).collect()
}

struct Decider<'a> {
    mirror: &'a Mirror,
    refs: &'a Refs,
    moved: &'a Moved,
    is_replay: bool,
    differences: Differences<'a>,
    /// Caches what each tracked reference resolves to.
    tips: HashMap<String, Result<Revision, String>>,
    /// The workspaces so far that get a run.
    starting: HashSet<WorkspaceId>,
}

impl Decider<'_> {
    fn decide_for_tags(&self, workspace: &TrackingWorkspace, is_first: bool) -> Result<TriggerDecision> {
        let pattern = workspace.triggers.tags().ok().flatten();
        let mut matching = Vec::new();
        // Until the workspace has handled a tag, all tags are considered, so that a manual run finds the newest.
        for (whole, commit) in self
            .refs
            .iter()
            .filter(|(whole, _)| workspace.handled_tag.is_none() || is_first || self.moved.contains_key(*whole))
        {
            if let Some(tag) =
                whole.strip_prefix("refs/tags/").filter(|tag| pattern.as_ref().is_some_and(|it| it.is_match(tag)))
            {
                matching.push((self.moved.contains_key(whole), self.mirror.commit_time(commit)?, tag.len(), tag));
            }
        }
        let Some((is_new, time, _, tag)) = matching.into_iter().max() else {
            return Ok(TriggerDecision::Idle(format!(
                "It follows tags, and no new one matches {}.",
                workspace.triggers.tags_regex
            )));
        };
        let revision = self.mirror.resolve(&format!("refs/tags/{tag}"), None)?;
        let is_later = |handled: &String| {
            *handled != revision.commit && self.mirror.commit_time(handled).is_ok_and(|handled| handled >= time)
        };
        Ok(match workspace.why_no_runs() {
            _ if self.is_replay && workspace.handled.iter().any(is_later) => {
                TriggerDecision::Idle("It has had a later tag since.".into())
            }
            None if is_new || is_first => {
                let cause = format!("The tag {tag} is new to it.");
                TriggerDecision::Start(Start { cause, revision, tag: Some(tag.to_owned()), hold: None })
            }
            why => TriggerDecision::Skip(Skip {
                why: why.map_or(format!("It follows tags from {tag} on."), Into::into),
                revision,
                tag: Some(tag.to_owned()),
                lacks_folder: workspace.lacks_folder,
                backlog: Backlog::default(),
                unplanned: (is_new && workspace.awaits_first_run()).then_some(Reason::NeverRun),
            }),
        })
    }

    /// Runs the workspace's last tag again if its run was interrupted.
    fn retry_last_tag(&mut self, workspace: &TrackingWorkspace) -> Result<Option<TriggerDecision>> {
        let unfinished = workspace.progress().filter(|it| it.backlog.has_changes && workspace.why_no_runs().is_none());
        let Some((progress, tag)) = unfinished.zip(workspace.handled_tag.clone()) else { return Ok(None) };
        let Ok(revision) = self.mirror.resolve(&format!("refs/tags/{tag}"), Some(&progress.commit)) else {
            return Ok(None);
        };
        Ok(match self.decide(workspace, &progress, &revision.commit, None)? {
            Decision::Run { cause, hold } => {
                Some(TriggerDecision::Start(Start { cause, revision, tag: Some(tag), hold }))
            }
            Decision::Pass { .. } => None,
        })
    }

    fn decide(
        &mut self,
        workspace: &TrackingWorkspace,
        progress: &Progress,
        tip: &str,
        other_cause: Option<String>,
    ) -> Result<Decision> {
        let (open_commits, is_blocked_upstream) = (&workspace.open_commits, workspace.is_blocked_upstream);
        let poll = Poll { tip, open_commits, other_cause, is_blocked_upstream };
        progress.decide(poll, &mut HistoryFor(workspace, &mut self.differences))
    }

    fn decide_for(&mut self, workspace: &TrackingWorkspace) -> Result<TriggerDecision> {
        let (mirror, reference) = (self.mirror, &workspace.reference);
        let is_first = !workspace.has_run && workspace.triggers.queue_all_runs;
        if !workspace.triggers.tags_regex.is_empty() {
            return Ok(match self.decide_for_tags(workspace, is_first)? {
                idle @ TriggerDecision::Idle(_) => self.retry_last_tag(workspace)?.unwrap_or(idle),
                decision => decision,
            });
        }
        let resolve =
            || mirror.resolve(reference, None).map_err(|error| format!("What it follows cannot be found: {error}"));
        let revision = match self.tips.entry(reference.clone()).or_insert_with(resolve).clone() {
            Ok(revision) => revision,
            Err(why) => return Ok(TriggerDecision::Idle(why)),
        };
        let (name, tip) = (revision.branch.clone().unwrap_or(reference.clone()), revision.commit.clone());
        let moved = ["heads", "tags"].iter().find_map(|kind| self.moved.get(&format!("refs/{kind}/{name}")));
        let before = moved.and_then(|(before, _)| before.as_deref());
        let progress = workspace.progress().or(before.map(Progress::at));
        let run = |cause| Decision::Run { cause, hold: None };
        let pass = |why| Decision::Pass { why: Some(why), backlog: Backlog::default() };
        let (from_now_on, mut unplanned) = (format!("It follows {name} from {} on.", short(&tip)), None);
        let decision = match (workspace.why_no_runs(), &progress) {
            (None, _) if is_first => run("It is the workspace's first commit.".into()),
            (None, Some(it)) if workspace.is_from_elsewhere == Some(true) && it.commit == tip => {
                Decision::Pass { why: Some(from_now_on), backlog: it.backlog.clone() }
            }
            (None, Some(it)) if workspace.is_from_elsewhere == Some(true) && !mirror.leads_to(&tip, &it.commit)? => {
                pass(from_now_on)
            }
            (Some(_), Some(it)) if it.commit == tip => Decision::Pass { why: None, backlog: it.backlog.clone() },
            (Some(why), _) => {
                if let Some(it) = progress.as_ref().filter(|_| workspace.awaits_first_run()) {
                    unplanned = self.differences.unplanned(workspace, &it.commit, &tip, Reason::NeverRun)?;
                }
                pass(why.into())
            }
            (None, None) if moved.is_some() => run(format!("{name} is new.")),
            (None, None) => pass(from_now_on),
            (None, Some(it)) => {
                let replayed = match before {
                    _ if !self.is_replay || moved.is_none() => None,
                    Some(before) => Some(self.differences.affects(workspace, before, &tip)?),
                    None => Some(Ok(format!("{name} is new."))),
                };
                // The upstream run that this workspace's pending run waits for is about to be superseded.
                let loses_upstream = it.commit != tip
                    && workspace.has_pending
                    && workspace.ordered_before.iter().any(|id| self.starting.contains(id));
                let other_cause = replayed.clone().and_then(Result::ok).or_else(|| {
                    loses_upstream.then(|| "It was waiting for a workspace that now has this commit.".into())
                });
                match self.decide(workspace, it, &tip, other_cause)? {
                    Decision::Pass { why, backlog } => {
                        Decision::Pass { why: why.or(replayed.and_then(Result::err)), backlog }
                    }
                    decision => decision,
                }
            }
        };
        let idle = || format!("It follows {name}, which has no commit that is new to it.");
        Ok(match decision {
            Decision::Run { cause, hold } => TriggerDecision::Start(Start { cause, revision, tag: None, hold }),
            Decision::Pass { why: None, backlog } if backlog == *workspace.backlog => TriggerDecision::Idle(idle()),
            Decision::Pass { why, backlog } => {
                let lacks_folder = workspace.lacks_folder && self.differences.lacks_folder(workspace, &tip)?;
                let is_taken = backlog.run.is_some() && workspace.backlog.unjudged_since.is_some();
                let why =
                    why.unwrap_or_else(|| if is_taken { "A run by hand has this commit.".into() } else { idle() });
                TriggerDecision::Skip(Skip { why, revision, tag: None, lacks_folder, backlog, unplanned })
            }
        })
    }
}
