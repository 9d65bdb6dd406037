//! `furrow pool`.

use anyhow::{Context, Result};
use furrow_client::Resource;
use serde_json::{Map, Value, json};

use super::{Session, WorkspaceName, is_named, path_segment};

const LIMITS: [&str; 3] = ["job-memory-mb", "job-disk-mb", "job-processes"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List an organization's pools, with the limits of their jobs
    List {
        #[arg(value_parser = path_segment)]
        organization: String,
    },
    /// List the executors of a pool, with the limits that hold on each
    Executors {
        #[arg(value_parser = path_segment)]
        organization: String,
        /// The pool's name [default: the shared executors]
        pool: Option<String>,
    },
    /// Limit what one job of a pool may use. 0 leaves a limit to each executor
    #[command(group = clap::ArgGroup::new("limits").required(true).multiple(true))]
    SetLimits {
        #[arg(value_parser = path_segment)]
        organization: String,
        /// The pool's name
        pool: String,
        /// Memory, in MB
        #[arg(long, value_name = "N", group = "limits")]
        memory_mb: Option<u32>,
        /// What the job writes to the disk, in MB
        #[arg(long, value_name = "N", group = "limits")]
        disk_mb: Option<u32>,
        /// Processes at once
        #[arg(long, value_name = "N", group = "limits")]
        processes: Option<u32>,
    },
    /// Choose the workspaces that may use a pool. It replaces the earlier choice
    #[command(group = clap::ArgGroup::new("scope").required(true).multiple(true))]
    SetScope {
        #[arg(value_parser = path_segment)]
        organization: String,
        /// The pool's name
        pool: String,
        /// Every workspace of the organization
        #[arg(long, group = "scope", conflicts_with_all = ["project", "workspace"])]
        all: bool,
        /// The workspaces of this project. It can be repeated
        #[arg(long, value_name = "NAME", group = "scope")]
        project: Vec<String>,
        /// This workspace. It can be repeated
        #[arg(long, value_name = "NAME", group = "scope", value_parser = path_segment)]
        workspace: Vec<String>,
        /// Not this workspace, whatever else is given. It can be repeated
        #[arg(long, value_name = "NAME", value_parser = path_segment)]
        exclude: Vec<String>,
    },
}

async fn list(session: &Session, organization: &str) -> Result<Vec<Resource>> {
    Ok(session.api.list(&format!("/organizations/{organization}/agent-pools"), &[], usize::MAX).await?)
}

/// Returns the API path of the pool with this name.
async fn path_of(session: &Session, organization: &str, name: &str) -> Result<String> {
    let pool = list(session, organization).await?.into_iter().find(|pool| pool.attributes["name"] == name.trim());
    Ok(format!("/agent-pools/{}", pool.with_context(|| format!("{organization} has no pool named {name:?}."))?.id))
}

async fn workspace_links(session: &Session, organization: &str, names: Vec<String>) -> Result<Value> {
    let mut links = Vec::new();
    for workspace in names {
        let found = session.workspace(&WorkspaceName { organization: organization.to_owned(), workspace }).await?;
        links.push(json!({"id": found.id}));
    }
    Ok(json!({"data": links}))
}

async fn project_links(session: &Session, organization: &str, names: &[String]) -> Result<Value> {
    let all: Vec<Resource> =
        session.api.list(&format!("/organizations/{organization}/projects"), &[], usize::MAX).await?;
    let link = |name: &String| {
        let found = all.iter().find(|it| is_named(it, "name", name));
        found.map(|it| json!({"id": it.id})).with_context(|| format!("{organization} has no project named {name:?}."))
    };
    Ok(json!({"data": names.iter().map(link).collect::<Result<Vec<_>>>()?}))
}

pub(super) async fn run(session: &Session, command: Command) -> Result<()> {
    let with_limits = |columns: &[&'static str]| [columns, &LIMITS[..]].concat();
    match command {
        Command::List { organization } => {
            let columns = [with_limits(&["name"]), vec!["organization-scoped"]].concat();
            session.table(&list(session, &organization).await?, &columns)
        }
        Command::Executors { organization, pool } => {
            let path = match pool {
                Some(name) => path_of(session, &organization, &name).await? + "/agents",
                None => format!("/organizations/{organization}/local-agents"),
            };
            let columns = with_limits(&["name", "status", "isolation", "slots", "busy-slots", "cgroups"]);
            session.table(&session.api.list(&path, &[], usize::MAX).await?, &columns)
        }
        Command::SetLimits { organization, pool, memory_mb, disk_mb, processes } => {
            let given = LIMITS.into_iter().zip([memory_mb, disk_mb, processes]);
            let attributes = Map::from_iter(given.filter_map(|(name, it)| Some((name.to_owned(), Value::from(it?)))));
            let path = path_of(session, &organization, &pool).await?;
            let pool = session.api.update(&path, json!({"attributes": attributes})).await?;
            session.details(&pool, &with_limits(&["name"]))
        }
        Command::SetScope { organization, pool, all, project, workspace, exclude } => {
            let path = path_of(session, &organization, &pool).await?;
            let relationships = json!({
                "allowed-projects": project_links(session, &organization, &project).await?,
                "allowed-workspaces": workspace_links(session, &organization, workspace).await?,
                "excluded-workspaces": workspace_links(session, &organization, exclude).await?,
            });
            let data = json!({"attributes": {"organization-scoped": all}, "relationships": relationships});
            let (mut pool, lists) = (
                session.api.update(&path, data).await?,
                ["allowed-projects", "allowed-workspaces", "excluded-workspaces"],
            );
            for name in lists {
                pool.attributes[name] = json!(pool.all_related(name));
            }
            session.details(&pool, &[&["name", "organization-scoped"], &lists[..]].concat())
        }
    }
}
