//! Lists what needs a person's attention, and recent runs, across their organizations.

use furrow_model::RunOperation;
use furrow_model::ids::{RunId, WorkspaceId};
use furrow_platform::{Page, Paged, Result};
use furrow_runs::runs::{self, Decision, Run, RunDecisions};
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Workspace};

use crate::App;

/// The most entries in each list of [`Attention`]. The filters of the workspace list show the rest.
pub const SHOWN: usize = 20;

/// The runs and workspaces that the actor can act on. Each list has the newest first.
pub struct Attention {
    pub decisions: Vec<Permitted<Run>>,
    /// The failed runs that are still their workspace's current run.
    pub failures: Vec<Permitted<Run>>,
    pub held: Vec<Permitted<Workspace>>,
}

async fn load(app: &App, actor: &Actor, ids: impl IntoIterator<Item = RunId>) -> Result<Vec<Permitted<Run>>> {
    Ok(actor.filter_visible(runs::load(app, &ids.into_iter().map(RunId::uuid).collect::<Vec<_>>()).await?))
}

pub async fn attention(app: &App, actor: &Actor) -> Result<Attention> {
    let teams: Vec<_> = actor.grants.teams.iter().map(|team| team.uuid()).collect();
    let [applies, plans, locks, overrides] =
        [Action::Apply, Action::Plan, Action::Lock, Action::OverridePolicies].map(|action| actor.reach(action));
    let found = sqlx::query!(
        r#"WITH live AS NOT MATERIALIZED (
               SELECT *, ARRAY[organization_id, project_id, id] AS places FROM workspaces WHERE deleted_at IS NULL
           )
           SELECT ARRAY(SELECT r.id FROM runs r JOIN live w ON w.id = r.workspace_id
                        WHERE r.status IN ('planned', 'planned_and_saved', 'policy_override', 'post_plan_awaiting_decision')
                          AND ($1::uuid[] IS NULL OR w.places && $1 OR w.approval_team_id = ANY($2) OR r.status IN ('policy_override', 'post_plan_awaiting_decision') AND w.places && $6
                               OR EXISTS (SELECT FROM approval_rules WHERE workspace_id = w.id AND team_id = ANY($2))
                               OR EXISTS (SELECT FROM gates WHERE run_id = r.id AND team_id = ANY($2)))
                        ORDER BY r.position DESC LIMIT $5::bigint * 5) AS "open!: Vec<RunId>",
                  ARRAY(SELECT current_run_id FROM live w WHERE run_status = 'errored' AND ($3::uuid[] IS NULL OR places && $3)
                          AND NOT EXISTS (SELECT FROM locks WHERE workspace_id = w.id AND kind = 'hold')
                        ORDER BY last_run_position DESC LIMIT $5) AS "failed!: Vec<RunId>",
                  ARRAY(SELECT w.id FROM locks l JOIN live w ON w.id = l.workspace_id
                        WHERE l.kind = 'hold' AND ($4::uuid[] IS NULL OR w.places && $4)
                        ORDER BY l.created_at DESC LIMIT $5) AS "held!: Vec<WorkspaceId>""#,
        applies.as_deref(),
        &teams,
        plans.as_deref(),
        locks.as_deref(),
        SHOWN as i64,
        overrides.as_deref(),
    );
    let found = found.fetch_one(&app.db).await?;
    let mut decisions = load(app, actor, found.open).await?;
    decisions
        .retain(|run| [Decision::Approve, Decision::Confirm, Decision::Override].into_iter().any(|it| run.offers(it)));
    decisions.truncate(SHOWN);
    let (failures, held) =
        (load(app, actor, found.failed).await?, workspaces::find_all(app, actor, &found.held).await?);
    Ok(Attention { decisions, failures, held })
}

/// The runs that the actor may see, in one organization or in all, newest first.
///
/// The total counts only as far as the first run of the next page.
pub async fn recent(
    app: &App,
    actor: &Actor,
    organization: Option<&Organization>,
    operations: &[RunOperation],
    page: Page,
) -> Result<Paged<Permitted<Run>>> {
    let reach = actor.reach(Action::See);
    // The newest N runs are in the N workspaces that ran most recently. With a filter, they can be in any workspace.
    let ids = sqlx::query_scalar!(
        r#"SELECT r.id AS "id!: RunId" FROM (
               SELECT id FROM workspaces WHERE deleted_at IS NULL AND last_run_position IS NOT NULL
                 AND ($1::uuid[] IS NULL OR ARRAY[organization_id, project_id, id] && $1)
                 AND ($2::uuid IS NULL OR organization_id = $2)
               ORDER BY last_run_position DESC LIMIT CASE WHEN cardinality($4::text[]) = 0 THEN $3::bigint END
           ) w, LATERAL (SELECT id, position FROM runs WHERE workspace_id = w.id AND origin NOT IN ('drift-check', 'preview')
                         AND (cardinality($4) = 0 OR run_operation(plan_only, save_plan, spec) = ANY($4)) ORDER BY position DESC LIMIT $3) r
           ORDER BY r.position DESC LIMIT $3"#,
        reach.as_deref(),
        organization.map(|organization| organization.id.uuid()),
        page.offset() + page.size + 1,
        &Vec::from_iter(operations.iter().map(ToString::to_string)),
    );
    let Paged { items, total, .. } = page.cut(ids.fetch_all(&app.db).await?);
    Ok(Paged { items: load(app, actor, items).await?, page, total })
}

/// Loads the current run and the newest saved plan of each workspace, where it has them.
pub async fn current_runs(
    app: &App,
    actor: &Actor,
    workspaces: &[Permitted<Workspace>],
) -> Result<Vec<Permitted<Run>>> {
    let saved = sqlx::query_scalar!(
        "SELECT DISTINCT ON (workspace_id) id FROM runs WHERE workspace_id = ANY($1) AND status = 'planned_and_saved'
         AND finished_at IS NULL ORDER BY workspace_id, position DESC",
        &Vec::from_iter(workspaces.iter().map(|workspace| workspace.id.uuid()))
    );
    let current = Vec::from_iter(workspaces.iter().filter_map(|workspace| Some(workspace.current_run?.0)));
    load(app, actor, current.into_iter().chain(saved.fetch_all(&app.db).await?)).await
}
