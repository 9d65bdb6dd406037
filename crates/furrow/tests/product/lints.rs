//! The linters for what is not Rust. They run here because the tests install them.

use std::process::Command;

use crate::support::*;

const STYLES: [&str; 7] = [
    "web/assets/manual.css",
    "web/assets/furrow.css",
    "web/assets/frame.css",
    "web/assets/components.css",
    "web/assets/icons.css",
    "web/assets/review.css",
    "web/assets/editor.css",
];
const SCRIPTS: [&str; 3] = ["web/assets/furrow.js", "web/assets/editor.js", "web/vendored.d.ts"];

#[tokio::test]
async fn the_pages_scripts_pass_the_type_checker() {
    let bin = furrow_tools::testing::typescript(&toolbox()).await.unwrap();
    let mut checker = Command::new(bin.join("node"));
    checker.arg(bin.join("../lib/node_modules/typescript/bin/tsc")).args([
        "--noEmit",
        "--strict",
        "--checkJs",
        "--target",
        "es2023",
        "--module",
        "preserve",
    ]);
    checker.args(SCRIPTS).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    Ran::of(checker, "").await.exits(0, "");
}

#[tokio::test]
async fn scripts_styles_the_demo_and_the_test_provider_pass_their_linters() {
    let bin = engines().await.bin;
    let checks: [&[&str]; 3] = [
        &["shellcheck", ".ci/run", "deploy/create-secrets", "deploy/stand-in-images", "deploy/test-chart"],
        &[&["biome", "lint", "--error-on-warnings"][..], &STYLES, &SCRIPTS].concat(),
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

#[tokio::test]
async fn the_release_workflow_passes_its_linter() {
    let home = scratch();
    let mut linter = deployment_tool("actionlint", home.path()).await;
    linter.arg("-shellcheck").arg(engines().await.bin.join("shellcheck")).arg(".github/workflows/release.yml");
    Ran::of(linter, "").await.exits(0, "");
}
