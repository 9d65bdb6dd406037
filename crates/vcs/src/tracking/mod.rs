//! The workspaces that track a repository, and whether a change affects each of them.

mod estimate;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use furrow_git::Mirror;
use furrow_model::WorkingDirectory;
use furrow_model::code::discovery::is_code;
use furrow_model::code::observed::{Changed, Paths, ancestors, join};
use furrow_model::code::terragrunt::{Files, Graph, STACK_FILE};
use furrow_model::ids::{RepositoryId, WorkspaceId};
use furrow_model::vcs::pushes::{Backlog, History, Progress};
use furrow_model::workspace::Environment;
use furrow_model::workspace::triggers::{GlobSet, Triggers, globs};
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use sqlx::types::Json;

use crate::change_sets::unplanned::Reason;
use crate::short;

/// The parts of a workspace that decide whether a change starts a run in it.
#[derive(Clone)]
pub struct TrackingWorkspace {
    pub id: WorkspaceId,
    pub name: String,
    pub reference: String,
    pub working_directory: WorkingDirectory,
    pub triggers: Json<Triggers>,
    environment: Json<Environment>,
    pub is_local: bool,
    pub has_run: bool,
    /// The newest commit that has been handled for the workspace, with or without a run.
    pub handled: Option<String>,
    /// Whether the workspace has moved to another repository since that commit was handled.
    pub is_from_elsewhere: Option<bool>,
    pub handled_tag: Option<String>,
    pub backlog: Json<Backlog>,
    /// Whether an upstream workspace stopped this workspace's run, and would still stop a new one.
    pub is_blocked_upstream: bool,
    /// The commits of its runs that may yet be applied.
    pub open_commits: Vec<String>,
    /// Whether a run of a change set is yet to start.
    pub has_pending: bool,
    /// Whether the working directory has no code in the handled commit.
    pub lacks_folder: bool,
    /// The observed paths. `None` while they are missing or stale.
    observed: Option<Json<Paths>>,
    /// All the workspaces that it depends on through run triggers, directly or not.
    pub upstream: Vec<WorkspaceId>,
    /// The workspaces whose runs go before its own, which includes those that it is seen to read.
    pub ordered_before: Vec<WorkspaceId>,
}

/// Loads the tracking workspaces, each after all those that it depends on. A workspace that runs a module is left out,
/// because it uses the repository only for its credentials, and so is a shadow, which plans only what its source has.
pub async fn load(app: &Runs, repository: RepositoryId) -> Result<Vec<TrackingWorkspace>> {
    let workspaces = sqlx::query_as!(
        TrackingWorkspace,
        r#"SELECT w.id, w.name, w.reference, w.working_directory, w.triggers, w.is_local,
                  w.triggers AS "environment: Json<Environment>",
                  w.last_run_position IS NOT NULL AS "has_run!", h.commit_id AS "handled?", h.tag AS handled_tag, h.is_from_elsewhere AS "is_from_elsewhere?",
                  array_remove(ARRAY(SELECT coalesce(commit_id, binding -> 'commit' ->> 'id') FROM runs
                      WHERE workspace_id = w.id AND finished_at IS NULL AND NOT plan_only AND pull_request_id IS NULL
                      AND spec -> 'code' -> 'repository' ->> 'reference' = w.reference AND repository_id = $1), NULL) AS "open_commits!",
                  EXISTS (SELECT FROM runs WHERE workspace_id = w.id AND finished_at IS NULL AND status = 'pending' AND wave = change_set_id) AS "has_pending!",
                  coalesce(h.lacks_folder, false) AS "lacks_folder!", coalesce(h.backlog, '{}') AS "backlog!: Json<Backlog>",
                  CASE WHEN h.backlog ->> 'interruption' = 'upstream-stopped' THEN EXISTS (
                      SELECT FROM workspaces u, LATERAL (
                          SELECT id, status FROM runs WHERE workspace_id = u.id AND NOT plan_only AND NOT save_plan ORDER BY position DESC LIMIT 1
                      ) last WHERE u.id IN (SELECT upstream_of(w.id)) AND u.deleted_at IS NULL
                      AND (last.status NOT IN ('applied', 'planned_and_finished') OR last.id IN (SELECT run_id FROM ended_runs))
                  ) ELSE false END AS "is_blocked_upstream!",
                  (SELECT paths FROM observations WHERE workspace_id = w.id AND observed_at >= doubted_at) AS "observed: Json<Paths>",
                  CASE WHEN EXISTS (SELECT FROM run_triggers WHERE workspace_id = w.id) THEN ARRAY(SELECT upstream_of(w.id)) ELSE '{}' END
                      AS "upstream!: Vec<WorkspaceId>",
                  CASE WHEN EXISTS (SELECT FROM all_dependencies WHERE workspace_id = w.id) THEN ARRAY(SELECT ordered_before(w.id)) ELSE '{}' END
                      AS "ordered_before!: Vec<WorkspaceId>"
           FROM workspaces w LEFT JOIN handled_commits h ON h.workspace_id = w.id
           WHERE w.repository_id = $1 AND w.deleted_at IS NULL AND w.module IS NULL
             AND NOT EXISTS (SELECT FROM shadows WHERE workspace_id = w.id) ORDER BY lower(w.name)"#,
        repository.uuid()
    );
    let mut workspaces = workspaces.fetch_all(&app.db).await?;
    workspaces.sort_by_key(|workspace| workspace.ordered_before.len());
    Ok(workspaces)
}

/// Whether the repository has workspaces, and all of them are shadows. Nothing is then written to its git host.
pub(crate) async fn has_only_shadows(app: &Runs, repository: RepositoryId) -> Result<bool> {
    let all = sqlx::query_scalar!(
        "SELECT bool_and(id IN (SELECT workspace_id FROM shadows)) FROM workspaces WHERE repository_id = $1 AND deleted_at IS NULL",
        repository.uuid()
    );
    Ok(all.fetch_one(&app.db).await? == Some(true))
}

/// Whether the settings of any of these workspaces have changed since they were loaded.
pub(crate) async fn are_outdated(app: &Runs, repository: RepositoryId, loaded: &[TrackingWorkspace]) -> Result<bool> {
    let now = sqlx::query!(
        r#"SELECT id, reference, working_directory, triggers, triggers AS "environment: Json<Environment>", is_local
           FROM workspaces WHERE repository_id = $1 AND deleted_at IS NULL AND module IS NULL"#,
        repository.uuid()
    );
    let now: HashMap<_, _> = now.fetch_all(&app.db).await?.into_iter().map(|it| (it.id, it)).collect();
    Ok(loaded.iter().any(|before| {
        now.get(&before.id).is_some_and(|now| {
            (&now.reference, &now.working_directory, &now.triggers, &now.environment, now.is_local)
                != (
                    &before.reference,
                    &before.working_directory,
                    &before.triggers,
                    &before.environment,
                    before.is_local,
                )
        })
    }))
}

impl TrackingWorkspace {
    /// Returns why no push starts a run in this workspace, if that is so.
    pub(crate) fn why_no_runs(&self) -> Option<&'static str> {
        if self.is_local {
            Some("Its runs happen on people's own machines.")
        } else {
            self.awaits_first_run().then_some(Reason::NeverRun.explanation())
        }
    }

    pub fn awaits_first_run(&self) -> bool {
        !self.is_local && !self.has_run && !self.triggers.queue_all_runs
    }

    /// Returns `None` until a commit has been handled for the workspace.
    pub fn progress(&self) -> Option<Progress> {
        Some(Progress { commit: self.handled.clone()?, backlog: self.backlog.0.clone() })
    }
}

/// Compiles each list of patterns once, however many workspaces have it.
#[derive(Default)]
pub struct Matcher(HashMap<Vec<String>, GlobSet>);

impl Matcher {
    /// Returns why the change affects the workspace, if it does.
    pub fn reason(&mut self, workspace: &TrackingWorkspace, changed: &Changed) -> Option<String> {
        self.reason_given(workspace, changed, workspace.observed.as_deref())
    }

    /// Like [`Self::reason`], but with `observed` as the workspace's observed paths.
    fn reason_given(
        &mut self,
        workspace: &TrackingWorkspace,
        changed: &Changed,
        observed: Option<&Paths>,
    ) -> Option<String> {
        let (triggers, patterns) = (&workspace.triggers, &workspace.triggers.trigger_patterns);
        let patterns = self.0.entry(patterns.clone()).or_insert_with(|| globs(patterns, false).unwrap_or_default());
        match (triggers.first_match(&workspace.working_directory, &workspace.environment, patterns, changed), observed)
        {
            (Some(path), _) => Some(format!("{path} has changed.")),
            _ if !triggers.file_triggers_enabled => Some("Every commit starts a run here.".into()),
            _ if !triggers.observed_paths_enabled => None,
            (None, Some(observed)) => changed.touches(observed),
            (None, None) => {
                Some(format!("{} has changed, and what its runs read is not fully known.", changed.paths.first()?))
            }
        }
    }
}

type Comparisons = HashMap<(String, String), Option<Changed>>;

fn compare<'a>(mirror: &Mirror, known: &'a mut Comparisons, before: &str, after: &str) -> Result<&'a Option<Changed>> {
    Ok(match known.entry((before.to_owned(), after.to_owned())) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(place) => place.insert(mirror.changed(before, after)?),
    })
}

/// Compares each pair of commits once, however many workspaces ask.
pub struct Differences<'a> {
    mirror: &'a Mirror,
    known: Comparisons,
    matcher: Matcher,
}

impl<'a> Differences<'a> {
    pub fn new(mirror: &'a Mirror) -> Self {
        Self { mirror, known: HashMap::new(), matcher: Matcher::default() }
    }

    /// Returns why the change from `before` to `after` affects the workspace. The inner error says why it does not.
    pub(crate) fn affects(
        &mut self,
        workspace: &TrackingWorkspace,
        before: &str,
        after: &str,
    ) -> Result<Result<String, String>> {
        let Some(changed) = compare(self.mirror, &mut self.known, before, after)? else {
            return Ok(Ok(format!("What has changed since {} cannot be told.", short(before))));
        };
        Ok(self.matcher.reason(workspace, changed).ok_or_else(|| match &changed.paths[..] {
            [] => "No file has changed.".into(),
            [path, more @ ..] => {
                let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
                format!(
                    "What has changed ({path}{more}) is outside its working directory, its triggers and what it reads."
                )
            }
        }))
    }

    /// Like [`Self::affects`], for a workspace that gets no run. If it has no observed paths, they are estimated from
    /// its code. One such workspace would otherwise fail the status of every commit in its repository.
    fn may_affect(&mut self, workspace: &TrackingWorkspace, before: &str, after: &str) -> Result<bool> {
        let Some(changed) = compare(self.mirror, &mut self.known, before, after)? else { return Ok(true) };
        let mut concerns = |observed: Option<&Paths>| self.matcher.reason_given(workspace, changed, observed).is_some();
        Ok(match &workspace.observed {
            Some(observed) => concerns(Some(observed)),
            None => {
                concerns(Some(&Paths::new()))
                    || concerns(estimate::paths(self.mirror, after, workspace.working_directory.as_str())?.as_ref())
            }
        })
    }

    /// Whether `before` has the workspace's folder and `after` does not.
    pub(crate) fn removes_folder(&self, workspace: &TrackingWorkspace, before: &str, after: &str) -> Result<bool> {
        Ok(self.lacks_folder(workspace, after)? && !self.lacks_folder(workspace, before).unwrap_or(false))
    }

    /// Returns what the commit's status must report for a workspace that gets no run because of `reason`, if anything.
    pub fn unplanned(
        &mut self,
        workspace: &TrackingWorkspace,
        before: &str,
        after: &str,
        reason: Reason,
    ) -> Result<Option<Reason>> {
        if self.lacks_folder(workspace, after)? {
            return Ok(self.removes_folder(workspace, before, after)?.then_some(Reason::FolderGone));
        }
        Ok(self.may_affect(workspace, before, after)?.then_some(reason))
    }

    pub fn lacks_folder(&self, workspace: &TrackingWorkspace, commit: &str) -> Result<bool> {
        let folder = workspace.working_directory.as_str();
        if !self.mirror.lacks_files(commit, folder, is_code)? {
            return Ok(false);
        }
        // A unit that a Terragrunt stack generates has no folder in the repository.
        let files = self.mirror.files_at(commit)?;
        let has_stack = |above: &&str| join(above, STACK_FILE).is_some_and(|path| files.read(&path).is_some());
        let stack = ancestors(folder).find(has_stack).map(|above| Graph::new(&files).stack(above));
        Ok(stack.is_none_or(|stack| !stack.is_incomplete && stack.units.iter().all(|unit| unit.folder != folder)))
    }
}

/// The repository's history, as it affects one workspace.
pub struct HistoryFor<'a, 'm>(pub &'a TrackingWorkspace, pub &'a mut Differences<'m>);

impl History for HistoryFor<'_, '_> {
    type Error = Error;

    fn concerns(&mut self, before: &str, after: &str) -> Result<Result<String, String>> {
        self.1.affects(self.0, before, after)
    }

    fn leads_to(&self, tip: &str, commit: &str) -> bool {
        self.1.mirror.leads_to(tip, commit).unwrap_or(false)
    }
}
