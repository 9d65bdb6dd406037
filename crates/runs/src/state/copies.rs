//! The copy of a state that the code's own backend keeps, from which Furrow shows resources and outputs.
//!
//! Invariant: a workspace has at most one copy, and no engine is ever given it as its state.

use furrow_model::StateBackend;
use furrow_model::ids::{StateVersionId, WorkspaceId};
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::storage::Body;
use furrow_platform::{Result, Tx};
use furrow_tenancy::workspaces;
use futures::StreamExt;

use super::load_one;
use super::write::{self, Received, VersionOrigin};
use crate::Runs;
use crate::dependencies::output_changes;
use crate::jobs::JobAccess;

/// Replaces the workspace's copy with the state that the job has read, unless the job cannot vouch for it.
pub async fn store(app: &Runs, job: JobAccess, body: Body) -> Result<()> {
    job.require_running()?;
    let run = sqlx::query!(
        r#"SELECT spec, plan_only, save_plan, variable_keys,
                  created_by IS NOT NULL AND has_access(created_by, workspace_id, true) AS "creator_may_apply!"
           FROM runs WHERE id = $1"#,
        job.run_id.uuid()
    );
    let run = run.fetch_one(&app.db).await?;
    // A pull request, an upload or a run's own variables can name any backend. So a plan counts only if it is of the
    // workspace's branch as it stands, or was started by someone who could apply it.
    let is_reviewed_code = run.spec.upload().is_none() && run.variable_keys.is_empty();
    let is_trusted_plan = !run.plan_only && !run.save_plan && (is_reviewed_code || run.creator_may_apply);
    if run.spec.state_backend != Some(StateBackend::Own) || job.kind == StepKind::Plan && !is_trusted_plan {
        body.count().await;
        return Ok(());
    }
    let state = Received::from_body(app, body, None).await?;
    let mut tx = app.db.begin().await?;
    let workspace = workspaces::for_update(&mut tx, job.workspace_id).await?;
    job.locked(&mut tx).await?.require_running()?;
    let earlier = load_one(&mut tx, workspace.backend_copy.map(|copy| copy.0)).await?;
    if earlier.is_none_or(|earlier| earlier.sha256 != state.blob.sha256) {
        let before = workspace.backend_copy.map(|copy| copy.0);
        let changed = output_changes::find(app, &mut tx, workspace.id, before, &state.summary.outputs).await?;
        delete(&mut tx, workspace.id).await?;
        let id = StateVersionId::generate();
        let origin =
            VersionOrigin { run: Some(job.run_id), user: None, note: "Read from the code's backend", is_copy: true };
        write::insert(app, &mut tx, &workspace, id, &state, origin).await?;
        output_changes::record(&mut tx, workspace.id, &changed).await?;
        workspace.row().set_backend_copy(&mut tx, id).await?;
    }
    Ok(tx.commit().await?)
}

pub(super) async fn delete(tx: &mut Tx, workspace: WorkspaceId) -> Result<()> {
    sqlx::query!("DELETE FROM state_versions WHERE workspace_id = $1 AND is_copy", workspace.uuid())
        .execute(tx)
        .await?;
    Ok(())
}
