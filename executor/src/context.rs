//! All that a job's engine runs in.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use furrow_client::JobClient;
use furrow_model::protocol::{Binding, Job, Order};
use furrow_model::workflow::Point;
use furrow_model::{Problem, ProblemCode, variables};

use crate::engines::{Installed, Wanted};
use crate::folder::JobFolder;
use crate::halt::{Halt, Result};
use crate::identity::{self, Identity};
use crate::lease::Orders;
use crate::providers::Offer;
use crate::sandbox::Process;
use crate::sandbox::shim::{Launch, NOT_STARTED};
use crate::scripts::{self, Exports};
use crate::shelf::Shelf;
use crate::stage::{self, Stage};
use crate::transcript::{Output, Transcript};
use crate::{Config, Executor, checkout, inputs, terragrunt};

/// For what has no state to save: a script, or a plan whose executor has died.
const SHORT_GRACE: Duration = Duration::from_secs(2);
const PLAN_FILE: &str = "tfplan";
/// In bytes. Showing such a plan takes little memory beside the providers' schemas.
const SMALL_PLAN: u64 = 256 << 10;

const SANDBOX_HINT: &str = " If it works outside Furrow: a job writes only in its checkout, HOME and TMPDIR, and gets \
    the executor's proxies, certificates and files only through --pass-env and --pass-path.";

const OUTPUT_HINT: &str =
    " Furrow generates this root: in the workspace's settings, list that output among those to expose as sensitive.";
const UPGRADE_HINT: &str = " Furrow keeps this workspace's lock file. To take other providers, start a run with \
    \"Upgrade providers\" ticked, or with --upgrade-providers.";
const UPLOAD_HINT: &str = " A CLI uploads only the current folder, unless the workspace's working directory is set \
    to that folder's path from the top of your repository.";

/// A job in the hands of this executor.
#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    pub executor: &'a Executor,
    pub job: &'a Job,
    pub client: &'a JobClient,
    pub folder: &'a JobFolder,
    pub stage: &'a Stage,
    pub shelf: Option<&'a Shelf>,
    pub transcript: &'a Transcript,
    pub orders: &'a Orders,
    pub identity: &'a Identity,
}

pub(crate) struct Context<'a> {
    pub task: Task<'a>,
    pub engine: Installed,
    pub providers: Offer,
    /// If it stands between us and the engine.
    terragrunt: Option<PathBuf>,
    variable_flags: Vec<String>,
    pub env: BTreeMap<String, String>,
    visible: Vec<PathBuf>,
    /// Empty without a repository.
    pub commit: String,
    /// The folder that holds the saved plan.
    plan_folder: &'static str,
    is_plan_small: bool,
    /// The position of the workflow's current step.
    pub step: Option<usize>,
    pub exports: Exports,
}

/// A command of the engine that has ended.
pub(crate) struct Ended {
    pub code: i32,
    pub output: Output,
    pub interrupted: bool,
}

impl<'a> Context<'a> {
    /// Checks out the repository, finds the engine, and binds the run to both. Opens the log with three lines, which
    /// is how many the CLIs skip in the log of an apply.
    pub async fn build(task: Task<'a>) -> Result<Self> {
        let Task { executor, job, stage, transcript, .. } = task;
        let Config { name, options, .. } = &executor.config;
        transcript.say(&format!("Executor {name}, {}", executor.sandbox.describe()));
        let commit = checkout::fetch(task).await?;
        // Such a script may write the code.
        if job.spec.plans() && !scripts::has(job, &[Point::BeforeInit]) {
            checkout::check_working_directory(job, stage)?;
        }
        let wanted = Wanted::of(job, stage)?;
        let engine = executor.engines.find(job.spec.engine, &wanted).await?;
        let reasons: String = wanted.reasons.iter().map(|reason| format!(", for {reason}")).collect();
        transcript.say(&format!("{} v{}{reasons}", engine.engine.title(), engine.version));
        if job.binding.is_none() {
            task.client.bind(&Binding { commit: commit.clone(), engine_version: engine.version.to_string() }).await?;
        }

        let mut context = Self {
            task,
            providers: Offer::of_mirror(task)?,
            terragrunt: None,
            variable_flags: inputs::write_variables(job, stage)?,
            env: inputs::environment(executor, job, stage, &engine.program),
            visible: vec![engine.files.clone()],
            commit: commit.map(|commit| commit.id).unwrap_or_default(),
            plan_folder: stage::PLAN,
            is_plan_small: false,
            step: None,
            exports: Exports::default(),
            engine,
        };
        // Only a site administrator can have chosen it.
        context.visible.extend(job.spec.module().and_then(|call| call.local_path()).map(PathBuf::from));
        inputs::write_git_config(task, &context.env)?;
        identity::provide(task, &mut context.env).await?;
        if job.spec.terragrunt {
            let (program, files) = terragrunt::find(&options.toolbox()).await?;
            terragrunt::configure(job, stage, &context.engine.program, &mut context.env)?;
            context.terragrunt = Some(program);
            context.visible.push(files);
        }
        Ok(context)
    }

    /// The root module's folder, from the stage. With Terragrunt, known once a plan has located it.
    pub fn root_module(&self) -> Result<PathBuf> {
        let Task { job, stage, .. } = self.task;
        if job.spec.terragrunt { terragrunt::module(stage) } else { Ok(checkout::working_directory(job)) }
    }

    pub fn asks_for_upgrade(&self) -> bool {
        self.variables().iter().any(|(key, value)| key.starts_with("TF_CLI_ARGS") && value.contains("-upgrade"))
    }

    /// `words`, then the variable files if `with_variables`.
    pub fn args(&self, words: &[&str], with_variables: bool) -> Vec<String> {
        let flags = self.variable_flags.iter().filter(|_| with_variables).cloned();
        words.iter().map(ToString::to_string).chain(flags).collect()
    }

    /// The flag that `TFE_PARALLELISM` asks for, if any.
    pub fn parallelism(&self) -> Result<Option<String>> {
        let count = variables::parallelism(self.variables().get(variables::PARALLELISM).map_or("", String::as_str));
        let count = count.map_err(|why| Problem::new(ProblemCode::EngineFailed, "A variable cannot be used", why));
        Ok(count.map_err(Halt::Failed)?.map(|count| format!("-parallelism={count}")))
    }

    pub fn plan_file(&self) -> String {
        self.task.stage.inside(self.plan_folder).join(PLAN_FILE).to_string_lossy().into_owned()
    }

    /// Among the read-only inputs, no provider or script can swap the plan for one that nobody has reviewed.
    pub fn protect_plan(&mut self) -> io::Result<()> {
        let stage = self.task.stage;
        let mut plan =
            stage.open(stage::PLAN, PLAN_FILE).ok_or_else(|| io::Error::other("the engine has saved no plan"))?;
        self.plan_folder = stage::INPUTS;
        let size = io::copy(&mut plan, &mut File::create_new(stage.host(stage::INPUTS).join(PLAN_FILE))?)?;
        self.is_plan_small = size < SMALL_PLAN;
        Ok(())
    }

    /// Puts the protected plan where the bundle takes it from. No process of the job may run after this.
    pub fn release_plan(&self) -> io::Result<()> {
        let [from, to] = [stage::INPUTS, stage::PLAN].map(|folder| self.task.stage.host(folder).join(PLAN_FILE));
        std::fs::rename(from, to)
    }

    pub async fn show(&self, name: &str, words: &[&str], plan: String, target: &Path) -> Result<()> {
        let args = [self.args(words, self.engine.shows_with_variables()), vec![plan]].concat();
        self.run(name, args, Some(target), &[0]).await.map(drop)
    }

    /// Starts the engine with its output in the job's file `STEP.out`, but for what goes to `stdout`.
    pub async fn start(&self, step: &str, args: Vec<String>, stdout: Option<&Path>) -> Result<(Process, Output)> {
        let job = self.task.job;
        let grace = Duration::from_secs(job.grace_seconds);
        let terragrunt = self.terragrunt.as_ref().filter(|_| terragrunt::STEPS.contains(&step));
        let folder = if terragrunt.is_some() { checkout::working_directory(job) } else { self.root_module()? };
        let mut env = self.variables();
        env.extend(terragrunt.map(|_| ("FURROW_STEP".into(), step.into())));
        if step == "init" || step.starts_with("show") && self.is_plan_small {
            // By default, Go spends a quarter of the command's time on collecting garbage.
            env.entry("GOGC".into()).or_insert("400".into());
        }
        let launch = Launch {
            program: terragrunt.unwrap_or(&self.engine.program).clone(),
            args: if terragrunt.is_some() { terragrunt::arguments(step, args) } else { args },
            engine: terragrunt.and_then(|_| self.engine.program.canonicalize().ok()),
            env,
            cwd: self.task.stage.inside(folder),
            grace,
            orphan_grace: if step == "apply" { grace } else { SHORT_GRACE },
            landlock: None,
            network: None,
        };
        self.launch(step, launch, stdout).await
    }

    /// `folder` is from the stage.
    pub async fn start_script(
        &self,
        name: &str,
        program: PathBuf,
        args: Vec<String>,
        folder: PathBuf,
        env: BTreeMap<String, String>,
    ) -> Result<(Process, Output)> {
        let (cwd, grace) = (self.task.stage.inside(folder), SHORT_GRACE);
        let launch =
            Launch { program, args, engine: None, env, cwd, grace, orphan_grace: grace, landlock: None, network: None };
        let (process, output) = self.launch(name, launch, None).await?;
        Ok((process, output.of_script()))
    }

    async fn launch(&self, name: &str, mut launch: Launch, stdout: Option<&Path>) -> Result<(Process, Output)> {
        let Task { executor, folder, stage, orders, .. } = self.task;
        let messages = &folder.file(&format!("{name}.out"));
        if orders.interrupt.is_cancelled() {
            return Err(Halt::Interrupted);
        }
        let stderr = File::options().create_new(true).append(true).open(messages)?;
        // The job's processes inherit the lock, which tells a later executor whether any is left.
        stderr.lock()?;
        let stdout = stdout.map_or_else(|| stderr.try_clone(), File::create)?;
        let output = Output::open(messages)?;
        launch.env.insert("PWD".into(), launch.cwd.to_string_lossy().into_owned());
        let visible = [&self.visible[..], &self.providers.visible].concat();
        Ok((executor.sandbox.start(stage, &visible, launch, stdout, stderr).await?, output))
    }

    /// Logs the engine's output and passes on orders until it has ended.
    pub async fn follow(&self, (mut process, mut output): (Process, Output)) -> io::Result<Ended> {
        let Task { transcript, orders, .. } = self.task;
        let (mut interrupted, mut killed) = (false, false);
        let mut last_call = None;
        loop {
            self.mask_script_secrets(&output, false)?;
            let pause = Duration::from_millis(if output.read_some(transcript) { 0 } else { 50 });
            let ended = async {
                let code = process.wait().await?;
                // If the sandbox itself was killed, the engine may still be at work, and needs its checkout.
                while code > 128 && output.has_writers() && last_call.is_none_or(|time| Instant::now() < time) {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                io::Result::Ok(code)
            };
            tokio::select! {
                biased;
                code = ended => {
                    self.mask_script_secrets(&output, true)?;
                    output.read_to_end(transcript);
                    return Ok(Ended { code: code?, output, interrupted });
                }
                () = orders.interrupt.cancelled(), if !interrupted => {
                    interrupted = true;
                    last_call = Some(Instant::now() + Duration::from_secs(self.task.job.grace_seconds + 5));
                    process.order(Order::Interrupt).await;
                }
                () = orders.kill.cancelled(), if !killed => {
                    killed = true;
                    process.order(Order::Kill).await;
                }
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    pub fn cause(&self, ended: &Ended) -> String {
        ended.output.cause(self.task.transcript)
    }

    /// Runs a command of a plan to its end, which must come with one of the exit codes `fine`.
    pub async fn run(&self, name: &str, args: Vec<String>, stdout: Option<&Path>, fine: &[i32]) -> Result<Ended> {
        let ended = self.follow(self.start(name, args, stdout).await?).await?;
        match (ended.interrupted, fine.contains(&ended.code) && !ended.output.has_errors()) {
            (true, _) => Err(Halt::Interrupted),
            (false, true) => Ok(ended),
            (false, false) => Err(Halt::Failed(self.failure(name, &ended))),
        }
    }

    /// Why the command `name` failed, in the engine's words where it had any.
    pub fn failure(&self, name: &str, ended: &Ended) -> Problem {
        let engine = if self.terragrunt.is_some() { "terragrunt" } else { self.engine.engine.as_str() };
        let (cause, name) = (self.cause(ended), if name == "locate" { "init" } else { name });
        match ended.code {
            code if code == i32::from(NOT_STARTED) => {
                Problem::new(ProblemCode::EngineUnavailable, format!("{engine} could not be started"), cause)
            }
            // An engine repeats a request that gets no answer, but not one whose answer breaks off.
            1 if cause.contains("Failed to read remote state") => Problem::new(
                ProblemCode::StateNotRead,
                "The engine could not read the state",
                format!(
                    "{cause}\n\nThe download broke off, as when a server restarts. Nothing was changed. Start a new run."
                ),
            ),
            code @ 129..=192 => Problem::new(
                ProblemCode::ExecutorFailed,
                format!("{engine} {name} was ended by signal {}", code - 128),
                match code - 128 {
                    _ if ended.interrupted => "It did not stop in time after it was interrupted.",
                    9 => "This usually means that the executor ran out of memory.",
                    _ => "The signal did not come from Furrow. Check the executor's machine.",
                },
            ),
            code => {
                let cause =
                    if cause.is_empty() { format!("It exited with code {code}, and said nothing.") } else { cause };
                let signs =
                    ["certificate", "permission denied", "read-only file system", "proxy", "not found in $path"];
                let hint = if signs.iter().any(|sign| cause.to_lowercase().contains(sign)) { SANDBOX_HINT } else { "" };
                let spec = &self.task.job.spec;
                let is_cut_off =
                    spec.is_from_cli && spec.working_directory.as_str().is_empty() && cause.contains("../");
                let hint = if is_cut_off { UPLOAD_HINT } else { hint };
                let is_unmarked = spec.module().is_some() && cause.contains("Output refers to sensitive values");
                let hint = if is_unmarked { OUTPUT_HINT } else { hint };
                let is_locked = spec.module().is_some() && cause.contains("-upgrade");
                let hint = if is_locked { UPGRADE_HINT } else { hint };
                if !hint.is_empty() {
                    self.task.transcript.warn(hint.trim());
                }
                let detail = format!("{cause}\n\nCorrect the code or the variables, then start a new run.{hint}");
                Problem::new(ProblemCode::EngineFailed, format!("{engine} {name} failed"), detail)
            }
        }
    }
}
