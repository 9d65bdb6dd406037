//! Renders commands and their flags from the definitions that also parse them.

use clap::{Arg, Command};

use super::table;

/// Help texts are plain text, in which these would be taken for Markdown.
fn plain(text: Option<&clap::builder::StyledStr>) -> String {
    text.map(ToString::to_string).unwrap_or_default().replace('<', "\\<").replace('*', "\\*")
}

fn row(argument: &Arg) -> [String; 4] {
    let value = argument.get_value_names().map_or(argument.get_id().as_str().to_uppercase(), |it| it[0].to_string());
    let takes_value = argument.get_action().takes_values();
    let name = match argument.get_long() {
        Some(long) if takes_value => format!("`--{long} {value}`"),
        Some(long) => format!("`--{long}`"),
        None => format!("`{value}`"),
    };
    let variable = argument.get_env().map(|name| name.to_string_lossy()).unwrap_or_default();
    let help = plain(argument.get_help());
    let (help, described) = help.strip_suffix(']').and_then(|it| it.split_once(" [default: ")).unwrap_or((&help, ""));
    // These defaults differ between machines.
    let default = match (&*variable, argument.get_default_values()) {
        ("FURROW_DATA_DIR" | "FURROW_TOOLS_DIR" | "FURROW_WORK_DIR", _) => "[by user](programs.md#folders)".to_owned(),
        ("FURROW_NAME", _) => "the host name".to_owned(),
        (_, [value]) if takes_value && !value.is_empty() => format!("`{}`", value.to_string_lossy()),
        _ => described.to_owned(),
    };
    let variable = if variable.is_empty() { String::new() } else { format!("`{variable}`") };
    [name, variable, default, help.to_owned()]
}

pub fn flags<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let rows = Vec::from_iter(arguments.map(row));
    if rows.iter().any(|[_, variable, ..]| !variable.is_empty()) {
        return table(["Flag", "Variable", "Default", "Meaning"], rows);
    }
    table(["Argument", "Default", "Meaning"], rows.into_iter().map(|[name, _, default, help]| [name, default, help]))
}

/// Returns the command's own arguments under this heading of its help.
pub fn arguments<'a>(command: &'a Command, heading: Option<&'a str>) -> impl Iterator<Item = &'a Arg> {
    command.get_arguments().filter(move |it| it.get_help_heading() == heading && !it.is_hide_set())
}

/// Renders the command and those below it. Flags under a heading of their own are left to the caller, since several
/// commands share them.
pub fn section(command: &Command, parent: &str) -> String {
    let line = format!("{parent} {}", command.get_name());
    let level = "#".repeat(line.split(' ').count().min(3));
    let mut text = format!("{level} `{line}`\n\n{}.\n\n", plain(command.get_about()).trim_end_matches('.'));
    if arguments(command, None).any(Arg::is_positional) {
        let usage = command.clone().bin_name(&line).render_usage().to_string();
        text += &format!("```text\n{}\n```\n\n", usage.trim_start_matches("Usage: "));
    }
    text += &flags(arguments(command, None).filter(|it| !it.is_positional() || it.get_help().is_some()));
    if let Some(more) = command.get_after_help().filter(|_| arguments(command, Some("Server")).count() == 0) {
        text += &format!("```text\n{more}\n```\n\n");
    }
    text.extend(command.get_subcommands().filter(|it| !it.is_hide_set()).map(|below| section(below, &line)));
    text
}
