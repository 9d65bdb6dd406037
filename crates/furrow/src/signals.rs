use std::io;

use furrow_executor::Shutdown;
use tokio::signal::unix::{SignalKind, signal};

/// SIGTERM and SIGHUP let jobs finish. SIGINT interrupts them, so that their engines save their state and stop.
pub fn listen() -> io::Result<Shutdown> {
    let shutdown = Shutdown::default();
    let handlers = [
        (SignalKind::terminate(), &shutdown.drain),
        (SignalKind::hangup(), &shutdown.drain),
        (SignalKind::interrupt(), &shutdown.interrupt),
    ];
    for (kind, token) in handlers {
        let (mut signals, token) = (signal(kind)?, token.clone());
        tokio::spawn(async move {
            signals.recv().await;
            token.cancel();
        });
    }
    Ok(shutdown)
}
