//! `furrow workspace bulk`: one operation on many workspaces.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use furrow_client::Resource;
use serde_json::{Value, json};

use super::{Session, WorkspaceName, path_segment, print};

const POLL_INTERVAL: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Flags {
    #[arg(value_parser = path_segment)]
    organization: String,
    #[command(flatten)]
    selection: Selection,
    /// Carry it out. Without this, only print what would happen
    #[arg(long, global = true)]
    yes: bool,
    #[command(subcommand)]
    operation: Operation,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
struct Selection {
    /// These workspaces, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = path_segment)]
    #[arg(conflicts_with_all = ["search", "tags", "project", "status", "all"])]
    workspaces: Vec<String>,
    /// Those whose name contains this
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Those that have all of these tags, such as app,env=prod
    #[arg(long)]
    tags: Option<String>,
    /// Those in this project
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// Those with any of these statuses, as in `furrow workspace list`
    #[arg(long)]
    status: Option<String>,
    /// All of the organization's
    #[arg(long)]
    all: bool,
}

#[derive(clap::Subcommand)]
enum Operation {
    /// Start a run in each, which waits for confirmation
    Plan {
        /// The message of the run
        #[arg(long, short, default_value = "", hide_default_value = true)]
        message: String,
        /// Runs that cannot be applied
        #[arg(long)]
        plan_only: bool,
    },
    /// Lock each
    Lock {
        /// Why, for others to read
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Release your own locks
    Unlock,
    /// Add tags, such as app,env=prod
    AddTags { tags: String },
    /// Remove tags, such as app,env=prod. A key alone removes the tag whatever its value
    RemoveTags { tags: String },
    /// Move each to a project
    Move { project: String },
    /// Change a setting, named as in the API, such as auto-apply false
    Set { name: String, value: String },
    /// Move each one's state from the code's backend into Furrow, with a run that applies without a further confirmation
    MoveStateHere,
    /// Move each one's state back to the code's backend in the same way
    MoveStateBack,
}

impl Operation {
    fn attributes(self) -> Value {
        match self {
            Self::Plan { message, plan_only } => {
                json!({"operation": "plan", "message": message, "plan-only": plan_only})
            }
            Self::Lock { reason } => json!({"operation": "lock", "message": reason}),
            Self::MoveStateHere => json!({"operation": "move-state-here"}),
            Self::MoveStateBack => json!({"operation": "move-state-back"}),
            Self::Unlock => json!({"operation": "unlock"}),
            Self::AddTags { tags } => json!({"operation": "add-tags", "tags": tags}),
            Self::RemoveTags { tags } => json!({"operation": "remove-tags", "tags": tags}),
            Self::Move { project } => json!({"operation": "move", "project": project}),
            Self::Set { name, value } => {
                let value = furrow_model::workspace::bulk::parse_setting(&name, &value);
                json!({"operation": "update", "settings": {name: value}})
            }
        }
    }
}

pub(super) async fn run(session: &Session, Flags { organization, selection, yes, operation }: Flags) -> Result<()> {
    let mut attributes = operation.attributes();
    attributes["dry-run"] = (!yes).into();
    let Selection { workspaces, search, tags, project, status, all: _ } = selection;
    if workspaces.is_empty() {
        attributes["filter"] = json!({"search": search, "tags": tags, "project": project, "status": status});
    } else {
        let mut ids = Vec::new();
        for workspace in workspaces {
            ids.push(session.workspace(&WorkspaceName { organization: organization.clone(), workspace }).await?.id);
        }
        attributes["workspace-ids"] = ids.into();
    }
    let path = format!("/organizations/{organization}/bulk-actions");
    let mut action = session.api.create(&path, json!({"attributes": attributes})).await?;
    while action.attributes["status"] == "running" {
        tokio::time::sleep(POLL_INTERVAL).await;
        let current = session.api.get(&format!("/bulk-actions/{}", action.id)).await;
        action = current.with_context(|| format!("The bulk action {} goes on without this command", action.id))?;
    }
    let results = action.attributes["results"].as_array().into_iter().flatten().map(|result| Resource {
        id: print::cell(&result["workspace-id"]),
        attributes: result.clone(),
        relationships: Value::Null,
        links: Value::Null,
    });
    session.table(&Vec::from_iter(results), &["workspace", "status", "run-id", "detail"])?;
    let counts = &action.attributes["counts"];
    if !yes {
        eprintln!(
            "Nothing was changed. Workspaces that would change: {}. Add --yes to carry it out.",
            counts["pending"]
        );
        return Ok(());
    }
    ensure!(counts["refused"] == 0, "It was refused in {} of the workspaces.", counts["refused"]);
    Ok(())
}
