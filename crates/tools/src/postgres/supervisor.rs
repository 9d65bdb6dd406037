//! Starts the server, starts it again when it dies, and stops it.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Child;
use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use super::log::Log;
use super::spawn::spawn;
use super::{PORT, crash_recovery, socket};
use crate::error::{Error, IoContext};
use crate::worker::Stop;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Server {
    process: Child,
    log: Log,
}

/// Starts the server, and returns once it accepts connections. There is no deadline, because crash recovery can take
/// any length of time.
pub(super) async fn launch(cluster: &Cluster) -> Result<Server, Error> {
    let lock = crash_recovery::clean_up(cluster).await?;
    socket::prepare(cluster)?;
    // Settings on the command line override the configuration files.
    let settings = [
        format!("--cluster_name={}", cluster.tag),
        format!("--unix_socket_directories=\"{}\"", cluster.accessible_path(&cluster.socket_dir).display()),
        format!("--port={PORT}"),
        "--listen_addresses=".into(),
        "--fsync=on".into(),
        "--log_checkpoints=off".into(),
    ];
    let args =
        settings.map(OsString::from).into_iter().chain(["-D".into(), cluster.accessible_path(&cluster.data).into()]);
    let (mut process, log) = spawn(cluster, &lock, "postgres", args)?;
    drop(lock);

    let mut next_notice = Instant::now() + Duration::from_secs(10);
    while !is_ready(cluster) {
        if let Ok(status) = timeout(Duration::from_millis(10), process.wait()).await {
            socket::clean_up(cluster);
            return Err(log.failure("start", status.io_context("wait for Postgres in", &cluster.data)?));
        }
        if Instant::now() > next_notice {
            tracing::info!("Postgres is still starting; its log is in {}", cluster.dir.display());
            next_notice += Duration::from_secs(30);
        }
    }
    Ok(Server { process, log })
}

/// The eighth line of the pid file is the server's status; `pg_ctl` waits on it too.
fn is_ready(cluster: &Cluster) -> bool {
    let pid_file = std::fs::read(cluster.pid_file()).unwrap_or_default();
    String::from_utf8_lossy(&pid_file).lines().nth(7).is_some_and(|status| status.trim() == "ready")
}

pub(super) async fn supervise(cluster: &Cluster, mut server: Server, mut stop: Stop) {
    loop {
        tokio::select! {
            _ = &mut stop => {
                shut_down(&mut server.process).await;
                break;
            }
            status = server.process.wait() => match status {
                Ok(status) => tracing::error!("{}", server.log.failure("keep running", status)),
                Err(error) => tracing::error!("Lost track of Postgres: {error}"),
            },
        }
        tokio::select! {
            _ = &mut stop => break,
            restarted = relaunch(cluster) => server = restarted,
        }
        tracing::info!("Postgres is running again");
    }
    // Stop a server that was still starting, and any backend that outlived its postmaster.
    if let Err(error) = crash_recovery::clean_up(cluster).await {
        tracing::warn!("{error}");
    }
    socket::clean_up(cluster);
}

async fn relaunch(cluster: &Cluster) -> Server {
    let mut pause = FIRST_PAUSE;
    loop {
        sleep(pause).await;
        match launch(cluster).await {
            Ok(server) => return server,
            Err(error) => tracing::error!("{error}"),
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

async fn shut_down(process: &mut Child) {
    if let Some(pid) = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        let _ = kill_process(pid, Signal::INT);
    }
    if timeout(SHUTDOWN_TIMEOUT, process.wait()).await.is_err() {
        tracing::warn!("Postgres did not stop in time and is being killed. It will recover at its next start");
        let _ = process.kill().await;
    }
}
