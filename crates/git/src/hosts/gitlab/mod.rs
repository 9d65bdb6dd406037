//! GitLab.com and self-managed GitLab.

mod api;
#[cfg(feature = "testing")]
mod fake;
mod webhook;

use url::Url;

use super::site::{AddressRules, without_slash};
use super::{ConnectionForm, Edition, Host, IdentifyError, Site};

pub(super) static HOST: Host = Host {
    editions: &[
        Edition::public("gitlab_hosted", "GitLab.com", "https://gitlab.com", &["altssh.gitlab.com"]),
        Edition::self_hosted("gitlab_community_edition", "GitLab Community Edition"),
        Edition::self_hosted("gitlab_enterprise_edition", "GitLab Enterprise Edition"),
    ],
    terrakube_name: "GITLAB",
    form: ConnectionForm::token("With the scope api, and the Maintainer role for webhooks."),
    addresses: &Addresses,
    api: Some(|context| Ok(Box::new(api::Gitlab(context.http)))),
    webhook: Some(&webhook::WEBHOOK),
    #[cfg(feature = "testing")]
    fakes: &[&fake::Gitlab],
};

struct Addresses;

impl AddressRules for Addresses {
    fn default_api_url(&self, http_url: &Url) -> String {
        format!("{}/api/v4", without_slash(http_url))
    }

    /// Groups can be nested, so a name has two segments or more.
    fn repository_name(&self, _: &Site, path: &[&str]) -> Result<String, IdentifyError> {
        if path.len() >= 2 { Ok(path.join("/")) } else { Err(IdentifyError::Malformed) }
    }
}

#[cfg(test)]
mod tests {
    use crate::hosts::site::tests::assert_spellings;

    #[test]
    fn every_spelling_of_a_repository_resolves() {
        let spellings = ["git@git.example:a/b/c.git", "ssh://git@git.example:2222/a/b/c.git"];
        let address = "https://git.example/lab/a/b/c.git";
        assert_spellings("gitlab_community_edition", "https://git.example/lab", "a/b/c", address, &spellings);
    }
}
