//! Runs the Go suite in `conformance/`, which uses every route through go-tfe.

use std::process::Command;

use crate::support::*;

#[tokio::test]
async fn go_tfe_can_use_every_route() {
    let (go, server) = (furrow_tools::testing::go(&toolbox()).await.unwrap(), Server::start().await);
    let run = async |program: &str, words: &[&str]| {
        let mut command = Command::new(go.join(program));
        command.args(words).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../conformance"));
        command.env_remove("GOROOT").env("GOTOOLCHAIN", "local").env("CGO_ENABLED", "0");
        command
            .env("FURROW_ADDRESS", &server.url)
            .env("FURROW_TOKEN", TOKEN)
            .env("FURROW_BINARY", env!("CARGO_BIN_EXE_furrow"));
        let ran = Ran::of(command, "").await;
        assert_eq!(ran.code, 0, "{}\n{}", ran.out, ran.text);
        ran.out
    };
    assert_eq!(run("gofmt", &["-l", "."]).await, "");
    run("go", &["vet", "./..."]).await;
    assert_has(&run("go", &["test", "-count=1", "-v", "./..."]).await, "routes were used");
}
