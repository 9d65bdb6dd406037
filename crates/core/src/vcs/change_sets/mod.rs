//! The runs of one commit or pull request, as one change.

mod groups;

use std::collections::HashSet;

use furrow_model::ids::{ChangeSetId, PullRequestId, RepositoryId, RunId};
pub use groups::Group;
pub(super) use groups::{group, standing};

use super::outbox::{self, Task};
use super::pulls::merge_approvals;
use super::repositories::{self, Repository};
use crate::access::{Actor, Permitted};
use crate::runs::{self, Decision, Run};
use crate::{App, Error, Page, Paged, Result, Time, Tx};

const NOUN: &str = "change set";

#[derive(Clone, Debug)]
pub struct ChangeSet {
    pub id: ChangeSetId,
    pub repository_id: RepositoryId,
    pub commit_id: String,
    pub pull_request_id: Option<PullRequestId>,
    pub title: String,
    pub created_at: Time,
}

pub(crate) async fn open(
    tx: &mut Tx,
    repository: RepositoryId,
    commit: &str,
    pull: Option<PullRequestId>,
    title: &str,
) -> Result<ChangeSetId> {
    let id = sqlx::query_scalar!(
        "INSERT INTO change_sets (id, repository_id, commit_id, pull_request_id, title) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (coalesce(pull_request_id, repository_id), commit_id) DO UPDATE SET title = $5 RETURNING id",
        ChangeSetId::generate().uuid(),
        repository.uuid(),
        commit,
        pull.map(PullRequestId::uuid),
        title,
    );
    Ok(id.fetch_one(tx).await?)
}

async fn get(tx: &mut Tx, id: ChangeSetId) -> Result<ChangeSet> {
    let set = sqlx::query_as!(ChangeSet, "SELECT * FROM change_sets WHERE id = $1", id.uuid());
    set.fetch_optional(tx).await?.ok_or(Error::NotFound(NOUN))
}

/// Has the host told how its runs stand. `has_new_plan` is for one that now waits for a person.
pub(crate) async fn report(tx: &mut Tx, id: ChangeSetId, has_new_plan: bool) -> Result<()> {
    let set = get(tx, id).await?;
    if has_new_plan {
        outbox::queue(tx, set.repository_id, Task::Carry).await?;
    }
    outbox::report(tx, set.repository_id, &set.commit_id, set.pull_request_id).await
}

pub(super) async fn of_commit(
    app: &App,
    repository: RepositoryId,
    commit: &str,
    pull: Option<PullRequestId>,
) -> Result<Option<ChangeSet>> {
    let set = sqlx::query_as!(
        ChangeSet,
        "SELECT * FROM change_sets WHERE coalesce(pull_request_id, repository_id) = $1 AND commit_id = $2",
        pull.map_or(repository.uuid(), PullRequestId::uuid),
        commit
    );
    Ok(set.fetch_optional(&app.db).await?)
}

pub async fn find(app: &App, actor: &Actor, id: ChangeSetId) -> Result<Permitted<ChangeSet>> {
    let set = get(&mut *app.db.acquire().await?, id).await?;
    Ok(repositories::find(app, actor, set.repository_id).await.map_err(Error::as_missing(NOUN))?.extend(set))
}

/// Newest first.
pub async fn list(app: &App, repository: &Permitted<Repository>, page: Page) -> Result<Paged<Permitted<ChangeSet>>> {
    let id = repository.id.uuid();
    let total = sqlx::query_scalar!(r#"SELECT count(*) AS "total!" FROM change_sets WHERE repository_id = $1"#, id)
        .fetch_one(&app.db)
        .await?;
    let sets = sqlx::query_as!(
        ChangeSet,
        "SELECT * FROM change_sets WHERE repository_id = $1 ORDER BY created_at DESC LIMIT $2 OFFSET $3",
        id,
        page.size,
        page.offset()
    );
    Ok(Paged { items: repository.extend_to(sets.fetch_all(&app.db).await?), page, total })
}

/// The newest in each workspace, by name.
pub(super) async fn all_runs(app: &App, set: Option<&ChangeSet>) -> Result<Vec<Run>> {
    let ids = sqlx::query_scalar!(
        "SELECT DISTINCT ON (workspace_id) id FROM runs WHERE change_set_id = $1 ORDER BY workspace_id, position DESC",
        set.map(|set| set.id.uuid())
    );
    let ids: Vec<_> = ids.fetch_all(&app.db).await?.into_iter().map(RunId::uuid).collect();
    let mut runs = runs::load(app, &ids).await?;
    runs.sort_by_key(|run| run.workspace.to_lowercase());
    Ok(runs)
}

/// Of the runs that the actor may see.
pub async fn groups(app: &App, set: &Permitted<ChangeSet>) -> Result<Vec<Group<Permitted<Run>>>> {
    Ok(group(set.actor().sift(all_runs(app, Some(set)).await?), |run| run))
}

furrow_model::text_enum! {
    pub enum Verdict {
        Apply = "apply",
        Approve = "approve",
        Discard = "discard",
        ApproveForMerge = "approve-for-merge",
    }
}

impl Verdict {
    fn decision(self) -> Option<Decision> {
        self.as_str().parse().ok()
    }

    pub fn is_offered(self, run: &Permitted<Run>) -> bool {
        self.decision().map_or_else(|| merge_approvals::is_offered(run), |decision| run.offers(decision))
    }
}

/// Decides on each run by itself, with the actor's rights in its workspace. Refused if none could be decided on.
pub async fn decide(
    app: &App,
    set: &Permitted<ChangeSet>,
    ids: &[RunId],
    verdict: Verdict,
    comment: &str,
) -> Result<Vec<(Run, Result<()>)>> {
    let mut runs = set.actor().sift(runs::load(app, &Vec::from_iter(ids.iter().map(|id| id.uuid()))).await?);
    runs.retain(|run| run.change_set == Some(set.id));
    if runs.is_empty() || runs.len() < HashSet::<&RunId>::from_iter(ids).len() {
        return Err(Error::invalid("", "Name a group, or runs of this change set. Nothing was decided."));
    }
    let mut results = Vec::new();
    for run in runs {
        let result = match verdict.decision() {
            Some(decision) => runs::decide(app, &run, decision, comment).await,
            None => merge_approvals::give(app, &run).await,
        };
        results.push((Run::clone(&run), result));
    }
    if results.iter().all(|(_, result)| result.is_err()) {
        return results.swap_remove(0).1.map(|()| results);
    }
    Ok(results)
}

/// Retention has taken their runs. One that names unplanned workspaces stays for 30 days, and while it is that of an
/// open pull request.
pub(crate) async fn discard_empty(app: &App) -> Result<()> {
    sqlx::query!(
        "DELETE FROM change_sets s WHERE created_at < now() - interval '1 day' AND NOT EXISTS (SELECT FROM runs WHERE change_set_id = s.id)
         AND NOT (EXISTS (SELECT FROM unplanned_workspaces WHERE change_set_id = s.id) AND (
             created_at > now() - interval '30 days'
             OR EXISTS (SELECT FROM pull_requests WHERE id = s.pull_request_id AND is_open AND head = s.commit_id)))"
    )
        .execute(&app.db)
        .await?;
    Ok(())
}
