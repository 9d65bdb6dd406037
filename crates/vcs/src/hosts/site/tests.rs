use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Each spelling gives the name, and each that is an address would be sent to the server.
#[track_caller]
fn check(provider: Provider, url: &str, name: &str, address: &str, spellings: &[&str]) {
    let site = Site::new(provider, url, "").unwrap();
    assert_eq!(site.address(name), address);
    for typed in spellings.iter().chain([&address, &name]) {
        assert_eq!(site.identify(&format!(" {typed}\r\n")).as_deref(), Ok(name), "{typed}");
        assert!(!typed.contains(':') || site.prefixes().iter().any(|prefix| typed.starts_with(prefix)), "{typed}");
    }
}

#[test]
fn every_spelling_of_azure_devops_resolves() {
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
        check(Provider::AzureServices, url, "acme/My Project/infra", address, &spellings);
    }
    let spellings = ["ssh://ado.example:22/tfs/Main/P/_git/r", "Main/P/_git/r"];
    check(
        Provider::AzureServer,
        "https://ado.example:8080/tfs/Main",
        "Main/P/r",
        "https://ado.example:8080/tfs/Main/P/_git/r",
        &spellings,
    );

    let site = Site::new(Provider::AzureServices, "https://dev.azure.com/acme", "https://dev.azure.com").unwrap();
    assert_eq!(site.api_url.as_str(), "https://dev.azure.com/acme");
    assert_eq!(site.identify("https://dev.azure.com/acme/_git/infra").unwrap(), "acme/infra/infra");
    assert_eq!(site.identify("acme/infra"), Err(Unnamed::NoProject("infra".into())));
    assert_eq!(site.identify("git@ssh.dev.azure.com:v3/other/p/infra"), Err(Unnamed::Elsewhere));
    assert!(Site::new(Provider::AzureServices, "https://dev.azure.com", "").unwrap_err().1.contains("ORGANIZATION"));
}

#[test]
fn the_other_hosts_spellings_resolve() {
    let spellings = [
        "https://github.com/o/r",
        "git@github.com:o/r.git",
        "ssh://git@ssh.github.com:443/o/r.git",
        "https://github.com:443/o/r",
    ];
    check(Provider::Github, "", "o/r", "https://github.com/o/r.git", &spellings);
    check(
        Provider::GithubEnterprise,
        "https://sub.ghe.com",
        "o/r",
        "https://sub.ghe.com/o/r.git",
        &["sub@sub.ghe.com:o/r.git"],
    );
    let spellings = ["git@git.example:a/b/c.git", "ssh://git@git.example:2222/a/b/c.git"];
    check(
        Provider::GitlabCommunity,
        "https://git.example/lab",
        "a/b/c",
        "https://git.example/lab/a/b/c.git",
        &spellings,
    );
    check(
        Provider::BitbucketCloud,
        "",
        "w/r",
        "https://bitbucket.org/w/r.git",
        &["ssh://git@altssh.bitbucket.org:443/w/r.git"],
    );
    let cloud = Site::new(Provider::BitbucketCloud, "", "").unwrap();
    assert_eq!(cloud.identify("https://ann@bitbucket.org/w/r.git").unwrap(), "w/r");
    let spellings = ["ssh://git@git.example:7999/K/r.git", "https://git.example/bb/projects/K/repos/r/browse"];
    check(
        Provider::BitbucketDataCenter,
        "https://git.example/bb",
        "K/r",
        "https://git.example/bb/scm/K/r.git",
        &spellings,
    );
    check(
        Provider::Forgejo,
        "http://git.example:3000",
        "o/r",
        "http://git.example:3000/o/r.git",
        &["forgejo@git.example:o/r.git"],
    );
    check(
        Provider::Git,
        "ssh://vcs@git.example/srv",
        "a b.git",
        "ssh://vcs@git.example/srv/a%20b.git",
        &["vcs@git.example:/srv/a b.git"],
    );
}

#[test]
fn nothing_leads_off_the_host_or_out_of_its_path() {
    let site = Site::new(Provider::Git, "https://git.example/team", "").unwrap();
    for typed in ["https://git.example.org/team/r", "https://git.example:8443/team/r", "https://git.example/other/r"] {
        assert_eq!(site.identify(typed), Err(Unnamed::Elsewhere), "{typed}");
    }
    for typed in ["../other/r", "a/%2e%2e/r", "a/%252e%252e/r", "a%2F..%2Fr", "a\\r", ""] {
        assert_eq!(site.identify(typed), Err(Unnamed::Malformed), "{typed}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_name_has_an_address_below_the_host(
        provider in prop::sample::select(Provider::ALL),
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
    let site = Site::new(Provider::Github, "", "").unwrap();
    assert_eq!(site.identify(&format!("acme/{}", "a".repeat(2048))), Err(Unnamed::Malformed));
}
