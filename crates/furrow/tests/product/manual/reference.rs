//! The pages of the reference that are generated from the code.

use clap::{CommandFactory, Subcommand};
use furrow_model::ProblemCode;
use furrow_model::strum::EnumMessage;
use furrow_model::workspace::Settings;

use super::{api, assert_generated, commands, table};
use crate::support::*;

#[test]
fn every_command_and_flag_is_listed() {
    let program = furrow::command_line::Cli::command();
    let shared = |command: &str, heading: &str| {
        commands::flags(commands::arguments(program.find_subcommand(command).unwrap(), Some(heading)))
    };
    let mut client = format!("## Flags of every command\n\n{}", shared("run", "Server"));
    let mut server = String::new();
    for command in program.get_subcommands().filter(|it| !it.is_hide_set()) {
        match command.get_name() {
            "doctor" => {
                server += "## `furrow doctor`\n\nCheck an installation. It takes the flags of `furrow serve`.\n\n"
            }
            name if name == "completions" || furrow_cli::commands::Command::has_subcommand(name) => {
                client += &commands::section(command, "furrow");
            }
            _ => server += &commands::section(command, "furrow"),
        }
    }
    server +=
        &format!("## Flags for single sign-on\n\n`furrow serve` takes these.\n\n{}", shared("serve", "Single sign-on"));
    server += &format!(
        "## Flags for jobs\n\n`furrow serve` and `furrow executor` take these.\n\n{}",
        shared("serve", "Jobs")
    );

    let mut unread = Vec::from_iter(program.get_subcommands().filter(|it| !it.is_hide_set()));
    while let Some(command) = unread.pop() {
        unread.extend(command.get_subcommands());
        for flag in command.get_arguments().filter(|it| !it.is_hide_set()).filter_map(|it| it.get_long()) {
            assert!([&client, &server].iter().any(|page| page.contains(&format!("`--{flag}"))), "--{flag} is missing");
        }
    }
    assert_generated("reference/commands.md", &client);
    assert_generated("reference/flags.md", &server);
}

#[test]
fn every_error_code_is_explained() {
    let mut rows = Vec::from_iter(ProblemCode::ALL.iter().map(|code| {
        [format!("`{code}`"), code.get_documentation().unwrap_or_else(|| panic!("{code} has no comment")).to_owned()]
    }));
    rows.sort();
    assert_generated("reference/error-codes.md", &table(["Code", "Cause"], rows));
}

#[tokio::test]
async fn every_route_and_every_workspace_setting_is_listed() {
    let mut document = TestApp::start().await.call("GET", "/openapi.json", Value::Null).await.json();
    document.sort_all_objects();
    for (page, text) in api::pages(&document) {
        assert_generated(&format!("reference/api/{page}.md"), &text);
    }

    let (schemas, defaults) = (&document["components"]["schemas"], Value::from(Settings::default().to_attributes()));
    for (name, _) in api::entries(&defaults) {
        assert!(schemas["WorkspaceInput"]["properties"].get(name).is_some(), "the OpenAPI document lacks {name}");
    }
    let mut rows = Vec::new();
    for (prefix, schema) in [("", "WorkspaceInput"), ("vcs-repo.", "VcsRepoInput")] {
        for (name, it) in api::entries(&schemas[schema]["properties"]) {
            assert_ne!(api::description(it), "", "{name} has no comment");
            let default = defaults.get(name).map(|value| format!(" The default is `{value}`.")).unwrap_or_default();
            rows.push([
                format!("`{prefix}{name}`"),
                api::type_of(it, "api/objects.md"),
                api::description(it) + &default,
            ]);
        }
    }
    rows.sort();
    assert_generated("reference/workspace-settings.md", &table(["Attribute", "Type", "Meaning"], rows));
}
