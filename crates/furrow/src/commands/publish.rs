//! Publishing to an organization's registry.

use std::fs::{self, File};
use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::write::GzEncoder;
use furrow_client::Resource;
use furrow_model::modules::is_private;
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{Session, print, word};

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
        #[arg(value_parser = word)]
        organization: String,
        #[arg(default_value = "dist")]
        folder: PathBuf,
        /// The signing key's id [default: the one of the organization's that has signed it]
        #[arg(long, value_name = "ID")]
        key_id: Option<String>,
    },
}

fn module_address(text: &str) -> Result<[String; 3], &'static str> {
    let parts = text.split('/').map(word).collect::<Result<Vec<_>, _>>()?;
    parts.try_into().map_err(|_| "expected ORGANIZATION/NAME/PROVIDER")
}

fn pack(folder: &Path) -> Result<File> {
    ensure!(folder.is_dir(), "It is not a folder.");
    let mut tar = tar::Builder::new(GzEncoder::new(tempfile::tempfile()?, flate2::Compression::default()));
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || is_private(&name))
    };
    // The engines cannot unpack links.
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

/// Looks first, so that a refusal to create it is one that matters.
async fn find_or_create(session: &Session, list: &str, rest: &str, attributes: Value) -> Result<Resource> {
    match session.api.get(&format!("{list}/private/{rest}")).await {
        Ok(found) => Ok(found),
        Err(_) => Ok(session.api.create(list, json!({"attributes": attributes})).await?),
    }
}

async fn publish_module(
    session: &Session,
    address: &[String; 3],
    version: &str,
    folder: &Path,
) -> Result<(Resource, Resource)> {
    let ([organization, name, provider], rest) = (address, address.join("/"));
    let mut archive = pack(folder).with_context(|| folder.display().to_string())?;
    // The server would say the same, but only once the module and the version exist.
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

/// What the files of a release begin with: `terraform-provider-NAME_VERSION_`.
fn release_in(folder: &Path) -> Result<String> {
    let names = fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let stems = names.filter_map(|name| Some(name.strip_suffix("SHA256SUMS")?.to_owned()));
    match &Vec::from_iter(stems.filter(|stem| stem.starts_with("terraform-provider-")))[..] {
        [stem] => Ok(stem.clone()),
        [] => bail!("It has no file named terraform-provider-NAME_VERSION_SHA256SUMS."),
        _ => bail!("It has the SHA256SUMS of several releases. Keep one."),
    }
}

async fn signer(session: &Session, organization: &str, sums: &[u8], signature: &[u8]) -> Result<String> {
    let keys: Vec<Resource> = session
        .api
        .list("/api/registry/private/v2/gpg-keys", &[("filter[namespace]", organization)], usize::MAX)
        .await?;
    let mut keys =
        keys.iter().filter_map(|key| furrow_tools::signature::PublicKey::read(key.attributes["ascii-armor"].as_str()?));
    let found = keys.find(|key| key.has_signed(sums, signature));
    Ok(found
        .context(
            "None of the organization's signing keys has signed these checksums. Add the key on its Registry page.",
        )?
        .id())
}

async fn publish_provider(
    session: &Session,
    organization: &str,
    folder: &Path,
    key_id: Option<String>,
) -> Result<(Resource, Resource)> {
    let stem = release_in(folder).with_context(|| folder.display().to_string())?;
    let named = stem["terraform-provider-".len()..].trim_end_matches('_').split_once('_');
    let (name, version) = named.with_context(|| format!("{stem}SHA256SUMS has no version in its name."))?;
    let path = |end: &str| folder.join(format!("{stem}{end}"));
    let read = |end: &str| fs::read(path(end)).with_context(|| path(end).display().to_string());
    let (sums, signature) = (read("SHA256SUMS")?, read("SHA256SUMS.sig")?);
    let listing = String::from_utf8_lossy(&sums);
    let zips = listing.lines().filter_map(|line| {
        line.split_whitespace()
            .nth(1)?
            .trim_start_matches('*')
            .strip_prefix(&stem)?
            .strip_suffix(".zip")?
            .split_once('_')
    });
    let open = |(os, arch)| {
        let zip = path(&format!("{os}_{arch}.zip"));
        File::open(&zip).map(|file| (os, arch, file)).with_context(|| zip.display().to_string())
    };
    let zips = zips.map(open).collect::<Result<Vec<_>>>()?;
    ensure!(!zips.is_empty(), "{stem}SHA256SUMS lists no file named {stem}OS_ARCH.zip.");
    let manifest: Value =
        read("manifest.json").ok().and_then(|text| serde_json::from_slice(&text).ok()).unwrap_or_default();
    let key_id = if let Some(id) = key_id { id } else { signer(session, organization, &sums, &signature).await? };

    let (list, rest) = (
        format!("/organizations/{organization}/registry-providers"),
        format!("{organization}/{}", word(name).map_err(anyhow::Error::msg)?),
    );
    let provider = find_or_create(session, &list, &rest, json!({"name": name})).await?;
    let attributes =
        json!({"version": version, "key-id": key_id, "protocols": manifest["metadata"]["protocol_versions"]});
    let versions = format!("{list}/private/{rest}/versions");
    let release = session.api.create(&versions, json!({"attributes": attributes})).await?;
    for (link, end) in [("shasums-upload", "SHA256SUMS"), ("shasums-sig-upload", "SHA256SUMS.sig")] {
        session.api.upload(&release.links[link], File::open(path(end))?).await?;
    }
    let platforms = format!("{versions}/{}/platforms", release.attributes["version"].as_str().unwrap_or_default());
    for (os, arch, file) in zips {
        let filename = format!("{stem}{os}_{arch}.zip");
        let attributes = json!({"os": os, "arch": arch, "shasum": furrow_tools::listed_checksum(&sums, &filename), "filename": filename});
        let platform = session.api.create(&platforms, json!({"attributes": attributes})).await?;
        if platform.attributes["provider-binary-uploaded"] != true {
            session.api.upload(&platform.links["provider-binary-upload"], file).await?;
        }
    }
    Ok((provider, release))
}

pub(super) async fn run(session: &Session, command: Command) -> Result<()> {
    let (package, version) = match command {
        Command::Module { module, version, folder } => publish_module(session, &module, &version, &folder).await?,
        Command::Provider { organization, folder, key_id } => {
            publish_provider(session, &organization, &folder, key_id).await?
        }
    };
    let (source, version) = (&package.attributes["source"], &version.attributes["version"]);
    if session.json {
        return print::json(&json!({"source": source, "version": version}));
    }
    print::line(&format!("Published {} {}", print::cell(source), print::cell(version)))
}
