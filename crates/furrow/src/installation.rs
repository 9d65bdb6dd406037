//! How a command that runs on the server's machine finds the database and the master key.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use furrow_platform::storage::MasterKeySource;
use furrow_tools::Toolbox;
use furrow_tools::postgres::Postgres;
use url::Url;

use crate::serve::data_dir;

#[derive(clap::Args)]
#[command(
    after_help = "Give it the flags and variables that the server has. FURROW_MASTER_KEY may stand for --master-key-file."
)]
pub struct Installation {
    /// The server's data folder
    #[arg(long, global = true, env = "FURROW_DATA_DIR", value_name = "DIR", default_value_os_t = furrow_tools::default_data_dir())]
    pub data_dir: PathBuf,

    /// The server's Postgres [default: the one in the data folder]
    #[arg(long, global = true, env = "FURROW_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    pub database_url: Option<String>,

    /// A master key that works now [default: the one in the data folder]
    #[arg(long, global = true, env = "FURROW_MASTER_KEY_FILE", value_name = "FILE")]
    master_key_file: Option<PathBuf>,

    /// Where installed programs are cached
    #[arg(long, global = true, env = "FURROW_TOOLS_DIR", value_name = "DIR", default_value_os_t = furrow_tools::default_tools_dir())]
    tools_dir: PathBuf,

    /// Where to fetch conda packages, as URL/conda-forge/PLATFORM/FILE
    #[arg(long, global = true, env = "FURROW_CONDA_MIRROR", value_name = "URL", hide_env_values = true)]
    conda_mirror: Option<Url>,
}

impl Installation {
    pub fn of(server: &crate::serve::Flags) -> Self {
        Self {
            data_dir: server.data_dir.clone(),
            database_url: server.database_url.clone(),
            master_key_file: server.master_key_file.clone(),
            tools_dir: server.executor.tools_dir.clone(),
            conda_mirror: server.executor.conda_mirror.clone(),
        }
    }

    pub fn master_key(&self) -> Result<MasterKeySource> {
        crate::master_key::source(&self.data_dir, self.master_key_file.as_deref())
    }

    pub fn require_database(&self) -> Result<()> {
        ensure!(
            self.database_url.is_some() || self.data_dir.join("postgres").exists(),
            "{} holds no database. Give the server's --data-dir or --database-url.",
            self.data_dir.display()
        );
        Ok(())
    }

    /// Calls `work` with the database's URL. The embedded Postgres is started for the call, unless a server already
    /// runs it.
    pub async fn with_database<T>(&self, work: impl AsyncFnOnce(&str) -> Result<T>) -> Result<T> {
        if let Some(url) = &self.database_url {
            return work(url).await;
        }
        let folder = self.data_dir.join("postgres");
        let _claim = match data_dir::lock(&self.data_dir) {
            Err(_) if folder.exists() => return work(&Postgres::url_in(&folder)?).await,
            claimed => claimed?,
        };
        let postgres =
            Postgres::start(&Toolbox::new(self.tools_dir.clone(), self.conda_mirror.clone()), &folder).await?;
        let result = work(&postgres.url()).await;
        postgres.stop().await;
        result
    }
}
