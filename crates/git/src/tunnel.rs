//! Puts `git://` behind the outbound guard. For that protocol git accepts no proxy, only a program to connect through.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use furrow_outbound::Guard;

/// The subcommand of this program that must call [`run`].
pub const SUBCOMMAND: &str = "git-tunnel";

const GUARD: &str = "FURROW_GUARD";

pub(crate) const SCRIPT_NAME: &str = "tunnel";
/// The script adds the subcommand, because git passes its proxy program only a host and a port.
pub(crate) const SCRIPT: &str = "#!/bin/sh\nexec \"$FURROW_PROGRAM\" git-tunnel -- \"$@\"\n";

pub(crate) fn environment(home: &Path, guard: &Guard) -> io::Result<[(&'static str, OsString); 3]> {
    // Linux appends " (deleted)" if an upgrade has replaced the program since this process started.
    let program = std::env::current_exe()?.to_string_lossy().trim_end_matches(" (deleted)").into();
    let script = home.join(SCRIPT_NAME).into();
    Ok([("GIT_PROXY_COMMAND", script), ("FURROW_PROGRAM", program), (GUARD, serde_json::to_string(guard)?.into())])
}

/// Connects standard input and output to the host, until the host closes the connection.
pub async fn run(host: &str, port: u16) -> io::Result<()> {
    let guard: Guard = serde_json::from_str(&std::env::var(GUARD).map_err(io::Error::other)?)?;
    let failed = |error| io::Error::other(format!("No connection to {host}:{port}: {error}."));
    let (mut answers, mut requests) = guard.connect(host, port).await.map_err(failed)?.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut tokio::io::stdin(), &mut requests).await });
    tokio::io::copy(&mut answers, &mut tokio::io::stdout()).await.map(drop)
}
