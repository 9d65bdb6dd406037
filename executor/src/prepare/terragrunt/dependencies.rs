//! Answers the wrapper's questions for the outputs of other units, and carries the plan's answers to the apply.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use furrow_model::ProblemCode;
use furrow_model::diff::Value;
use furrow_model::protocol::DependencyOutputs;
use furrow_model::state::Output;
use serde::Deserialize;

use super::wrapper::{QUESTION, READ, answer_name, write_whole};
use super::{is_unit, relative_to_job_root};
use crate::base::dirs::{self, JobDirs};
use crate::base::error::{Result, fail};
use crate::prepare::checkout;
use crate::prepare::task::Task;

/// The file in which the plan keeps what it has read. It is packed with the saved plan.
const SAVED: &str = "outputs-of-dependencies.json";
const MAX_BYTES: u64 = 64 << 20;

/// What `output -json` has printed, by the unit's folder as the job sees it.
pub(crate) type Reads = BTreeMap<PathBuf, String>;

/// Parses the first JSON object that begins a line. Hooks and `run_cmd` may print other text around it.
pub(crate) fn json_in<T: for<'de> Deserialize<'de>>(text: &str) -> Option<T> {
    let starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1));
    let mut objects = starts.map(|at| &text[at..]).filter(|rest| rest.starts_with('{'));
    objects.find_map(|rest| serde_json::Deserializer::from_str(rest).into_iter().next()?.ok())
}

/// Returns the real path, on the executor's disk, of the unit at `path`. `path` is as the job sees it.
pub(crate) fn unit_at(dirs: &JobDirs, path: &Path) -> Option<PathBuf> {
    let mut unit = dirs.confined(relative_to_job_root(dirs, path)).ok()?;
    if unit.file_name().and_then(|name| name.to_str()).is_some_and(is_unit) {
        unit.pop();
    }
    Some(unit)
}

/// Reads and removes the wrapper's files whose names begin with `prefix`.
fn take_files(dirs: &JobDirs, prefix: &str) -> io::Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in dirs.host(dirs::PLAN).read_dir()?.flatten() {
        let Some(name) = entry.file_name().into_string().ok().filter(|name| name.starts_with(prefix)) else { continue };
        let Some(file) = dirs.open(dirs::PLAN, &name) else { continue };
        // Remove it first. The wrapper may ask again meanwhile, and that question must not be lost.
        fs::remove_file(entry.path())?;
        texts.push(io::read_to_string(file.take(MAX_BYTES))?);
    }
    Ok(texts)
}

fn give(Task { dirs, log, .. }: Task<'_>, unit: &Path, answer: &DependencyOutputs) -> io::Result<()> {
    if let DependencyOutputs::Given { json } = answer {
        let outputs: BTreeMap<String, Output> = json_in(json).unwrap_or_default();
        for output in outputs.values().filter(|output| output.sensitive) {
            log.mask.add(Value::Secret(Value::of_json(output.value.get()).into()).secrets())?;
        }
    }
    write_whole(&dirs.host(dirs::INPUTS), &answer_name(unit), &serde_json::to_string(answer)?)
}

/// Asks the server for the outputs that the wrapper waits for. A refusal ends the job, so that Terragrunt can neither
/// hide its cause nor go on with mocks.
pub(crate) async fn answer_questions(task: Task<'_>) -> Result<()> {
    let Task { job, dirs, client, .. } = task;
    let (top, mut result) = (dirs.confined(checkout::root(job))?, Ok(()));
    for unit in take_files(dirs, QUESTION)?.into_iter().map(PathBuf::from) {
        let folder = unit_at(dirs, &unit).and_then(|real| Some(real.strip_prefix(&top).ok()?.to_str()?.to_owned()));
        let answer = match &folder {
            // The wrapper waits for an answer, so an error must become one.
            Some(folder) => client
                .dependency_outputs(folder)
                .await
                .unwrap_or_else(|error| DependencyOutputs::Refused { why: error.to_string() }),
            None => DependencyOutputs::InOwnBackend,
        };
        give(task, &unit, &answer)?;
        if let DependencyOutputs::Refused { why } = answer {
            let summary = format!("The outputs of {} cannot be read", folder.unwrap_or_default());
            result = Err(fail(ProblemCode::DependencyUnavailable, summary, why));
        }
    }
    result
}

/// Returns the outputs that the plan has read, and saves them for the apply.
pub(crate) fn save_reads(dirs: &JobDirs) -> io::Result<Reads> {
    let split = |text: String| text.split_once('\n').map(|(unit, json)| (unit.into(), json.to_owned()));
    let reads = Reads::from_iter(take_files(dirs, READ)?.into_iter().filter_map(split));
    let path = dirs.host(dirs::PLAN).join(SAVED);
    _ = fs::remove_file(&path);
    serde_json::to_writer(File::create_new(path)?, &reads)?;
    Ok(reads)
}

/// Gives an apply the outputs that its plan got, even if a dependency has been applied since.
pub(crate) fn restore_reads(task: Task<'_>) -> io::Result<()> {
    let Some(saved) = take_files(task.dirs, SAVED)?.pop() else { return Ok(()) };
    let reads: Reads = serde_json::from_str(&saved)?;
    reads.into_iter().try_for_each(|(unit, json)| give(task, &unit, &DependencyOutputs::Given { json }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    #[test]
    fn json_is_found_among_other_lines() {
        assert_eq!(super::json_in::<Value>("hook says {hello}\n{no}\n{\n  \"a\": 1\n}\nbye"), Some(json!({"a": 1})));
    }
}
