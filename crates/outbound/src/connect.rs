//! Opens TCP connections that the guard allows, through the machine's HTTP proxy if it has one.

use std::io;
use std::net::{IpAddr, SocketAddr};

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::net::TcpStream;
use tower::ServiceExt;

use crate::guard::{Guard, Refused};

fn refusal(why: Refused) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

pub(crate) async fn lookup(host: &str) -> io::Result<Vec<IpAddr>> {
    Ok(tokio::net::lookup_host((host.trim_matches(['[', ']']), 0)).await?.map(|found| found.ip()).collect())
}

impl Guard {
    pub(crate) async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        self.check_host(host).map_err(refusal)?;
        self.filter_allowed(lookup(host).await?).map_err(refusal)
    }

    /// Connects directly to an allowed address of `host`, and never through a proxy.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let addresses: Vec<_> = self.resolve(host).await?.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
        TcpStream::connect(addresses.as_slice()).await
    }

    /// Connects through the machine's proxy if one applies. Only the port tells HTTP from HTTPS here.
    pub(crate) async fn connect_for_http(&self, proxies: &Matcher, host: &str, port: u16) -> io::Result<TcpStream> {
        let scheme = if port == 80 { "http" } else { "https" };
        let target: http::Uri = format!("{scheme}://{host}:{port}").parse().map_err(io::Error::other)?;
        let Some(proxy) = proxies.intercept(&target) else { return self.connect(host, port).await };
        // Only a refusal stops the connection. A name that does not resolve here is left to the proxy to check.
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
