//! The workspaces of a repository, with just what decides whether a change concerns them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use furrow_model::WorkingDirectory;
use furrow_model::ids::{RepositoryId, WorkspaceId};
use furrow_model::observed::{Changed, Paths};
use furrow_model::triggers::{GlobSet, Triggers, globs};
use furrow_vcs::Mirror;
use sqlx::types::Json;

use super::short;
use crate::{App, Result};

#[derive(Clone)]
pub(super) struct Follower {
    pub id: WorkspaceId,
    pub name: String,
    pub reference: String,
    pub working_directory: WorkingDirectory,
    pub triggers: Json<Triggers>,
    is_local: bool,
    pub has_run: bool,
    pub handled: Option<String>,
    pub is_from_elsewhere: Option<bool>,
    pub handled_tag: Option<String>,
    /// The commits of its runs that may yet be applied.
    pub open_commits: Vec<String>,
    /// Whether a run of a change set is yet to start.
    pub has_pending: bool,
    pub lacks_folder: bool,
    /// `None` while there is no complete record.
    observed: Option<Json<Paths>>,
    /// All that it depends on, directly or not.
    pub upstream: Vec<WorkspaceId>,
}

/// Each comes after all that it depends on. One that runs a module has the repository only for its credentials.
pub(super) async fn load(app: &App, repository: RepositoryId) -> Result<Vec<Follower>> {
    let followers = sqlx::query_as!(
        Follower,
        r#"SELECT w.id, w.name, w.reference, w.working_directory, w.triggers, w.is_local,
                  w.last_run_position IS NOT NULL AS "has_run!", h.commit_id AS "handled?", h.tag AS handled_tag, h.is_from_elsewhere AS "is_from_elsewhere?",
                  array_remove(ARRAY(SELECT coalesce(commit_id, binding -> 'commit' ->> 'id') FROM runs
                      WHERE workspace_id = w.id AND finished_at IS NULL AND NOT plan_only AND pull_request_id IS NULL
                      AND spec -> 'code' -> 'repository' ->> 'reference' = w.reference AND repository_id = $1), NULL) AS "open_commits!",
                  EXISTS (SELECT FROM runs WHERE workspace_id = w.id AND finished_at IS NULL AND status = 'pending' AND wave = change_set_id) AS "has_pending!",
                  coalesce(h.lacks_folder, false) AS "lacks_folder!",
                  (SELECT paths FROM observations WHERE workspace_id = w.id AND observed_at >= doubted_at) AS "observed: Json<Paths>",
                  CASE WHEN EXISTS (SELECT FROM run_triggers WHERE workspace_id = w.id) THEN ARRAY(SELECT upstream_of(w.id)) ELSE '{}' END
                      AS "upstream!: Vec<WorkspaceId>"
           FROM workspaces w LEFT JOIN handled_commits h ON h.workspace_id = w.id
           WHERE w.repository_id = $1 AND w.deleted_at IS NULL AND w.module IS NULL ORDER BY lower(w.name)"#,
        repository.uuid()
    );
    let mut followers = followers.fetch_all(&app.db).await?;
    followers.sort_by_key(|follower| follower.upstream.len());
    Ok(followers)
}

/// Whether any of these has been given other settings since it was loaded.
pub(super) async fn are_outdated(app: &App, repository: RepositoryId, loaded: &[Follower]) -> Result<bool> {
    let now = sqlx::query!(
        "SELECT id, reference, working_directory, triggers, is_local FROM workspaces
         WHERE repository_id = $1 AND deleted_at IS NULL AND module IS NULL",
        repository.uuid()
    );
    let now: HashMap<_, _> = now.fetch_all(&app.db).await?.into_iter().map(|it| (it.id, it)).collect();
    Ok(loaded.iter().any(|before| {
        now.get(&before.id).is_some_and(|now| {
            (&now.reference, &now.working_directory, &now.triggers, now.is_local)
                != (&before.reference, &before.working_directory, &before.triggers, before.is_local)
        })
    }))
}

impl Follower {
    /// Why nothing starts here, whatever has changed.
    pub fn objection(&self) -> Option<&'static str> {
        if self.is_local {
            Some("Its runs happen on people's own machines.")
        } else if !self.has_run && !self.triggers.queue_all_runs {
            Some("It has had no run yet. Start its first one by hand.")
        } else {
            None
        }
    }
}

/// Compiles each list of patterns once, however many workspaces have it.
#[derive(Default)]
pub(super) struct Matcher(HashMap<Vec<String>, GlobSet>);

impl Matcher {
    /// Why the change concerns the workspace, if it does.
    pub fn reason(&mut self, follower: &Follower, changed: &Changed) -> Option<String> {
        let (triggers, patterns) = (&follower.triggers, &follower.triggers.trigger_patterns);
        let patterns = self.0.entry(patterns.clone()).or_insert_with(|| globs(patterns, false).unwrap_or_default());
        match (triggers.first_match(&follower.working_directory, patterns, changed), &follower.observed) {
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

/// Compares each pair of commits once, however many workspaces ask.
pub(super) struct Differences<'a> {
    mirror: &'a Mirror,
    known: HashMap<(String, String), Option<Changed>>,
    matcher: Matcher,
}

impl<'a> Differences<'a> {
    pub fn new(mirror: &'a Mirror) -> Self {
        Self { mirror, known: HashMap::new(), matcher: Matcher::default() }
    }

    /// Why the change from `before` to `after` concerns the workspace, or as the inner error why it does not.
    pub fn judge(&mut self, follower: &Follower, before: &str, after: &str) -> Result<Result<String, String>> {
        let changed = match self.known.entry((before.to_owned(), after.to_owned())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(self.mirror.changed(before, after)?),
        };
        let Some(changed) = changed else {
            return Ok(Ok(format!("What has changed since {} cannot be told.", short(before))));
        };
        Ok(self.matcher.reason(follower, changed).ok_or_else(|| match &changed.paths[..] {
            [] => "No file has changed.".into(),
            [path, more @ ..] => {
                let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
                format!(
                    "What has changed ({path}{more}) is outside its working directory, its triggers and what it reads."
                )
            }
        }))
    }

    pub fn lacks_folder(&self, follower: &Follower, commit: &str) -> Result<bool> {
        Ok(self.mirror.lacks_files(commit, follower.working_directory.as_str(), furrow_model::discovery::is_code)?)
    }
}
