//! Findings about resources that keep changing. This module lists, acknowledges and mutes them. `detection` finds them
//! by comparing plans and applies with `histories`, and `lifecycle` raises and clears them.
//!
//! Invariant: a finding that pauses automatic applies stays open until a person has acknowledged or muted it, even if
//! the resource has stopped changing.

mod detection;
mod histories;
mod lifecycle;

pub(crate) use detection::{PlannedRun, non_converging, repair_would_loop};
pub use detection::{record_apply_report, record_planned_changes};
use furrow_model::automation::findings::{Evidence, Kind, Place};
use furrow_model::ids::{FindingId, RunId, WorkspaceId};
use furrow_platform::wakeups::wake;
use furrow_platform::{Error, Page, Paged, Result, Time};
use furrow_runs::Runs;
use furrow_runs::runs::Run;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Workspace};
use uuid::Uuid;

const KEPT_DAYS: i32 = 90;
/// How many findings are shown on a run's page or in a pull request's comment.
const FIRST_PAGE: Page = Page { number: 1, size: 20 };

furrow_model::text_enum! {
    pub enum Status {
        Open = "open",
        Muted = "muted",
        Cleared = "cleared",
    }
}

furrow_model::text_enum! {
    pub enum Answer {
        Acknowledge = "acknowledge",
        Mute = "mute",
        Unmute = "unmute",
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub id: FindingId,
    pub workspace_id: WorkspaceId,
    pub workspace: String,
    pub organization: String,
    pub address: String,
    pub kind: Kind,
    pub status: Status,
    /// The explanation, without the names of workspaces that the reader may not see.
    pub detail: String,
    pub attributes: Vec<String>,
    pub is_pausing: bool,
    pub occurrences: i32,
    pub last_run: Option<RunId>,
    pub created_at: Time,
    pub seen_at: Time,
    pub stopped_at: Option<Time>,
    pub acknowledged_by: Option<String>,
    pub muted_by: Option<String>,
}

/// What the actor can do with a finding.
pub trait FindingAnswers {
    fn offers(&self, answer: Answer) -> bool;
}

impl FindingAnswers for Permitted<Finding> {
    fn offers(&self, answer: Answer) -> bool {
        let is_useful = match answer {
            Answer::Acknowledge => self.is_pausing,
            Answer::Mute => self.status == Status::Open,
            Answer::Unmute => self.status == Status::Muted,
        };
        is_useful && self.allows(Action::Apply)
    }
}

/// A finding matches if it has `status`, or was detected in `run`, or has `id`.
#[derive(Default)]
struct Query {
    workspace: Option<WorkspaceId>,
    organization: Option<Uuid>,
    status: Option<Status>,
    run: Option<RunId>,
    id: Option<FindingId>,
}

async fn search(app: &Runs, actor: &Actor, query: Query, page: Page) -> Result<Paged<Permitted<Finding>>> {
    let reach = actor.reach(Action::See);
    let rows = sqlx::query!(
        r#"SELECT f.id, f.workspace_id, f.address, f.kind, f.sealed_evidence, f.occurrences, f.runs, f.created_at, f.seen_at, f.stopped_at,
                  f.acknowledged_by, f.muted_by, f.is_pausing, it.status AS "status!: Status", count(*) OVER () AS "total!"
           FROM findings f JOIN workspaces w ON w.id = f.workspace_id,
           LATERAL (SELECT CASE WHEN f.is_open THEN 'open' WHEN f.muted_by IS NULL THEN 'cleared' ELSE 'muted' END AS status) it
           WHERE (f.workspace_id = $1 OR w.organization_id = $2 OR f.id = $5) AND w.deleted_at IS NULL
             AND (it.status = $3 OR $4 = ANY(f.runs) AND f.muted_by IS NULL OR f.id = $5)
             AND ($6::uuid[] IS NULL OR ARRAY[w.organization_id, w.project_id, w.id] && $6)
           ORDER BY f.is_pausing DESC, lower(w.name), f.address, f.kind LIMIT $7 OFFSET $8"#,
        query.workspace.map(WorkspaceId::uuid),
        query.organization,
        query.status.map(Status::as_str),
        query.run.map(RunId::uuid),
        query.id.map(FindingId::uuid),
        reach.as_deref(),
        page.size,
        page.offset(),
    );
    let rows = rows.fetch_all(&app.db).await?;
    let mut items = Vec::new();
    let Some(total) = rows.first().map(|row| row.total) else { return Ok(Paged { items, page, total: 0 }) };
    let evidence = rows.iter().map(|row| app.keys.unseal_json(row.workspace_id.uuid(), &row.sealed_evidence));
    let evidence: Vec<Evidence> = evidence.collect::<Result<_>>()?;
    let named =
        rows.iter().map(|row| row.workspace_id).chain(evidence.iter().filter_map(|it| Some(it.rival()?.workspace)));
    let seen = workspaces::find_all(app, actor, &Vec::from_iter(named)).await?;
    let visible = |id| seen.iter().find(|workspace| workspace.id == id && workspace.deleted_at.is_none());
    for (row, evidence) in rows.into_iter().zip(evidence) {
        let Some(workspace) = visible(row.workspace_id) else { continue };
        let name = |rival: &Place| match visible(rival.workspace) {
            Some(other) if other.id == workspace.id => rival.address.clone(),
            Some(other) => format!("{} in the workspace {}", rival.address, other.name),
            None => "a resource in a workspace that you cannot see".into(),
        };
        items.push(workspace.extend(Finding {
            id: row.id,
            workspace_id: workspace.id,
            workspace: workspace.name.clone(),
            organization: workspace.organization.clone(),
            address: row.address,
            kind: row.kind,
            status: row.status,
            detail: evidence.explain(name),
            attributes: evidence.attributes().to_vec(),
            is_pausing: row.is_pausing,
            occurrences: row.occurrences,
            last_run: row.runs.first().copied(),
            created_at: row.created_at,
            seen_at: row.seen_at,
            stopped_at: row.stopped_at,
            acknowledged_by: row.acknowledged_by,
            muted_by: row.muted_by,
        }));
    }
    Ok(Paged { items, page, total })
}

pub async fn find(app: &Runs, actor: &Actor, id: FindingId) -> Result<Permitted<Finding>> {
    let query = Query { id: Some(id), ..Query::default() };
    search(app, actor, query, FIRST_PAGE).await?.items.pop().ok_or(Error::NotFound("finding"))
}

/// Lists the workspace's findings with this status. Those that pause automatic applies come first.
pub async fn of_workspace(
    app: &Runs,
    workspace: &Permitted<Workspace>,
    status: Status,
    page: Page,
) -> Result<Paged<Permitted<Finding>>> {
    search(
        app,
        workspace.actor(),
        Query { workspace: Some(workspace.id), status: Some(status), ..Query::default() },
        page,
    )
    .await
}

pub async fn of_organization(
    app: &Runs,
    organization: &Permitted<Organization>,
    status: Status,
    page: Page,
) -> Result<Paged<Permitted<Finding>>> {
    let query = Query { organization: Some(organization.id.uuid()), status: Some(status), ..Query::default() };
    search(app, organization.actor(), query, page).await
}

/// Lists the findings that were detected in the run. While someone may still act on its plan, the workspace's open
/// findings are included too.
pub async fn of_run(app: &Runs, run: &Permitted<Run>, page: Option<Page>) -> Result<Paged<Permitted<Finding>>> {
    let status = (!run.status.is_final() || run.pull_request.is_some()).then_some(Status::Open);
    let query = Query { workspace: Some(run.workspace_id), status, run: Some(run.id), ..Query::default() };
    search(app, run.actor(), query, page.unwrap_or(FIRST_PAGE)).await
}

/// Returns one line for each open finding of these workspaces, worded for readers whose rights are unknown.
pub async fn headlines(app: &Runs, workspaces: &[Uuid]) -> Result<Vec<String>> {
    let rows = sqlx::query!(
        "SELECT f.workspace_id, w.name, f.address, f.kind, f.sealed_evidence FROM findings f JOIN workspaces w ON w.id = f.workspace_id
         WHERE f.workspace_id = ANY($1) AND f.is_open ORDER BY f.is_pausing DESC, w.name, f.address, f.kind LIMIT $2",
        workspaces,
        FIRST_PAGE.size,
    );
    let lines = rows.fetch_all(&app.db).await?.into_iter().map(|row| {
        let evidence: Evidence = app.keys.unseal_json(row.workspace_id.uuid(), &row.sealed_evidence)?;
        Ok(format!("{} in {}, {}: {}", row.address, row.name, row.kind, evidence.headline()))
    });
    lines.collect()
}

/// Acknowledges, mutes or unmutes a finding. Muting applies to the resource address, and so covers all of its present
/// and future findings.
pub async fn answer(app: &Runs, finding: &Permitted<Finding>, answer: Answer) -> Result<()> {
    finding.require(Action::Apply)?;
    let mut tx = app.db.begin().await?;
    workspaces::lock_row(&mut tx, finding.workspace_id).await?;
    sqlx::query!(
        "UPDATE findings SET acknowledged_by = CASE WHEN $4 = 'acknowledge' THEN $5 ELSE acknowledged_by END,
                             muted_by = CASE $4 WHEN 'mute' THEN $5 WHEN 'acknowledge' THEN muted_by END
         WHERE workspace_id = $1 AND address = $2 AND (id = $3 OR $4 <> 'acknowledge')",
        finding.workspace_id.uuid(),
        finding.address,
        finding.id.uuid(),
        answer.as_str(),
        finding.actor().username,
    )
    .execute(&mut *tx)
    .await?;
    wake(&mut tx, finding.workspace_id.uuid()).await?;
    let details = serde_json::json!({"kind": finding.kind});
    finding.audit(&format!("finding.{answer}")).on(finding.id, &finding.address).with(details).commit(tx).await
}

pub async fn discard_old(app: &Runs) -> Result<()> {
    sqlx::query!(
        "DELETE FROM findings WHERE NOT is_open AND muted_by IS NULL AND stopped_at < now() - make_interval(days => $1)",
        KEPT_DAYS
    )
    .execute(&app.db)
    .await?;
    Ok(())
}
