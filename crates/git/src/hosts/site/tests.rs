use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Checks that each spelling resolves to `name`, and that each address among them has one of the site's prefixes.
#[track_caller]
pub fn assert_spellings(provider: &str, url: &str, name: &str, address: &str, spellings: &[&str]) {
    let site = Site::new(provider.parse().unwrap(), url, "").unwrap();
    assert_eq!(site.address(name), address);
    for typed in spellings.iter().chain([&address, &name]) {
        assert_eq!(site.identify(&format!(" {typed}\r\n")).as_deref(), Ok(name), "{typed}");
        assert!(!typed.contains(':') || site.prefixes().iter().any(|prefix| typed.starts_with(prefix)), "{typed}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_name_has_an_address_below_the_host(
        provider in prop::sample::select(Vec::from_iter(Provider::all())),
        typed in "(https://h/o/|git@h:|o/|)(a|/|\\.|%2e|%20| |_git|@|#|\\?){0,8}",
    ) {
        let site = Site::new(provider, "https://h/o", "").unwrap();
        if let Ok(name) = site.identify(&typed) {
            let address = Address::parse(&site.address(&name)).unwrap();
            prop_assert!(address.as_str().starts_with("https://h/o/"));
            prop_assert_eq!(address.as_str(), site.address(&name));
        }
    }
}

#[test]
fn a_name_too_long_for_an_address_is_refused() {
    let site = Site::new("github".parse().unwrap(), "", "").unwrap();
    assert_eq!(site.identify(&format!("acme/{}", "a".repeat(2048))), Err(IdentifyError::Malformed));
}
