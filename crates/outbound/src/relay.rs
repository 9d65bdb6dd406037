//! A SOCKS proxy on loopback. It applies the guard to other programs, such as git, which follow redirects themselves.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fast_socks5::server::Socks5ServerProtocol;
use fast_socks5::util::target_addr::TargetAddr;
use fast_socks5::{ReplyError, Socks5Command};
use hyper_util::client::proxy::matcher::Matcher;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::guard::Guard;
use crate::silence::{connect_within, describe_failure};

/// Furrow's own server sends nothing until its fetch from the host has ended, which has a timeout of its own.
const SERVER_TIMEOUT: Duration = Duration::from_secs(3600);

/// A running proxy, which stops when this value is dropped.
pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    guard: Guard,
    /// The host and port of Furrow's own server. No user chose them, so the deny list does not apply to them.
    server: Option<(String, u16)>,
    /// How long a host may stay silent.
    timeout: Duration,
    proxies: Matcher,
    /// Jobs can reach loopback too. The password keeps them from using the credentials of the machine's proxy.
    password: String,
    failure: OnceLock<String>,
}

impl Relay {
    pub async fn start(guard: Guard, server: Option<(String, u16)>, timeout: Duration) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let password = uuid::Uuid::new_v4().simple().to_string();
        let shared = Arc::new(Shared {
            guard,
            server,
            timeout,
            proxies: Matcher::from_env(),
            password,
            failure: OnceLock::new(),
        });
        let (address, for_task) = (listener.local_addr()?, shared.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(for_task.clone().serve(stream));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, shared, _task: AbortOnDropHandle::new(task) })
    }

    /// Returns the proxy's URL. The `socks5h` scheme makes the client leave name resolution to the proxy.
    pub fn url(&self) -> String {
        format!("socks5h://furrow:{}@{}", self.shared.password, self.address)
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Returns the reason for the first failed connection, because a SOCKS reply cannot carry a message.
    pub fn failure(&self) -> Option<&str> {
        self.shared.failure.get().map(String::as_str)
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, stream: TcpStream) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let local = stream.local_addr()?;
        stream.set_nodelay(true)?;
        let (socks, _) = Socks5ServerProtocol::accept_password_auth(stream, |_, given| given == self.password).await?;
        let (socks, host, port) = match socks.read_command().await? {
            (socks, Socks5Command::TCPConnect, TargetAddr::Domain(name, port)) => (socks, name, port),
            (socks, Socks5Command::TCPConnect, TargetAddr::Ip(target)) => {
                (socks, target.ip().to_string(), target.port())
            }
            (socks, ..) => return Ok(socks.reply_error(&ReplyError::CommandNotSupported).await?),
        };
        let host = if host.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{host}]") } else { host };
        let is_server = self.server.as_ref().is_some_and(|server| (&server.0, server.1) == (&host, port));
        let (guard, timeout) =
            if is_server { (&Guard::default(), SERVER_TIMEOUT) } else { (&self.guard, self.timeout) };
        let note = |error| _ = self.failure.set(describe_failure(&host, port, timeout, &error));
        match connect_within(timeout, guard.connect_for_http(&self.proxies, &host, port)).await {
            Ok(mut remote) => {
                let mut client = socks.reply_success(local).await?;
                let copied = tokio::io::copy_bidirectional(&mut client, &mut remote).await;
                copied.err().filter(|error| error.kind() == io::ErrorKind::TimedOut).into_iter().for_each(note);
            }
            Err(error) => {
                note(error);
                socks.reply_error(&ReplyError::ConnectionNotAllowed).await?;
            }
        }
        Ok(())
    }
}
