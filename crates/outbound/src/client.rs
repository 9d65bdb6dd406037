//! An HTTP client that checks every address with the guard.

use std::net::SocketAddr;
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, Method, RequestBuilder};
use url::Url;

use crate::connect::lookup;
use crate::guard::{Guard, Refused};

const MAX_REDIRECTS: usize = 10;

#[derive(Clone)]
pub struct Client {
    resolver: GuardedResolver,
    http: reqwest::Client,
}

#[derive(Clone)]
struct GuardedResolver {
    guard: Arc<Guard>,
    /// The host names of the machine's own proxies. They may be connected to even if they lie in a denied range.
    proxies: Vec<String>,
}

impl GuardedResolver {
    /// Checks the two cases that `resolve` does not: a URL with an IP address, which is never resolved, and a target
    /// with the same host name as a proxy, which `resolve` exempts.
    fn check(&self, url: &Url) -> Result<(), Refused> {
        if self.proxies.iter().any(|proxy| url.domain() == Some(proxy)) {
            url.socket_addrs(|| None).into_iter().flatten().try_for_each(|address| self.guard.check(address.ip()))?;
        }
        self.guard.check_url(url)
    }
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (guard, is_proxy) = (self.guard.clone(), self.proxies.iter().any(|proxy| proxy == name.as_str()));
        Box::pin(async move {
            let found = if is_proxy { lookup(name.as_str()).await } else { guard.resolve(name.as_str()).await };
            Ok(Box::new(found?.into_iter().map(|ip| SocketAddr::new(ip, 0))) as Addrs)
        })
    }
}

impl Client {
    pub fn new(guard: Guard, builder: ClientBuilder) -> reqwest::Result<Self> {
        Self::build(guard, builder, true)
    }

    /// Builds a client that returns a redirect to the caller instead of following it.
    pub fn without_redirects(guard: Guard, builder: ClientBuilder) -> reqwest::Result<Self> {
        Self::build(guard, builder, false)
    }

    fn build(guard: Guard, builder: ClientBuilder, follows: bool) -> reqwest::Result<Self> {
        let (matcher, proxies) =
            (Matcher::from_env(), ["http://a.invalid", "https://a.invalid"].map(http::Uri::from_static));
        let proxies =
            proxies.iter().filter_map(|any| Some(matcher.intercept(any)?.uri().host()?.to_lowercase())).collect();
        let resolver = GuardedResolver { guard: guard.into(), proxies };
        let checker = resolver.clone();
        let redirects = Policy::custom(move |attempt| match checker.check(attempt.url()) {
            _ if !follows => attempt.stop(),
            Err(why) => attempt.error(why),
            Ok(()) if attempt.previous().len() > MAX_REDIRECTS => attempt.error("too many redirects"),
            Ok(()) => attempt.follow(),
        });
        Ok(Self { http: builder.redirect(redirects).dns_resolver(resolver.clone()).build()?, resolver })
    }

    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, Refused> {
        self.resolver.check(&url)?;
        Ok(self.http.request(method, url))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    async fn site(address: &str, answer: String) -> u16 {
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                _ = stream.read(&mut [0; 4096]).await;
                _ = stream.write_all(format!("HTTP/1.1 {answer}\r\nconnection: close\r\n\r\n").as_bytes()).await;
            }
        });
        port
    }

    async fn get(deny: &str, url: &str) -> String {
        let guard = Guard { deny: vec![deny.parse().unwrap()], allow: vec!["127.0.0.2".parse().unwrap()] };
        let client = Client::new(guard, reqwest::Client::builder().no_proxy().tls_certs_only([])).unwrap();
        match client.request(Method::GET, url.parse().unwrap()) {
            Ok(request) => format!("{:?}", request.send().await.map(|answer| answer.status())),
            Err(why) => format!("{why:?}"),
        }
    }

    #[test]
    fn a_target_with_the_name_of_a_proxy_is_still_checked() {
        let guard = Guard { deny: vec!["loopback".parse().unwrap()], allow: Vec::new() };
        let resolver = GuardedResolver { guard: guard.into(), proxies: vec!["localhost".into()] };
        assert!(resolver.check(&"http://localhost:1/".parse().unwrap()).is_err());
    }

    #[tokio::test]
    async fn a_denied_address_is_refused_directly_by_name_and_after_a_redirect() {
        let closed = site("127.0.0.1", "204 No Content".into()).await;
        for host in ["127.0.0.1", "localhost"] {
            let target = format!("http://{host}:{closed}/");
            let open = site("127.0.0.2", format!("302 Found\r\nlocation: {target}")).await;
            for url in [target, format!("http://127.0.0.2:{open}/")] {
                assert_eq!(get("private", &url).await, "Ok(204)", "{url}");
                assert!(get("loopback", &url).await.contains("BySetting"), "{url}");
            }
        }
    }
}
