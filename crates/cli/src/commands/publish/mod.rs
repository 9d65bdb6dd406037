//! Publishing to an organization's registry.

mod module;
mod provider;

use std::path::PathBuf;

use anyhow::Result;
use furrow_client::Resource;
use serde_json::{Value, json};

use super::{Session, path_segment, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish a folder as a version of a module, which is created if it is new
    Module {
        /// ORGANIZATION/NAME/PROVIDER
        #[arg(value_parser = module_address)]
        module: [String; 3],
        version: String,
        /// Its hidden files, states and values for variables are left out
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Publish a provider's release as GoReleaser writes it: the zips, a SHA256SUMS file, and that file's signature
    Provider {
        #[arg(value_parser = path_segment)]
        organization: String,
        #[arg(default_value = "dist")]
        folder: PathBuf,
        /// The signing key's id [default: the one of the organization's that has signed it]
        #[arg(long, value_name = "ID")]
        key_id: Option<String>,
    },
}

fn module_address(text: &str) -> Result<[String; 3], &'static str> {
    let parts = text.split('/').map(path_segment).collect::<Result<Vec<_>, _>>()?;
    parts.try_into().map_err(|_| "expected ORGANIZATION/NAME/PROVIDER")
}

/// Finds the module or provider, or creates it. Looking first means that a refusal to create it is a real error.
async fn find_or_create(session: &Session, list: &str, rest: &str, attributes: Value) -> Result<Resource> {
    match session.api.get(&format!("{list}/private/{rest}")).await {
        Ok(found) => Ok(found),
        Err(_) => Ok(session.api.create(list, json!({"attributes": attributes})).await?),
    }
}

pub(super) async fn run(session: &Session, command: Command) -> Result<()> {
    let (package, version) = match command {
        Command::Module { module, version, folder } => module::publish(session, &module, &version, &folder).await?,
        Command::Provider { organization, folder, key_id } => {
            provider::publish(session, &organization, &folder, key_id).await?
        }
    };
    let (source, version) = (&package.attributes["source"], &version.attributes["version"]);
    if session.json {
        return print::json(&json!({"source": source, "version": version}));
    }
    print::line(&format!("Published {} {}", print::cell(source), print::cell(version)))
}
