//! The many spellings of a repository's address. Its name is always `organization/project/repository`.

use url::Url;

use super::{is_services, organization};
use crate::address::{self, Parts};
use crate::hosts::http::encode_segment;
use crate::hosts::site::{AddressRules, strip_git_suffix, without_slash};
use crate::hosts::{IdentifyError, Provider, Site};

pub(super) struct Addresses;

impl AddressRules for Addresses {
    fn normalize_url(&self, provider: Provider, mut http_url: Url) -> Result<Url, String> {
        let host = http_url.host_str().unwrap_or_default().to_owned();
        if let Some(organization) = host.strip_suffix(".visualstudio.com") {
            http_url = format!("https://dev.azure.com/{organization}").parse().unwrap_or(http_url);
        }
        let depth = address::path_segments(http_url.path()).len();
        if depth == 0 || is_services(provider) && depth != 1 {
            let why = "End the address with the organization or collection, as in https://dev.azure.com/ORGANIZATION.";
            return Err(why.into());
        }
        Ok(http_url)
    }

    /// A prefix of the site's address selects the default, because HCP Terraform's examples leave out the organization.
    fn normalize_api_url<'a>(&self, http_url: &Url, typed: &'a str) -> &'a str {
        if without_slash(http_url).starts_with(typed) { "" } else { typed }
    }

    fn ssh_aliases(&self, site: &Site) -> Vec<(String, String)> {
        if !is_services(site.provider) {
            return Vec::new();
        }
        vec![("git".into(), "ssh.dev.azure.com".into()), (organization(site), "vs-ssh.visualstudio.com".into())]
    }

    fn extra_prefixes(&self, site: &Site) -> Vec<String> {
        if !is_services(site.provider) {
            let host = site.host_name();
            return vec![format!("ssh://{host}/"), format!("ssh://{host}:")];
        }
        let name = encode_segment(&organization(site));
        let prefixes = |name| {
            [
                format!("https://dev.azure.com/{name}/"),
                format!("https://{name}@dev.azure.com/{name}/"),
                format!("https://{name}.visualstudio.com/"),
                format!("https://{name}@{name}.visualstudio.com/"),
            ]
        };
        [name.to_lowercase(), name].into_iter().flat_map(prefixes).collect()
    }

    fn repository_path(&self, site: &Site, mut address: Parts) -> Option<Vec<String>> {
        if is_services(site.provider) {
            if site.is_ssh_alias(&address) {
                // The first segment is the version of the address format, such as `v3`.
                return Some(address.segments.into_iter().skip(1).collect());
            } else if address.host == "dev.azure.com" {
                return Some(address.segments);
            } else if let Some(organization) = address.host.strip_suffix(".visualstudio.com") {
                address.segments.retain(|segment| !segment.eq_ignore_ascii_case("DefaultCollection"));
                return Some([vec![organization.to_owned()], address.segments].concat());
            }
        }
        // The organization is part of the repository's name, so it stays in the path.
        let mut base = site.base_path();
        base.pop();
        site.path_below(address, &base)
    }

    fn normalize_path(&self, path: &mut [String]) {
        // The engines percent-encode an scp-style address a second time.
        path.iter_mut().for_each(|segment| *segment = segment.replace("%20", " "));
        strip_git_suffix(path);
    }

    fn repository_name(&self, site: &Site, path: &[&str]) -> Result<String, IdentifyError> {
        let organization = organization(site);
        match path {
            [other, _, ..] if !other.eq_ignore_ascii_case(&organization) => Err(IdentifyError::OtherHost),
            [_, "_git", name] => Ok(format!("{organization}/{name}/{name}")),
            [_, project, "_git" | "_ssh", name] | [_, project, name] => Ok(format!("{organization}/{project}/{name}")),
            [_, name] => Err(IdentifyError::NoProject(name.to_string())),
            _ => Err(IdentifyError::Malformed),
        }
    }

    fn example_identifier(&self, site: &Site) -> String {
        format!("{}/PROJECT/_git/REPOSITORY", organization(site))
    }

    fn clone_address(&self, site: &Site, name: &str) -> String {
        let path = Vec::from_iter(name.split('/').skip(1).map(encode_segment)).join("/_git/");
        format!("{}/{path}", without_slash(&site.http_url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hosts::site::tests::assert_spellings;

    #[test]
    fn every_spelling_of_a_repository_resolves() {
        let spellings = [
            "https://acme@dev.azure.com/acme/My%20Project/_git/infra",
            "https://dev.azure.com/acme/My Project/_git/infra/",
            "https://acme@acme.visualstudio.com/My%20Project/_git/infra",
            "https://acme.visualstudio.com/My%20Project/_git/infra",
            "https://acme.visualstudio.com/DefaultCollection/My%20Project/_git/infra",
            "git@ssh.dev.azure.com:v3/acme/My Project/infra",
            "git@ssh.dev.azure.com:v3/acme/My%20Project/infra",
            "ssh://git@ssh.dev.azure.com/v3/acme/My%2520Project/infra",
            "ssh://git@ssh.dev.azure.com:22/v3/acme/My%20Project/infra",
            "acme@vs-ssh.visualstudio.com:v3/acme/My Project/infra",
            "acme/My%20Project/_git/infra",
            "ACME/My Project/_git/infra.git",
        ];
        let address = "https://dev.azure.com/acme/My%20Project/_git/infra";
        for url in ["https://dev.azure.com/acme/", "https://acme.visualstudio.com"] {
            assert_spellings("ado_services", url, "acme/My Project/infra", address, &spellings);
        }
        let spellings = ["ssh://ado.example:22/tfs/Main/P/_git/r", "Main/P/_git/r"];
        assert_spellings(
            "ado_server",
            "https://ado.example:8080/tfs/Main",
            "Main/P/r",
            "https://ado.example:8080/tfs/Main/P/_git/r",
            &spellings,
        );

        let site =
            Site::new("ado_services".parse().unwrap(), "https://dev.azure.com/acme", "https://dev.azure.com").unwrap();
        assert_eq!(site.api_url.as_str(), "https://dev.azure.com/acme");
        assert_eq!(site.identify("https://dev.azure.com/acme/_git/infra").unwrap(), "acme/infra/infra");
        assert_eq!(site.identify("acme/infra"), Err(IdentifyError::NoProject("infra".into())));
        assert_eq!(site.identify("git@ssh.dev.azure.com:v3/other/p/infra"), Err(IdentifyError::OtherHost));
        assert!(
            Site::new("ado_services".parse().unwrap(), "https://dev.azure.com", "")
                .unwrap_err()
                .1
                .contains("ORGANIZATION")
        );
    }
}
