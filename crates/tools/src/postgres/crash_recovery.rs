//! Stops the processes and removes the pid file that a killed Furrow or Postgres left behind.
//!
//! A pid file cannot show whether a server is alive: the pid may belong to a zombie or be reused, and backends outlive
//! their postmaster. So every Postgres process inherits one file lock, which is free only when all of them have exited.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::cluster::Cluster;
use crate::{Error, files};

/// The signals to try, each with the time to wait: fast shutdown, immediate shutdown, then kill. Postgres's crash
/// recovery makes the last two safe.
const SHUTDOWN_STEPS: [(Signal, Duration); 3] = [
    (Signal::INT, Duration::from_secs(10)),
    (Signal::QUIT, Duration::from_secs(5)),
    (Signal::KILL, Duration::from_secs(15)),
];

/// Ends the cluster's earlier processes, and returns the lock for the next ones to inherit.
pub(super) async fn clean_up(cluster: &Cluster) -> Result<File, Error> {
    let lock = take_lock(cluster).await?;
    if was_started_manually(cluster) {
        return Err(Error::ClusterInUse(cluster.data.clone()));
    }
    files::remove(&cluster.pid_file())?;
    Ok(lock)
}

async fn take_lock(cluster: &Cluster) -> Result<File, Error> {
    let path = cluster.dir.join("processes.lock");
    let lock = files::open_lock(&path)?;
    if files::try_lock(&lock, &path)? {
        return Ok(lock);
    }
    for (signal, grace_period) in SHUTDOWN_STEPS {
        let pids = processes(&cluster.tag);
        if !pids.is_empty() {
            tracing::info!("Stopping {} processes left by an earlier Postgres", pids.len());
        }
        for pid in pids {
            let _ = kill_process(pid, signal);
        }
        let deadline = Instant::now() + grace_period;
        while Instant::now() < deadline {
            if files::try_lock(&lock, &path)? {
                return Ok(lock);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    Err(Error::ClusterInUse(cluster.data.clone()))
}

/// Finds the cluster's processes by their tag, which is in the postmaster's arguments and in its children's titles.
/// Finds none on a system without `/proc`.
fn processes(tag: &str) -> Vec<Pid> {
    let (argument, title) = (format!("\0--cluster_name={tag}\0"), format!("postgres: {tag}: "));
    let ours = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let command = fs::read(entry.path().join("cmdline")).ok()?;
        let command = String::from_utf8_lossy(&command);
        (command.starts_with(&title) || command.contains(&argument)).then_some(pid)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(ours).collect()
}

/// Detects a server that someone started with `pg_ctl`. It does not hold the lock, and its pid file must stay.
fn was_started_manually(cluster: &Cluster) -> bool {
    let pid_file = fs::read_to_string(cluster.pid_file()).unwrap_or_default();
    let pid = pid_file.lines().next().and_then(|line| line.parse::<i32>().ok());
    pid.is_some_and(|pid| {
        fs::read_link(format!("/proc/{}/cwd", pid.unsigned_abs())).is_ok_and(|cwd| cwd == cluster.data)
    })
}
