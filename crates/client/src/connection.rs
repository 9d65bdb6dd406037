//! Requests that outlast a server's restart.

use std::path::Path;
use std::time::{Duration, Instant};

use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use url::{Host, Url};

/// How long a request is repeated before the server counts as gone.
const PATIENCE: Duration = Duration::from_secs(3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
pub(crate) const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1800);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{detail}")]
    Refused { status: StatusCode, detail: String },
    #[error("The server cannot be reached{0}.")]
    Unreachable(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// The server no longer counts the job as running.
    pub fn is_job_ended(&self) -> bool {
        matches!(self, Self::Refused { status: StatusCode::GONE, .. })
    }

    pub fn is_unauthorized(&self) -> bool {
        matches!(self, Self::Refused { status: StatusCode::UNAUTHORIZED, .. })
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { status: StatusCode::NOT_FOUND, .. })
    }

    /// Whether the same request may succeed at a later time.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Refused { status, .. } => status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
            Self::Unreachable(_) => true,
            Self::Io(_) => false,
        }
    }

    /// The server sends 507 only after it has tried for a while itself.
    fn is_worth_repeating(&self) -> bool {
        self.may_pass() && !matches!(self, Self::Refused { status: StatusCode::INSUFFICIENT_STORAGE, .. })
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        let origin = error.url().map(|url| format!(" at {}", url.origin().ascii_serialization())).unwrap_or_default();
        let advice = if cause.contains("certificate") { ". To trust its certificate, give --ca-file" } else { "" };
        Self::Unreachable(format!("{origin}: {cause}{advice}"))
    }
}

#[derive(Clone)]
pub struct Connection {
    http: reqwest::Client,
    address: Url,
}

impl Connection {
    /// Trusts the system's certificate authorities, and those in the PEM file `ca_file`.
    pub fn new(address: Url, ca_file: Option<&Path>) -> Result<Self, Error> {
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("furrow/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            .redirect(reqwest::redirect::Policy::none());
        if let Some(path) = ca_file {
            let unusable = |why: &dyn std::fmt::Display| std::io::Error::other(format!("{}: {why}", path.display()));
            let pem = std::fs::read(path).map_err(|error| unusable(&error))?;
            let certificates = reqwest::Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            http = http.tls_certs_merge(certificates.ok_or_else(|| unusable(&"it holds no certificate in PEM form"))?);
        }
        let loopback = match address.host() {
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            name => name == Some(Host::Domain("localhost")),
        };
        if loopback {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build()?, address })
    }

    /// An absolute address for `path`, which starts with a slash.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.address.as_str().trim_end_matches('/'))
    }

    pub(crate) fn request(&self, method: Method, path: &str, token: &str) -> RequestBuilder {
        self.http.request(method, self.url(path)).bearer_auth(token).timeout(Duration::from_secs(60))
    }
}

/// Sends the request once, and turns a refusal into an error with the server's own words.
pub(crate) async fn send(request: RequestBuilder) -> Result<Response, Error> {
    #[derive(Deserialize)]
    struct Refusal {
        errors: [Reason; 1],
    }
    #[derive(Deserialize)]
    struct Reason {
        detail: String,
    }

    let response = request.send().await?;
    let (status, url) = (response.status(), response.url().clone());
    if status.is_success() {
        return Ok(response);
    }
    let detail = match response.json().await {
        Ok(Refusal { errors: [reason] }) => reason.detail,
        Err(_) => format!("{url} answered {status}. Check that this is the address of a Furrow server."),
    };
    Err(Error::Refused { status, detail })
}

/// Repeats `attempt` through outages. Every request of the executor protocol can be repeated without harm.
pub(crate) async fn persist<T, F: Future<Output = Result<T, Error>>>(attempt: impl Fn() -> F) -> Result<T, Error> {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(50));
    let mut warned = false;
    loop {
        match attempt().await {
            Err(error) if error.is_worth_repeating() && start.elapsed() < PATIENCE => {
                if pause == LONGEST_PAUSE && !std::mem::replace(&mut warned, true) {
                    tracing::warn!("{error} Still trying.");
                }
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
            result => return result,
        }
    }
}
