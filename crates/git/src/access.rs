//! The credentials and settings with which git reaches a repository.

use std::path::PathBuf;

use furrow_model::protocol::git_path;
use url::Url;

use crate::ssh::Login;

/// The default is no credentials at all. There is no `Debug`, since most of it is secret.
#[derive(Clone, Default)]
pub struct Access {
    /// The value of the `Authorization` header. Git sends it to this repository only, and then follows no redirect.
    pub authorization: Option<String>,
    /// Certificate authorities in PEM. They replace the machine's own for the repository's host.
    pub authorities: Option<String>,
    pub ssh: Option<Login>,
    pub rewrite: Option<EndpointRewrite>,
}

/// Rewrites addresses that begin with one of `prefixes` to the git endpoint of Furrow's server, which adds the
/// credentials.
#[derive(Clone)]
pub struct EndpointRewrite {
    pub endpoint: Url,
    pub token: String,
    pub prefixes: Vec<String>,
    /// The certificate authority for the server's certificate.
    pub ca_file: Option<PathBuf>,
}

impl EndpointRewrite {
    pub(crate) fn settings(&self) -> Vec<(String, String)> {
        let Self { endpoint, token, prefixes, ca_file } = self;
        let rule = |prefix: &String| (format!("url.{endpoint}{}.insteadOf", git_path(prefix)), prefix.clone());
        let mut settings: Vec<_> = prefixes.iter().map(rule).collect();
        settings.push((format!("http.{endpoint}.extraHeader"), format!("Authorization: Bearer {token}")));
        // The timeouts are long, because the server sends nothing until its own fetch has ended.
        settings.push((format!("http.{endpoint}.lowSpeedTime"), "3600".into()));
        settings.push((format!("lfs.{endpoint}.activitytimeout"), "3600".into()));
        settings.extend(ca_file.iter().map(|file| (format!("http.{endpoint}.sslCAInfo"), file.display().to_string())));
        settings
    }

    /// Adds the settings to a git configuration file.
    pub fn write(&self, file: &std::path::Path) -> Result<(), crate::Error> {
        let mut config = git2::Config::open(file)?;
        Ok(self.settings().iter().try_for_each(|(key, value)| config.set_str(key, value))?)
    }
}
