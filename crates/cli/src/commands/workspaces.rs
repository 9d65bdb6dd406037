use anyhow::Result;
use furrow_client::Resource;
use furrow_model::Engine;
use furrow_model::workspace::tags::{Tags, format_tags, parse_tags};
use serde_json::json;

use super::{Session, WorkspaceName, path_segment, print};

const DETAILS: &[&str] = &[
    "id",
    "name",
    "description",
    "engine",
    "terraform-version",
    "resolved-version",
    "execution-mode",
    "code-source",
    "module/source",
    "module/version",
    "vcs-repo/identifier",
    "vcs-repo/branch",
    "working-directory",
    "auto-apply",
    "awaits-first-run",
    "tag-names",
    "tag-bindings",
    "resource-count",
    "outdated",
    "upstream-previews",
    "locked",
    "locked-reason",
    "pull-request-lock/number",
    "freezes",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List an organization's workspaces
    List {
        #[arg(value_parser = path_segment)]
        organization: String,
        /// A part of the name
        #[arg(long, default_value = "", hide_default_value = true)]
        search: String,
        /// Keys that they must all have, separated by commas
        #[arg(long, default_value = "", hide_default_value = true)]
        tags: String,
        /// Any of attention, waiting, saved, errored, held, drifted, findings, running, locked, succeeded, stopped and no-run, separated by commas
        #[arg(long, default_value = "", hide_default_value = true)]
        status: String,
    },
    /// Plan, lock, unlock, tag, move or change many workspaces at once
    Bulk(super::bulk::Flags),
    #[command(flatten)]
    Change(super::workspace_changes::Command),
    /// Propose a workspace for each root module of a repository, and create them
    Discover(super::discovery::Flags),
    /// List what a workspace gets from its project and its organization
    Inherited { workspace: WorkspaceName },
    /// List which workspaces read whose outputs
    Dependencies {
        /// ORGANIZATION for all, or ORGANIZATION/WORKSPACE for what one workspace reads and who reads it
        target: String,
    },
    /// List the teams that can see a workspace, with what each can do there
    Access { workspace: WorkspaceName },
    /// List the workspaces that a change to a file or a folder would start a run in
    Affected {
        #[arg(value_parser = path_segment)]
        organization: String,
        /// From the repository's root
        path: String,
        /// A part of the repository's name [default: all of the organization's]
        #[arg(long, default_value = "", hide_default_value = true)]
        repository: String,
    },
    /// Start the first run of workspaces that ignore pushes until then. Each run waits for confirmation
    FirstRuns {
        #[arg(value_parser = path_segment)]
        organization: String,
        /// Names of workspaces [default: all that have never run]
        #[arg(value_parser = path_segment)]
        workspaces: Vec<String>,
    },
    /// Show a workspace's settings
    Show { workspace: WorkspaceName },
    /// Create a workspace, which starts no run
    Create {
        /// ORGANIZATION/WORKSPACE
        workspace: WorkspaceName,
        /// A clone address, or the repository's name on a connection. Without one, code is uploaded by tofu or terraform
        #[arg(long, value_name = "URL")]
        repository: Option<String>,
        /// A connection's oauth-token-id, which its page shows
        #[arg(long, value_name = "ID", requires = "repository")]
        connection: Option<String>,
        /// A branch, tag or commit
        #[arg(long, requires = "repository")]
        branch: Option<String>,
        /// The folder with the code, from the repository's root
        #[arg(long, value_name = "DIR")]
        working_directory: Option<String>,
        /// tofu or terraform
        #[arg(long)]
        engine: Option<Engine>,
        /// A version or a constraint
        #[arg(long, value_name = "VERSION")]
        engine_version: Option<String>,
        /// Apply without confirmation
        #[arg(long)]
        auto_apply: bool,
        /// Such as app,env=prod
        #[arg(long, default_value = "", hide_default_value = true)]
        tags: String,
    },
}

/// Prints the workspace with its tag bindings, those from its project included.
async fn show(session: &Session, mut workspace: Resource) -> Result<()> {
    let path = format!("/workspaces/{}/effective-tag-bindings", workspace.id);
    let bindings: Vec<Resource> = session.api.list(&path, &[], usize::MAX).await?;
    let pairs = bindings.iter().map(|it| (print::cell(&it.attributes["key"]), print::cell(&it.attributes["value"])));
    workspace.attributes["tag-bindings"] = format_tags(&pairs.collect()).into();
    session.details(&workspace, DETAILS)
}

pub(super) async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::Bulk(flags) => super::bulk::run(session, flags).await,
        Command::Change(command) => super::workspace_changes::run(session, command).await,
        Command::Discover(flags) => super::discovery::run(session, flags).await,
        Command::Inherited { workspace } => {
            let all =
                session.api.list(&session.route(&workspace, "inherited-settings").await?, &[], usize::MAX).await?;
            session.table(&all, &["kind", "source", "value"])
        }
        Command::Dependencies { target } => super::dependencies::print_links(session, &target).await,
        Command::Access { workspace } => {
            let teams =
                session.api.list(&session.route(&workspace, "effective-access").await?, &[], usize::MAX).await?;
            session.table(&teams, &["team", "sources", "members", "permissions"])
        }
        Command::List { organization, search, tags, status } => {
            let (path, query) = (
                format!("/organizations/{organization}/workspaces"),
                [("search[name]", &*search), ("search[tags]", &tags), ("filter[status]", &status)],
            );
            let columns = ["name", "engine", "resource-count", "locked", "awaits-first-run", "tag-names"];
            session.table(&session.api.list(&path, &query, usize::MAX).await?, &columns)
        }
        Command::Affected { organization, path, repository } => {
            let mut all: Vec<Resource> =
                session.api.list(&format!("/organizations/{organization}/repositories"), &[], usize::MAX).await?;
            all.retain(|it| {
                print::cell(&it.attributes["name"]).to_lowercase().contains(&repository.trim().to_lowercase())
            });
            anyhow::ensure!(
                !all.is_empty(),
                "No workspace of {organization} that you may see follows such a repository."
            );
            let mut affected = Vec::new();
            for it in all {
                let route = format!("/repositories/{}/affected-workspaces", it.id);
                for mut workspace in
                    session.api.list::<serde_json::Value>(&route, &[("path", &path)], usize::MAX).await?
                {
                    workspace.attributes["repository"] = it.attributes["name"].clone();
                    affected.push(workspace);
                }
            }
            if affected.is_empty() {
                eprintln!("It is in no workspace's working directory or triggers, and no run has read it.");
            }
            session.table(&affected, &["name", "repository", "reason"])
        }
        Command::FirstRuns { organization, workspaces } => {
            let mut ids = Vec::new();
            for workspace in workspaces {
                ids.push(session.workspace(&WorkspaceName { organization: organization.clone(), workspace }).await?.id);
            }
            let data = json!({"attributes": {"workspace-ids": (!ids.is_empty()).then_some(ids)}});
            let results = session.api.create_many(&format!("/organizations/{organization}/first-runs"), data).await?;
            if results.is_empty() {
                eprintln!("No workspace that you may see waits for its first run.");
            }
            session.table(&results, &["workspace", "run-id", "refusal"])?;
            let refused = results.iter().filter(|it| !it.attributes["refusal"].is_null()).count();
            anyhow::ensure!(refused == 0, "{refused} of {} workspaces got no run.", results.len());
            Ok(())
        }
        Command::Show { workspace } => show(session, session.workspace(&workspace).await?).await,
        Command::Create {
            workspace,
            repository,
            connection,
            branch,
            working_directory,
            engine,
            engine_version,
            auto_apply,
            tags,
        } => {
            let (plain, bindings): (Tags, Tags) =
                parse_tags(&tags).into_iter().partition(|(_, value)| value.is_empty());
            let attributes = json!({
                "name": workspace.workspace,
                "tag-names": Vec::from_iter(plain.keys()),
                "vcs-repo": {"identifier": repository, "branch": branch, "oauth-token-id": connection},
                "working-directory": working_directory,
                "engine": engine,
                "terraform-version": engine_version,
                "auto-apply": auto_apply,
            });
            let tags: Vec<_> =
                bindings.into_iter().map(|(key, value)| json!({"attributes": {"key": key, "value": value}})).collect();
            let data = json!({"attributes": attributes, "relationships": {"tag-bindings": {"data": tags}}});
            let created =
                session.api.create(&format!("/organizations/{}/workspaces", workspace.organization), data).await?;
            show(session, created).await
        }
    }
}
