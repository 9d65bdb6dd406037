//! The flags of `furrow serve`, and their conversion into the server's settings.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use furrow_automation::{Mail, MailOAuth};
use furrow_cli::input::{parse_server_url, secret};
use furrow_model::Engine;
use furrow_model::code::providers::ProviderAddress;
use furrow_outbound::Range;
use furrow_registry::mirror::MirrorSettings;
use furrow_runs::{Retention, RunSettings};
use furrow_server::Settings;
use furrow_tenancy::SignInSettings;
use furrow_tools::opa::Opa;
use humantime::parse_duration;
use url::Url;

use crate::executor::read_token;

#[derive(clap::Args)]
#[command(after_help = "\
Secrets come from the environment:
  FURROW_ADMIN_PASSWORD         Sets the password of the user admin at every start
  FURROW_ADMIN_TOKEN            An API token of admin, of at least 16 characters. It is not stored
  FURROW_MASTER_KEY             The master key, in place of --master-key-file
  FURROW_METRICS_TOKEN          A bearer token that /metrics then asks for. Without it, only loopback is answered
  FURROW_OIDC_CLIENT_SECRET     The secret that goes with --oidc-client-id
  FURROW_SHARED_EXECUTOR_TOKEN  The token for shared executors, in place of --shared-executor-token-file
  FURROW_SMTP_OAUTH_SECRET      The secret that goes with --smtp-oauth-client-id")]
pub struct Flags {
    /// The folder for all that must be backed up
    #[arg(long, env = "FURROW_DATA_DIR", value_name = "DIR", default_value_os_t = furrow_tools::default_data_dir())]
    pub data_dir: PathBuf,

    /// Where to listen
    #[arg(long, env = "FURROW_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    pub listen: String,

    /// Where people reach the server [default: the listen address]
    #[arg(long, env = "FURROW_PUBLIC_URL", value_name = "URL", value_parser = parse_server_url)]
    pub public_url: Option<Url>,

    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, env = "FURROW_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key
    #[arg(long, env = "FURROW_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// Serve HTTPS with a certificate that is generated in the data folder, unless --tls-cert is given
    #[arg(long, env = "FURROW_TLS_SELF_SIGNED", value_parser = clap::builder::BoolishValueParser::new())]
    pub tls_self_signed: bool,

    /// Serve HTTPS on this second address, and leave --listen to plain HTTP, as for a proxy that ends TLS itself
    #[arg(long, env = "FURROW_TLS_LISTEN", value_name = "ADDR", requires = "tls_cert")]
    pub tls_listen: Option<String>,

    /// Add an organization with five workspaces that need no provider and no cloud account
    #[arg(long, env = "FURROW_DEMO", value_parser = clap::builder::BoolishValueParser::new())]
    pub demo: bool,

    /// A Postgres of your own [default: one in the data folder]
    #[arg(long, env = "FURROW_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    pub database_url: Option<String>,

    /// The blob store: file://, s3://, gs:// or az:// [default: in the data folder]
    #[arg(long, env = "FURROW_STORAGE_URL", value_name = "URL")]
    pub storage_url: Option<Url>,

    /// The key that all stored secrets depend on [default: generated in the data folder]
    #[arg(long, env = "FURROW_MASTER_KEY_FILE", value_name = "FILE")]
    pub master_key_file: Option<PathBuf>,

    /// How many jobs the local executor runs at once. 0 starts none
    #[arg(long, env = "FURROW_LOCAL_SLOTS", value_name = "N", default_value_t = 4)]
    pub local_slots: u16,

    /// A file with a token of at least 32 characters. Executors that have it run the remote jobs of all organizations
    #[arg(long, env = "FURROW_SHARED_EXECUTOR_TOKEN_FILE", value_name = "FILE")]
    pub shared_executor_token_file: Option<PathBuf>,

    /// How long a silent executor keeps its job
    #[arg(long, env = "FURROW_LEASE", value_name = "TIME", default_value = "60s", value_parser = parse_limit)]
    pub lease: Duration,

    /// How long an interrupted engine has before it is killed
    #[arg(long, env = "FURROW_CANCEL_GRACE", value_name = "TIME", default_value = "10m", value_parser = parse_limit)]
    pub cancel_grace: Duration,

    /// How long a job may wait for an executor
    #[arg(long, env = "FURROW_QUEUE_TIMEOUT", value_name = "TIME", default_value = "24h", value_parser = parse_limit)]
    pub queue_timeout: Duration,

    /// How long a plan may take
    #[arg(long, env = "FURROW_PLAN_TIMEOUT", value_name = "TIME", default_value = "2h", value_parser = parse_limit)]
    pub plan_timeout: Duration,

    /// How long an apply may take
    #[arg(long, env = "FURROW_APPLY_TIMEOUT", value_name = "TIME", default_value = "24h", value_parser = parse_limit)]
    pub apply_timeout: Duration,

    /// Delete ended runs with their logs and plans after this long. State stays [default: keep them]
    #[arg(long, env = "FURROW_RUN_RETENTION", value_name = "TIME", value_parser = parse_limit)]
    pub run_retention: Option<Duration>,

    /// Delete the logs of ended runs after this long [default: with their runs]
    #[arg(long, env = "FURROW_LOG_RETENTION", value_name = "TIME", value_parser = parse_limit)]
    pub log_retention: Option<Duration>,

    /// Delete the JSON plans of ended runs after this long [default: with their runs]
    #[arg(long, env = "FURROW_PLAN_RETENTION", value_name = "TIME", value_parser = parse_limit)]
    pub plan_retention: Option<Duration>,

    /// Delete uploads that no workspace or run still needs after this long [default: with their runs]
    #[arg(long, env = "FURROW_UPLOAD_RETENTION", value_name = "TIME", value_parser = parse_limit)]
    pub upload_retention: Option<Duration>,

    /// Delete entries of the audit log after this long [default: keep them]
    #[arg(long, env = "FURROW_AUDIT_RETENTION", value_name = "TIME", value_parser = parse_limit)]
    pub audit_retention: Option<Duration>,

    /// How long a job's token for a cloud lasts. The executor renews it
    #[arg(long, env = "FURROW_IDENTITY_TOKEN_LIFETIME", value_name = "TIME", default_value = "1h", value_parser = parse_limit)]
    pub identity_token_lifetime: Duration,

    /// How long a browser stays signed in
    #[arg(long, env = "FURROW_SESSION_LIFETIME", value_name = "TIME", default_value = "14d", value_parser = parse_limit)]
    pub session_lifetime: Duration,

    /// Make everyone who signs in without single sign-on set up a second factor
    #[arg(long, env = "FURROW_REQUIRE_TWO_FACTOR")]
    pub require_two_factor: bool,

    /// How often repositories are polled for changes
    #[arg(long, env = "FURROW_VCS_POLL_INTERVAL", value_name = "TIME", default_value = "60s", value_parser = parse_limit)]
    pub vcs_poll_interval: Duration,

    /// How often a workspace that has drift checks on is checked
    #[arg(long, env = "FURROW_ASSESSMENT_INTERVAL", value_name = "TIME", default_value = "24h", value_parser = parse_limit)]
    pub assessment_interval: Duration,

    /// How long one policy may take
    #[arg(long, env = "FURROW_POLICY_TIMEOUT", value_name = "TIME", default_value = "60s", value_parser = parse_limit)]
    pub policy_timeout: Duration,

    /// The registries whose providers the server mirrors, beside those of --registry-mirror
    #[arg(long, env = "FURROW_MIRRORED_REGISTRY", value_name = "HOST", value_delimiter = ',')]
    #[arg(default_value = "registry.opentofu.org,registry.terraform.io")]
    pub mirrored_registry: Vec<String>,

    /// Delete a mirrored provider that nobody has asked for in this long
    #[arg(long, env = "FURROW_MIRROR_RETENTION", value_name = "TIME", default_value = "1year", value_parser = parse_limit)]
    pub mirror_retention: Duration,

    /// The mail server for notifications: smtps://USER:PASSWORD@HOST, or smtp://HOST:587?tls=required
    #[arg(long, env = "FURROW_SMTP_URL", value_name = "URL", hide_env_values = true, requires = "smtp_from")]
    pub smtp_url: Option<String>,

    /// The sender of that mail
    #[arg(long, env = "FURROW_SMTP_FROM", value_name = "ADDRESS", requires = "smtp_url")]
    pub smtp_from: Option<String>,

    /// Sign in to the mail server with OAuth (XOAUTH2), and get the tokens from this address
    #[arg(long, env = "FURROW_SMTP_OAUTH_TOKEN_URL", value_name = "URL", requires = "smtp_url")]
    pub smtp_oauth_token_url: Option<String>,

    /// Furrow's id at that token endpoint
    #[arg(long, env = "FURROW_SMTP_OAUTH_CLIENT_ID", value_name = "ID", requires = "smtp_oauth_token_url")]
    pub smtp_oauth_client_id: Option<String>,

    /// The scope to ask for there, such as https://outlook.office365.com/.default
    #[arg(long, env = "FURROW_SMTP_OAUTH_SCOPE", value_name = "SCOPE", requires = "smtp_oauth_token_url")]
    pub smtp_oauth_scope: Option<String>,

    /// The mailbox to sign in as with OAuth [default: the address of --smtp-from]
    #[arg(long, env = "FURROW_SMTP_OAUTH_USER", value_name = "ADDRESS", requires = "smtp_oauth_token_url")]
    pub smtp_oauth_user: Option<String>,

    /// Requests a second for each token or session, with bursts of 20 times as many. An address without one gets a fifth. 0 is no limit
    #[arg(long, env = "FURROW_RATE_LIMIT", value_name = "N", default_value_t = 500)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    pub rate_limit: u32,

    /// Proxies whose X-Forwarded-For is believed: addresses, networks, loopback or private
    #[arg(long, env = "FURROW_TRUSTED_PROXY", value_name = "RANGE", value_delimiter = ',')]
    pub trusted_proxy: Vec<Range>,

    #[command(flatten)]
    sso: super::sso::SsoFlags,

    #[command(flatten)]
    pub executor: furrow_executor::Options,
}

fn parse_limit(text: &str) -> Result<Duration> {
    let limit = parse_duration(text.trim())?;
    ensure!((1..100 * 365 * 24 * 3600).contains(&limit.as_secs()), "expected at least 1s and less than 100years");
    Ok(limit)
}

/// The address at which this machine reaches a server that listens on `bound`.
pub fn local_url(mut bound: SocketAddr) -> Url {
    match bound {
        SocketAddr::V4(_) if bound.ip().is_unspecified() => bound.set_ip(std::net::Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) if bound.ip().is_unspecified() => bound.set_ip(std::net::Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    format!("http://{bound}").parse().expect("an IP address and a port make a URL")
}

impl Flags {
    pub fn settings(&self, bound: SocketAddr) -> Result<Settings> {
        let admin_token = secret("FURROW_ADMIN_TOKEN").map(|token| token.trim().to_owned());
        ensure!(
            admin_token.as_ref().is_none_or(|token| token.len() >= 16),
            "FURROW_ADMIN_TOKEN must have at least 16 characters. Make one with `openssl rand -hex 32`."
        );
        let mut own_url = local_url(bound);
        self.shared_executor_token()?;
        if self.tls_listen.is_none() && (self.tls_cert.is_some() || self.tls_self_signed) {
            own_url = format!("https://{}:{}", own_url.host_str().unwrap_or_default(), bound.port()).parse()?;
        }
        let oauth = self.mail_oauth()?;
        let mail = self.smtp_url.as_ref().zip(self.smtp_from.as_ref()).map(|(url, from)| Mail::new(url, from, oauth));
        let mirrored = self.mirrored_registry.iter().chain(self.executor.registry_mirror.iter().map(|(host, _)| host));
        let mirrored =
            BTreeSet::from_iter(mirrored.map(|host| host.trim().to_lowercase()).filter(|host| !host.is_empty()));
        ensure!(
            mirrored.iter().all(|host| ProviderAddress::parse(&format!("{host}/a/b"), Engine::Tofu).is_some()),
            "A registry is named by its host alone, such as registry.opentofu.org."
        );
        let hosts = Vec::from_iter(mirrored);
        Ok(Settings {
            public_url: self.public_url.clone().unwrap_or(own_url),
            lease: self.lease,
            guard: self.executor.guard(),
            sign_in: SignInSettings {
                admin_token,
                session_lifetime: self.session_lifetime,
                requires_second_factor: self.require_two_factor,
                sso: self.sso.settings()?,
            },
            git_mirrors_dir: self.data_dir.join("mirrors"),
            git_timeout: self.executor.git_timeout,
            poll_interval: self.vcs_poll_interval,
            runs: RunSettings {
                cancel_grace: self.cancel_grace,
                queue_timeout: self.queue_timeout,
                plan_timeout: self.plan_timeout,
                apply_timeout: self.apply_timeout,
                retention: Retention {
                    runs: self.run_retention,
                    logs: self.log_retention,
                    plans: self.plan_retention,
                    uploads: self.upload_retention,
                },
                identity_lifetime: self.identity_token_lifetime,
                mirrored_registries: hosts.clone(),
            },
            provider_mirror: MirrorSettings {
                hosts,
                registries: self.executor.registries().into(),
                retention: self.mirror_retention,
            },
            metrics_token: secret("FURROW_METRICS_TOKEN").map(|token| token.trim().to_owned()),
            audit_retention: self.audit_retention,
            assessment_interval: self.assessment_interval,
            opa: Opa::new(furrow_executor::on_path("opa"), self.executor.toolbox(), self.policy_timeout),
            mail: mail.transpose().map_err(anyhow::Error::msg)?,
        })
    }

    fn mail_oauth(&self) -> Result<Option<MailOAuth>> {
        let given =
            |text: &Option<String>| text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
        let (token_url, client_id) = match (given(&self.smtp_oauth_token_url), given(&self.smtp_oauth_client_id)) {
            (None, None) => return Ok(None),
            (Some(token_url), Some(client_id)) => (token_url, client_id),
            _ => bail!("OAuth for mail needs both --smtp-oauth-token-url and --smtp-oauth-client-id."),
        };
        let token_url = Url::parse(&token_url).ok().filter(super::sso::is_secure);
        Ok(Some(MailOAuth {
            token_url: token_url.context("--smtp-oauth-token-url must be an https:// address.")?,
            client_id,
            client_secret: secret("FURROW_SMTP_OAUTH_SECRET")
                .context("OAuth for mail needs the client's secret in FURROW_SMTP_OAUTH_SECRET.")?,
            scope: given(&self.smtp_oauth_scope),
            user: given(&self.smtp_oauth_user),
        }))
    }

    pub fn shared_executor_token(&self) -> Result<Option<String>> {
        let file = self.shared_executor_token_file.as_deref();
        let token = read_token("FURROW_SHARED_EXECUTOR_TOKEN", "--shared-executor-token-file", file)?;
        ensure!(
            token.as_ref().is_none_or(|token| token.len() >= 32),
            "The token for shared executors must have at least 32 characters. Make one with `openssl rand -hex 32`."
        );
        Ok(token)
    }

    /// Returns the paths of the certificate and its key, or `None` if the server does not serve HTTPS.
    pub fn tls_files(&self, public_url: &Url) -> Result<Option<(PathBuf, PathBuf)>> {
        if self.tls_cert.is_some() || !self.tls_self_signed {
            return Ok(self.tls_cert.clone().zip(self.tls_key.clone()));
        }
        let host = public_url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        super::tls::self_signed(&self.data_dir.join("tls"), vec![host]).map(Some)
    }
}
