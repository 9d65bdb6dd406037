//! Fuzzes repository addresses. The input's first line is a repository as a user types it, and the rest is a
//! connection's address.

use furrow_git::Address;
use furrow_git::hosts::{Provider, Site};
use url::Url;

use crate::support::is_inside;

pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (typed, host) = text.split_once('\n').unwrap_or((&text, ""));
    let mut is_accepted = Address::parse(typed).inspect(check_address).is_ok();
    for site in Provider::all().filter_map(|provider| Site::new(provider, host, "").ok()) {
        assert_eq!([site.http_url.password(), site.api_url.password()], [None; 2]);
        assert!(site.prefixes().iter().all(|prefix| prefix.ends_with(['/', ':'])));
        if let Ok(name) = site.identify(typed) {
            check_name(&site, &name);
            is_accepted = true;
        }
    }
    is_accepted
}

fn check_address(address: &Address) {
    let shown = address.to_string();
    assert_eq!(Address::parse(&shown).as_ref(), Ok(address), "the executor reads what the server has stored");
    assert!(!shown.starts_with('-') && !shown.contains(char::is_control), "{shown:?}");
    assert_eq!(Url::parse(&shown).ok().as_ref().and_then(Url::password), None);
    let folder = address.folder_name();
    assert!(!matches!(folder, "" | "." | "..") && !folder.contains('/'), "{folder:?}");
    assert_eq!(address.parts().is_none(), address.is_local());
    if let Some(parts) = address.parts() {
        assert!(!parts.host.is_empty() && !parts.host.starts_with('-'), "{parts:?}");
        // Git percent-decodes an address before it passes the host to ssh.
        assert!(parts.scheme != "ssh" || !format!("{}{}", parts.user, parts.host).contains(['%', ' ', '$', '`']));
    }
}

/// Checks that a repository's name resolves to an address below the site, because the connection's credentials are sent
/// there.
fn check_name(site: &Site, name: &str) {
    assert!(is_inside(name), "{name:?}");
    let address = Address::parse(&site.address(name)).unwrap_or_else(|why| panic!("{name:?} on {site:?}: {why}"));
    let base = format!("{}/", site.http_url.as_str().trim_end_matches('/'));
    assert!(address.as_str().starts_with(&base), "{address} is not below {base}");
}
