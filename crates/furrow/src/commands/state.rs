use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use furrow_client::Resource;
use furrow_model::ids::StateVersionId;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Name, Session, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a workspace's state versions, newest first
    History {
        workspace: Name,
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// Print a state, byte for byte
    Pull {
        workspace: Name,
        /// An id from the history [default: the current state]
        #[arg(long, value_name = "ID")]
        version: Option<StateVersionId>,
    },
}

pub(super) async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::History { workspace, limit } => {
            let path = format!("/workspaces/{}/state-versions", session.workspace(&workspace).await?.id);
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
            anyhow::ensure!(
                found.relationships["workspace"]["data"]["id"] == workspace,
                "That version is of another workspace."
            );
            let path = format!("/state-versions/{}/download", found.id);
            Ok(session.api.download(&path, |piece| std::io::stdout().write_all(piece)).await?)
        }
    }
}

/// Raw JSON, so that numbers keep every digit.
#[derive(Serialize, Deserialize)]
struct Output {
    #[serde(skip_serializing)]
    name: String,
    sensitive: bool,
    #[serde(rename(deserialize = "detailed-type", serialize = "type"))]
    detailed_type: Box<RawValue>,
    value: Box<RawValue>,
}

pub(super) async fn outputs(session: &Session, workspace: &Name, only: Option<String>) -> Result<()> {
    let path = format!("/workspaces/{}/current-state-version-outputs", session.workspace(workspace).await?.id);
    let all: Vec<Resource<Output>> = session.api.list(&path, &[], usize::MAX).await?;
    if let Some(name) = only {
        let listed = all
            .iter()
            .find(|output| output.attributes.name == name)
            .with_context(|| format!("There is no output {name}"))?;
        let value = session.api.get::<Output>(&format!("/state-version-outputs/{}", listed.id)).await?.attributes.value;
        let text = serde_json::from_str::<String>(value.get()).ok().filter(|_| !session.json);
        return print::line(text.as_deref().unwrap_or(value.get()));
    }
    let all = all.iter().map(|output| &output.attributes);
    if session.json {
        return print::json(&all.map(|output| (&output.name, output)).collect::<BTreeMap<_, _>>());
    }
    let shown = |output: &Output| match output.sensitive {
        true => "(sensitive)".to_owned(),
        false => output.value.get().lines().map(str::trim).collect::<Vec<_>>().join(" "),
    };
    print::rows(
        all.map(|output| [output.name.clone(), shown(output)].map(|text| print::cell(&text.into())).into()).collect(),
    )
}
