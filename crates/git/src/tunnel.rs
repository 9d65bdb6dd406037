//! Puts `git://` behind the outbound guard. For that protocol git accepts no proxy, only a program to connect through.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::Duration;

use furrow_outbound::Guard;
use furrow_outbound::silence::{connect_within, describe_failure};
use tokio::io::AsyncWriteExt;

/// The subcommand of this program that must call [`run`].
pub const SUBCOMMAND: &str = "git-tunnel";

/// The variable that holds the guard, and how long the host may stay silent.
const SETTINGS: &str = "FURROW_TUNNEL";

pub(crate) const SCRIPT_NAME: &str = "tunnel";
/// The script adds the subcommand, because git passes its proxy program only a host and a port.
pub(crate) const SCRIPT: &str = "#!/bin/sh\nexec \"$FURROW_PROGRAM\" git-tunnel -- \"$@\"\n";

pub(crate) fn environment(home: &Path, guard: &Guard, timeout: Duration) -> io::Result<[(&'static str, OsString); 3]> {
    // Linux appends " (deleted)" if an upgrade has replaced the program since this process started.
    let program = std::env::current_exe()?.to_string_lossy().trim_end_matches(" (deleted)").into();
    let script = home.join(SCRIPT_NAME).into();
    let settings = serde_json::to_string(&(guard, timeout))?.into();
    Ok([("GIT_PROXY_COMMAND", script), ("FURROW_PROGRAM", program), (SETTINGS, settings)])
}

/// Connects standard input and output to the host, until the host closes the connection or stays silent for too long.
pub async fn run(host: &str, port: u16) -> io::Result<()> {
    let (guard, timeout): (Guard, _) = serde_json::from_str(&std::env::var(SETTINGS).map_err(io::Error::other)?)?;
    let failed = |error| io::Error::other(describe_failure(host, port, timeout, &error));
    let connection = connect_within(timeout, guard.connect(host, port)).await.map_err(failed)?;
    let (mut answers, mut requests) = tokio::io::split(connection);
    let send = async {
        _ = tokio::io::copy(&mut tokio::io::stdin(), &mut requests).await;
        _ = requests.shutdown().await;
        std::future::pending().await
    };
    let receive = async { tokio::io::copy(&mut answers, &mut tokio::io::stdout()).await };
    let ended = tokio::select! {
        ended = receive => ended,
        never = send => never,
    };
    ended.map(drop).map_err(|error| if error.kind() == io::ErrorKind::TimedOut { failed(error) } else { error })
}
