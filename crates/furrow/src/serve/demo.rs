//! `--demo`: a workspace on a small repository that ships in the binary.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use furrow_model::Engine;
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::Actor;
use furrow_tenancy::organizations;
use furrow_tenancy::workspaces::{self, Changes, SourceChanges};

const ORGANIZATION: &str = "demo";
const WORKSPACE: &str = "fleet";

#[derive(rust_embed::Embed)]
#[folder = "demo"]
struct Files;

/// Creates the demo's repository, organization and workspace where they are missing. Existing ones are left alone, so
/// that the user's changes survive a restart.
pub async fn add(app: &App, admin: &Actor, data_dir: &Path, engine: Engine) -> Result<()> {
    let repository = data_dir.join("demo");
    if !repository.exists() {
        write_repository(&repository).context("Cannot write the demo's repository")?;
    }
    let organization = match organizations::find(app, admin, ORGANIZATION).await {
        Err(Error::NotFound(_)) => organizations::create(app, admin, ORGANIZATION, "").await?,
        found => found?,
    };
    if let Err(Error::NotFound(_)) = workspaces::find_by_name(app, admin, ORGANIZATION, WORKSPACE).await {
        let source = SourceChanges { repository: Some(repository.to_string_lossy().into()), ..Default::default() };
        let changes = Changes {
            name: Some(WORKSPACE.into()),
            description: Some(
                "Makes a pretend server for each host listed in ../data. It needs no cloud account.".into(),
            ),
            engine: Some(engine),
            source: Some(Some(source)),
            working_directory: Some("terraform".into()),
            ..Default::default()
        };
        workspaces::create(app, &organization, changes).await?;
    }
    Ok(())
}

fn write_repository(target: &Path) -> Result<()> {
    let draft = target.with_extension("new");
    _ = fs::remove_dir_all(&draft);
    for name in Files::iter() {
        let path = draft.join(&*name);
        fs::create_dir_all(path.parent().unwrap_or(&draft))?;
        fs::write(path, Files::get(&name).context("a listed file is missing")?.data)?;
    }
    furrow_git::commit_folder(&draft, "Describe the fleet")?;
    Ok(fs::rename(draft, target)?)
}
