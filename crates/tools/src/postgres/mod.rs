//! The embedded Postgres: a private cluster, run as a supervised child process.

mod account;
mod cluster;
mod crash_recovery;
mod init;
mod log;
mod socket;
mod spawn;
mod supervisor;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::oneshot;

use self::cluster::Cluster;
use crate::error::IoContext;
use crate::worker::Worker;
use crate::{Error, PackageSet, Toolbox};

/// The name of both the role and the database.
const NAME: &str = "furrow";
/// The port only names the socket file. It is always given explicitly, so that `PGPORT` has no effect.
const PORT: u16 = 5432;

/// A running Postgres. Dropping it starts a fast shutdown; [`Postgres::stop`] also waits for it.
pub struct Postgres {
    endpoint: Endpoint,
    supervisor: Worker,
}

struct Endpoint {
    socket_dir: PathBuf,
    password: String,
}

impl Endpoint {
    fn url(&self) -> String {
        let host = self.socket_dir.to_string_lossy();
        let [host, password] = [&*host, &self.password].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
        format!("postgres://{NAME}:{password}@localhost:{PORT}/{NAME}?host={host}&sslmode=disable")
    }
}

impl Postgres {
    /// Installs Postgres and creates the cluster in `dir` if need be, and returns once it accepts connections.
    ///
    /// The caller must have `dir` to itself: any Postgres that Furrow started there earlier is stopped.
    pub async fn start(toolbox: &Toolbox, dir: &Path) -> Result<Postgres, Error> {
        let set = PackageSet::postgres();
        let prefix = toolbox.install(&set).await?;
        let dir = dir.to_owned();
        let (report_ready, ready) = oneshot::channel();
        // Use a dedicated thread, not a pooled one: the parent-death signal fires when the spawning *thread* ends.
        let supervisor = Worker::spawn("postgres", (), move |mut stop| async move {
            let cluster = Cluster::open(&prefix, &dir)?;
            let version = set.version_of("postgresql").expect("the lock holds Postgres");
            let starting = async { Ok((init::prepare(&cluster, version).await?, supervisor::launch(&cluster).await?)) };
            let (password, server) = tokio::select! {
                started = starting => started?,
                _ = &mut stop => return Ok(()),
            };
            let _ = report_ready.send(Endpoint { socket_dir: cluster.socket_dir.clone(), password });
            supervisor::supervise(&cluster, server, stop).await;
            Ok(())
        })?;
        match ready.await {
            Ok(endpoint) => Ok(Postgres { endpoint, supervisor }),
            Err(_) => Err(supervisor.join().await.expect_err("only a failure ends the supervisor this early")),
        }
    }

    /// The address for sqlx or libpq. It holds the password, and stays the same when Postgres is restarted.
    pub fn url(&self) -> String {
        self.endpoint.url()
    }

    /// The address of the Postgres that another process runs in `dir`.
    pub fn url_in(dir: &Path) -> Result<String, Error> {
        let (dir, file) = (dir.canonicalize().io_context("open", dir)?, dir.join(init::PASSWORD_FILE));
        let password = std::fs::read_to_string(&file).io_context("read", &file)?.trim().to_owned();
        Ok(Endpoint { socket_dir: socket::choose_dir(&dir, &cluster::tag(&dir)?), password }.url())
    }

    pub fn socket_dir(&self) -> &Path {
        &self.endpoint.socket_dir
    }

    /// Disconnects clients, writes a checkpoint and waits until Postgres has exited.
    pub async fn stop(self) {
        self.supervisor.stop().await;
    }
}

impl std::fmt::Debug for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Postgres").field("socket_dir", &self.socket_dir()).finish_non_exhaustive()
    }
}
