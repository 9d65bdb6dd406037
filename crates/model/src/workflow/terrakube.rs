//! Reads Terrakube's templates. It accepts those whose commands are Bash and whose steps fit into one run.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::Spanned;

use super::arrange::{Draft, Hook, Shape};
use super::{Mistake, from_yaml, line_of, mistake};

/// The team that Terrakube's templates name for runs from a CLI. It stands for whoever confirms the run in that CLI.
const CLI_TEAM: &str = "TERRAFORM_CLI";

/// The variables that Terrakube gives scripts and Furrow does not, each with advice on what to do instead.
const UNAVAILABLE_VARIABLES: [(&str, &str); 3] = [
    (
        "accessToken",
        "the repository's credentials stay on the server. Git in a script reaches the same host without them",
    ),
    ("terrakubeToken", "no script gets a token for the API. Give it one in a sensitive variable"),
    ("terrakubeToolsRepository", "there is no repository of tools. Keep the scripts in the workspace's repository"),
];

static USAGE_PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let usage = |name| format!(r"(?m)^\s*[^#\s].*\$\{{?{name}\b|^\s*\$\{{?{name}\b");
    UNAVAILABLE_VARIABLES.map(|(name, _)| Regex::new(&usage(name)).expect("it is valid"))
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    flow: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Step {
    #[serde(rename = "type")]
    kind: Spanned<String>,
    #[serde(default)]
    step: i64,
    name: Option<String>,
    team: Option<Spanned<String>>,
    #[serde(default)]
    ignore_error: bool,
    commands: Option<Vec<Command>>,
    on_failure: Option<Vec<Command>>,
    on_reject: Option<Vec<IgnoredAny>>,
    inputs_env: Option<BTreeMap<String, String>>,
    inputs_terraform: Option<BTreeMap<String, String>>,
    #[serde(alias = "importComands")]
    import_commands: Option<IgnoredAny>,
    #[serde(rename = "templates")]
    _templates: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Command {
    runtime: Spanned<String>,
    script: Spanned<String>,
    #[serde(default)]
    priority: i64,
    #[serde(default)]
    before_init: bool,
    #[serde(default)]
    before: bool,
    #[serde(default)]
    after: bool,
    #[serde(rename = "verbose")]
    _verbose: Option<bool>,
}

impl Command {
    /// Refuses a command that Furrow cannot run. `text` is the whole template, in which the error's line is looked up.
    fn check(&self, text: &str) -> Result<(), Mistake> {
        match self.runtime.value.trim().to_uppercase().as_str() {
            "BASH" => {}
            "GROOVY" => return mistake(line_of(&self.runtime), "Furrow runs no Groovy. Rewrite this command in Bash."),
            other => return mistake(line_of(&self.runtime), format!("{other:?} is not a runtime. Give BASH.")),
        }
        for ((name, advice), usage) in UNAVAILABLE_VARIABLES.into_iter().zip(&*USAGE_PATTERNS) {
            if usage.is_match(&self.script.value) && !self.script.value.contains(&format!("{name}=")) {
                let start = line_of(&self.runtime).min(line_of(&self.script));
                let mut lines = (1..).zip(text.lines()).skip_while(|(number, _)| *number < start);
                let line = lines.find(|(_, line)| usage.is_match(line)).map_or(start, |(number, _)| number);
                return mistake(line, format!("Furrow sets no {name}: {advice}."));
            }
        }
        Ok(())
    }
}

/// Orders the commands by priority. If two have the same priority, only the later one runs.
fn by_priority<'a>(hook: Hook, commands: impl Iterator<Item = &'a Command>) -> impl Iterator<Item = (Hook, String)> {
    let chosen = commands.fold(BTreeMap::new(), |mut chosen, it| {
        chosen.insert(it.priority, it.script.value.clone());
        chosen
    });
    chosen.into_values().map(move |code| (hook, code))
}

fn draft(step: Step, text: &str) -> Result<Draft, Mistake> {
    let line = line_of(&step.kind);
    let refuse = |why: &str| mistake(line, why);
    let shape = match step.kind.value.trim().to_lowercase().as_str() {
        "terraformplan" => Shape::Plan,
        "terraformplandestroy" => Shape::PlanDestroy,
        "terraformapply" => Shape::Apply,
        "terraformdestroy" => Shape::Destroy,
        "customscripts" => Shape::Script,
        "approval" => Shape::Approval,
        "scheduletemplates" => {
            return refuse("A run cannot use scheduleTemplates. Give the workspace a schedule or an auto-destroy.");
        }
        "disableworkspace" => {
            return refuse("A run cannot use disableWorkspace, since it must not delete its own state.");
        }
        _ => return refuse(&format!("{:?} is not one of Terrakube's types of step.", step.kind.value)),
    };
    if step.import_commands.is_some() {
        return refuse(
            "Furrow does not follow importCommands. Put the commands here, or call a script in the repository.",
        );
    } else if step.on_reject.is_some_and(|commands| !commands.is_empty()) {
        return refuse("A discarded run starts no job, so onReject cannot run. Use a notification.");
    }
    let (commands, on_failure) = (step.commands.unwrap_or_default(), step.on_failure.unwrap_or_default());
    commands.iter().chain(&on_failure).try_for_each(|command| command.check(text))?;

    let mut hooks = Vec::from_iter(by_priority(Hook::Failure, on_failure.iter()));
    if matches!(shape, Shape::Script | Shape::Approval) {
        hooks.extend(by_priority(Hook::Before, commands.iter()));
    } else if let Some(unused) = commands.iter().find(|it| !(it.before_init || it.before || it.after)) {
        return mistake(line_of(&unused.runtime), "This command would never run. Set beforeInit, before or after.");
    } else {
        hooks.extend(by_priority(Hook::BeforeInit, commands.iter().filter(|it| it.before_init)));
        hooks.extend(by_priority(Hook::Before, commands.iter().filter(|it| it.before)));
        hooks.extend(by_priority(Hook::After, commands.iter().filter(|it| it.after)));
    }
    let inputs = step.inputs_terraform.into_iter().flatten();
    let inputs = inputs.flat_map(|(key, value)| [(format!("TF_VAR_{key}"), value.clone()), (key, value)]);
    let team = step.team.filter(|team| shape == Shape::Approval && !["", CLI_TEAM].contains(&team.value.trim()));
    Ok(Draft {
        line,
        name: step.name,
        shape,
        team: team.map(|team| (line_of(&team), team.value)),
        env: inputs.chain(step.inputs_env.into_iter().flatten()).collect(),
        may_fail: step.ignore_error,
        hooks,
    })
}

pub(super) fn read(text: &str) -> Result<Vec<Draft>, Mistake> {
    let mut flow = from_yaml::<File>(text)?.flow;
    flow.sort_by_key(|it| it.step);
    if let Some(pair) = flow.windows(2).find(|pair| pair[0].step == pair[1].step) {
        return mistake(
            line_of(&pair[1].kind),
            format!("Two steps have the number {}. Give each its own.", pair[1].step),
        );
    }
    flow.into_iter().map(|step| draft(step, text)).collect()
}
