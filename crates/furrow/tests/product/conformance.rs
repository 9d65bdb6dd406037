//! Runs the Go suite in `conformance/`, which uses every route through go-tfe.

use crate::support::*;

#[tokio::test]
async fn go_tfe_can_use_every_route() {
    let upstream = Upstream::serving(b"").await;
    let (site, registry) = (upstream.site.url(), format!("upstream.invalid={}", upstream.site.url()));
    let server = Server::with(&[("FURROW_REGISTRY_MIRROR", &registry), ("FURROW_OPENTOFU_MIRROR", &site)]).await;
    let run = async |program: &str, words: &[&str]| {
        let mut command = go(program, "conformance").await;
        command.args(words);
        command
            .env("FURROW_ADDRESS", &server.url)
            .env("FURROW_UPSTREAM", upstream.site.url())
            .env("FURROW_TOKEN", TOKEN)
            .env("FURROW_BINARY", FURROW);
        let ran = Ran::of(command, "").await;
        assert_eq!(ran.code, 0, "{}\n{}", ran.out, ran.text);
        ran.out
    };
    assert_eq!(run("gofmt", &["-l", "."]).await, "");
    run("go", &["vet", "./..."]).await;
    assert_has(&run("go", &["test", "-count=1", "-v", "./..."]).await, "routes were used");
}
