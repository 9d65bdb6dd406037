//! The linters for what is not Rust. They run here because the tests install them.

use std::process::Command;

use crate::support::*;

#[tokio::test]
async fn scripts_styles_the_demo_and_the_test_provider_pass_their_linters() {
    let bin = engines().await.bin;
    let checks: [&[&str]; 3] = [
        &["shellcheck", ".ci/run", "executor/src/prepare/terragrunt/engine.sh"],
        &["biome", "lint", "--error-on-warnings", "web/assets/furrow.css"],
        &["tofu", "fmt", "-check", "-diff", "-recursive", "crates/furrow/demo"],
    ];
    for (program, words) in [("gofmt", ["-d", "."]), ("go", ["vet", "."])] {
        let mut linter = go(program, "crates/furrow/tests/provider").await;
        linter.args(words);
        assert_eq!(Ran::of(linter, "").await.exits(0, "").out, "");
    }
    for check in checks {
        let mut linter = Command::new(bin.join(check[0]));
        let output =
            linter.args(&check[1..]).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).output().unwrap();
        assert!(
            output.status.success(),
            "{check:?}:\n{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
}
