//! An inventory script for Ansible.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use furrow_model::state::inventory::{Inventory, Network, Options, Types};
use serde_json::{Value, json};

use super::{ServerFlags, WorkspaceName, path_segment, print};
use crate::input;

#[derive(clap::Args)]
pub struct Flags {
    /// ORGANIZATION/WORKSPACE, or ORGANIZATION for all of its workspaces
    #[arg(env = "FURROW_INVENTORY", value_name = "WORKSPACES", required_unless_present = "state")]
    workspaces: Option<String>,
    /// Only the workspaces of this project
    #[arg(long, env = "FURROW_INVENTORY_PROJECT", value_name = "NAME")]
    project: Option<String>,
    /// Only the workspaces with all of these, such as app,env=prod
    #[arg(long, env = "FURROW_INVENTORY_TAGS", alias = "tag", value_delimiter = ',')]
    tags: Vec<String>,
    /// Which address of a machine to connect to: public or private
    #[arg(long, env = "FURROW_INVENTORY_NETWORK", default_value = "public")]
    #[arg(value_parser = |text: &str| if text.trim().is_empty() { Ok(Network::Public) } else { text.trim().to_lowercase().parse::<Network>() })]
    network: Network,
    /// Keep local hosts and all ansible_* variables. Whoever can write the state can then run commands on this machine
    #[arg(long, env = "FURROW_INVENTORY_TRUST_STATE", value_parser = clap::builder::BoolishValueParser::new())]
    trust_state: bool,
    /// Read this state file, or - for standard input, and ask no server
    #[arg(long, env = "FURROW_INVENTORY_STATE", value_name = "FILE")]
    state: Option<PathBuf>,
    /// More types of machine for a state file, in YAML or JSON
    #[arg(long, env = "FURROW_INVENTORY_TYPES", value_name = "FILE")]
    types: Option<PathBuf>,
    /// Print all hosts and groups, as it does anyway. Ansible passes this
    #[arg(long, conflicts_with = "host")]
    list: bool,
    /// Print only this host's variables
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
}

fn from_file(path: &Path, flags: &Flags) -> Result<Value> {
    ensure!(flags.project.is_none() && flags.tags.is_empty(), "A state file has no project and no tags to choose by.");
    let read_types = |path: &PathBuf| {
        let types = std::fs::read_to_string(path)
            .map_err(anyhow::Error::from)
            .and_then(|text| Types::read(&text).map_err(anyhow::Error::msg));
        types.with_context(|| path.display().to_string())
    };
    let types = flags.types.as_ref().map(read_types).transpose()?.unwrap_or_default();
    let bytes = input::read(path).with_context(|| path.display().to_string())?;
    let inventory =
        Inventory::of_file(&bytes, &types, Options { network: flags.network, trust_state: flags.trust_state });
    Ok(inventory.map_err(|why| anyhow!("{} cannot be read as a state: {why}.", path.display()))?.document())
}

async fn from_server(server: &ServerFlags, named: &str, flags: &Flags) -> Result<Value> {
    ensure!(flags.types.is_none(), "--types is for a state file. Add the types on the organization's Inventory page.");
    let (session, tags, project) =
        (server.connect()?, flags.tags.join(","), flags.project.as_deref().unwrap_or_default());
    let mut query = vec![("network", flags.network.as_str())];
    query.extend(flags.trust_state.then_some(("trust-state", "true")));
    let path = if named.contains('/') {
        ensure!(
            project.is_empty() && tags.is_empty(),
            "--project and --tags choose among workspaces. Give only the organization."
        );
        session.route(&named.parse::<WorkspaceName>().map_err(anyhow::Error::msg)?, "inventory").await?
    } else {
        query.extend([("project", project), ("tags", &tags)]);
        format!("/organizations/{}/inventory", path_segment(named).map_err(anyhow::Error::msg)?)
    };
    Ok(session.api.plain(&path, &query).await?)
}

pub(super) async fn run(server: &ServerFlags, flags: Flags) -> Result<()> {
    let named = flags.workspaces.as_deref().unwrap_or_default();
    let is_from_command_line = |variable| std::env::var_os(variable).is_none();
    let file = match flags.state.as_deref() {
        // If both are given, a command-line argument wins over an environment variable.
        Some(path) if !named.is_empty() => {
            match (is_from_command_line("FURROW_INVENTORY"), is_from_command_line("FURROW_INVENTORY_STATE")) {
                (false, true) => Some(path),
                (true, false) => None,
                _ => bail!("Both {named} and the state file {} are given. Choose one.", path.display()),
            }
        }
        // Names contain no dots, so an argument with a dot is a state file.
        state => state.or((named.contains('.') || named == "-").then_some(Path::new(named))),
    };
    let document = match file {
        Some(path) => from_file(path, &flags)?,
        None => from_server(server, named, &flags).await?,
    };
    if let Some(host) = flags.host {
        return print::json(document["_meta"]["hostvars"].get(&host).unwrap_or(&json!({})));
    }
    // Notes go to standard error, which Ansible shows to the user.
    document["_meta"]["notes"].as_array().into_iter().flatten().for_each(|note| eprintln!("{}", print::cell(note)));
    print::json(&document)
}
