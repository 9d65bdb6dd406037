//! What other people's programs rely on, against the files in this folder.
//!
//! After a change that is meant, run it with `FURROW_WRITE_SNAPSHOTS=1` and read the files' diff.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const REWRITE: &str = "FURROW_WRITE_SNAPSHOTS";

async fn assert_is_kept(name: &str, found: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/snapshots").join(name);
    if std::env::var_os(REWRITE).is_some() {
        fs::write(&file, found).unwrap();
    }
    if fs::read_to_string(&file).unwrap_or_default() != found {
        let mut diff = Command::new("git");
        diff.args(["diff", "--no-index", "--no-color", "--"]).arg(&file).arg("-");
        let diff = Ran::of(diff, found).await.out;
        panic!("{name} has changed. If that is meant, run this test with {REWRITE}=1 and commit the file.\n{diff}");
    }
}

#[tokio::test]
async fn the_openapi_document_is_the_one_that_is_kept() {
    let server = Server::without_organization(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let mut document = server.call("GET", "/openapi.json", Value::Null).await.json();
    document.sort_all_objects();
    assert_is_kept("openapi.json", &format!("{document:#}\n")).await;
}

/// Root has other default folders, and an executor is named after its machine.
fn anywhere(help: &str) -> String {
    let neutral = |line: &str| match line.contains("[env: FURROW_NAME=]") {
        true => line.replace(&format!("[default: {}]", furrow_executor::host_name()), "[default: HOST]"),
        false => line.to_owned(),
    };
    String::from_iter(help.lines().map(|line| neutral(line.trim_end()) + "\n"))
        .replace("/var/lib/furrow", "~/.local/share/furrow")
        .replace("/var/cache/furrow", "~/.cache/furrow")
        .replace("/nonexistent/", "~/")
}

#[tokio::test]
async fn every_help_text_is_the_one_that_is_kept() {
    let (mut all, mut unread) = (String::new(), vec!["furrow".to_owned()]);
    while let Some(line) = unread.pop() {
        let mut command = Command::new(FURROW);
        command.args(line.split(' ').skip(1)).arg("--help").env_clear().env("HOME", "/nonexistent");
        let help = Ran::of(command, "").await.exits(0, &format!("Usage: {line}")).out;
        let listed = help.lines().skip_while(|it| *it != "Commands:").skip(1).take_while(|it| !it.is_empty());
        let names = listed.filter_map(|it| it.strip_prefix("  ")?.split(' ').next());
        let names = Vec::from_iter(names.filter(|name| !["", "help"].contains(name)));
        unread.extend(names.iter().rev().map(|name| format!("{line} {name}")));
        all += &format!("$ {line} --help\n{}\n", anywhere(&help));
    }
    assert_has(&all, "$ furrow master-key rotate --help");
    assert_is_kept("help.txt", &format!("{}\n", all.trim_end())).await;
}
