//! An HTTP client behind the guard.

use std::net::SocketAddr;
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, Method, RequestBuilder};
use url::Url;

use crate::connect::lookup;
use crate::{Guard, Refused};

const MAX_REDIRECTS: usize = 10;

#[derive(Clone)]
pub struct Client {
    guard: Arc<Guard>,
    http: reqwest::Client,
}

struct Resolver {
    guard: Arc<Guard>,
    /// The machine's own proxies, which may lie in a closed range.
    proxies: Vec<String>,
}

impl Resolve for Resolver {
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
        let (guard, matcher) = (Arc::new(guard), Matcher::from_env());
        let proxies = ["http://a.invalid", "https://a.invalid"].map(http::Uri::from_static);
        let proxies = proxies.iter().filter_map(|any| Some(matcher.intercept(any)?.uri().host()?.to_owned())).collect();
        let judge = guard.clone();
        // Only names reach the resolver, so addresses in numbers are judged here.
        let redirects = Policy::custom(move |attempt| match judge.check_url(attempt.url()) {
            Err(why) => attempt.error(why),
            Ok(()) if attempt.previous().len() > MAX_REDIRECTS => attempt.error("too many redirects"),
            Ok(()) => attempt.follow(),
        });
        let http = builder.redirect(redirects).dns_resolver(Resolver { guard: guard.clone(), proxies }).build()?;
        Ok(Self { guard, http })
    }

    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, Refused> {
        self.guard.check_url(&url)?;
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

    #[tokio::test]
    async fn a_closed_address_is_refused_directly_by_name_and_after_a_redirect() {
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
