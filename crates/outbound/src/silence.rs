//! Ends a connection to a host that has stopped answering.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_io_timeout::TimeoutStream;

/// Waits for `connecting`. Both that and each read from the connection fail with [`io::ErrorKind::TimedOut`] when the
/// host has sent nothing for `timeout`.
pub async fn connect_within(
    timeout: Duration,
    connecting: impl Future<Output = io::Result<TcpStream>>,
) -> io::Result<Pin<Box<impl AsyncRead + AsyncWrite>>> {
    let stream = tokio::time::timeout(timeout, connecting).await??;
    stream.set_nodelay(true)?;
    let mut stream = TimeoutStream::new(stream);
    stream.set_read_timeout(Some(timeout));
    Ok(Box::pin(stream))
}

/// Describes why a connection has failed, for the person who configured the host.
pub fn describe_failure(host: &str, port: u16, timeout: Duration, error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::TimedOut => {
            format!("The connection to {host}:{port} timed out after {} s without an answer.", timeout.as_secs())
        }
        _ => format!("No connection to {host}:{port}: {error}."),
    }
}
