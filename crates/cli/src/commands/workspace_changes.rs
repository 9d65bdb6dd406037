//! `furrow workspace update`, `lock`, `unlock` and `delete`, for one workspace or for a selection.

use anyhow::{Context, Result, ensure};
use furrow_model::Engine;
use furrow_model::workspace::bulk::{ENGINE_VERSION, parse_setting};
use serde_json::{Map, Value, json};

use super::selection::Selection;
use super::{Session, WorkspaceName, bulk, path_segment, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Change the settings of one workspace, or of a selection
    Update {
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        target: Target,
    },
    /// Lock one workspace or a selection, so that no run starts there
    Lock {
        /// Why, for others to read
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
        #[command(flatten)]
        target: Target,
    },
    /// Unlock one workspace or a selection
    Unlock {
        /// Break someone else's lock on one workspace
        #[arg(long, conflicts_with = "dry_run")]
        force: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Delete one workspace or a selection. Each can be restored for a while
    Delete {
        /// Even if it is locked or has resources, which are left running
        #[arg(long)]
        force: bool,
        /// Delete a selection. Without this, only print what would happen to it
        #[arg(long, conflicts_with = "dry_run")]
        yes: bool,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// ORGANIZATION/WORKSPACE, or an organization with flags that choose its workspaces
    #[arg(value_name = "ORGANIZATION[/WORKSPACE]", value_parser = parse_place)]
    place: (String, Option<String>),
    /// Only print what would happen
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    selection: Selection,
}

fn parse_place(text: &str) -> Result<(String, Option<String>), &'static str> {
    match text.split_once('/') {
        Some((organization, workspace)) => Ok((path_segment(organization)?, Some(path_segment(workspace)?))),
        None => Ok((path_segment(text)?, None)),
    }
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Settings {
    /// A setting by its name in the API, such as allow-destroy-plan=false. It can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::pair)]
    set: Vec<(String, String)>,
    /// Whether runs apply without confirmation
    #[arg(long, value_name = "true|false", num_args = 0..=1, default_missing_value = "true")]
    auto_apply: Option<bool>,
    /// A version or a constraint
    #[arg(long, value_name = "VERSION")]
    engine_version: Option<String>,
    /// For one workspace: its new name
    #[arg(long)]
    name: Option<String>,
    /// For one workspace: its description
    #[arg(long)]
    description: Option<String>,
    /// For one workspace: tofu or terraform
    #[arg(long)]
    engine: Option<Engine>,
    /// For one workspace: a branch, tag or commit
    #[arg(long)]
    branch: Option<String>,
    /// For one workspace: the folder with the code
    #[arg(long, value_name = "DIR")]
    working_directory: Option<String>,
}

impl Settings {
    fn attributes(self) -> Map<String, Value> {
        let flags = [
            ("auto-apply", json!(self.auto_apply)),
            (ENGINE_VERSION, json!(self.engine_version)),
            ("name", json!(self.name)),
            ("description", json!(self.description)),
            ("engine", json!(self.engine)),
            ("vcs-repo", json!(self.branch.map(|branch| json!({"branch": branch})))),
            ("working-directory", json!(self.working_directory)),
        ];
        let given = flags.into_iter().filter(|it| !it.1.is_null()).map(|(name, value)| (name.to_owned(), value));
        let named = self.set.iter().map(|(name, value)| (name.to_lowercase().replace('_', "-"), value));
        named.map(|(name, value)| (name.clone(), parse_setting(&name, value))).chain(given).collect()
    }
}

impl Target {
    fn one(&self) -> Result<Option<WorkspaceName>> {
        let (organization, Some(workspace)) = self.place.clone() else { return Ok(None) };
        ensure!(
            self.selection.is_empty(),
            "Give either one workspace, or an organization with flags that choose its workspaces"
        );
        Ok(Some(WorkspaceName { organization, workspace }))
    }

    async fn in_bulk(self, session: &Session, operation: Value, hint: &str) -> Result<()> {
        let selection = match self.one()? {
            Some(one) => Selection { workspaces: vec![one.workspace], ..Selection::default() },
            None => self.selection,
        };
        bulk::carry_out(session, &self.place.0, selection, operation, self.dry_run.then_some(hint)).await
    }
}

async fn update_one(
    session: &Session,
    name: &WorkspaceName,
    wanted: Map<String, Value>,
    is_dry_run: bool,
) -> Result<()> {
    let mut workspace = session.workspace(name).await?;
    // The API passes over an attribute that it does not know, which here would be a mistyped one.
    for name in wanted.keys() {
        workspace.attributes.get(name).with_context(|| format!("A workspace has no setting {name:?}"))?;
    }
    if !is_dry_run {
        workspace = session.api.update(&format!("/workspaces/{}", workspace.id), json!({"attributes": wanted})).await?;
        let names = Vec::from_iter(wanted.keys().map(|name| if name == "vcs-repo" { "vcs-repo/branch" } else { name }));
        return session.details(&workspace, &names);
    }
    let change = |(name, to): (&String, &Value)| {
        let from = &workspace.attributes[name];
        let (from, to) = if to.is_object() { (&from["branch"], &to["branch"]) } else { (from, to) };
        json!({"setting": name, "from": from, "to": to})
    };
    session.table(&print::objects(wanted.iter().map(change)), &["setting", "from", "to"])?;
    eprintln!("Nothing was changed.");
    Ok(())
}

pub(super) async fn run(session: &Session, command: Command) -> Result<()> {
    const HINT: &str = "Leave --dry-run out to carry it out.";
    let show = async |name: WorkspaceName| {
        session.details(&session.workspace(&name).await?, &["name", "locked", "locked-reason"])
    };
    match command {
        Command::Update { settings, target } => match target.one()? {
            Some(name) => update_one(session, &name, settings.attributes(), target.dry_run).await,
            None => {
                target.in_bulk(session, json!({"operation": "update", "settings": settings.attributes()}), HINT).await
            }
        },
        Command::Lock { reason, target } => match &target.one()?.filter(|_| !target.dry_run) {
            Some(name) => {
                session.api.act(&session.route(name, "actions/lock").await?, &json!({"reason": reason})).await?;
                show(name.clone()).await
            }
            None => target.in_bulk(session, json!({"operation": "lock", "message": reason}), HINT).await,
        },
        Command::Unlock { force, target } => match &target.one()?.filter(|_| !target.dry_run) {
            Some(name) => {
                session
                    .api
                    .act(
                        &session.route(name, if force { "actions/force-unlock" } else { "actions/unlock" }).await?,
                        &json!({}),
                    )
                    .await?;
                show(name.clone()).await
            }
            None => {
                ensure!(!force, "Someone else's lock can be broken only on one workspace at a time");
                target.in_bulk(session, json!({"operation": "unlock"}), HINT).await
            }
        },
        Command::Delete { force, yes, target } => match target.one()?.filter(|_| !target.dry_run) {
            Some(name) if force => {
                super::dependencies::warn_of_readers(session, &name).await?;
                Ok(session.api.delete(&format!("/workspaces/{}", session.workspace(&name).await?.id)).await?)
            }
            Some(name) => Ok(session.api.act(&session.route(&name, "actions/safe-delete").await?, &json!({})).await?),
            None => {
                let hint = if target.dry_run { HINT } else { "Add --yes to carry it out." };
                Target { dry_run: !yes, ..target }
                    .in_bulk(session, json!({"operation": "delete", "force": force}), hint)
                    .await
            }
        },
    }
}
