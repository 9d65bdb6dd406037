//! Lists an organization's pull requests and pushes across its repositories, each with the totals of its runs.

use std::collections::HashMap;

use furrow_model::ids::ChangeSetId;
use furrow_model::plan::Counts;
use furrow_model::run::lifecycle::RunStatus;
use furrow_platform::{Page, Paged, Result};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::sources::repositories;

use crate::change_sets::ChangeSet;
use crate::pulls::{self, PullRequest};

/// The runs of a change set, counted by how they stand. Only the workspaces that the actor may see are counted.
#[derive(Clone, Default)]
pub struct Totals {
    pub failed: u32,
    /// Runs that wait for a confirmation, an approval or a policy override.
    pub waiting: u32,
    pub running: u32,
    /// Runs that were canceled or discarded.
    pub stopped: u32,
    pub succeeded: u32,
    /// Workspaces that the commit affects, and that got no run.
    pub unplanned: u32,
    pub resources: Counts,
}

impl Totals {
    /// Counts `runs` runs that have this status, and whose plans add up to `resources`.
    pub fn add(&mut self, status: RunStatus, runs: u32, resources: Counts) {
        *match status {
            RunStatus::Errored | RunStatus::PolicySoftFailed => &mut self.failed,
            RunStatus::Planned | RunStatus::PostPlanAwaitingDecision | RunStatus::PolicyOverride => &mut self.waiting,
            RunStatus::Canceled | RunStatus::Discarded => &mut self.stopped,
            RunStatus::Applied | RunStatus::PlannedAndFinished | RunStatus::PlannedAndSaved => &mut self.succeeded,
            _ => &mut self.running,
        } += runs;
        let Counts { add, change, destroy, import } = &mut self.resources;
        for (total, more) in
            [(add, resources.add), (change, resources.change), (destroy, resources.destroy), (import, resources.import)]
        {
            *total = total.saturating_add(more);
        }
    }

    pub fn workspaces(&self) -> u32 {
        self.failed + self.waiting + self.running + self.stopped + self.succeeded + self.unplanned
    }
}

/// A pull request or a push, with the name of its repository.
pub struct Review<T> {
    pub subject: T,
    pub repository: String,
    pub totals: Totals,
}

async fn totals(app: &Runs, actor: &Actor, sets: &[uuid::Uuid]) -> Result<HashMap<ChangeSetId, Totals>> {
    let reach = actor.reach(Action::See);
    let rows = sqlx::query!(
        r#"WITH latest AS (
               (SELECT DISTINCT ON (change_set_id, workspace_id) change_set_id, workspace_id, status, id FROM runs
                WHERE change_set_id = ANY($1) ORDER BY change_set_id, workspace_id, position DESC)
               UNION ALL SELECT change_set_id, workspace_id, NULL, NULL FROM unplanned_workspaces u WHERE change_set_id = ANY($1)
               AND NOT EXISTS (SELECT FROM runs WHERE change_set_id = u.change_set_id AND workspace_id = u.workspace_id)
           )
           SELECT l.change_set_id AS "set!: ChangeSetId", l.status AS "status: RunStatus", count(*) AS "count!",
                  coalesce(sum((s.counts ->> 'add')::bigint), 0)::bigint AS "add!",
                  coalesce(sum((s.counts ->> 'change')::bigint), 0)::bigint AS "change!",
                  coalesce(sum((s.counts ->> 'destroy')::bigint), 0)::bigint AS "destroy!"
           FROM latest l JOIN workspaces w ON w.id = l.workspace_id LEFT JOIN steps s ON s.run_id = l.id AND s.kind = 'plan'
           WHERE w.deleted_at IS NULL AND ($2::uuid[] IS NULL OR ARRAY[w.organization_id, w.project_id, w.id] && $2)
           GROUP BY 1, 2"#,
        sets,
        reach.as_deref(),
    );
    let mut all = HashMap::<_, Totals>::new();
    for row in rows.fetch_all(&app.db).await? {
        let [count, add, change, destroy] =
            [row.count, row.add, row.change, row.destroy].map(|it| it.try_into().unwrap_or(u32::MAX));
        let totals = all.entry(row.set).or_default();
        match row.status {
            Some(status) => totals.add(status, count, Counts { add, change, destroy, import: 0 }),
            None => totals.unplanned += count,
        }
    }
    Ok(all)
}

/// The names of the repositories that the actor may see, by id.
async fn visible_repositories(
    app: &Runs,
    organization: &Permitted<Organization>,
) -> Result<HashMap<uuid::Uuid, String>> {
    Ok(repositories::list(app, organization).await?.iter().map(|it| (it.id.uuid(), it.name.clone())).collect())
}

/// The lists are not counted, so their total reaches only to the first item of the next page.
fn uncounted<T>(mut items: Vec<T>, page: Page) -> Paged<T> {
    let total = page.offset() + items.len() as i64;
    items.truncate(page.size as usize);
    Paged { items, page, total }
}

/// Lists the open or the closed pull requests, the most recently updated first.
pub async fn pull_requests(
    app: &Runs,
    organization: &Permitted<Organization>,
    is_open: bool,
    page: Page,
) -> Result<Paged<Review<PullRequest>>> {
    let names = visible_repositories(app, organization).await?;
    let rows = sqlx::query!(
        r#"SELECT p.id, s.id AS "set?" FROM pull_requests p
           LEFT JOIN change_sets s ON coalesce(s.pull_request_id, s.repository_id) = p.id AND s.commit_id = p.head
           WHERE p.repository_id = ANY($1) AND p.is_open = $2 ORDER BY p.updated_at DESC LIMIT $3 OFFSET $4"#,
        &Vec::from_iter(names.keys().copied()),
        is_open,
        page.size + 1,
        page.offset(),
    );
    let rows = rows.fetch_all(&app.db).await?;
    let sets = Vec::from_iter(rows.iter().filter_map(|row| Some(row.set?.uuid())));
    let (mut totals, mut reviews) = (totals(app, organization.actor(), &sets).await?, Vec::new());
    for row in rows {
        let pull = pulls::get(app, row.id).await?;
        let totals = row.set.and_then(|set| totals.remove(&set)).unwrap_or_default();
        reviews.push(Review { repository: names[&pull.repository_id.uuid()].clone(), subject: pull, totals });
    }
    Ok(uncounted(reviews, page))
}

/// Lists the change sets of pushes, newest first.
pub async fn pushes(
    app: &Runs,
    organization: &Permitted<Organization>,
    page: Page,
) -> Result<Paged<Review<ChangeSet>>> {
    let names = visible_repositories(app, organization).await?;
    let sets = sqlx::query_as!(
        ChangeSet,
        "SELECT * FROM change_sets WHERE repository_id = ANY($1) AND pull_request_id IS NULL ORDER BY created_at DESC LIMIT $2 OFFSET $3",
        &Vec::from_iter(names.keys().copied()),
        page.size + 1,
        page.offset(),
    );
    let sets = sets.fetch_all(&app.db).await?;
    let mut totals = totals(app, organization.actor(), &Vec::from_iter(sets.iter().map(|set| set.id.uuid()))).await?;
    let review = |set: ChangeSet| Review {
        repository: names[&set.repository_id.uuid()].clone(),
        totals: totals.remove(&set.id).unwrap_or_default(),
        subject: set,
    };
    Ok(uncounted(sets.into_iter().map(review).collect(), page))
}
