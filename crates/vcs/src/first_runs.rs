//! Starts the first runs of many workspaces at once. A workspace ignores pushes until it has had a run.

use furrow_model::RunOptions;
use furrow_model::ids::{RunId, WorkspaceId};
use furrow_model::run::origin::Origin;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_runs::runs::Request;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Workspace};
use uuid::Uuid;

/// Lists the workspaces that wait for a first run and that the actor may see, sorted by name.
pub async fn waiting(app: &Runs, organization: &Permitted<Organization>) -> Result<Vec<Permitted<Workspace>>> {
    let ids = sqlx::query_scalar!(
        "SELECT id FROM workspaces WHERE organization_id = $1 AND deleted_at IS NULL AND repository_id IS NOT NULL
         AND last_run_position IS NULL ORDER BY lower(name)",
        organization.id.uuid()
    );
    let mut all = workspaces::find_all(app, organization.actor(), &ids.fetch_all(&app.db).await?).await?;
    all.retain(|workspace| workspace.awaits_first_run());
    Ok(all)
}

pub struct FirstRun {
    pub workspace: Permitted<Workspace>,
    /// The run, or why none was started.
    pub run: Result<RunId, String>,
}

async fn start_one(app: &Runs, workspace: &Permitted<Workspace>, origin: Origin, wave: Uuid) -> Result<RunId> {
    workspace.require(Action::Plan)?;
    let mut tx = app.db.begin().await?;
    let now = workspaces::for_update(&mut tx, workspace.id).await?;
    if !now.awaits_first_run() {
        let why =
            "It waits for no first run: it has had a run, or pushes do not start its runs. Start a run on its page.";
        return Err(Error::Conflict(why.into()));
    }
    // A first run never applies automatically. Nobody has seen a plan of this workspace yet, and its variables or its
    // state may still be missing.
    let request =
        Request { message: "First run".into(), auto_apply: Some(false), ..Request::new(origin, RunOptions::default()) };
    let run = request.store_in_wave(app, &mut tx, workspace, now, wave).await?;
    tx.commit().await?;
    Ok(run)
}

/// Starts a run in each of `ids`, or in every workspace that waits for a first run, with the actor's rights in that
/// workspace. Each run waits for confirmation, and for the runs of the chosen workspaces that it depends on. A refusal
/// in one workspace does not stop the others.
pub async fn start(
    app: &Runs,
    organization: &Permitted<Organization>,
    ids: Option<&[WorkspaceId]>,
    origin: Origin,
) -> Result<Vec<FirstRun>> {
    let ids = match ids {
        Some([]) => return Err(Error::invalid("workspace-ids", "Choose at least one workspace.")),
        Some(ids) => ids.to_vec(),
        None => waiting(app, organization).await?.iter().map(|workspace| workspace.id).collect(),
    };
    let in_order = sqlx::query_scalar!(
        "SELECT id FROM workspaces WHERE id = ANY($2) AND organization_id = $1 AND deleted_at IS NULL
         ORDER BY (SELECT count(*) FROM ordered_before(id)), lower(name)",
        organization.id.uuid(),
        &Vec::from_iter(ids.iter().map(|id| id.uuid())),
    );
    let chosen = workspaces::find_all(app, organization.actor(), &in_order.fetch_all(&app.db).await?).await?;
    if chosen.len() < std::collections::HashSet::<_>::from_iter(ids).len() {
        return Err(Error::NotFound("workspace"));
    }
    if let Some(first) = chosen.first().filter(|_| !chosen.iter().any(|workspace| workspace.allows(Action::Plan))) {
        first.require(Action::Plan)?;
    }
    let (wave, mut started) = (Uuid::now_v7(), Vec::new());
    for workspace in chosen {
        let run = start_one(app, &workspace, origin, wave).await.map(Ok).or_else(Error::into_refusal)?;
        started.push(FirstRun { workspace, run });
    }
    Ok(started)
}
