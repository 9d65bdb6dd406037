//! Implements [`RunHooks`] by calling the crates `automation` and `vcs`.

use furrow_model::ids::{ChangeSetId, RunId};
use furrow_model::run::origin::Origin;
use furrow_platform::{Result, Tx};
use furrow_runs::{RunHooks, Runs, StatusChange};
use furrow_tenancy::workspaces::RowLock;

pub struct Hooks;

#[async_trait::async_trait]
impl RunHooks for Hooks {
    async fn commit_checked_out(&self, runs: &Runs, tx: &mut Tx, row: RowLock, run: RunId) -> Result<()> {
        furrow_vcs::run_hooks::commit_checked_out(runs, tx, row, run).await
    }

    async fn review_plan(
        &self,
        runs: &Runs,
        tx: &mut Tx,
        row: RowLock,
        run: RunId,
        origin: Origin,
    ) -> Result<Option<String>> {
        furrow_automation::run_hooks::review_plan(runs, tx, row, run, origin).await
    }

    async fn outputs_planned(&self, runs: &Runs, tx: &mut Tx, row: RowLock, run: RunId) -> Result<()> {
        furrow_automation::dependencies::previews::outputs_planned(runs, tx, row, run).await
    }

    async fn change_set_changed(&self, tx: &mut Tx, set: ChangeSetId) -> Result<()> {
        furrow_vcs::change_sets::report(tx, set, false).await
    }

    async fn policies_overridden(&self, tx: &mut Tx, run: RunId, username: &str, reason: &str) -> Result<()> {
        furrow_automation::policies::checks::record_override(tx, run, username, reason).await
    }

    async fn tasks_overridden(&self, tx: &mut Tx, run: RunId, username: &str) -> Result<()> {
        furrow_automation::run_tasks::stages::record_override(tx, run, username).await
    }

    async fn read_apply_requirements(&self, runs: &Runs, run: RunId) -> Result<()> {
        furrow_vcs::pulls::requirements::read_before_apply(runs, run).await
    }

    async fn status_changed(&self, runs: &Runs, tx: &mut Tx, change: &StatusChange) -> Result<()> {
        furrow_automation::run_hooks::status_changed(runs, tx, change).await?;
        furrow_vcs::run_hooks::status_changed(tx, change).await
    }
}
