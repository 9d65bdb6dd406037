//! The program that Terragrunt runs in place of the engine. It runs in the job's sandbox, and talks to the executor
//! through files.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs};

use aws_lc_rs::digest::{SHA256, digest};
use furrow_model::protocol::DependencyOutputs;
use serde::{Deserialize, Serialize};

use crate::prepare::commands::{Env, Flag, split_flags};

/// The name of the link to this program by which Terragrunt starts it. A program that is started so must call [`main`].
pub const NAME: &str = "terragrunt-engine";
pub(crate) const SETTINGS_VARIABLE: &str = "FURROW_WRAPPER";
/// The step in which the wrapper only records how it was started.
pub(crate) const LOCATE: &str = "locate";

/// The file with the engine's folder. It is packed with the plan, so the apply has it too.
pub(crate) const LOCATION: &str = "location";
/// The file with a [`Launched`].
pub(crate) const LAUNCHED: &str = "launched.json";
/// A file whose name begins with this holds the folder of a unit whose outputs are wanted.
pub(crate) const QUESTION: &str = "question-";
/// A file whose name begins with this holds the folder of a unit, and on further lines the outputs that were read.
pub(crate) const READ: &str = "dependency-";

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub engine: PathBuf,
    /// The workspace's unit.
    pub unit: PathBuf,
    /// The folder that the wrapper writes to, and the one in which the executor answers.
    pub records: PathBuf,
    pub answers: PathBuf,
    pub is_state_in_furrow: bool,
    /// The name of the executor's step.
    pub step: String,
}

/// What Terragrunt has given the engine. The commands that the executor runs without Terragrunt need the same.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Launched {
    pub env: Env,
    /// The variable flags of a plan. `None` for any other command.
    pub variable_flags: Option<Vec<String>>,
}

fn key(unit: &Path) -> String {
    hex::encode(digest(&SHA256, unit.as_os_str().as_encoded_bytes()))
}

/// The name of the file that holds the [`DependencyOutputs`] of a unit.
pub(crate) fn answer_name(unit: &Path) -> String {
    format!("answer-{}", key(unit))
}

/// Writes a file so that no reader sees a part of it.
pub(crate) fn write_whole(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    Ok(draft.persist(folder.join(name)).map(drop)?)
}

pub fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("Error: {error}");
        ExitCode::FAILURE
    })
}

fn run() -> io::Result<ExitCode> {
    let settings: Settings = serde_json::from_str(&env::var(SETTINGS_VARIABLE).map_err(io::Error::other)?)?;
    let (here, args) = (env::current_dir()?, Vec::from_iter(env::args().skip(1)));
    let unit = PathBuf::from_iter(here.iter().take_while(|step| *step != ".terragrunt-cache"));
    let mut engine = Command::new(&settings.engine);
    if unit == settings.unit.canonicalize()? {
        return in_own_unit(&settings, engine, &here, args);
    }
    // This job's state and flags are not those of the other unit.
    let is_ours =
        |name: &String| name.starts_with("TF_CLI_ARGS") || settings.is_state_in_furrow && name == "TF_HTTP_ADDRESS";
    env::vars().map(|(name, _)| name).filter(is_ours).for_each(|name| _ = engine.env_remove(name));
    engine.args(&args);
    match args.first().map(String::as_str) {
        Some(command @ ("init" | "output")) => in_other_unit(&settings, engine, &unit, command),
        _ => Err(engine.exec()),
    }
}

fn in_own_unit(settings: &Settings, mut engine: Command, here: &Path, args: Vec<String>) -> io::Result<ExitCode> {
    let Some((command, rest)) =
        args.split_first().filter(|(command, _)| ["init", "plan", "apply"].contains(&command.as_str()))
    else {
        return Err(engine.args(args).exec());
    };
    let mut flags = split_flags(rest.iter().cloned());
    let variable_flags = flags.iter().filter(|flag| flag.is_variable()).flat_map(|flag| flag.words.clone());
    let launched =
        Launched { env: env::vars().collect(), variable_flags: (command == "plan").then(|| variable_flags.collect()) };
    write_whole(&settings.records, LAUNCHED, &serde_json::to_string(&launched)?)?;
    if settings.step == LOCATE {
        write_whole(&settings.records, LOCATION, &here.to_string_lossy())?;
        return Ok(ExitCode::SUCCESS);
    }
    match command.as_str() {
        // Terragrunt would initialize again before every command, the apply included.
        "init" if settings.step != "init" => return Ok(ExitCode::SUCCESS),
        // The settings of a `remote_state` block must not reach Furrow's backend.
        "init" if settings.is_state_in_furrow => flags.retain(|flag| !flag.is_one_of(&["backend-config", "backend"])),
        // Terragrunt drops `-var` from its extra arguments for a saved plan, but not a value that is a word of its own.
        "apply" => {
            let plan = flags.pop();
            flags.retain(Flag::suits_saved_plan);
            flags.extend(plan);
        }
        _ => {}
    }
    Err(engine.arg(command).args(flags.into_iter().flat_map(|flag| flag.words)).exec())
}

fn ask(settings: &Settings, unit: &Path) -> io::Result<DependencyOutputs> {
    let answer = settings.answers.join(answer_name(unit));
    if !answer.exists() {
        write_whole(&settings.records, &format!("{QUESTION}{}", key(unit)), &unit.to_string_lossy())?;
    }
    while !answer.exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(serde_json::from_slice(&fs::read(answer)?)?)
}

fn in_other_unit(settings: &Settings, mut engine: Command, unit: &Path, command: &str) -> io::Result<ExitCode> {
    let outputs = match (ask(settings, unit)?, command) {
        (DependencyOutputs::Refused { why }, _) => return Err(io::Error::other(why)),
        (DependencyOutputs::InOwnBackend, "init") => return Err(engine.exec()),
        (DependencyOutputs::Given { .. }, "init") => return Ok(ExitCode::SUCCESS),
        (DependencyOutputs::Given { json }, _) => json,
        (DependencyOutputs::InOwnBackend, _) => match engine.stderr(Stdio::inherit()).output()? {
            ended if ended.status.success() => String::from_utf8_lossy(&ended.stdout).into_owned(),
            _ => return Ok(ExitCode::FAILURE),
        },
    };
    if settings.step == "plan" {
        write_whole(&settings.records, &format!("{READ}{}", key(unit)), &format!("{}\n{outputs}", unit.display()))?;
    }
    writeln!(io::stdout(), "{outputs}").map(|()| ExitCode::SUCCESS)
}
