//! `--demo`: a few workspaces on a small monorepo that ships in the binary, and some history for them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use furrow_model::run::origin::Origin;
use furrow_model::{Engine, RunOptions};
use furrow_platform::Error;
use furrow_runs::runs::{self, Request};
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations;
use furrow_tenancy::sources::repositories;
use furrow_tenancy::workspaces::{self, Changes, SourceChanges, TagEdit, Workspace};

const ORGANIZATION: &str = "demo";
const SHARED_MODULE: &str = "modules/service/main.tf";
const NETWORK: &str = "network/main.tf";
const POLL_INTERVAL: Duration = Duration::from_millis(250);

struct DemoWorkspace {
    name: &'static str,
    folder: &'static str,
    tags: &'static str,
    description: &'static str,
    /// Whether the demo applies it. The first run of the others is left to the user.
    has_history: bool,
}

const WORKSPACES: [DemoWorkspace; 5] = [
    DemoWorkspace {
        name: "fleet",
        folder: "terraform",
        tags: "env=dev",
        description: "Makes a pretend server for each host listed in ../data. It needs no cloud account.",
        has_history: false,
    },
    DemoWorkspace {
        name: "network",
        folder: "network",
        tags: "env=prod",
        description: "A network with a subnet in each zone.",
        has_history: true,
    },
    DemoWorkspace {
        name: "billing",
        folder: "billing",
        tags: "env=prod",
        description: "Three databases, whose names come from an output of network.",
        has_history: true,
    },
    DemoWorkspace {
        name: "shop-staging",
        folder: "environments/staging",
        tags: "app=shop, env=staging",
        description: "The shop with one server.",
        has_history: true,
    },
    DemoWorkspace {
        name: "shop-production",
        folder: "environments/production",
        tags: "app=shop, env=prod",
        description: "The shop with three servers.",
        has_history: true,
    },
];

impl DemoWorkspace {
    fn settings(&self, repository: &Path, engine: Engine) -> Changes {
        let source = SourceChanges { repository: Some(repository.to_string_lossy().into()), ..Default::default() };
        let sharing = [("global-remote-state", self.name == "network"), ("upstream-previews", self.name == "billing")];
        let sharing = serde_json::Map::from_iter(sharing.map(|(name, is_on)| (name.to_owned(), is_on.into())));
        Changes {
            settings: sharing.into(),
            name: Some(self.name.into()),
            description: Some(self.description.into()),
            engine: Some(engine),
            source: Some(Some(source)),
            working_directory: Some(self.folder.into()),
            tags: Some(TagEdit::Replace(workspaces::parse_tags(self.tags))),
            ..Default::default()
        }
    }
}

#[derive(rust_embed::Embed)]
#[folder = "demo"]
struct Files;

/// Creates the demo's repository, organization and workspaces where they are missing. Existing ones are left alone, so
/// that the user's changes survive a restart.
pub async fn add(app: &App, admin: &Actor, data_dir: &Path, engine: Engine) -> Result<()> {
    let repository = data_dir.join("demo");
    // This file lets the next start make the history, if this one fails or is stopped before that is done.
    let unfinished = repository.with_extension("unfinished");
    if !repository.exists() {
        fs::write(&unfinished, "")?;
        write_repository(&repository).context("Cannot write the demo's repository")?;
    }
    let organization = match organizations::find(app, admin, ORGANIZATION).await {
        Err(Error::NotFound(_)) => {
            organizations::create(app, admin, organizations::Changes::named(ORGANIZATION, "")).await?
        }
        found => found?,
    };
    let mut to_apply = Vec::new();
    for demo in WORKSPACES.iter().filter(|demo| repository.join(demo.folder).exists()) {
        let workspace = match workspaces::find_by_name(app, admin, ORGANIZATION, demo.name).await {
            Err(Error::NotFound(_)) => {
                workspaces::create(app, &organization, demo.settings(&repository, engine)).await?
            }
            found => found?,
        };
        to_apply.extend((demo.has_history && unfinished.exists()).then_some(workspace));
    }
    if !to_apply.is_empty() {
        let app = app.clone();
        tokio::spawn(app.closing.clone().run_until_cancelled_owned(async move {
            if let Err(error) = Box::pin(make_history(&app, &to_apply, &repository, &unfinished)).await {
                tracing::warn!("The demo's workspaces got no history: {error:#}");
            }
        }));
    }
    Ok(())
}

/// Applies the workspaces, and then commits a change to the module that two of them share, and one to an output that
/// another reads. Their plans are left waiting for the user, as one change set.
async fn make_history(
    app: &App,
    to_apply: &[Permitted<Workspace>],
    repository: &Path,
    unfinished: &Path,
) -> Result<()> {
    for workspace in to_apply {
        let request = Request {
            message: "Create the first resources".into(),
            auto_apply: Some(true),
            ..Request::new(Origin::Api, RunOptions::default())
        };
        let mut run = runs::create(app, workspace, request).await?;
        while !run.status.is_final() {
            tokio::time::sleep(POLL_INTERVAL).await;
            run = runs::find(app, workspace.actor(), run.id).await?;
        }
    }
    fs::remove_file(unfinished)?;
    let module = repository.join(SHARED_MODULE);
    fs::write(
        &module,
        fs::read_to_string(&module)?.replace("postgres-16", "postgres-17").replace("shop:1.4.2", "shop:1.5.0"),
    )?;
    let network = repository.join(NETWORK);
    fs::write(&network, fs::read_to_string(&network)?.replace("internal.example", "corp.example"))?;
    furrow_git::commit_folder(repository, "Upgrade the shop and rename the domain")?;
    let workspace = &to_apply[0];
    let tracked = workspace.repository.as_ref().context("it has no repository")?;
    Ok(repositories::refresh(app, &repositories::find(app, workspace.actor(), tracked.id).await?).await?)
}

fn write_repository(target: &Path) -> Result<()> {
    let draft = target.with_extension("new");
    _ = fs::remove_dir_all(&draft);
    for name in Files::iter() {
        let path = draft.join(&*name);
        fs::create_dir_all(path.parent().unwrap_or(&draft))?;
        fs::write(path, Files::get(&name).context("a listed file is missing")?.data)?;
    }
    furrow_git::commit_folder(&draft, "Describe the network, the shop and the fleet")?;
    Ok(fs::rename(draft, target)?)
}
