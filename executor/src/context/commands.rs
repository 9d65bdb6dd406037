//! Runs the engine's commands, directly or through Terragrunt.

use std::path::{Path, PathBuf};
use std::time::Duration;

use furrow_model::ProblemCode;

use super::{CommandResult, Context, SHORT_GRACE};
use crate::base::error::{JobError, Result, fail};
use crate::log::CommandOutput;
use crate::prepare::commands::{Command, Env, Inputs};
use crate::prepare::hidden_files::HiddenFiles;
use crate::prepare::task::Task;
use crate::prepare::terragrunt::dependencies;
use crate::prepare::{backend, checkout, inputs, module};
use crate::sandbox::Process;
use crate::sandbox::shim::Launch;

/// Each `provider` block is a process of its own.
const FEW_PROVIDERS: usize = 3;

/// One run of an engine's command.
pub(crate) struct Step<'a> {
    /// The name for messages and for the file with its output.
    name: String,
    command: Command,
    /// The flags and operands that come after those that every such command gets.
    args: Vec<String>,
    stdout: Option<&'a Path>,
    ok_codes: &'a [i32],
    env: Env,
    uses_declared_backend: bool,
    through_terragrunt: bool,
    lacks_init: bool,
}

impl<'a> Step<'a> {
    pub fn new<T: ToString>(command: Command, args: impl IntoIterator<Item = T>) -> Self {
        Self {
            name: command.words().join(" "),
            command,
            args: args.into_iter().map(|arg| arg.to_string()).collect(),
            stdout: None,
            ok_codes: &[0],
            env: Env::new(),
            uses_declared_backend: true,
            lacks_init: false,
            // The other commands call the engine directly, to avoid the unit's mocks and hooks.
            through_terragrunt: matches!(command, Command::Init | Command::Plan | Command::Apply),
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    /// Sends standard output to `file`, and not to the log.
    pub fn writing_to(self, file: &'a Path) -> Self {
        Self { stdout: Some(file), ..self }
    }

    pub fn accepting(self, ok_codes: &'a [i32]) -> Self {
        Self { ok_codes, ..self }
    }

    /// For a plan. If `init` has not run, the result may have `needs_init` set, in place of a failure.
    pub fn lacking_init(self, lacks_init: bool) -> Self {
        Self { lacks_init, ..self }
    }

    /// For a command that works on a local copy of the state, with these variables added to its environment.
    pub fn on_local_copy(self, env: &Env) -> Self {
        Self { env: env.clone(), uses_declared_backend: false, through_terragrunt: false, ..self }
    }
}

/// A command that has started.
pub(crate) struct Running<'a> {
    process: (Process, CommandOutput),
    hidden_files: Option<HiddenFiles<'a>>,
    /// The environment that Terragrunt was given, if the command runs through it.
    terragrunt_env: Option<Env>,
}

impl Running<'_> {
    /// For a command whose output is not wanted in the log.
    pub fn into_process(self) -> Process {
        self.process.0
    }
}

impl<'a> Context<'a> {
    fn launch_in(&self, folder: PathBuf, program: &Path, args: Vec<String>, env: Env) -> Launch {
        let (cwd, grace) = (self.task.dirs.inside(folder), Duration::from_secs(self.task.job.grace_seconds));
        let program = program.to_owned();
        Launch {
            program,
            args,
            engine: None,
            env,
            cwd,
            grace,
            orphan_grace: SHORT_GRACE,
            joins_output: true,
            landlock: None,
            network: None,
            rlimits: None,
        }
    }

    fn has_few_providers(&self) -> bool {
        let Task { job, dirs, .. } = self.task;
        let files = self.root_module().map(|root| module::read(job.spec.engine, dirs, &root)).unwrap_or_default();
        !job.spec.terragrunt && files.iter().map(|(_, facts)| facts.provider_blocks).sum::<usize>() <= FEW_PROVIDERS
    }

    /// Starts the command. Its output goes to `NAME.out` in the private directory.
    pub async fn start(&self, step: &Step<'_>) -> Result<Running<'a>> {
        let Task { job, dirs, .. } = self.task;
        let (mut env, terragrunt) = (self.variables(), self.terragrunt.as_ref());
        let (through, beside) =
            (terragrunt.filter(|_| step.through_terragrunt), terragrunt.filter(|_| !step.through_terragrunt));
        env.extend(beside.into_iter().flat_map(|terragrunt| terragrunt.added_env()).chain(step.env.clone()));
        // Collect garbage less often. By default, Go spends a quarter of these commands' time on it. Providers inherit
        // the setting, and a plan or an apply may run many of them at once, so those get it only with a few.
        let growth = match step.command {
            Command::Init => Some("400"),
            Command::Show if self.is_small => Some("800"),
            Command::Plan | Command::Apply if self.is_small && self.has_few_providers() => Some("400"),
            _ => None,
        };
        if let Some(percent) = growth {
            env.entry("GOGC".into()).or_insert(percent.into());
        }
        // Providers send every trace line of their SDK to the engine, which drops it unless its own log is on.
        if !env.keys().any(|name| name.starts_with("TF_LOG")) {
            env.insert("TF_LOG_SDK".into(), "off".into());
        }
        let backend_flags = inputs::backend_flags(job, dirs);
        let inputs = Inputs {
            engine: self.engine.engine,
            version: &self.engine.version,
            var_files: &self.variable_flags,
            from_terragrunt: &terragrunt.map(|it| it.variable_flags(dirs)).unwrap_or_default(),
            backend_config: (step.uses_declared_backend && !backend::is_managed(job)).then_some(&backend_flags),
        };
        let args = inputs.build(step.command, step.args.clone(), &mut env).map_err(|name| {
            fail(ProblemCode::EngineFailed, format!("{name} cannot be used"), "It has a quote that is never closed.")
        })?;

        let (mut launch, mut hidden_files) = match through {
            Some(terragrunt) => {
                terragrunt.add_wrapper_settings(self.task, &step.name, &mut env)?;
                let args = [vec!["run".into(), "--".into()], args].concat();
                let launch = self.launch_in(checkout::working_directory(job), &terragrunt.program, args, env);
                (Launch { engine: self.engine.program.canonicalize().ok(), ..launch }, None)
            }
            None => {
                let root = self.root_module()?;
                let hidden_files = match step.command {
                    Command::Plan | Command::Apply => {
                        HiddenFiles::prepare(self.task, &root, &self.providers.launcher_hashes, &mut env)?
                    }
                    _ => None,
                };
                (self.launch_in(root, &self.engine.program, args, env), hidden_files)
            }
        };
        match &mut hidden_files {
            Some(files) if step.command == Command::Plan => files.watch_stored_backend(),
            Some(files) => files.remove_override_file(),
            None => {}
        }
        // These commands change infrastructure, so they get the time to finish or to clean up even if the executor dies.
        if matches!(step.command, Command::Apply | Command::Test) {
            launch.orphan_grace = launch.grace;
        }
        let terragrunt_env = through.map(|_| launch.env.clone());
        let mut process = self.launch(&step.name, launch, step.stdout).await?;
        if step.lacks_init {
            process.1.hold_back_until_begun();
        }
        Ok(Running { process, hidden_files, terragrunt_env })
    }

    /// Waits for the command to end. The outer error means that it is unknown how it ended. The inner one is a reason for
    /// which the executor has made it fail.
    pub async fn finish(&self, running: Running<'_>) -> std::io::Result<(CommandResult, Option<JobError>)> {
        let Running { process, mut hidden_files, terragrunt_env } = running;
        let mut refusal = None;
        let hide =
            futures::future::OptionFuture::from(hidden_files.as_mut().map(HiddenFiles::remove_override_file_once_read));
        let answer = async {
            loop {
                if let Err(error) = dependencies::answer_questions(self.task).await {
                    refusal.get_or_insert(error);
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let ended = tokio::select! {
            ended = self.wait_for_process(process) => ended?,
            Some(never) = hide => match never {},
            () = answer, if terragrunt_env.is_some() => unreachable!("it never returns"),
        };
        let tidied = hidden_files.map_or(Ok(()), HiddenFiles::restore).and_then(|()| {
            let record = self.terragrunt.as_ref().zip(terragrunt_env);
            record
                .map_or(Ok(()), |(terragrunt, env)| terragrunt.take_record(self.task.dirs, &env, &self.variable_flags))
        });
        Ok((ended, refusal.or(tidied.err().map(JobError::from))))
    }

    async fn require_success(&self, name: &str, running: Running<'_>, ok_codes: &[i32]) -> Result<CommandResult> {
        match self.finish(running).await? {
            (ended, _) if ended.interrupted => Err(JobError::Interrupted),
            (_, Some(refusal)) => Err(refusal),
            (ended, None) if ended.needs_init => Ok(ended),
            (ended, None) if ok_codes.contains(&ended.code) && !ended.output.has_errors() => Ok(ended),
            (ended, None) => Err(JobError::Failed(self.failure(name, &ended))),
        }
    }

    /// Runs the plan as [`Self::run`] does, and meanwhile sets up the sandboxes of the two `show` commands after it.
    pub async fn run_plan(&self, step: Step<'_>) -> Result<CommandResult> {
        let running = self.start(&step).await?;
        (0..2).for_each(|_| self.task.sandboxes.set_up_ahead(self.task));
        self.require_success(&step.name, running, step.ok_codes).await
    }

    /// Runs a command that changes no infrastructure. Fails if it reports an error or exits with an unexpected code.
    pub async fn run(&self, step: Step<'_>) -> Result<CommandResult> {
        self.require_success(&step.name, self.start(&step).await?, step.ok_codes).await
    }

    pub async fn show(&self, flags: &[&str], plan: String, target: &Path) -> Result<()> {
        let step = Step::new(Command::Show, flags.iter().copied().chain([plan.as_str()])).writing_to(target);
        self.run(step.named(&[&["show"], flags].concat().join(" "))).await.map(drop)
    }

    /// Runs one of Terragrunt's own commands in `folder`, which is relative to the job root.
    pub async fn run_terragrunt(&self, words: &[&str], folder: PathBuf, stdout: Option<&Path>) -> Result<()> {
        let Some(terragrunt) = &self.terragrunt else { return Ok(()) };
        let (mut env, name) = (self.variables(), words[0]);
        terragrunt.add_wrapper_settings(self.task, name, &mut env)?;
        let launch =
            self.launch_in(folder, &terragrunt.program, words.iter().map(ToString::to_string).collect(), env.clone());
        let running = Running {
            process: self.launch(name, launch, stdout).await?,
            hidden_files: None,
            terragrunt_env: Some(env),
        };
        self.require_success(name, running, &[0]).await.map(drop)
    }
}
