//! Bitbucket Cloud.

mod api;
#[cfg(feature = "testing")]
mod fake;
mod webhook;

use url::Url;

use super::site::AddressRules;
use super::{ConnectionForm, Edition, Host, Site};
use crate::address::Parts;

pub(super) static HOST: Host = Host {
    editions: &[Edition::public(
        "bitbucket_hosted",
        "Bitbucket Cloud",
        "https://bitbucket.org",
        &["ssh.bitbucket.org", "altssh.bitbucket.org"],
    )],
    terrakube_name: "BITBUCKET",
    form: ConnectionForm {
        username_help: Some("For a person's API token, their email address. Else leave it empty."),
        ..ConnectionForm::token("It reads repositories, writes pull requests, and administers webhooks.")
    },
    addresses: &Addresses,
    api: Some(|context| Ok(Box::new(api::BitbucketCloud::new(context.http, context.credentials)))),
    webhook: Some(&webhook::WEBHOOK),
    #[cfg(feature = "testing")]
    fakes: &[&fake::BitbucketCloud],
};

struct Addresses;

impl AddressRules for Addresses {
    fn default_api_url(&self, _: &Url) -> String {
        "https://api.bitbucket.org/2.0".into()
    }

    fn repository_path(&self, site: &Site, address: Parts) -> Option<Vec<String>> {
        site.path_below(address, &site.base_path())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hosts::site::tests::assert_spellings;

    #[test]
    fn every_spelling_of_a_repository_resolves() {
        let spellings = ["ssh://git@altssh.bitbucket.org:443/w/r.git"];
        assert_spellings("bitbucket_hosted", "", "w/r", "https://bitbucket.org/w/r.git", &spellings);
        let site = Site::new("bitbucket_hosted".parse().unwrap(), "", "").unwrap();
        assert_eq!(site.identify("https://ann@bitbucket.org/w/r.git").unwrap(), "w/r");
    }
}
