//! Opening a connection that has passed the guard, through the machine's HTTP proxy if it has one.

use std::io;
use std::net::{IpAddr, SocketAddr};

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::net::TcpStream;
use tower::ServiceExt;

use crate::{Guard, Refused};

fn refusal(why: Refused) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

pub(crate) async fn lookup(host: &str) -> io::Result<Vec<IpAddr>> {
    Ok(tokio::net::lookup_host((host.trim_matches(['[', ']']), 0)).await?.map(|found| found.ip()).collect())
}

impl Guard {
    pub(crate) async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        self.check_host(host).map_err(refusal)?;
        self.sift(lookup(host).await?).map_err(refusal)
    }

    /// Never uses a proxy.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let addresses: Vec<_> = self.resolve(host).await?.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
        TcpStream::connect(addresses.as_slice()).await
    }

    /// For HTTP and HTTPS, which cannot be told apart here but by the port.
    pub(crate) async fn connect_for_http(&self, proxies: &Matcher, host: &str, port: u16) -> io::Result<TcpStream> {
        let scheme = if port == 80 { "http" } else { "https" };
        let target: http::Uri = format!("{scheme}://{host}:{port}").parse().map_err(io::Error::other)?;
        let Some(proxy) = proxies.intercept(&target) else { return self.connect(host, port).await };
        // A name that only the proxy can resolve is the proxy's to judge.
        match self.resolve(host).await {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error),
            _ => tunnel(&proxy, target).await,
        }
    }
}

async fn tunnel(proxy: &Intercept, target: http::Uri) -> io::Result<TcpStream> {
    if proxy.uri().scheme_str() != Some("http") {
        return Err(io::Error::other("the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY must be an http:// address"));
    }
    let tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
    let tunnel = proxy.basic_auth().into_iter().cloned().fold(tunnel, Tunnel::with_auth);
    let failed = |error| io::Error::other(format!("the proxy {} did not connect: {error}", proxy.uri()));
    Ok(tunnel.oneshot(target).await.map_err(failed)?.into_inner())
}
