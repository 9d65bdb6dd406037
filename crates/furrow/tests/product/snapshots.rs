//! Compares the interfaces that other programs rely on with the files in `snapshots/`.
//!
//! After an intended change, run these tests with `INSTA_UPDATE=always` and read the diff of the files.

use std::process::Command;

use crate::support::*;

fn assert_snapshot(name: &str, text: &str) {
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text);
    });
}

#[tokio::test]
async fn the_openapi_document_matches_its_snapshot() {
    let server = TestApp::start().await;
    let mut document = server.call("GET", "/openapi.json", Value::Null).await.json();
    document.sort_all_objects();
    assert_snapshot("openapi", &format!("{document:#}"));
}

/// Replaces the defaults that differ between machines: root's folders, and the host name that an executor takes.
fn without_machine_defaults(help: &str) -> String {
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
async fn every_help_text_matches_its_snapshot() {
    let (mut all, mut unread) = (String::new(), vec!["furrow".to_owned()]);
    while let Some(line) = unread.pop() {
        let mut command = Command::new(FURROW);
        command.args(line.split(' ').skip(1)).arg("--help").env_clear().env("HOME", "/nonexistent");
        let help = Ran::of(command, "").await.exits(0, "Usage: furrow").out;
        let listed = help.lines().skip_while(|it| *it != "Commands:").skip(1).take_while(|it| !it.is_empty());
        let names = listed.filter_map(|it| it.strip_prefix("  ")?.split(' ').next());
        let names = Vec::from_iter(names.filter(|name| !["", "help"].contains(name)));
        unread.extend(names.iter().rev().map(|name| format!("{line} {name}")));
        all += &format!("$ {line} --help\n{}\n", without_machine_defaults(&help));
    }
    assert_has(&all, "$ furrow master-key rotate --help");
    assert_snapshot("help", &all);
}
