//! Where a host is, and which of its repositories an identifier or an address names.

use furrow_model::hosts::{Family, Provider};
use url::{Position, Url};

use super::http::{step, steps};
use crate::address::{self, Address, Parts};

#[derive(Clone, Debug)]
pub struct Site {
    pub provider: Provider,
    /// For Azure DevOps it ends in the organization or collection. For plain git it may be an `ssh://` address.
    pub http_url: Url,
    pub api_url: Url,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unnamed {
    /// A repository of this name in some project of Azure DevOps.
    NoProject(String),
    Elsewhere,
    Malformed,
}

fn bare(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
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
    /// An empty address is the usual one. The error names the attribute at fault.
    pub fn new(provider: Provider, http_url: &str, api_url: &str) -> Result<Self, (&'static str, String)> {
        let family = provider.family();
        let typed = Some(http_url.trim()).filter(|typed| !typed.is_empty()).or(provider.usual_url());
        let mut http_url =
            parse_url(typed.unwrap_or_default(), family == Family::Git).map_err(|why| ("http-url", why))?;
        let host = http_url.host_str().unwrap_or_default().to_owned();
        if let Some(organization) = host.strip_suffix(".visualstudio.com").filter(|_| family == Family::Azure) {
            http_url = format!("https://dev.azure.com/{organization}").parse().unwrap_or(http_url);
        }
        let depth = address::steps(http_url.path()).len();
        if family == Family::Azure && depth == 0 || provider == Provider::AzureServices && depth != 1 {
            let why = "End the address with the organization or collection, as in https://dev.azure.com/ORGANIZATION.";
            return Err(("http-url", why.into()));
        }
        let base = bare(&http_url);
        let usual = match family {
            Family::Github if host == "github.com" || host.ends_with(".ghe.com") => format!("https://api.{host}"),
            Family::Github => format!("{base}/api/v3"),
            Family::Gitlab => format!("{base}/api/v4"),
            Family::BitbucketCloud => "https://api.bitbucket.org/2.0".into(),
            Family::Gitea => format!("{base}/api/v1"),
            Family::BitbucketServer | Family::Azure | Family::Git => base.into(),
        };
        let typed = api_url.trim().trim_end_matches('/').trim_end_matches("/rest/api/1.0");
        // HCP Terraform's examples give Azure's without the organization.
        let is_usual = typed.is_empty() || family == Family::Git || family == Family::Azure && base.starts_with(typed);
        let api_url =
            parse_url(if is_usual { &usual } else { typed }, family == Family::Git).map_err(|why| ("api-url", why))?;
        Ok(Self { provider, http_url, api_url })
    }

    pub fn is_ssh(&self) -> bool {
        self.http_url.scheme() == "ssh"
    }

    fn host(&self) -> String {
        self.http_url.host_str().unwrap_or_default().to_lowercase()
    }

    fn base(&self) -> Vec<String> {
        address::steps(self.http_url.path())
    }

    /// On Azure DevOps.
    pub fn organization(&self) -> String {
        self.base().pop().unwrap_or_default()
    }

    /// The other hosts of a public service, each with the user that SSH goes by.
    fn aliases(&self) -> Vec<(String, String)> {
        let (git, organization) = (|host: &str| ("git".to_owned(), host.to_owned()), self.organization());
        match self.provider {
            Provider::Github => vec![git("ssh.github.com")],
            Provider::Gitlab => vec![git("altssh.gitlab.com")],
            Provider::BitbucketCloud => vec![git("ssh.bitbucket.org"), git("altssh.bitbucket.org")],
            Provider::AzureServices => vec![git("ssh.dev.azure.com"), (organization, "vs-ssh.visualstudio.com".into())],
            _ => Vec::new(),
        }
    }

    /// The path of an address on this host, from where a repository's name begins.
    fn path_of(&self, Parts { scheme, host, port, mut steps, .. }: Parts) -> Option<Vec<String>> {
        let (family, is_ssh) = (self.provider.family(), scheme == "ssh");
        if self.provider == Provider::AzureServices {
            if is_ssh && self.aliases().iter().any(|alias| alias.1 == host) {
                return Some(steps.into_iter().skip(1).collect());
            } else if host == "dev.azure.com" {
                return Some(steps);
            } else if let Some(organization) = host.strip_suffix(".visualstudio.com") {
                steps.retain(|step| !step.eq_ignore_ascii_case("DefaultCollection"));
                return Some([vec![organization.to_owned()], steps].concat());
            }
        }
        let is_own = host == self.host()
            && (is_ssh != self.is_ssh()
                || port.or(is_ssh.then_some(22)) == self.http_url.port().or(is_ssh.then_some(22)));
        (is_own && scheme != "git" || is_ssh && self.aliases().iter().any(|alias| alias.1 == host)).then_some(())?;
        let mut base = self.base();
        base.truncate(base.len() - usize::from(family == Family::Azure));
        let has_base =
            steps.len() >= base.len() && steps.iter().zip(&base).all(|(one, other)| one.eq_ignore_ascii_case(other));
        match family {
            // These leave the path of the web pages out of SSH addresses.
            Family::Github | Family::Gitlab | Family::Gitea | Family::BitbucketServer if is_ssh => Some(steps),
            _ => has_base.then(|| steps.split_off(base.len())),
        }
    }

    /// The name of the repository that `typed` means: its identifier, one of its clone addresses, or its page.
    pub fn identify(&self, typed: &str) -> Result<String, Unnamed> {
        let (typed, family) = (typed.trim(), self.provider.family());
        // Bitbucket's pages put the reader's name into every clone address.
        let nameless =
            Url::parse(typed).ok().filter(|url| url.scheme().starts_with("http") && url.password().is_none());
        let nameless = nameless.map(|mut url| url.set_username("").map(|()| String::from(url)).unwrap_or_default());
        let mut path = match Address::parse(nameless.as_deref().unwrap_or(typed)).map(|address| address.parts()) {
            Ok(Some(parts)) => self.path_of(parts).ok_or(Unnamed::Elsewhere)?,
            _ if typed.contains(':') => return Err(Unnamed::Malformed),
            _ => address::steps(typed),
        };
        if family == Family::Azure {
            // The engines encode the scp form once more than it was.
            path.iter_mut().for_each(|step| *step = step.replace("%20", " "));
        }
        if let Some(last) = path.last_mut().filter(|_| family != Family::Git) {
            last.truncate(last.strip_suffix(".git").unwrap_or(last).len());
        }
        let is_sound = |step: &String| {
            !step.trim_matches('.').is_empty() && !step.contains(|c: char| c.is_control() || "\\%".contains(c))
        };
        if !path.iter().all(is_sound) {
            return Err(Unnamed::Malformed);
        }
        let (path, organization): (Vec<_>, _) = (path.iter().map(String::as_str).collect(), self.organization());
        let name = match (family, &path[..]) {
            (Family::Azure, [other, _, ..]) if !other.eq_ignore_ascii_case(&organization) => {
                return Err(Unnamed::Elsewhere);
            }
            (Family::Azure, [_, "_git", name]) => format!("{organization}/{name}/{name}"),
            (Family::Azure, [_, project, "_git" | "_ssh", name] | [_, project, name]) => {
                format!("{organization}/{project}/{name}")
            }
            (Family::Azure, [_, name]) => return Err(Unnamed::NoProject(name.to_string())),
            (Family::BitbucketServer, ["users", user, "repos", slug, ..]) => format!("~{user}/{slug}"),
            (Family::BitbucketServer, ["projects", key, "repos", slug, ..] | ["scm", key, slug]) => {
                format!("{key}/{slug}")
            }
            (Family::Gitlab, [_, _, ..]) | (Family::Git, [_, ..]) | (_, [_, _]) => path.join("/"),
            _ => return Err(Unnamed::Malformed),
        };
        Address::parse(&self.address(&name)).map(|_| name).map_err(|_| Unnamed::Malformed)
    }

    /// How an identifier looks here.
    pub fn example(&self) -> String {
        match self.provider.family() {
            Family::Azure => format!("{}/PROJECT/_git/REPOSITORY", self.organization()),
            Family::BitbucketServer => "PROJECT-KEY/REPOSITORY".into(),
            Family::Git => format!("the path below {}", bare(&self.http_url)),
            _ => "OWNER/REPOSITORY".into(),
        }
    }

    /// The clone address that the connection's credentials are for.
    pub fn address(&self, name: &str) -> String {
        let base = bare(&self.http_url);
        match self.provider.family() {
            Family::Azure => format!("{base}/{}", Vec::from_iter(name.split('/').skip(1).map(step)).join("/_git/")),
            Family::BitbucketServer => format!("{base}/scm/{}.git", steps(name)),
            Family::Git => format!("{base}/{}", steps(name)),
            _ => format!("{base}/{}.git", steps(name)),
        }
    }

    /// How the addresses of this host's repositories begin.
    pub fn prefixes(&self) -> Vec<String> {
        let (host, organization, family) = (self.host(), step(&self.organization()), self.provider.family());
        let base = format!("{}/", bare(&self.http_url));
        let mut all = vec![base.clone(), base.to_lowercase()];
        if self.provider == Provider::AzureServices {
            for name in [organization.clone(), organization.to_lowercase()] {
                all.extend([format!("https://dev.azure.com/{name}/"), format!("https://{name}@dev.azure.com/{name}/")]);
                all.extend([
                    format!("https://{name}.visualstudio.com/"),
                    format!("https://{name}@{name}.visualstudio.com/"),
                ]);
            }
        }
        let users = match family {
            Family::Git if self.is_ssh() => vec![self.http_url.username()],
            Family::Gitea => vec!["git", "gitea", "forgejo"],
            Family::Github => ["git"].into_iter().chain(host.strip_suffix(".ghe.com")).collect(),
            _ => vec!["git"],
        };
        for (user, host) in users.into_iter().map(|user| (user.to_owned(), host.clone())).chain(self.aliases()) {
            all.extend([format!("{user}@{host}:"), format!("ssh://{user}@{host}/"), format!("ssh://{user}@{host}:")]);
        }
        if self.provider == Provider::AzureServer {
            all.extend([format!("ssh://{host}/"), format!("ssh://{host}:")]);
        }
        if !self.is_ssh() && self.http_url.port().is_none() {
            let port = self.http_url.port_or_known_default().unwrap_or_default();
            all.push(format!(
                "{}:{port}{}",
                &self.http_url[..Position::AfterHost],
                &base[self.http_url[..Position::AfterHost].len()..]
            ));
        }
        all.sort();
        all.dedup();
        all
    }
}

#[cfg(test)]
mod tests;
