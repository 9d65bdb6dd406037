//! Builds the flags of every engine command, so that each gets the inputs that it needs and none that it rejects.
//!
//! People set `TF_CLI_ARGS` and its variants for the commands that they run themselves. Furrow runs more commands, and
//! applies a saved plan, so it sorts those flags by where they belong.

use std::collections::BTreeMap;

use furrow_model::Engine;
use semver::Version;

pub(crate) type Env = BTreeMap<String, String>;

const CLI_ARGS: &str = "TF_CLI_ARGS";

/// The flags whose value can be the next word.
const WITH_VALUE: &[&str] = &[
    "var",
    "var-file",
    "target",
    "target-file",
    "exclude",
    "exclude-file",
    "replace",
    "lock-timeout",
    "parallelism",
    "backend-config",
    "plugin-dir",
    "lockfile",
    "from-module",
    "out",
    "state",
    "state-out",
    "backup",
    "filter",
    "generate-config-out",
    "test-directory",
    "deprecation",
    "junit-xml",
];
const VARIABLES: &[&str] = &["var", "var-file"];
/// The flags other than variables that decide what a plan does. A saved plan is applied without them.
const PLANNING: &[&str] = &["target", "target-file", "exclude", "exclude-file", "replace", "refresh", "refresh-only"];
const OF_INIT_PLAN_AND_APPLY: &[&str] = &["input", "no-color", "lock", "lock-timeout"];
const OF_PLAN_AND_APPLY: &[&str] = &[
    "parallelism",
    "compact-warnings",
    "consolidate-warnings",
    "consolidate-errors",
    "concise",
    "deprecation",
    "show-sensitive",
];
const OF_INIT: &[&str] = &[
    "upgrade",
    "backend",
    "backend-config",
    "reconfigure",
    "migrate-state",
    "force-copy",
    "get",
    "lockfile",
    "plugin-dir",
    "from-module",
    "ignore-remote-version",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    Get,
    Init,
    Plan,
    Apply,
    Show,
    ProvidersSchema,
    Test,
    Import,
    StatePull,
    StatePush,
    StateMove,
    StateRemove,
    Taint,
    Untaint,
}

impl Command {
    pub fn words(self) -> &'static [&'static str] {
        match self {
            Self::Get => &["get"],
            Self::Init => &["init"],
            Self::Plan => &["plan"],
            Self::Apply => &["apply"],
            Self::Show => &["show"],
            Self::ProvidersSchema => &["providers", "schema"],
            Self::Test => &["test"],
            Self::Import => &["import"],
            Self::StatePull => &["state", "pull"],
            Self::StatePush => &["state", "push"],
            Self::StateMove => &["state", "mv"],
            Self::StateRemove => &["state", "rm"],
            Self::Taint => &["taint"],
            Self::Untaint => &["untaint"],
        }
    }

    /// Whether the command takes `-var` and `-var-file`. An apply needs them because a plan holds no ephemeral values.
    /// The commands that evaluate no resources need them for module sources, backends and state encryption.
    fn takes_variables(self, engine: Engine, version: &Version) -> bool {
        let since = match (self, engine) {
            (Self::Plan | Self::Import | Self::Test, _) => return true,
            (Self::Apply, Engine::Tofu) => 9,
            (_, Engine::Tofu) => 8,
            (Self::Apply, Engine::Terraform) => 10,
            (Self::Show | Self::Untaint, Engine::Terraform) => return false,
            (_, Engine::Terraform) => 15,
        };
        (version.major, version.minor) >= (1, since)
    }

    /// Whether a flag in `TF_CLI_ARGS`, other than a variable, is for this command. An unknown flag goes to the plan, so
    /// that the engine can use it or complain about it.
    fn takes_general(self, flag: &Flag) -> bool {
        match self {
            Self::Init => flag.is_one_of(OF_INIT_PLAN_AND_APPLY) || flag.is_one_of(OF_INIT),
            Self::Plan => !flag.is_one_of(OF_INIT) && !flag.is_one_of(&["auto-approve"]),
            Self::Apply => flag.is_one_of(OF_INIT_PLAN_AND_APPLY) || flag.is_one_of(OF_PLAN_AND_APPLY),
            Self::StatePush => flag.is_one_of(&["lock", "lock-timeout"]),
            _ => false,
        }
    }
}

/// A flag with its value, as one word or two. A word that is no flag has no name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Flag {
    name: Option<String>,
    pub words: Vec<String>,
}

impl Flag {
    pub fn is_one_of(&self, names: &[&str]) -> bool {
        self.name.as_deref().is_some_and(|name| names.contains(&name))
    }

    pub fn is_variable(&self) -> bool {
        self.is_one_of(VARIABLES)
    }

    /// Whether it can be given along with a saved plan, leaving variables aside.
    pub fn suits_saved_plan(&self) -> bool {
        self.name.is_some() && !self.is_one_of(PLANNING)
    }

    fn shapes_plan(&self) -> bool {
        self.is_variable() || self.is_one_of(PLANNING)
    }
}

pub(crate) fn split_flags(words: impl IntoIterator<Item = String>) -> Vec<Flag> {
    let (mut words, mut flags) = (words.into_iter(), Vec::new());
    while let Some(word) = words.next() {
        let name =
            word.strip_prefix('-').map(|rest| rest.trim_start_matches('-').split('=').next().unwrap_or_default());
        let has_value_next = !word.contains('=') && name.is_some_and(|name| WITH_VALUE.contains(&name));
        let name = name.map(str::to_owned);
        flags
            .push(Flag { name, words: [word].into_iter().chain(words.by_ref().take(has_value_next.into())).collect() });
    }
    flags
}

/// What all commands of a job are built from.
pub(crate) struct Inputs<'a> {
    pub engine: Engine,
    pub version: &'a Version,
    /// The `-var-file` flags for the workspace's var files and then its variables. They come last, and so win.
    pub var_files: &'a [String],
    /// The variable flags that Terragrunt has added to the plan.
    pub from_terragrunt: &'a [String],
    /// The `-backend-config` flags of the workspace. `None` if the engine does not use the backend that the code declares,
    /// and so must get no such flag from anywhere.
    pub backend_config: Option<&'a [String]>,
}

impl Inputs<'_> {
    /// Returns the command's arguments, which end with `rest`, and rewrites `TF_CLI_ARGS*` in `env` for it. The error is
    /// the name of a variable that cannot be split into words.
    ///
    /// The user's flags stay in the environment, where their values are not shown in lists of processes, and where they
    /// keep their order with those that Terragrunt adds.
    pub fn build(&self, command: Command, rest: Vec<String>, env: &mut Env) -> Result<Vec<String>, String> {
        let name_for = |command: Command| format!("{CLI_ARGS}_{}", command.words().join("_"));
        let read = |name: String| shlex::split(env.get(&name).map_or("", String::as_str)).map(split_flags).ok_or(name);
        let (general, mut of_plan) = (read(CLI_ARGS.into())?, read(name_for(Command::Plan))?);
        let mut of_apply = read(name_for(Command::Apply))?;
        // On a laptop, `apply` makes its own plan. If only that command has planning flags, they are meant for this plan.
        if !of_plan.iter().any(Flag::shapes_plan) {
            of_plan.extend(of_apply.extract_if(.., |flag| flag.shapes_plan()));
        }
        let own = match command {
            Command::Plan => of_plan.clone(),
            Command::Apply => of_apply.into_iter().filter(Flag::suits_saved_plan).collect(),
            Command::Init | Command::Test | Command::Import => read(name_for(command))?,
            _ => Vec::new(),
        };
        // Variables come in the plan's order, so that every command sees the plan's values. A command's own come last.
        let mut flags = if command == Command::Plan { own.clone() } else { of_plan };
        flags.retain(|flag| command == Command::Plan || flag.is_variable());
        flags.extend(general.into_iter().filter(|flag| flag.is_variable() || command.takes_general(flag)));
        if command != Command::Plan {
            flags.extend(split_flags(self.from_terragrunt.iter().cloned()));
            let is_repeated = |flag: &Flag| flag.is_variable() && flags.contains(flag);
            flags.extend(Vec::from_iter(own.into_iter().filter(|flag| !is_repeated(flag))));
        }
        let takes_variables = command.takes_variables(self.engine, self.version);
        flags.retain(|flag| takes_variables || !flag.is_variable());
        flags.retain(|flag| self.backend_config.is_some() || !flag.is_one_of(&["backend-config"]));

        env.retain(|name, _| name != CLI_ARGS && *name != name_for(command));
        let quoted = flags.iter().flat_map(|flag| &flag.words).map(|word| format!("'{}'", word.replace('\'', r"'\''")));
        env.extend((!flags.is_empty()).then(|| (name_for(command), Vec::from_iter(quoted).join(" "))));

        let mut args = Vec::from_iter(command.words().iter().map(ToString::to_string));
        args.extend(self.var_files.iter().filter(|_| takes_variables).cloned());
        args.extend(self.backend_config.into_iter().flatten().filter(|_| command == Command::Init).cloned());
        Ok([args, rest].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the command line as the engine sees it, once it has inserted the flags from the environment.
    fn line(engine: (Engine, &str), command: Command, env: &[(&str, &str)], is_own_backend: bool) -> String {
        let (var_files, backend_config) = (["-var-file=ours".to_owned()], ["-backend-config=b".to_owned()]);
        let inputs = Inputs {
            engine: engine.0,
            version: &engine.1.parse().unwrap(),
            var_files: &var_files,
            from_terragrunt: &[],
            backend_config: is_own_backend.then_some(&backend_config),
        };
        let mut env = Env::from_iter(env.iter().map(|(name, value)| (format!("{CLI_ARGS}{name}"), value.to_string())));
        let args = inputs.build(command, Vec::new(), &mut env).unwrap();
        assert!(!env.contains_key(CLI_ARGS));
        let given = env.get(&format!("{CLI_ARGS}_{}", command.words().join("_"))).and_then(|text| shlex::split(text));
        [given.unwrap_or_default(), args[command.words().len()..].to_vec()].concat().join(" ")
    }

    #[test]
    fn each_command_gets_the_plans_variables_and_only_the_flags_that_it_takes() {
        let env = [
            ("", "-lock-timeout 5m -parallelism=2 -var \"a=it's\""),
            ("_plan", "-var-file=prod -target=a.b"),
            ("_apply", "-var-file=prod -target=a.b -auto-approve"),
            ("_init", "-upgrade -backend-config=theirs"),
            ("_show", "-json"),
        ];
        let (tofu, old) = ((Engine::Tofu, "1.11.0"), (Engine::Terraform, "1.5.7"));
        for (engine, command, is_own_backend, wanted) in [
            (
                tofu,
                Command::Plan,
                true,
                "-var-file=prod -target=a.b -lock-timeout 5m -parallelism=2 -var a=it's -var-file=ours",
            ),
            (
                tofu,
                Command::Apply,
                true,
                "-var-file=prod -lock-timeout 5m -parallelism=2 -var a=it's -auto-approve -var-file=ours",
            ),
            (tofu, Command::Show, true, "-var-file=prod -var a=it's -var-file=ours"),
            (tofu, Command::Init, false, "-var-file=prod -lock-timeout 5m -var a=it's -upgrade -var-file=ours"),
            (old, Command::Init, true, "-lock-timeout 5m -upgrade -backend-config=theirs -backend-config=b"),
            (old, Command::Apply, true, "-lock-timeout 5m -parallelism=2 -auto-approve"),
            (old, Command::StatePull, true, ""),
        ] {
            assert_eq!(line(engine, command, &env, is_own_backend), wanted, "{engine:?} {command:?}");
        }
    }

    #[test]
    fn planning_flags_that_only_the_apply_has_shape_the_plan() {
        let (tofu, env) = ((Engine::Tofu, "1.11.0"), [("_apply", "-var-file prod -target=a.b -parallelism=1")]);
        assert_eq!(line(tofu, Command::Plan, &env, false), "-var-file prod -target=a.b -var-file=ours");
        assert_eq!(line(tofu, Command::Apply, &env, false), "-var-file prod -parallelism=1 -var-file=ours");
    }
}
