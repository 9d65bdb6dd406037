//! Dispatches each queued task to the crate that implements it.

use furrow_automation::{dependencies, notifications, policies};
use furrow_model::tasks::{Task, TaskKind};
use furrow_platform::Result;
use furrow_platform::tasks::{self, LeasedTask, Next};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::App;

/// This is not `async`, because a debug build would then keep room on the stack for every task's future while one runs.
fn perform<'a>(app: &'a App, leased: &'a LeasedTask) -> BoxFuture<'a, Result<Next>> {
    match &leased.task {
        Task::Repository(repository, task) => furrow_vcs::tasks::run(app, *repository, task, leased.attempts).boxed(),
        Task::CheckPolicies(run) => policies::evaluation::check_policies(app, *run, leased.attempts).boxed(),
        Task::CallRunTask(result) => furrow_automation::run_tasks::calls::call(app, *result).boxed(),
        Task::Notify(notification) => notifications::delivery::send_next(app, *notification).boxed(),
        Task::StartDependents(run) => dependencies::start_dependents(app, *run).boxed(),
        Task::UpdateReaders(source) => dependencies::update_readers(app, *source, leased.attempts).boxed(),
        Task::PreviewReaders(run) => dependencies::previews::advance(app, *run).boxed(),
        Task::IndexResources(workspace) => furrow_runs::state::index::update(app, *workspace).boxed(),
        Task::BulkAction(id) => crate::bulk_actions::carry_out(app, *id).boxed(),
    }
}

async fn run(app: App, leased: LeasedTask) -> Result<()> {
    leased.run(&app, perform(&app, &leased)).await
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
