//! Drift checks. This module reads their results, `checks` starts them and records the results, and `repairs` undoes
//! the drift.

pub mod checks;
mod notices;
pub(crate) mod repairs;
pub mod statuses;

use furrow_model::ids::{AssessmentId, RunId, WorkspaceId};
use furrow_platform::{Error, Page, Paged, Result, Time, Tx};
use furrow_runs::Runs;
use furrow_runs::runs::{self, Run};
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Workspace};
pub use statuses::Status;
use uuid::Uuid;

/// The result of a drift check.
#[derive(Clone, Debug)]
pub struct Assessment {
    pub id: AssessmentId,
    pub workspace_id: WorkspaceId,
    pub workspace: String,
    pub run_id: RunId,
    /// Why the check failed.
    pub error: Option<String>,
    /// The number of drifted resources. After a failed check, this is the number that the previous check found.
    pub resources_drifted: i32,
    /// The addresses of the first drifted resources.
    pub addresses: Vec<String>,
    pub checks_failed: i32,
    /// Why no repair was started. It may be empty.
    pub note: String,
    pub repair_run_id: Option<RunId>,
    /// Whether a run has applied, or found nothing to do, since the check.
    pub is_outdated: bool,
    pub created_at: Time,
}

impl Assessment {
    /// Returns the result in the form that HCP Terraform's notifications use.
    pub fn summary(&self, app: &Runs) -> serde_json::Value {
        serde_json::json!({
            "id": self.id, "url": app.url(&format!("/api/v2/assessment-results/{}", self.id)),
            "succeeded": self.error.is_none(), "drifted": self.resources_drifted > 0, "resources_drifted": self.resources_drifted,
            "all_checks_succeeded": self.checks_failed == 0, "checks_failed": self.checks_failed,
            "created_at": furrow_model::automation::notices::timestamp(self.created_at),
        })
    }
}

/// Returns the results in the order of `ids`.
async fn load(tx: &mut Tx, ids: &[Uuid]) -> Result<Vec<Assessment>> {
    let all = sqlx::query_as!(
        Assessment,
        r#"SELECT a.id, a.workspace_id, w.name AS workspace, a.run_id, a.error, a.resources_drifted, a.addresses, a.checks_failed, a.note,
                  a.repair_run_id, a.baseline_run_id IS DISTINCT FROM w.baseline_run_id AS "is_outdated!", a.created_at
           FROM assessments a JOIN workspaces w ON w.id = a.workspace_id WHERE a.id = ANY($1) ORDER BY array_position($1, a.id)"#,
        ids
    );
    Ok(all.fetch_all(tx).await?)
}

async fn newest(tx: &mut Tx, workspace: WorkspaceId) -> Result<Vec<Assessment>> {
    let ids = sqlx::query_scalar!(
        "SELECT id FROM assessments WHERE workspace_id = $1 ORDER BY created_at DESC",
        workspace.uuid()
    );
    let ids = Vec::from_iter(ids.fetch_all(&mut *tx).await?.into_iter().map(AssessmentId::uuid));
    load(tx, &ids).await
}

pub async fn find(app: &Runs, actor: &Actor, id: AssessmentId) -> Result<Permitted<Assessment>> {
    const NOUN: &str = "assessment result";
    let found = load(&mut *app.db.acquire().await?, &[id.uuid()]).await?.pop().ok_or(Error::NotFound(NOUN))?;
    Ok(workspaces::find(app, actor, found.workspace_id).await.map_err(Error::as_missing(NOUN))?.extend(found))
}

/// Lists the workspace's results, newest first.
pub async fn of_workspace(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Vec<Assessment>> {
    newest(&mut *app.db.acquire().await?, workspace.id).await
}

/// Lists the latest result of each workspace that has one. Drifted workspaces come first, then failed checks.
pub async fn of_organization(
    app: &Runs,
    organization: &Permitted<Organization>,
    page: Page,
) -> Result<Paged<Assessment>> {
    let reach = organization.actor().reach(Action::See);
    let mut db = app.db.acquire().await?;
    let rows = sqlx::query!(
        r#"SELECT a.id AS "id!: Uuid", count(*) OVER () AS "total!" FROM workspaces w,
           LATERAL (SELECT * FROM assessments WHERE workspace_id = w.id ORDER BY created_at DESC LIMIT 1) a
           WHERE w.organization_id = $1 AND w.deleted_at IS NULL AND ($2::uuid[] IS NULL OR ARRAY[w.organization_id, w.project_id, w.id] && $2)
           ORDER BY a.baseline_run_id IS DISTINCT FROM w.baseline_run_id, a.resources_drifted = 0, a.error IS NULL, a.checks_failed = 0,
                    lower(w.name) LIMIT $3 OFFSET $4"#,
        organization.id.uuid(),
        reach.as_deref(),
        page.size,
        page.offset(),
    );
    let rows = rows.fetch_all(&mut *db).await?;
    let items = load(&mut db, &Vec::from_iter(rows.iter().map(|row| row.id))).await?;
    Ok(Paged { items, page, total: rows.first().map_or(0, |row| row.total) })
}

/// Starts a check now, even if the workspace has drift checks disabled.
pub async fn assess(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Permitted<Run>> {
    workspace.require(Action::Plan)?;
    let mut tx = app.db.begin().await?;
    let current = workspaces::for_update(&mut tx, workspace.id).await?;
    let run = checks::start(app, &mut tx, current, format!("{} asked for it.", workspace.actor().username)).await?;
    workspace
        .audit("workspace.assess")
        .on(workspace.id, &workspace.name)
        .with(serde_json::json!({"run": run}))
        .commit(tx)
        .await?;
    runs::find(app, workspace.actor(), run).await
}
