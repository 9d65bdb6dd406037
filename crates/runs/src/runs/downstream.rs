//! What a run stores of the workspaces that read its outputs, and an admin's override for removing an output.

use furrow_model::dependencies::effects::Downstream;
use furrow_model::ids::RunId;
use furrow_model::run::lifecycle::{Event, RunStatus};
use furrow_platform::wakeups::wake;
use furrow_platform::{Error, Result, Tx, names};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::workspaces::{self, RowLock};
use sqlx::types::Json;

use super::{Run, advance, comments};
use crate::Runs;

impl Run {
    pub fn awaits_previews(&self) -> bool {
        self.downstream.as_ref().is_some_and(|it| !it.is_settled)
    }

    /// Whether the plan removes an output that is still read, and no admin has accepted that.
    pub fn breaks_readers(&self) -> bool {
        self.downstream.as_ref().is_some_and(Downstream::breaks_readers)
    }

    /// Whether that holds the run up, or fails its pull request's check.
    pub fn accepts_removal_override(&self) -> bool {
        let is_checked = self.pull_request.is_some() && self.status == RunStatus::PlannedAndFinished;
        self.breaks_readers()
            && (is_checked || !self.plan_only && !self.status.is_final() && !self.timestamps.contains_key("applying"))
    }
}

/// Edits the run's record, updates its pages and its pull request, and lets it go on if a removal no longer stops it.
pub async fn update(
    app: &Runs,
    tx: &mut Tx,
    row: RowLock,
    id: RunId,
    edit: impl FnOnce(&mut Downstream),
) -> Result<()> {
    let run = sqlx::query!("SELECT status, downstream, change_set_id FROM runs WHERE id = $1", id.uuid());
    let run = run.fetch_one(&mut *tx).await?;
    let mut downstream = run.downstream.unwrap_or_default().0;
    let was_breaking = downstream.breaks_readers();
    edit(&mut downstream);
    sqlx::query!("UPDATE runs SET downstream = $2 WHERE id = $1", id.uuid(), Json(&downstream) as _)
        .execute(&mut *tx)
        .await?;
    if was_breaking
        && !downstream.breaks_readers()
        && matches!(run.status, RunStatus::Planned | RunStatus::PlannedAndSaved)
    {
        return advance(app, tx, row, id, Event::Approve, None).await;
    }
    if let Some(set) = run.change_set_id {
        app.hooks.change_set_changed(tx, set).await?;
    }
    wake(tx, id.uuid()).await
}

/// Accepts that the plan removes outputs which other workspaces read.
pub async fn override_removal(app: &Runs, run: &Permitted<Run>, reason: &str) -> Result<()> {
    run.require(Action::ManageWorkspace)?;
    let Some(downstream) = run.downstream.as_ref().filter(|_| run.accepts_removal_override()) else {
        return Err(Error::Conflict("No removed output holds this run up or fails its check.".into()));
    };
    let reason = names::prose("comment", reason)?;
    if reason.is_empty() {
        return Err(Error::invalid("comment", "An override needs a reason. Give it as the comment."));
    }
    let mut tx = app.db.begin().await?;
    let row = workspaces::lock_row(&mut tx, run.workspace_id).await?;
    update(app, &mut tx, row, run.id, |it| it.overridden_by = Some(run.actor().username.clone())).await?;
    comments::add(&mut tx, run, reason).await?;
    let details = serde_json::json!({"reason": reason, "outputs": downstream.removed_outputs});
    run.audit("run.override-removal").on(run.id, "").with(details).commit(tx).await
}
