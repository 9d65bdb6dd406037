//! `furrow master-key`, which rotates and retires master keys.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use furrow_platform::key_rotation;
use furrow_platform::storage::MasterKeySource;

use crate::installation::Installation;

#[derive(clap::Args)]
pub struct Flags {
    #[command(subcommand)]
    step: Step,

    #[command(flatten)]
    installation: Installation,
}

#[derive(clap::Subcommand)]
enum Step {
    /// Replace the key in the data folder or, with --new-key-file, add a second key
    Rotate {
        /// The new key. It is generated if the file does not exist
        #[arg(long, value_name = "FILE")]
        new_key_file: Option<PathBuf>,
    },
    /// Make the given key the only one
    Retire {
        /// Keep the old key, and retire the new one
        #[arg(long)]
        abandon: bool,
    },
}

pub async fn run(flags: Flags) -> Result<()> {
    flags.installation.require_database()?;
    flags.installation.with_database(async |database| run_step(&flags, database).await).await
}

async fn run_step(flags: &Flags, database: &str) -> Result<()> {
    let current = flags.installation.master_key()?;
    match (&flags.step, &current) {
        (Step::Retire { abandon }, _) => match key_rotation::retire_others(database, &current, *abandon).await? {
            true => println!(
                "This is now the only master key, and no server starts without it. Keep the other for as long as you keep backups made under it."
            ),
            false => println!("This is the only master key already."),
        },
        (Step::Rotate { new_key_file: Some(file) }, _) => {
            key_rotation::rotate(database, &current, file).await?;
            let file = file.display();
            println!(
                "Both keys work now. Back up {file} and give it to every server; none needs a restart.\n\
                 Then finish, with the same --data-dir or --database-url: furrow master-key retire --master-key-file {file}"
            );
        }
        (Step::Rotate { .. }, MasterKeySource::Generated(file)) if flags.installation.database_url.is_none() => {
            let next = file.with_file_name("next-master.key");
            key_rotation::rotate(database, &current, &next).await?;
            // Give the new file the old one's owner, because the server may run as another user than this command.
            let old = fs::metadata(file)?;
            std::os::unix::fs::chown(&next, Some(old.uid()), Some(old.gid()))?;
            let replaced = fs::rename(&next, file).and_then(|()| File::open(&flags.installation.data_dir)?.sync_all());
            replaced.with_context(|| format!("Cannot replace {}. Both keys work; run this again", file.display()))?;
            key_rotation::retire_others(database, &current, false).await?;
            println!("{} holds a new master key, and the old one no longer works. Make a new backup.", file.display());
        }
        (Step::Rotate { .. }, _) => {
            bail!("Other places may hold this key, so it cannot be replaced in one step. Give --new-key-file.")
        }
    }
    Ok(())
}
