use std::io::Write;

use anyhow::{Result, ensure};
use furrow_client::Resource;
use furrow_model::ids::StateVersionId;

use super::{Session, WorkspaceName};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a workspace's state versions, newest first
    History {
        workspace: WorkspaceName,
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// Print a state, byte for byte
    Pull {
        workspace: WorkspaceName,
        /// An id from the history [default: the current state]
        #[arg(long, value_name = "ID")]
        version: Option<StateVersionId>,
    },
}

pub(super) async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::History { workspace, limit } => {
            let path = session.route(&workspace, "state-versions").await?;
            session.table(
                &session.api.list(&path, &[], limit).await?,
                &["id", "serial", "resource-count", "created-at", "note"],
            )
        }
        Command::Pull { workspace, version } => {
            let workspace = session.workspace(&workspace).await?.id;
            let path = version
                .map_or(format!("/workspaces/{workspace}/current-state-version"), |id| format!("/state-versions/{id}"));
            let found: Resource = session.api.get(&path).await?;
            ensure!(found.related("workspace") == Some(&workspace), "That version is of another workspace.");
            let path = format!("/state-versions/{}/download", found.id);
            Ok(session.api.download(&path, |piece| std::io::stdout().write_all(piece)).await?)
        }
    }
}
