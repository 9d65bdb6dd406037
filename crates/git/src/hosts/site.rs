//! Where a host is, and which of its repositories an identifier or an address names.

use url::{Position, Url};

use super::Provider;
use super::http::encode_path;
use crate::address::{self, Address, Parts};

/// One installation of a git host.
#[derive(Clone, Debug)]
pub struct Site {
    pub provider: Provider,
    /// For Azure DevOps it ends in the organization or collection. For plain git it may be an `ssh://` address.
    pub http_url: Url,
    pub api_url: Url,
}

/// Why a text does not name a repository of a site.
#[derive(Debug, PartialEq, Eq)]
pub enum IdentifyError {
    /// The text has this repository name, but not the project that the repository is in.
    NoProject(String),
    OtherHost,
    Malformed,
}

/// How a host spells its addresses and repository names. The defaults fit `https://HOST/OWNER/REPOSITORY.git`.
pub(super) trait AddressRules: Sync {
    /// Whether the site's own address may be an `ssh://` address.
    fn allows_ssh_url(&self) -> bool {
        false
    }

    /// Checks the site's address, and returns the form in which it is stored.
    fn normalize_url(&self, _: Provider, http_url: Url) -> Result<Url, String> {
        Ok(http_url)
    }

    /// Returns the API's address for a connection that gives none.
    fn default_api_url(&self, http_url: &Url) -> String {
        without_slash(http_url).into()
    }

    /// Returns the API address to use for the one that was typed. An empty result selects the default.
    fn normalize_api_url<'a>(&self, _http_url: &Url, typed: &'a str) -> &'a str {
        typed
    }

    /// Returns the user names in SSH addresses of the site's own host.
    fn ssh_users(&self, _: &Site) -> Vec<String> {
        vec!["git".into()]
    }

    /// Returns the user and host of each other SSH endpoint of the site.
    fn ssh_aliases(&self, site: &Site) -> Vec<(String, String)> {
        site.provider.edition.ssh_hosts.iter().map(|&host| ("git".into(), host.into())).collect()
    }

    /// Returns the address prefixes that [`Site::prefixes`] does not derive from the other rules.
    fn extra_prefixes(&self, _: &Site) -> Vec<String> {
        Vec::new()
    }

    /// Returns an address's path from where the repository's name begins, or `None` if it is not on the site.
    fn repository_path(&self, site: &Site, address: Parts) -> Option<Vec<String>> {
        // Most hosts leave the base path of their web pages out of SSH addresses.
        let base = if address.scheme == "ssh" { Vec::new() } else { site.base_path() };
        site.path_below(address, &base)
    }

    /// Removes from a path what is not part of the repository's name.
    fn normalize_path(&self, path: &mut [String]) {
        strip_git_suffix(path);
    }

    fn repository_name(&self, _: &Site, path: &[&str]) -> Result<String, IdentifyError> {
        if path.len() == 2 { Ok(path.join("/")) } else { Err(IdentifyError::Malformed) }
    }

    /// Whether two names mean the same repository.
    fn is_same_repository(&self, one: &str, other: &str) -> bool {
        one.eq_ignore_ascii_case(other)
    }

    fn example_identifier(&self, _: &Site) -> String {
        "OWNER/REPOSITORY".into()
    }

    fn clone_address(&self, site: &Site, name: &str) -> String {
        format!("{}/{}.git", without_slash(&site.http_url), encode_path(name))
    }
}

pub(super) fn without_slash(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

pub(super) fn strip_git_suffix(path: &mut [String]) {
    if let Some(last) = path.last_mut() {
        last.truncate(last.strip_suffix(".git").unwrap_or(last).len());
    }
}

fn parse_url(typed: &str, may_be_ssh: bool) -> Result<Url, String> {
    let url = Url::parse(typed.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") || may_be_ssh && url.scheme() == "ssh");
    let mut url =
        url.ok_or(format!("Give an address that begins with https://{}.", if may_be_ssh { " or ssh://" } else { "" }))?;
    Address::parse(url.as_str()).map_err(|_| "Give the address without a password, a token or a query.")?;
    if url.scheme() != "ssh" {
        _ = url.set_username("");
    }
    Ok(url)
}

impl Site {
    /// An empty address selects the provider's default. The error names the API attribute that is wrong, and says why.
    pub fn new(provider: Provider, http_url: &str, api_url: &str) -> Result<Self, (&'static str, String)> {
        let rules = provider.host().addresses;
        let typed = Some(http_url.trim()).filter(|typed| !typed.is_empty()).or(provider.edition.default_url);
        let http_url = parse_url(typed.unwrap_or_default(), rules.allows_ssh_url())
            .and_then(|url| rules.normalize_url(provider, url))
            .map_err(|why| ("http-url", why))?;
        let api_url = match rules.normalize_api_url(&http_url, api_url.trim().trim_end_matches('/')) {
            "" => rules.default_api_url(&http_url),
            typed => typed.to_owned(),
        };
        let api_url = parse_url(&api_url, rules.allows_ssh_url()).map_err(|why| ("api-url", why))?;
        Ok(Self { provider, http_url, api_url })
    }

    fn rules(&self) -> &'static dyn AddressRules {
        self.provider.host().addresses
    }

    pub fn is_ssh(&self) -> bool {
        self.http_url.scheme() == "ssh"
    }

    pub(super) fn host_name(&self) -> String {
        self.http_url.host_str().unwrap_or_default().to_lowercase()
    }

    /// Returns the decoded path segments of the site's address.
    pub(super) fn base_path(&self) -> Vec<String> {
        address::path_segments(self.http_url.path())
    }

    pub(super) fn is_ssh_alias(&self, address: &Parts) -> bool {
        address.scheme == "ssh" && self.rules().ssh_aliases(self).iter().any(|(_, host)| *host == address.host)
    }

    /// Returns an address's path after `base`, if the address is on this site and its path begins with `base`.
    pub(super) fn path_below(&self, mut address: Parts, base: &[String]) -> Option<Vec<String>> {
        let is_ssh = address.scheme == "ssh";
        let default_port = is_ssh.then_some(22);
        // The site's address says nothing about the port of the other protocol.
        let has_own_port =
            is_ssh != self.is_ssh() || address.port.or(default_port) == self.http_url.port().or(default_port);
        let is_own = address.host == self.host_name() && has_own_port && address.scheme != "git";
        let has_base = address.segments.len() >= base.len()
            && address.segments.iter().zip(base).all(|(one, other)| one.eq_ignore_ascii_case(other));
        ((is_own || self.is_ssh_alias(&address)) && has_base).then(|| address.segments.split_off(base.len()))
    }

    /// Returns the name of the repository that `typed` means: an identifier, a clone address or a page's address.
    pub fn identify(&self, typed: &str) -> Result<String, IdentifyError> {
        let (typed, rules) = (typed.trim(), self.rules());
        // Drop the user name, because Bitbucket's pages put the reader's name into every clone address.
        let url = Url::parse(typed).ok().filter(|url| url.scheme().starts_with("http") && url.password().is_none());
        let without_user = url.map(|mut url| url.set_username("").map(|()| String::from(url)).unwrap_or_default());
        let mut path = match Address::parse(without_user.as_deref().unwrap_or(typed)).map(|address| address.parts()) {
            Ok(Some(parts)) => rules.repository_path(self, parts).ok_or(IdentifyError::OtherHost)?,
            _ if typed.contains(':') => return Err(IdentifyError::Malformed),
            _ => address::path_segments(typed),
        };
        rules.normalize_path(&mut path);
        let is_safe = |segment: &String| {
            !segment.trim_matches('.').is_empty() && !segment.contains(|c: char| c.is_control() || "\\%".contains(c))
        };
        if !path.iter().all(is_safe) {
            return Err(IdentifyError::Malformed);
        }
        let name = rules.repository_name(self, &Vec::from_iter(path.iter().map(String::as_str)))?;
        Address::parse(&self.address(&name)).map(|_| name).map_err(|_| IdentifyError::Malformed)
    }

    /// Whether two names mean the same repository on this site.
    pub fn is_same_repository(&self, one: &str, other: &str) -> bool {
        self.rules().is_same_repository(one, other)
    }

    /// Returns the form of an identifier on this site, for messages.
    pub fn example(&self) -> String {
        self.rules().example_identifier(self)
    }

    /// Returns the repository's clone address, to which the connection's credentials may be sent.
    pub fn address(&self, name: &str) -> String {
        self.rules().clone_address(self, name)
    }

    /// Returns every prefix with which a clone address on this site can begin.
    pub fn prefixes(&self) -> Vec<String> {
        let (rules, base) = (self.rules(), format!("{}/", without_slash(&self.http_url)));
        let mut all = vec![base.clone(), base.to_lowercase()];
        all.extend(rules.extra_prefixes(self));
        let own = rules.ssh_users(self).into_iter().map(|user| (user, self.host_name()));
        for (user, host) in own.chain(rules.ssh_aliases(self)) {
            all.extend([format!("{user}@{host}:"), format!("ssh://{user}@{host}/"), format!("ssh://{user}@{host}:")]);
        }
        if !self.is_ssh() && self.http_url.port().is_none() {
            let port = self.http_url.port_or_known_default().unwrap_or_default();
            let origin = &self.http_url[..Position::AfterHost];
            all.push(format!("{origin}:{port}{}", &base[origin.len()..]));
        }
        all.sort();
        all.dedup();
        all
    }
}

#[cfg(test)]
pub(super) mod tests;
