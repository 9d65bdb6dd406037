//! The scripts of a run's workflow. They run in the job's sandbox, between the engine's commands.

mod env;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub(crate) use env::Exports;
use furrow_model::protocol::{MAX_REPORT_BYTES, Report};
use furrow_model::run::cost::{self, CostEstimate};
use furrow_model::run::lifecycle::StepKind;
use furrow_model::run::stages::Stage;
use furrow_model::workflow::{Dialect, Kind, Point, read_exports};
use furrow_model::{Problem, ProblemCode};

use super::Context;
use crate::base::dirs::{self, JobDirs};
use crate::base::error::{JobError, Result, fail};
use crate::log::CommandOutput;

/// The files that a script may write in `TMPDIR`.
const ENV: &str = "furrow-env";
const SECRET_ENV: &str = "furrow-secret-env";
const REPORT: &str = "furrow-report.md";
const COST: &str = "furrow-cost.json";
/// The plan as JSON, which scripts find in the read-only inputs.
const PLAN_JSON: &str = "plan.json";
const MAX_EXPORT_BYTES: usize = 1 << 20;

/// Reads a file in one of the job's folders. Returns at most one byte more than `limit`.
fn read(dirs: &JobDirs, folder: &str, name: &str, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    dirs.open(folder, name).map(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)).transpose()?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Reads a file as [`read`] does, and then removes it.
fn take(dirs: &JobDirs, folder: &str, name: &str, limit: usize) -> io::Result<String> {
    let text = read(dirs, folder, name, limit);
    _ = fs::remove_file(dirs.host(folder).join(name));
    text
}

impl Context<'_> {
    /// Makes the step of this kind the current one. The engine then gets its variables, and a failure runs its scripts.
    pub fn enter(&mut self, kind: Kind) {
        self.step = self.task.job.spec.workflow.as_ref().and_then(|workflow| workflow.position(kind));
    }

    /// Gives scripts the plan as JSON. It holds secrets in the clear, so add them to the mask first.
    pub fn share_plan(&self, json: &Path) -> io::Result<()> {
        fs::copy(json, self.task.dirs.host(dirs::INPUTS).join(PLAN_JSON)).map(drop)
    }

    /// Masks what the running script has written to `FURROW_SECRET_ENV` so far. A line that is not of the form
    /// `KEY=value` fails the script later, and is masked whole.
    pub fn mask_script_secrets(&self, output: &CommandOutput, has_ended: bool) -> io::Result<()> {
        if !output.is_from_script() {
            return Ok(());
        }
        let text = read(self.task.dirs, dirs::TMP, SECRET_ENV, MAX_EXPORT_BYTES)?;
        let lines = text.split_inclusive('\n').filter(|line| has_ended || line.ends_with('\n'));
        let values = lines.map(|line| line.split_once('=').map_or(line, |(_, value)| value).trim().to_owned());
        self.task.log.mask.add(values)
    }

    pub async fn run_scripts(&mut self, point: Point) -> Result<()> {
        let Some(workflow) = &self.task.job.spec.workflow else { return Ok(()) };
        let engine_step = self.step;
        for (position, (at, script)) in (0..).zip(workflow.scripts()).filter(|(_, (_, script))| script.point == point) {
            let step = &workflow.steps[at];
            let title = if step.kind == Kind::Script { step.name.clone() } else { format!("{}: {point}", step.name) };
            self.step = Some(at);
            match self.run_script(position, &title, &script.code, "").await {
                Err(JobError::Failed(problem)) if step.may_fail => {
                    self.task.log.warn(&format!("{}. The workflow lets the run go on.", problem.summary));
                }
                ended => ended?,
            }
        }
        self.step = engine_step;
        Ok(())
    }

    /// Runs the failed step's failure scripts, then the workflow's. They cannot change the run's result.
    pub async fn run_failure_scripts(&mut self, problem: &Problem) {
        let Some(workflow) = &self.task.job.spec.workflow else { return };
        let failed = self.step;
        let own =
            (0..).zip(workflow.scripts()).filter(|(_, (at, it))| it.point == Point::Failure && Some(*at) == failed);
        let own =
            own.map(|(position, (at, it))| (position, format!("{}: {}", workflow.steps[at].name, it.point), &it.code));
        let common = workflow.on_failure.iter().map(|code| (u16::MAX, "On failure".to_owned(), code));
        for (position, title, code) in own.chain(common) {
            if let Err(JobError::Failed(also)) = self.run_script(position, &title, code, &problem.summary).await {
                self.task.log.warn(&format!("{}.", also.summary));
            }
        }
    }

    async fn run_script(&mut self, position: u16, title: &str, code: &str, error: &str) -> Result<()> {
        let (job, dirs, log) = (self.task.job, self.task.dirs, self.task.log);
        let name = format!("script-{position}");
        let file = Path::new(dirs::INPUTS).join(&name);
        fs::write(dirs.host(&file), code)?;
        // Remove these files first, or ones that the run's code has written would be taken for this script's.
        [ENV, SECRET_ENV, REPORT, COST]
            .into_iter()
            .for_each(|name| _ = fs::remove_file(dirs.host(dirs::TMP).join(name)));
        let is_strict = job.spec.workflow.as_ref().is_some_and(|workflow| workflow.dialect == Dialect::Furrow);
        let options = if is_strict { &["-e", "-o", "pipefail"][..] } else { &[] };
        let mut args = Vec::from_iter(["bash"].iter().chain(options).map(ToString::to_string));
        args.push(dirs.inside(file).to_string_lossy().into_owned());

        log.info(&format!("\n\x1b[1m{title}\x1b[0m"));
        let ((folder, env), stage) =
            (env::for_script(self, position, error), self.task.stopwatch.enter(Stage::Scripts));
        let ended = self
            .wait_for_process(self.start_script(&name, PathBuf::from("/usr/bin/env"), args, folder, env).await?)
            .await?;
        self.task.stopwatch.enter(stage);
        let exported = self.collect_exports();
        let markdown = take(dirs, dirs::TMP, REPORT, MAX_REPORT_BYTES)?;
        let cost = self.collect_cost()?;
        if ended.interrupted {
            return Err(JobError::Interrupted);
        }
        if let Ok(Ok(secrets)) = &exported
            && !secrets.is_empty()
        {
            self.task.cancel.unless_interrupted(async { Ok(self.task.client.store_secrets(secrets).await?) }).await?;
        }
        self.attach(position, title, &markdown, cost.clone().ok().flatten()).await?;
        let failure = |detail| fail(ProblemCode::ScriptFailed, format!("The script {title:?} failed"), detail);
        if ended.code != 0 {
            return Err(failure(
                format!("{}\n\nIt exited with code {}.", self.cause(&ended), ended.code).trim().into(),
            ));
        }
        exported?.and(cost).map(drop).map_err(failure)
    }

    /// Reads the cost estimate that the script has written, if any. The inner error is a mistake in the script.
    fn collect_cost(&self) -> io::Result<Result<Option<CostEstimate>, String>> {
        let json = take(self.task.dirs, dirs::TMP, COST, cost::MAX_BYTES)?;
        let estimate = match json.trim() {
            "" => Ok(None),
            _ if json.len() > cost::MAX_BYTES => Err("It is over 64 MB.".into()),
            _ if self.task.job.kind != StepKind::Plan => Err("An estimate must come before the apply.".into()),
            json => CostEstimate::read(json).map(Some),
        };
        Ok(estimate.map_err(|why| format!("What it wrote to FURROW_COST cannot be used. {why}")))
    }

    /// Adds what the script has exported, and returns the secret variables. The inner error is a mistake in the script.
    fn collect_exports(&mut self) -> io::Result<Result<BTreeMap<String, String>, String>> {
        let (job, dirs, mask) = (self.task.job, self.task.dirs, &self.task.log.mask);
        let (mut secrets, mut fault) = (BTreeMap::new(), None);
        for (file, variable) in [(SECRET_ENV, "FURROW_SECRET_ENV"), (ENV, "FURROW_ENV")] {
            let text = take(dirs, dirs::TMP, file, MAX_EXPORT_BYTES)?;
            let read = if text.len() > MAX_EXPORT_BYTES { Err("It is over 1 MB.".into()) } else { read_exports(&text) };
            secrets.extend(read.iter().flatten().filter(|_| file == SECRET_ENV).cloned());
            match read.and_then(|pairs| self.exports.add(job, pairs, file == SECRET_ENV)) {
                Ok(()) => self.exports.hide(mask)?,
                Err(why) => fault = Some(format!("What it wrote to {variable} cannot be used. {why}")),
            }
        }
        Ok(fault.map_or(Ok(secrets), Err))
    }

    async fn attach(&self, position: u16, title: &str, markdown: &str, cost: Option<CostEstimate>) -> Result<()> {
        let markdown = if markdown.trim().is_empty() { "" } else { markdown };
        if markdown.is_empty() && cost.is_none() {
            return Ok(());
        }
        // Cut at the end of a line, because half a secret would not be masked.
        let kept = &markdown[..markdown.floor_char_boundary(MAX_REPORT_BYTES)];
        let kept = match kept.rsplit_once('\n').unwrap_or_default() {
            _ if kept.len() == markdown.len() => kept.to_owned(),
            (lines, _) => format!("{lines}\n\nThe report is cut here, at the limit of 512 kB."),
        };
        let markdown = self.task.log.mask.text(&kept).replace(|c: char| c.is_control() && !c.is_whitespace(), "");
        let report = Report { position, title: title.to_owned(), markdown, cost };
        self.task.cancel.unless_interrupted(async { Ok(self.task.client.attach_report(&report).await?) }).await?;
        if !report.markdown.is_empty() {
            self.task.log.info("It has attached a report to the run.");
        }
        if let Some(cost) = &report.cost {
            self.task.log.info(&format!("It estimates the cost at {}.", cost.summary()));
        }
        Ok(())
    }
}
