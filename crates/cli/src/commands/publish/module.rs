use std::fs::File;
use std::io::Seek;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::write::GzEncoder;
use furrow_client::Resource;
use furrow_model::modules::is_private;
use serde_json::json;
use walkdir::WalkDir;

use super::{Session, find_or_create};

fn pack(folder: &Path) -> Result<File> {
    ensure!(folder.is_dir(), "It is not a folder.");
    let mut tar = tar::Builder::new(GzEncoder::new(tempfile::tempfile()?, flate2::Compression::default()));
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || is_private(&name))
    };
    // Store the targets of symbolic links, because the engines cannot unpack links.
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_wanted) {
        let entry = entry?;
        if entry.file_type().is_file() {
            tar.append_path_with_name(entry.path(), entry.path().strip_prefix(folder)?)?;
        }
    }
    let mut file = tar.into_inner()?.finish()?;
    file.rewind()?;
    Ok(file)
}

/// Returns the module and its new version.
pub(super) async fn publish(
    session: &Session,
    address: &[String; 3],
    version: &str,
    folder: &Path,
) -> Result<(Resource, Resource)> {
    let ([organization, name, provider], rest) = (address, address.join("/"));
    let mut archive = pack(folder).with_context(|| folder.display().to_string())?;
    // Check the archive here. The server checks it too, but only after the module and the version have been created.
    let package = furrow_model::modules::Package::read(&archive, None)
        .map_err(anyhow::Error::msg)
        .with_context(|| folder.display().to_string())?;
    for name in &package.interface.unread {
        eprintln!("Warning: Furrow cannot parse {name:?}. If the engines cannot either, publish a new version.");
    }
    ensure!(furrow_model::modules::version(version).is_some(), "Give a version such as 1.2.0 or 1.2.0-rc1.");
    archive.rewind()?;
    let list = format!("/organizations/{organization}/registry-modules");
    let module = find_or_create(session, &list, &rest, json!({"name": name, "provider": provider})).await?;
    let version = session
        .api
        .create(&format!("/registry-modules/{rest}/versions"), json!({"attributes": {"version": version}}))
        .await?;
    session.api.upload(&version.links["upload"], archive).await?;
    Ok((module, version))
}
