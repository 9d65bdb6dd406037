//! `furrow backup` and `furrow restore`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use furrow_server::backup::{self, Manifest};
use url::Url;

use crate::installation::Installation;
use crate::serve::data_dir;

#[derive(clap::Args)]
struct StorageFlags {
    /// The server's blob store [default: the one in the data folder]
    #[arg(long, env = "FURROW_STORAGE_URL", value_name = "URL")]
    storage_url: Option<Url>,

    #[command(flatten)]
    installation: Installation,
}

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write, such as furrow.tar.zst, or - for standard output
    file: PathBuf,

    /// Put the master key in it. Whoever has the file can then read every state and secret
    #[arg(long)]
    with_master_key: bool,

    #[command(flatten)]
    storage: StorageFlags,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file that `furrow backup` has written, or - for standard input
    file: PathBuf,

    /// Only read it to its end, and say what it holds
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    storage: StorageFlags,
}

fn describe(manifest: &Manifest) -> String {
    let key = match manifest.has_master_key {
        true => "It HOLDS the master key: whoever has it can read every state and secret.",
        false => "It does NOT hold the master key, and cannot be restored without the key of that time.",
    };
    let (time, version) = (manifest.created_at.format("%Y-%m-%d %H:%M:%S UTC"), &manifest.version);
    format!("A backup of {time}, by Furrow {version}, with {} blobs.\n{key}", manifest.blobs)
}

fn require_complete(manifest: &Manifest) -> Result<()> {
    let missing = manifest.blobs.saturating_sub(manifest.blobs_found);
    ensure!(missing == 0, "It lacks {missing} of its blobs, which the store had lost when it was made.");
    Ok(())
}

pub async fn write(
    Backup { file, with_master_key, storage: StorageFlags { storage_url, installation } }: Backup,
) -> Result<()> {
    installation.require_database()?;
    let (store, key) = (data_dir::storage(&installation.data_dir, storage_url.as_ref())?, installation.master_key()?);
    let key = with_master_key.then_some(&key);
    let unwritable = || format!("Cannot write {}", file.display());
    let (manifest, missing) = if file == Path::new("-") {
        ensure!(!std::io::IsTerminal::is_terminal(&std::io::stdout()), "Send the output to a file or a program.");
        installation
            .with_database(async |database| Ok(backup::write(database, &store, key, std::io::stdout()).await?))
            .await?
    } else {
        ensure!(!file.exists(), "{} exists. Choose another name.", file.display());
        // Write to a temporary file that only its owner can read, and give it the final name once it is complete.
        let folder = std::path::absolute(&file)?.with_file_name("");
        let draft = tempfile::NamedTempFile::new_in(&folder).with_context(unwritable)?;
        let written = installation
            .with_database(async |database| Ok(backup::write(database, &store, key, draft.as_file()).await?))
            .await?;
        draft.as_file().sync_all().with_context(unwritable)?;
        draft.persist_noclobber(&file).with_context(unwritable)?;
        File::open(folder)?.sync_all()?;
        written
    };
    eprintln!("{}", describe(&manifest));
    ensure!(
        missing.is_empty(),
        "The blob store lacks {} objects, such as {}. The backup has all the rest.",
        missing.len(),
        missing[0]
    );
    Ok(())
}

pub async fn restore(
    Restore { file, check, storage: StorageFlags { storage_url, installation } }: Restore,
) -> Result<()> {
    let input: Box<dyn std::io::Read> = match file == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => Box::new(File::open(&file).with_context(|| format!("Cannot read {}", file.display()))?),
    };
    if check {
        let manifest = backup::check(input)?;
        println!("{}", describe(&manifest));
        return require_complete(&manifest).map(|()| println!("It is whole."));
    }
    // Create the data folder with the mode that the server would give it.
    drop(data_dir::lock(&installation.data_dir)?);
    let (store, key) = (data_dir::storage(&installation.data_dir, storage_url.as_ref())?, installation.master_key()?);
    let manifest =
        installation.with_database(async |database| Ok(backup::restore(database, &store, &key, input).await?)).await?;
    println!(
        "{}\nIt is restored. Start the server with the same settings, and keep the old one stopped.\n\
         No run applies by itself until an administrator resumes, on the page /admin/restore or with `furrow resume`.",
        describe(&manifest)
    );
    if !manifest.foreign_tables.is_empty() {
        println!("These tables are not Furrow's, and were left out: {}.", manifest.foreign_tables.join(", "));
    }
    require_complete(&manifest)
}
