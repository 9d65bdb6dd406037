//! Many workspaces in one repository.

mod change_sets;
mod observed;
mod speed;

use crate::support::*;

/// Polls the workspace's repository, and returns the run that the commit started.
async fn pushed(workspace: &Workspace, commit: &str) -> Run {
    workspace.refresh().await;
    workspace.run_of(commit).await
}
