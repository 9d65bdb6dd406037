//! The commands that act on a server as a user.

mod admin;
mod api;
mod bulk;
mod ci;
mod dependencies;
mod discovery;
mod explorer;
mod freezes;
mod import;
mod inventory;
mod outputs;
mod pools;
mod print;
mod publish;
mod rehearsals;
mod requirements;
mod runs;
mod selection;
mod state;
mod tasks;
mod variable_sets;
mod variables;
mod vcs;
mod workspace_changes;
mod workspaces;

use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context, Result};
use furrow_client::{ApiClient, Connection, Resource};
use serde_json::{Value, json};
use url::Url;

use crate::input;

#[derive(clap::Args)]
#[command(
    next_help_heading = "Server",
    after_help = "\
The API token comes from FURROW_TOKEN, or else from what `tofu login` has stored.

Exit codes: 0 done, 1 refused or unreachable, 2 wrong usage, 3 the run failed or was stopped,
4 the run has changes that are not applied."
)]
pub struct ServerFlags {
    /// The server
    #[arg(long, global = true, env = "FURROW_ADDRESS", value_name = "URL", default_value = "http://127.0.0.1:8080")]
    #[arg(value_parser = input::parse_server_url)]
    address: Url,

    /// A PEM certificate to trust for the server
    #[arg(long, global = true, env = "FURROW_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create, find, change, lock and delete workspaces, one or many at once
    Workspace {
        #[command(subcommand)]
        command: workspaces::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// List and set a workspace's variables
    Var {
        #[command(subcommand)]
        command: variables::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Start, follow and decide on runs
    Run {
        #[command(subcommand)]
        command: runs::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// List, download, upload, edit and move a workspace's state
    State {
        #[command(subcommand)]
        command: state::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Show a workspace's outputs
    Outputs {
        workspace: WorkspaceName,
        /// Print only this one, even if it is sensitive
        name: Option<String>,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Print an Ansible inventory of a workspace, of several, or of a state file
    Inventory {
        #[command(flatten)]
        flags: inventory::Flags,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Publish a version of a module or a provider in an organization's registry
    Publish {
        #[command(subcommand)]
        command: publish::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Manage run tasks, and attach them to workspaces
    Task {
        #[command(subcommand)]
        command: tasks::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// List pools and their executors, and limit who may use them and what their jobs may use
    Pool {
        #[command(subcommand)]
        command: pools::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Test connections to git hosts, change a repository's settings, and release a pull request's lock
    Vcs {
        #[command(subcommand)]
        command: vcs::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Manage variable sets
    Varset {
        #[command(subcommand)]
        command: variable_sets::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Stop applies in an organization, a project or the workspaces with a tag
    Freeze {
        #[command(subcommand)]
        command: freezes::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Show or change the approvals and the workflow that an organization or a project requires of its workspaces
    Require {
        #[command(flatten)]
        flags: requirements::Flags,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Find workspaces, engine versions, providers, modules and resources across an organization
    Explorer {
        #[command(flatten)]
        flags: explorer::Flags,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// See what an upgrade would do to many workspaces
    Rehearsal {
        #[command(subcommand)]
        command: rehearsals::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Move in from HCP Terraform, Terraform Enterprise, OTF, Terrakube or Atlantis
    Import {
        #[command(subcommand)]
        command: import::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Manage SCIM tokens and second factors. Takes a site administrator
    Admin {
        #[command(subcommand)]
        command: admin::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Send any request to the API, and print the answer
    Api {
        #[command(flatten)]
        flags: api::Flags,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Let CI jobs act as a team without a stored token
    Ci {
        #[command(subcommand)]
        command: ci::Command,
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Let runs apply by themselves again after a restore. Takes a site administrator
    Resume {
        #[command(flatten)]
        server: ServerFlags,
    },
    /// Print the CLI configuration with which tofu and terraform reach a server over plain HTTP
    CliConfig {
        #[command(flatten)]
        server: ServerFlags,
    },
}

/// A workspace's full name, written `ORGANIZATION/WORKSPACE`.
#[derive(Clone)]
pub struct WorkspaceName {
    organization: String,
    workspace: String,
}

/// Checks that `text` is safe to use as one segment of a URL's path.
fn path_segment(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_plain = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_plain.then(|| text.to_owned()).ok_or("expected letters, digits, - and _")
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.to_owned())).ok_or("expected NAME=VALUE")
}

/// Whether the attribute is the name that the user has typed, in any letter case.
fn is_named(object: &Resource, attribute: &str, typed: &str) -> bool {
    print::cell(&object.attributes[attribute]).to_lowercase() == typed.trim().to_lowercase()
}

impl FromStr for WorkspaceName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (organization, workspace) = text.split_once('/').ok_or("expected ORGANIZATION/WORKSPACE")?;
        Ok(Self { organization: path_segment(organization)?, workspace: path_segment(workspace)? })
    }
}

struct Session {
    api: ApiClient,
    json: bool,
}

impl Session {
    async fn workspace(&self, WorkspaceName { organization, workspace }: &WorkspaceName) -> Result<Resource> {
        let found = self.api.get(&format!("/organizations/{organization}/workspaces/{workspace}")).await;
        found.with_context(|| format!("{organization}/{workspace}"))
    }

    /// Finds one of the organization's objects by its name or its id. `noun` is its type in the API, in the singular.
    async fn named(&self, organization: &str, noun: &str, name: &str) -> Result<Resource> {
        let mut all: Vec<Resource> =
            self.api.list(&format!("/organizations/{organization}/{noun}s"), &[], usize::MAX).await?;
        all.retain(|it| it.id == name.trim() || is_named(it, "name", name));
        anyhow::ensure!(all.len() < 2, "Several {noun}s are named {name:?}. Give the id of one");
        all.pop().with_context(|| format!("The organization has no {noun} {name:?}"))
    }

    async fn optional_id(&self, organization: &str, noun: &str, name: &Option<String>) -> Result<Option<String>> {
        let Some(name) = name else { return Ok(None) };
        Ok(Some(self.named(organization, noun, name).await?.id))
    }

    /// Looks up the workspace, and returns the API path `/workspaces/ID/{rest}`.
    async fn route(&self, workspace: &WorkspaceName, rest: &str) -> Result<String> {
        Ok(format!("/workspaces/{}/{rest}", self.workspace(workspace).await?.id))
    }
}

impl ServerFlags {
    fn host(&self) -> &str {
        &self.address[url::Position::BeforeHost..url::Position::AfterPort]
    }

    fn token(&self) -> Option<String> {
        let stored = || {
            let folder = match cfg!(windows) {
                true => PathBuf::from(std::env::var_os("APPDATA")?).join("terraform.d"),
                false => std::env::home_dir()?.join(".terraform.d"),
            };
            let file = std::fs::read(folder.join("credentials.tfrc.json")).ok()?;
            Some(serde_json::from_slice::<Value>(&file).ok()?["credentials"][self.host()]["token"].as_str()?.to_owned())
        };
        input::secret("FURROW_TOKEN").map(|token| token.trim().to_owned()).or_else(stored)
    }

    fn connect(&self) -> Result<Session> {
        let token =
            self.token().with_context(|| format!("Set FURROW_TOKEN to an API token from {}account", self.address))?;
        self.connect_as(token)
    }

    fn connect_as(&self, token: String) -> Result<Session> {
        let connection = Connection::new(self.address.clone(), self.ca_file.as_deref())?;
        Ok(Session { api: ApiClient::new(connection, token), json: self.json })
    }

    /// Prints a CLI configuration with a `host` block. That block replaces service discovery, which the engines do only
    /// over HTTPS.
    fn print_cli_config(&self) -> Result<()> {
        let (host, token) = (self.host(), self.token());
        let services = furrow_model::protocol::services(self.address.as_str().trim_end_matches('/'));
        if self.json {
            let credentials = token.map_or(json!({}), |token| json!({host: {"token": token}}));
            return print::json(&json!({"host": {host: {"services": services}}, "credentials": credentials}));
        }
        let services: String =
            services.as_object().into_iter().flatten().map(|(name, url)| format!("    \"{name}\" = {url}\n")).collect();
        let token = json!(token.unwrap_or_else(|| format!("a token from {}account", self.address)));
        print::line(&format!(
            "# Save this as a file, name it in TF_CLI_CONFIG_FILE, and give your cloud block hostname = \"{host}\".\n\
             host \"{host}\" {{\n  services = {{\n{services}  }}\n}}\n\ncredentials \"{host}\" {{\n  token = {token}\n}}"
        ))
    }
}

pub async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run { command, server } => return runs::run(&server.connect()?, command).await,
        Command::Workspace { command, server } => workspaces::run(&server.connect()?, command).await?,
        Command::Var { command, server } => variables::run(&server.connect()?, command).await?,
        Command::State { command, server } => return state::run(&server.connect()?, command).await,
        Command::Outputs { workspace, name, server } => outputs::run(&server.connect()?, &workspace, name).await?,
        Command::Inventory { flags, server } => inventory::run(&server, flags).await?,
        Command::Publish { command, server } => publish::run(&server.connect()?, command).await?,
        Command::Task { command, server } => tasks::run(&server.connect()?, command).await?,
        Command::Pool { command, server } => pools::run(&server.connect()?, command).await?,
        Command::Vcs { command, server } => vcs::run(&server.connect()?, command).await?,
        Command::Varset { command, server } => variable_sets::run(&server.connect()?, command).await?,
        Command::Freeze { command, server } => freezes::run(&server.connect()?, command).await?,
        Command::Require { flags, server } => requirements::run(&server.connect()?, flags).await?,
        Command::Explorer { flags, server } => explorer::run(&server.connect()?, flags).await?,
        Command::Rehearsal { command, server } => rehearsals::run(&server.connect()?, command).await?,
        Command::Import { command, server } => Box::pin(import::run(&server, command)).await?,
        Command::Admin { command, server } => admin::run(&server.connect()?, command).await?,
        Command::Api { flags, server } => api::run(&server.connect()?, flags).await?,
        Command::Ci { command, server } => ci::run(&server, command).await?,
        Command::Resume { server } => {
            let session = server.connect()?;
            session.api.act("/admin/restore/actions/resume", &json!({})).await?;
            session.details(&session.api.get("/admin/restore").await?, &["restored-at", "auto-apply-paused"])?
        }
        Command::CliConfig { server } => server.print_cli_config()?,
    }
    Ok(ExitCode::SUCCESS)
}
