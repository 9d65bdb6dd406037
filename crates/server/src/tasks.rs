//! Dispatches each queued task to the crate that implements it.

use furrow_automation::{dependencies, notifications, policies};
use furrow_model::tasks::{Task, TaskKind};
use furrow_platform::Result;
use furrow_platform::tasks::{self, LeasedTask, Next};

use crate::App;

async fn perform(app: &App, leased: &LeasedTask) -> Result<Next> {
    match &leased.task {
        Task::Repository(repository, task) => furrow_vcs::tasks::run(app, *repository, task, leased.attempts).await,
        Task::CheckPolicies(run) => policies::evaluation::check_policies(app, *run, leased.attempts).await,
        Task::CallRunTask(result) => furrow_automation::run_tasks::calls::call(app, *result).await,
        Task::Notify(notification) => notifications::delivery::send_next(app, *notification).await,
        Task::StartDependents(run) => dependencies::start_dependents(app, *run).await,
        Task::UpdateReaders(source) => dependencies::update_readers(app, *source, leased.attempts).await,
        Task::PreviewReaders(run) => dependencies::previews::advance(app, *run).await,
        Task::IndexResources(workspace) => furrow_runs::state::index::update(app, *workspace).await,
        Task::BulkAction(id) => crate::bulk_actions::carry_out(app, *id).await,
    }
}

async fn run(app: App, leased: LeasedTask) -> Result<()> {
    leased.run(&app, Box::pin(perform(&app, &leased))).await
}

/// Runs the tasks of one kind for as long as the server runs.
pub async fn work(app: App, kind: TaskKind) {
    tasks::work(&app, kind, |leased| run(app.clone(), leased)).await
}

/// Runs tasks one after another until none is due. Tests call this in place of the background loops.
pub async fn run_due(app: &App) -> Result<()> {
    loop {
        let mut has_run_one = false;
        for &kind in TaskKind::ALL {
            while let Some(leased) = tasks::claim(app, kind).await? {
                run(app.clone(), leased).await?;
                has_run_one = true;
            }
        }
        if !has_run_one {
            return Ok(());
        }
    }
}
