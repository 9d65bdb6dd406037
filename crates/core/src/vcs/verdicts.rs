//! What the present state of a repository means for each of its workspaces.

use std::collections::{HashMap, HashSet};

use furrow_model::ids::WorkspaceId;
use furrow_model::pushes::{Backlog, Decision, Interruption, Poll, Progress};
use furrow_vcs::{Mirror, Refs, Revision};

use super::deliveries::Moved;
use super::followers::{Differences, Follower, HistoryFor};
use super::short;
use super::unplanned::Reason;
use crate::Result;

pub(super) enum Verdict {
    /// Nothing is new for the workspace.
    Idle(String),
    Skip(Skip),
    Start(Start),
}

/// The workspace moves on to the commit without a run.
pub(super) struct Skip {
    pub why: String,
    pub revision: Revision,
    pub tag: Option<String>,
    pub lacks_folder: bool,
    pub backlog: Backlog,
    /// Set if the commit concerns the workspace all the same.
    pub unplanned: Option<Reason>,
}

pub(super) struct Start {
    pub cause: String,
    pub revision: Revision,
    pub tag: Option<String>,
    pub hold: Option<Interruption>,
}

/// `followers` are in the order of their dependencies.
pub(super) fn judge(
    mirror: &Mirror,
    refs: &Refs,
    moved: &Moved,
    is_replay: bool,
    followers: Vec<Follower>,
) -> Result<Vec<(Verdict, Follower)>> {
    let (differences, tips, starting) = (Differences::new(mirror), HashMap::new(), HashSet::new());
    let mut judge = Judge { mirror, refs, moved, is_replay, differences, tips, starting };
    let verdict = |follower: Follower| {
        let verdict = match judge.of(&follower)? {
            Verdict::Start(Start { revision, tag, .. })
                if judge.differences.lacks_folder(&follower, &revision.commit)? =>
            {
                let is_news = follower.has_run && !follower.lacks_folder;
                let (why, unplanned) = (Reason::FolderGone.explanation().into(), is_news.then_some(Reason::FolderGone));
                Verdict::Skip(Skip { why, revision, tag, lacks_folder: true, backlog: Backlog::default(), unplanned })
            }
            verdict => verdict,
        };
        judge.starting.extend(matches!(verdict, Verdict::Start(_)).then_some(follower.id));
        Ok((verdict, follower))
    };
    followers.into_iter().map(verdict).collect()
}

struct Judge<'a> {
    mirror: &'a Mirror,
    refs: &'a Refs,
    moved: &'a Moved,
    is_replay: bool,
    differences: Differences<'a>,
    tips: HashMap<String, Result<Revision, String>>,
    starting: HashSet<WorkspaceId>,
}

impl Judge<'_> {
    fn of_tags(&self, follower: &Follower, is_first: bool) -> Result<Verdict> {
        let pattern = follower.triggers.tags().ok().flatten();
        let mut matching = Vec::new();
        // Until it has a tag, all are looked at, so that a run by hand finds the newest.
        for (whole, commit) in self
            .refs
            .iter()
            .filter(|(whole, _)| follower.handled_tag.is_none() || is_first || self.moved.contains_key(*whole))
        {
            if let Some(tag) =
                whole.strip_prefix("refs/tags/").filter(|tag| pattern.as_ref().is_some_and(|it| it.is_match(tag)))
            {
                matching.push((self.moved.contains_key(whole), self.mirror.commit_time(commit)?, tag.len(), tag));
            }
        }
        let Some((is_new, time, _, tag)) = matching.into_iter().max() else {
            return Ok(Verdict::Idle(format!(
                "It follows tags, and no new one matches {}.",
                follower.triggers.tags_regex
            )));
        };
        let revision = self.mirror.resolve(&format!("refs/tags/{tag}"), None)?;
        let is_later = |handled: &String| {
            *handled != revision.commit && self.mirror.commit_time(handled).is_ok_and(|handled| handled >= time)
        };
        Ok(match follower.objection() {
            _ if self.is_replay && follower.handled.iter().any(is_later) => {
                Verdict::Idle("It has had a later tag since.".into())
            }
            None if is_new || is_first => {
                let cause = format!("The tag {tag} is new to it.");
                Verdict::Start(Start { cause, revision, tag: Some(tag.to_owned()), hold: None })
            }
            why => Verdict::Skip(Skip {
                why: why.map_or(format!("It follows tags from {tag} on."), Into::into),
                revision,
                tag: Some(tag.to_owned()),
                lacks_folder: follower.lacks_folder,
                backlog: Backlog::default(),
                unplanned: (is_new && follower.awaits_first_run()).then_some(Reason::NeverRun),
            }),
        })
    }

    /// Runs the workspace's last tag again if its run was interrupted.
    fn of_last_tag(&mut self, follower: &Follower) -> Result<Option<Verdict>> {
        let unfinished = follower.progress().filter(|it| it.backlog.has_changes && follower.objection().is_none());
        let Some((progress, tag)) = unfinished.zip(follower.handled_tag.clone()) else { return Ok(None) };
        let Ok(revision) = self.mirror.resolve(&format!("refs/tags/{tag}"), Some(&progress.commit)) else {
            return Ok(None);
        };
        Ok(match self.decide(follower, &progress, &revision.commit, None)? {
            Decision::Run { cause, hold } => Some(Verdict::Start(Start { cause, revision, tag: Some(tag), hold })),
            Decision::Pass { .. } => None,
        })
    }

    fn decide(
        &mut self,
        follower: &Follower,
        progress: &Progress,
        tip: &str,
        other_cause: Option<String>,
    ) -> Result<Decision> {
        let (open_commits, is_blocked_upstream) = (&follower.open_commits, follower.is_blocked_upstream);
        let poll = Poll { tip, open_commits, other_cause, is_blocked_upstream };
        progress.decide(poll, &mut HistoryFor(follower, &mut self.differences))
    }

    fn of(&mut self, follower: &Follower) -> Result<Verdict> {
        let (mirror, reference) = (self.mirror, &follower.reference);
        let is_first = !follower.has_run && follower.triggers.queue_all_runs;
        if !follower.triggers.tags_regex.is_empty() {
            return Ok(match self.of_tags(follower, is_first)? {
                idle @ Verdict::Idle(_) => self.of_last_tag(follower)?.unwrap_or(idle),
                verdict => verdict,
            });
        }
        let resolve =
            || mirror.resolve(reference, None).map_err(|error| format!("What it follows cannot be found: {error}"));
        let revision = match self.tips.entry(reference.clone()).or_insert_with(resolve).clone() {
            Ok(revision) => revision,
            Err(why) => return Ok(Verdict::Idle(why)),
        };
        let (name, tip) = (revision.branch.clone().unwrap_or(reference.clone()), revision.commit.clone());
        let moved = ["heads", "tags"].iter().find_map(|kind| self.moved.get(&format!("refs/{kind}/{name}")));
        let before = moved.and_then(|(before, _)| before.as_deref());
        let progress = follower.progress().or(before.map(Progress::at));
        let run = |cause| Decision::Run { cause, hold: None };
        let pass = |why| Decision::Pass { why: Some(why), backlog: Backlog::default() };
        let (from_now_on, mut unplanned) = (format!("It follows {name} from {} on.", short(&tip)), None);
        let decision = match (follower.objection(), &progress) {
            (None, _) if is_first => run("It is the workspace's first commit.".into()),
            (None, Some(it)) if follower.is_from_elsewhere == Some(true) && it.commit == tip => {
                Decision::Pass { why: Some(from_now_on), backlog: it.backlog.clone() }
            }
            (None, Some(it)) if follower.is_from_elsewhere == Some(true) && !mirror.leads_to(&tip, &it.commit)? => {
                pass(from_now_on)
            }
            (Some(_), Some(it)) if it.commit == tip => Decision::Pass { why: None, backlog: it.backlog.clone() },
            (Some(why), _) => {
                if let Some(it) = progress.as_ref().filter(|_| follower.awaits_first_run()) {
                    unplanned = self.differences.unplanned(follower, &it.commit, &tip, Reason::NeverRun)?;
                }
                pass(why.into())
            }
            (None, None) if moved.is_some() => run(format!("{name} is new.")),
            (None, None) => pass(from_now_on),
            (None, Some(it)) => {
                let replayed = match before {
                    _ if !self.is_replay || moved.is_none() => None,
                    Some(before) => Some(self.differences.judge(follower, before, &tip)?),
                    None => Some(Ok(format!("{name} is new."))),
                };
                // The run that it waits for is about to be superseded.
                let loses_upstream = it.commit != tip
                    && follower.has_pending
                    && follower.upstream.iter().any(|id| self.starting.contains(id));
                let other_cause = replayed.clone().and_then(Result::ok).or_else(|| {
                    loses_upstream.then(|| "It was waiting for a workspace that now has this commit.".into())
                });
                match self.decide(follower, it, &tip, other_cause)? {
                    Decision::Pass { why, backlog } => {
                        Decision::Pass { why: why.or(replayed.and_then(Result::err)), backlog }
                    }
                    decision => decision,
                }
            }
        };
        let idle = || format!("It follows {name}, which has no commit that is new to it.");
        Ok(match decision {
            Decision::Run { cause, hold } => Verdict::Start(Start { cause, revision, tag: None, hold }),
            Decision::Pass { why: None, backlog } if backlog == *follower.backlog => Verdict::Idle(idle()),
            Decision::Pass { why, backlog } => {
                let lacks_folder = follower.lacks_folder && self.differences.lacks_folder(follower, &tip)?;
                let is_taken = backlog.run.is_some() && follower.backlog.unjudged_since.is_some();
                let why =
                    why.unwrap_or_else(|| if is_taken { "A run by hand has this commit.".into() } else { idle() });
                Verdict::Skip(Skip { why, revision, tag: None, lacks_folder, backlog, unplanned })
            }
        })
    }
}
