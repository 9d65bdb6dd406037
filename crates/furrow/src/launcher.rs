//! `furrow launcher`.

use std::time::Duration;

use anyhow::Result;
use furrow_client::{Connection, PoolClient};
use furrow_kube::launcher::{Launcher, Settings};

use crate::executor::PoolFlags;
use crate::signals;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    pool: PoolFlags,

    /// Where the Jobs go [default: the namespace of KUBECONFIG, or of this pod]
    #[arg(long, env = "FURROW_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,

    /// Furrow's image, for a pod template that names none
    #[arg(long, env = "FURROW_IMAGE")]
    image: Option<String>,

    /// How long a pod may take to start before its run fails
    #[arg(long, env = "FURROW_START_TIMEOUT", value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration)]
    start_timeout: Duration,
}

pub async fn run(Flags { pool, namespace, image, start_timeout }: Flags) -> Result<()> {
    let (token, shutdown) = (pool.token()?, signals::listen()?);
    let connection = Connection::new(pool.address, pool.ca_file.as_deref())?;
    let [namespace, image] =
        [namespace, image].map(|it| it.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()));
    let ca_certificate = pool.ca_file.map(std::fs::read_to_string).transpose()?;
    let settings = Settings { address: connection.url(""), ca_certificate, namespace, image, start_timeout };
    let launcher = Launcher::new(PoolClient::new(connection, token), settings).await?;
    Ok(shutdown.drain.run_until_cancelled(launcher.run()).await.unwrap_or(Ok(()))?)
}
