//! The drift status of each workspace, including workspaces that have never been checked.
//!
//! The rules are in the SQL function `drift_status`, so that lists can sort and count by them.

use furrow_model::ids::{AssessmentId, WorkspaceId};
use furrow_platform::{Error, Page, Paged, Result, Tx};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::Workspace;
use uuid::Uuid;

use super::{Assessment, load};

furrow_model::text_enum! {
    /// The variants are ordered from the most urgent to the least.
    pub enum Status {
        Drifted = "drifted",
        /// The latest check failed.
        Failed = "failed",
        /// Checks are on, but the one that is due cannot start.
        CannotStart = "cannot-start",
        /// There is no drift, but `check` blocks or conditions in the code fail.
        ChecksFailing = "checks-failing",
        /// No recent check has seen what is applied now.
        Unchecked = "unchecked",
        Clean = "clean",
    }
}

impl Status {
    pub fn title(self) -> &'static str {
        match self {
            Self::Drifted => "Drifted",
            Self::Failed => "Check failed",
            Self::CannotStart => "Check cannot start",
            Self::ChecksFailing => "Conditions fail",
            Self::Unchecked => "Not checked",
            Self::Clean => "No drift",
        }
    }
}

pub struct WorkspaceDrift {
    pub workspace_id: WorkspaceId,
    pub workspace: String,
    pub status: Status,
    /// Explains the status in whole sentences. It may be empty.
    pub detail: String,
    /// The latest result, if it is about the code that is applied now.
    pub result: Option<Assessment>,
}

pub struct Overview {
    /// How many workspaces have each status, on all pages. A status that none has is left out.
    pub counts: Vec<(Status, usize)>,
    pub workspaces: Paged<WorkspaceDrift>,
}

struct Row {
    id: WorkspaceId,
    name: String,
    status: Status,
    detail: String,
    assessment: Option<Uuid>,
}

/// `reach` has the ids of the organizations, projects and workspaces to list. `None` lists all.
async fn rows(tx: &mut Tx, organization: Uuid, reach: Option<&[Uuid]>) -> Result<Vec<Row>> {
    let order = Vec::from_iter(Status::ALL.iter().map(|status| status.as_str().to_owned()));
    let rows = sqlx::query_as!(
        Row,
        r#"SELECT w.id, w.name, d.status AS "status!: Status", d.detail AS "detail!", d.assessment_id AS "assessment: Uuid"
           FROM workspaces w, drift_status(w.id) d
           WHERE w.organization_id = $1 AND w.deleted_at IS NULL AND ($2::uuid[] IS NULL OR ARRAY[w.organization_id, w.project_id, w.id] && $2)
           ORDER BY array_position($3, d.status), lower(w.name)"#,
        organization,
        reach,
        &order,
    );
    Ok(rows.fetch_all(tx).await?)
}

async fn with_results(tx: &mut Tx, rows: Vec<Row>) -> Result<Vec<WorkspaceDrift>> {
    let results = load(tx, &Vec::from_iter(rows.iter().filter_map(|row| row.assessment))).await?;
    let all = rows.into_iter().map(|row| WorkspaceDrift {
        result: results.iter().find(|it| Some(it.id) == row.assessment.map(AssessmentId::from)).cloned(),
        workspace_id: row.id,
        workspace: row.name,
        status: row.status,
        detail: row.detail,
    });
    Ok(all.collect())
}

pub async fn of_workspace(app: &Runs, workspace: &Permitted<Workspace>) -> Result<WorkspaceDrift> {
    let mut db = app.db.acquire().await?;
    let rows = rows(&mut db, workspace.organization_id.uuid(), Some(&[workspace.id.uuid()])).await?;
    with_results(&mut db, rows).await?.pop().ok_or(Error::NotFound("workspace"))
}

/// Every workspace that the reader may see, the most urgent first.
pub async fn of_organization(app: &Runs, organization: &Permitted<Organization>, page: Page) -> Result<Overview> {
    let (reach, mut db) = (organization.actor().reach(Action::See), app.db.acquire().await?);
    let rows = rows(&mut db, organization.id.uuid(), reach.as_deref()).await?;
    let counts =
        rows.chunk_by(|one, other| one.status == other.status).map(|same| (same[0].status, same.len())).collect();
    let Paged { items, page, total } = page.cut(rows);
    Ok(Overview { counts, workspaces: Paged { items: with_results(&mut db, items).await?, page, total } })
}
