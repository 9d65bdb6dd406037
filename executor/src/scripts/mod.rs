//! The scripts of a run's workflow. They run in the job's sandbox, between the engine's commands.

mod env;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub(crate) use env::Exports;
use furrow_model::protocol::{Job, MAX_REPORT_BYTES, Report};
use furrow_model::workflow::{Dialect, Kind, Point, Workflow, read_exports};
use furrow_model::{Problem, ProblemCode};

use crate::context::Context;
use crate::halt::{Halt, Result, fail};
use crate::stage::{self, Stage};
use crate::transcript::Output;

/// What a script may write, in `TMPDIR`.
const ENV: &str = "furrow-env";
const SECRET_ENV: &str = "furrow-secret-env";
const REPORT: &str = "furrow-report.md";
/// In the read-only inputs.
const PLAN_JSON: &str = "plan.json";
const MAX_EXPORT_BYTES: usize = 1 << 20;

pub(crate) fn has(job: &Job, points: &[Point]) -> bool {
    job.spec.workflow.iter().flat_map(Workflow::scripts).any(|(_, script)| points.contains(&script.point))
}

pub(crate) fn has_any(job: &Job) -> bool {
    has(job, Point::ALL) || job.spec.workflow.as_ref().is_some_and(|workflow| workflow.on_failure.is_some())
}

/// Reads a file in one of the job's folders. Returns at most one byte more than `limit`.
fn read(stage: &Stage, folder: &str, name: &str, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    stage.open(folder, name).map(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)).transpose()?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Reads such a file, and removes it.
fn take(stage: &Stage, folder: &str, name: &str, limit: usize) -> io::Result<String> {
    let text = read(stage, folder, name, limit);
    _ = fs::remove_file(stage.host(folder).join(name));
    text
}

impl Context<'_> {
    /// From now on, the engine gets the variables of this step, and a failure is this step's.
    pub fn enter(&mut self, kind: Kind) {
        self.step = self.task.job.spec.workflow.as_ref().and_then(|workflow| workflow.position(kind));
    }

    /// Gives scripts the plan as JSON. It holds secrets in the clear, so add them to the mask first.
    pub fn share_plan(&self, json: &Path) -> io::Result<()> {
        fs::copy(json, self.task.stage.host(stage::INPUTS).join(PLAN_JSON)).map(drop)
    }

    /// Masks what the running script has written to `FURROW_SECRET_ENV` so far. A line that is not of the form
    /// `KEY=value` fails the script later, and is masked whole.
    pub fn mask_script_secrets(&self, output: &Output, has_ended: bool) -> io::Result<()> {
        if !output.is_of_script() {
            return Ok(());
        }
        let text = read(self.task.stage, stage::TMP, SECRET_ENV, MAX_EXPORT_BYTES)?;
        let lines = text.split_inclusive('\n').filter(|line| has_ended || line.ends_with('\n'));
        let values = lines.map(|line| line.split_once('=').map_or(line, |(_, value)| value).trim().to_owned());
        self.task.transcript.mask.add(values)
    }

    pub async fn run_scripts(&mut self, point: Point) -> Result<()> {
        let Some(workflow) = &self.task.job.spec.workflow else { return Ok(()) };
        let engine_step = self.step;
        for (position, (at, script)) in (0..).zip(workflow.scripts()).filter(|(_, (_, script))| script.point == point) {
            let step = &workflow.steps[at];
            let title = if step.kind == Kind::Script { step.name.clone() } else { format!("{}: {point}", step.name) };
            self.step = Some(at);
            match self.run_script(position, &title, &script.code, "").await {
                Err(Halt::Failed(problem)) if step.may_fail => {
                    self.task.transcript.warn(&format!("{}. The workflow lets the run go on.", problem.summary));
                }
                ended => ended?,
            }
        }
        self.step = engine_step;
        Ok(())
    }

    /// The failed step's own, then the workflow's. Nothing that they do changes the run's result.
    pub async fn run_failure_scripts(&mut self, problem: &Problem) {
        let Some(workflow) = &self.task.job.spec.workflow else { return };
        let failed = self.step;
        let own =
            (0..).zip(workflow.scripts()).filter(|(_, (at, it))| it.point == Point::Failure && Some(*at) == failed);
        let own =
            own.map(|(position, (at, it))| (position, format!("{}: {}", workflow.steps[at].name, it.point), &it.code));
        let common = workflow.on_failure.iter().map(|code| (u16::MAX, "On failure".to_owned(), code));
        for (position, title, code) in own.chain(common) {
            if let Err(Halt::Failed(also)) = self.run_script(position, &title, code, &problem.summary).await {
                self.task.transcript.warn(&format!("{}.", also.summary));
            }
        }
    }

    async fn run_script(&mut self, position: u16, title: &str, code: &str, error: &str) -> Result<()> {
        let (job, stage, transcript) = (self.task.job, self.task.stage, self.task.transcript);
        let name = format!("script-{position}");
        let file = Path::new(stage::INPUTS).join(&name);
        fs::write(stage.host(&file), code)?;
        // The run's own code may have left some, to be taken for this script's.
        [ENV, SECRET_ENV, REPORT].into_iter().for_each(|name| _ = fs::remove_file(stage.host(stage::TMP).join(name)));
        let is_strict = job.spec.workflow.as_ref().is_some_and(|workflow| workflow.dialect == Dialect::Furrow);
        let options = if is_strict { &["-e", "-o", "pipefail"][..] } else { &[] };
        let mut args = Vec::from_iter(["bash"].iter().chain(options).map(ToString::to_string));
        args.push(stage.inside(file).to_string_lossy().into_owned());

        transcript.say(&format!("\n\x1b[1m{title}\x1b[0m"));
        let (folder, env) = env::of_script(self, position, error);
        let ended =
            self.follow(self.start_script(&name, PathBuf::from("/usr/bin/env"), args, folder, env).await?).await?;
        let exported = self.collect_exports();
        let markdown = take(stage, stage::TMP, REPORT, MAX_REPORT_BYTES)?;
        if ended.interrupted {
            return Err(Halt::Interrupted);
        }
        if let Ok(Ok(secrets)) = &exported
            && !secrets.is_empty()
        {
            self.task.orders.unless_interrupted(async { Ok(self.task.client.store_secrets(secrets).await?) }).await?;
        }
        self.attach(position, title, &markdown).await?;
        let failure = |detail| fail(ProblemCode::ScriptFailed, format!("The script {title:?} failed"), detail);
        if ended.code != 0 {
            return Err(failure(
                format!("{}\n\nIt exited with code {}.", self.cause(&ended), ended.code).trim().into(),
            ));
        }
        exported?.map(drop).map_err(failure)
    }

    /// Returns the secret ones by name. The inner error is the script's.
    fn collect_exports(&mut self) -> io::Result<Result<BTreeMap<String, String>, String>> {
        let (job, stage, mask) = (self.task.job, self.task.stage, &self.task.transcript.mask);
        let (mut secrets, mut fault) = (BTreeMap::new(), None);
        for (file, variable) in [(SECRET_ENV, "FURROW_SECRET_ENV"), (ENV, "FURROW_ENV")] {
            let text = take(stage, stage::TMP, file, MAX_EXPORT_BYTES)?;
            let read = if text.len() > MAX_EXPORT_BYTES { Err("It is over 1 MB.".into()) } else { read_exports(&text) };
            secrets.extend(read.iter().flatten().filter(|_| file == SECRET_ENV).cloned());
            match read.and_then(|pairs| self.exports.add(job, pairs, file == SECRET_ENV)) {
                Ok(()) => self.exports.hide(mask)?,
                Err(why) => fault = Some(format!("What it wrote to {variable} cannot be used. {why}")),
            }
        }
        Ok(fault.map_or(Ok(secrets), Err))
    }

    async fn attach(&self, position: u16, title: &str, markdown: &str) -> Result<()> {
        if markdown.trim().is_empty() {
            return Ok(());
        }
        // Whole lines, or the cut could leave half a secret.
        let kept = &markdown[..markdown.floor_char_boundary(MAX_REPORT_BYTES)];
        let kept = match kept.rsplit_once('\n').unwrap_or_default() {
            _ if kept.len() == markdown.len() => kept.to_owned(),
            (lines, _) => format!("{lines}\n\nThe report is cut here, at the limit of 512 kB."),
        };
        let markdown =
            self.task.transcript.mask.text(&kept).replace(|c: char| c.is_control() && !c.is_whitespace(), "");
        let report = Report { position, title: title.to_owned(), markdown };
        self.task.orders.unless_interrupted(async { Ok(self.task.client.attach(&report).await?) }).await?;
        self.task.transcript.say("It has attached a report to the run.");
        Ok(())
    }
}
