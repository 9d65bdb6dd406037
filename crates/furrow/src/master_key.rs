//! `furrow master-key`.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use furrow_core::storage::{MasterKeySource, rotation};
use furrow_tools::Toolbox;
use furrow_tools::postgres::Postgres;

use crate::input::secret;
use crate::serve::data_dir;

#[derive(clap::Args)]
#[command(
    after_help = "Give it the flags and variables that the server has. FURROW_MASTER_KEY may stand for --master-key-file."
)]
pub struct Flags {
    #[command(subcommand)]
    step: Step,

    /// The server's data folder
    #[arg(long, global = true, env = "FURROW_DATA_DIR", value_name = "DIR", default_value_os_t = furrow_tools::default_data_dir())]
    data_dir: PathBuf,

    /// The server's Postgres [default: the one in the data folder]
    #[arg(long, global = true, env = "FURROW_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,

    /// A master key that works now [default: the one in the data folder]
    #[arg(long, global = true, env = "FURROW_MASTER_KEY_FILE", value_name = "FILE")]
    master_key_file: Option<PathBuf>,

    /// Where installed programs are cached
    #[arg(long, global = true, env = "FURROW_TOOLS_DIR", value_name = "DIR", default_value_os_t = furrow_tools::default_tools_dir())]
    tools_dir: PathBuf,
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

pub fn source(data_dir: &Path, file: Option<&Path>) -> Result<MasterKeySource> {
    Ok(match (secret("FURROW_MASTER_KEY"), file) {
        (Some(_), Some(_)) => bail!("Both FURROW_MASTER_KEY and --master-key-file are set. Keep one."),
        (Some(text), None) => MasterKeySource::Text(text),
        (None, Some(file)) => MasterKeySource::File(file.to_owned()),
        (None, None) => MasterKeySource::Generated(data_dir.join("master.key")),
    })
}

pub async fn run(flags: Flags) -> Result<()> {
    if let Some(url) = &flags.database_url {
        return take(&flags, url).await;
    }
    let folder = flags.data_dir.join("postgres");
    ensure!(
        folder.exists(),
        "{} holds no database. Give the server's --data-dir or --database-url.",
        flags.data_dir.display()
    );
    let Ok((_, _claim)) = data_dir::claim(&flags.data_dir) else {
        return take(&flags, &Postgres::url_in(&folder)?).await;
    };
    let postgres = Postgres::start(&Toolbox::new(flags.tools_dir.clone(), None), &folder).await?;
    let taken = take(&flags, &postgres.url()).await;
    postgres.stop().await;
    taken
}

async fn take(flags: &Flags, database: &str) -> Result<()> {
    let current = source(&flags.data_dir, flags.master_key_file.as_deref())?;
    match (&flags.step, &current) {
        (Step::Retire { abandon }, _) => match rotation::retire_others(database, &current, *abandon).await? {
            true => println!(
                "This is now the only master key, and no server starts without it. Keep the other for as long as you keep backups made under it."
            ),
            false => println!("This is the only master key already."),
        },
        (Step::Rotate { new_key_file: Some(file) }, _) => {
            rotation::rotate(database, &current, file).await?;
            let file = file.display();
            println!(
                "Both keys work now. Back up {file} and give it to every server; none needs a restart.\n\
                 Then finish, with the same --data-dir or --database-url: furrow master-key retire --master-key-file {file}"
            );
        }
        (Step::Rotate { .. }, MasterKeySource::Generated(file)) if flags.database_url.is_none() => {
            let next = file.with_file_name("next-master.key");
            rotation::rotate(database, &current, &next).await?;
            // The server may run as another user than this command.
            let old = fs::metadata(file)?;
            std::os::unix::fs::chown(&next, Some(old.uid()), Some(old.gid()))?;
            let replaced = fs::rename(&next, file).and_then(|()| File::open(&flags.data_dir)?.sync_all());
            replaced.with_context(|| format!("Cannot replace {}. Both keys work; run this again", file.display()))?;
            rotation::retire_others(database, &current, false).await?;
            println!("{} holds a new master key, and the old one no longer works. Make a new backup.", file.display());
        }
        (Step::Rotate { .. }, _) => {
            bail!("Other places may hold this key, so it cannot be replaced in one step. Give --new-key-file.")
        }
    }
    Ok(())
}
