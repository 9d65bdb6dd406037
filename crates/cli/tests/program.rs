//! The client as a program of its own. The tests of the whole product cover what its commands do.

use std::process::Command;

fn run(words: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_furrow-cli")).args(words).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn it_has_the_client_commands_and_no_server() {
    let (code, help) = run(&["--help"]);
    assert!(code == Some(0) && help.contains("workspace") && help.contains("completions"), "{help}");
    assert_eq!(run(&["serve"]).0, Some(2));

    let (code, config) = run(&["cli-config", "--address", "http://127.0.0.1:9"]);
    assert!(code == Some(0) && config.contains(r#"host "127.0.0.1:9""#), "{config}");
    let (code, refusal) = run(&["--list", "--state", "absent.tfstate"]);
    assert!(code == Some(1) && refusal.contains("absent.tfstate"), "{refusal}");
}
