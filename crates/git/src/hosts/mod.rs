//! Git hosts. Each has one folder, whose [`Host`] says all that is particular to it, and one line in [`HOSTS`].
//!
//! A repository's name is the one that its host uses, percent-decoded and with slashes. On Azure DevOps it is
//! `organization/project/repository`.

mod azure;
mod bitbucket_cloud;
mod bitbucket_server;
mod gitea;
mod github;
mod gitlab;
mod plain_git;

#[cfg(feature = "testing")]
pub mod fake;
mod http;
mod provider;
mod site;
pub mod webhook;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use furrow_outbound::{Client, Guard};
use serde::{Deserialize, Serialize};

use self::http::Http;
pub use self::http::Pause;
use self::provider::Edition;
pub use self::provider::Provider;
use self::site::AddressRules;
pub use self::site::{IdentifyError, Site};
use self::webhook::Webhook;

/// Every kind of host, in the order of the menu.
pub static HOSTS: &[&Host] = &[
    &github::HOST,
    &gitlab::HOST,
    &bitbucket_cloud::HOST,
    &bitbucket_server::HOST,
    &azure::HOST,
    &gitea::HOST,
    &plain_git::HOST,
];

/// One kind of git host. All of its editions have the same API.
pub struct Host {
    editions: &'static [Edition],
    /// The `vcsType` that the scripts of a Terrakube template see.
    pub terrakube_name: &'static str,
    pub form: ConnectionForm,
    addresses: &'static dyn AddressRules,
    /// `None` if the host has no API.
    api: Option<ApiConstructor>,
    /// `None` if the host sends no webhooks.
    pub webhook: Option<&'static Webhook>,
    /// The contract test runs against each of these.
    #[cfg(feature = "testing")]
    fakes: &'static [&'static dyn fake::FakeHost],
}

/// The credential fields that the connection page shows for a host, with their help texts.
pub struct ConnectionForm {
    pub token_help: &'static str,
    /// `None` if the host needs no username.
    pub username_help: Option<&'static str>,
    /// `None` if the host does not accept an App's id and key in place of a token.
    pub app_help: Option<&'static str>,
    /// Replaces the general help for the list of allowed repositories.
    pub allowed_help: Option<&'static str>,
}

impl ConnectionForm {
    /// A form that asks for a token only.
    const fn token(token_help: &'static str) -> Self {
        Self { token_help, username_help: None, app_help: None, allowed_help: None }
    }
}

type ApiConstructor = fn(ApiContext<'_>) -> Result<Box<dyn Api>>;

/// What a host builds its API client from.
struct ApiContext<'a> {
    /// Sends the connection's token as a bearer token, unless the host changes that.
    http: Http,
    site: &'a Site,
    credentials: &'a Credentials,
    tokens: &'a Arc<TokenCache>,
}

/// The short-lived tokens that hosts have issued, each with its expiry. The key is a digest of the credentials that
/// asked for the token, and the repository's name.
type TokenCache = Mutex<HashMap<(Vec<u8>, String), (String, DateTime<Utc>)>>;

/// A failed call of a host's API. The variants differ in what the caller does next.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("The host refused the connection's credentials: {0}")]
    Credentials(String),
    #[error("The host has no such thing, or hides it from the connection.")]
    NotFound,
    /// The same request would be refused again, so it is not retried.
    #[error("The host refused the request: {0}")]
    Refused(String),
    #[error("The host limits how often it may be called, and asks for a wait of {} s.", .0.as_secs())]
    Throttled(Duration),
    #[error("The host is not available: {0}")]
    Unavailable(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// A connection's credentials, which are stored encrypted. An empty string means that the value is absent.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Credentials {
    pub username: String,
    pub token: String,
    pub app_id: String,
    pub app_key: String,
}

#[derive(Clone, Debug)]
pub struct Account {
    /// The host's id for the account. Unlike the login, it never changes and is never given to anyone else.
    pub id: String,
    pub login: String,
}

#[derive(Clone, Debug)]
pub struct Pull {
    pub number: i64,
    pub title: String,
    pub url: String,
    pub author: Account,
    pub is_open: bool,
    pub is_merged: bool,
    /// The head commit's id. Bitbucket Cloud abbreviates it.
    pub head: String,
    pub head_branch: String,
    pub base_branch: String,
    /// The name of the source repository, if it is a fork. The name is empty if the host does not give it, as for a
    /// deleted fork.
    pub fork: Option<String>,
    /// A text that changes with each new comment. It is empty if the host offers nothing to build it from.
    pub comments_version: String,
}

#[derive(Clone, Debug)]
pub struct Comment {
    pub id: String,
    pub author: Account,
    pub text: String,
    pub created_at: DateTime<Utc>,
    pub is_edited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Pending,
    Success,
    Failure,
    Canceled,
}

pub struct Status {
    pub commit: String,
    pub pull: Option<i64>,
    /// A later status of the same name replaces this one.
    pub name: String,
    pub state: State,
    /// At most 140 characters.
    pub description: String,
    pub url: String,
}

impl Status {
    /// Picks the host's name for the state, from its names for pending, success, failure and canceled.
    fn state_name(&self, words: [&'static str; 4]) -> &'static str {
        words[self.state as usize]
    }
}

#[async_trait]
pub trait Api: Send + Sync {
    /// Tests the credentials, and returns the name of their account.
    async fn whoami(&self) -> Result<String>;

    async fn repositories(&self) -> Result<Vec<String>>;

    /// Checks that the repository exists, and returns its name as the host spells it.
    async fn find(&self, name: &str) -> Result<String>;

    /// The `Authorization` header for git.
    async fn git_authorization(&self, name: &str) -> Result<String>;

    async fn add_hook(&self, name: &str, url: &str, secret: &str) -> Result<()>;

    /// Removes the webhooks whose address ends in `path`.
    async fn remove_hooks(&self, name: &str, path: &str) -> Result<()>;

    async fn set_status(&self, name: &str, status: &Status) -> Result<()>;

    async fn open_pulls(&self, name: &str) -> Result<Vec<Pull>>;

    async fn pull(&self, name: &str, number: i64) -> Result<Pull>;

    /// The ref of the target repository that leads to a pull request's head.
    fn pull_ref(&self, number: i64) -> Option<String> {
        Some(format!("refs/pull/{number}/head"))
    }

    async fn comments(&self, name: &str, number: i64) -> Result<Vec<Comment>>;

    /// Returns the new comment's id.
    async fn add_comment(&self, name: &str, number: i64, text: &str) -> Result<String>;

    async fn edit_comment(&self, name: &str, number: i64, id: &str, text: &str) -> Result<()>;

    /// The longest comment, in bytes. Hosts count characters, and a text never has more characters than bytes.
    fn comment_limit(&self) -> usize {
        65_000
    }
}

/// The HTTP clients and cached tokens that the calls to all hosts share.
pub struct HostClients {
    guard: Guard,
    /// One client for each set of certificate authorities that is trusted in addition to the machine's.
    clients: Mutex<HashMap<String, Client>>,
    tokens: Arc<TokenCache>,
}

impl HostClients {
    pub fn new(guard: Guard) -> Self {
        Self { guard, clients: Mutex::default(), tokens: Arc::default() }
    }

    /// Whether `pem` holds certificates.
    pub fn can_trust(pem: &str) -> bool {
        reqwest::Certificate::from_pem_bundle(pem.as_bytes()).is_ok_and(|all| !all.is_empty())
    }

    fn client(&self, authorities: &str) -> reqwest::Result<Client> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(authorities) {
            return Ok(client.clone());
        }
        let builder = reqwest::Client::builder().user_agent("Furrow").timeout(Duration::from_secs(30));
        let builder = builder.tls_certs_merge(reqwest::Certificate::from_pem_bundle(authorities.as_bytes())?);
        let client = Client::without_redirects(self.guard.clone(), builder)?;
        Ok(clients.entry(authorities.to_owned()).or_insert(client).clone())
    }

    /// Returns the site's API client, or `None` if the host has no API. The client makes no call during `pause`, and
    /// extends it when the host asks for a wait.
    pub fn api(
        &self,
        site: &Site,
        credentials: &Credentials,
        authorities: &str,
        pause: Pause,
    ) -> Result<Option<Box<dyn Api>>> {
        let client = self.client(authorities).map_err(|error| Error::Refused(http::error_chain(&error)))?;
        let http = Http::new(client, site.api_url.clone(), &credentials.token, pause);
        let context = ApiContext { http, site, credentials, tokens: &self.tokens };
        site.provider.host().api.map(|construct| construct(context)).transpose()
    }
}

/// Returns the value of an `Authorization` header for Basic authentication.
pub fn basic(user: &str, password: &str) -> String {
    use base64::prelude::*;
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}
