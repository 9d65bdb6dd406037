//! Stops a plan that was made from a dependency's outdated or mock outputs.
//!
//! Terragrunt reads a dependency's outputs from that unit's own backend, and fills in mocks for those that it does not
//! find. A saved plan keeps whichever values it was made from.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use furrow_model::ProblemCode;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::base::dirs::{self, JobDirs};
use crate::base::error::{Result, fail};
use crate::context::Context;
use crate::prepare::checkout;
use crate::prepare::task::Task;
use crate::prepare::terragrunt::{RENDER, is_unit, relative_to_job_root};

/// The wrapper writes a file whose name begins with this for each dependency that the plan reads.
const RECORD: &str = "dependency-";
const MAX_RECORD_BYTES: u64 = 64 << 20;

/// The outputs' values by name.
type Outputs = Map<String, Value>;

/// What `terragrunt render --json` prints.
#[derive(Deserialize)]
struct Rendered {
    #[serde(default)]
    dependency: Option<BTreeMap<String, Dependency>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Dependency {
    config_path: PathBuf,
    enabled: Option<bool>,
    skip: Option<bool>,
    mock_outputs: Option<Outputs>,
    mock_outputs_allowed_terraform_commands: Option<Vec<String>>,
    mock_outputs_merge_strategy_with_state: Option<String>,
    mock_outputs_merge_with_state: Option<bool>,
}

impl Dependency {
    /// The names of the outputs that a plan takes from the mocks, if the unit's backend has `real`.
    fn mocked(&self, real: &Outputs) -> Vec<&str> {
        let commands = self.mock_outputs_allowed_terraform_commands.as_deref().unwrap_or_default();
        let allows_mocks = commands.is_empty() || commands.iter().any(|command| command == "plan");
        // A disabled or skipped dependency reads nothing. Its mocks are constants that the code has chosen.
        let is_read = self.enabled != Some(false) && self.skip != Some(true);
        let by_old_switch = if self.mock_outputs_merge_with_state == Some(true) { "shallow" } else { "no_merge" };
        let strategy = self.mock_outputs_merge_strategy_with_state.as_deref().unwrap_or(by_old_switch);
        let is_mocked = |name: &str, mock| match real.get(name) {
            None => real.is_empty() || strategy != "no_merge",
            Some(value) => strategy.starts_with("deep") && lacks_a_key(value, mock),
        };
        let mocks = self.mock_outputs.iter().flatten().filter(|_| allows_mocks && is_read);
        mocks.filter(|(name, mock)| is_mocked(name, mock)).map(|(name, _)| name.as_str()).collect()
    }
}

fn lacks_a_key(real: &Value, mock: &Value) -> bool {
    let (Value::Object(real), Value::Object(mock)) = (real, mock) else { return false };
    mock.iter().any(|(key, mock)| real.get(key).is_none_or(|real| lacks_a_key(real, mock)))
}

/// Parses the first JSON object that begins a line. Hooks and `run_cmd` may print other text around it.
fn json_in<T: for<'de> Deserialize<'de>>(text: &str) -> Option<T> {
    let starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1));
    let mut objects = starts.map(|at| &text[at..]).filter(|rest| rest.starts_with('{'));
    objects.find_map(|rest| serde_json::Deserializer::from_str(rest).into_iter().next()?.ok())
}

/// Returns the real path, on the executor's disk, of the unit that contains `path`. `path` is as the job sees it.
fn unit_at(dirs: &JobDirs, path: &Path) -> Option<PathBuf> {
    let outside_cache: PathBuf = path.iter().take_while(|part| *part != ".terragrunt-cache").collect();
    let mut unit = dirs.confined(relative_to_job_root(dirs, &outside_cache)).ok()?;
    if unit.file_name().and_then(|name| name.to_str()).is_some_and(is_unit) {
        unit.pop();
    }
    Some(unit)
}

/// Returns the outputs that the plan has read from each unit. It removes the wrapper's files, so that no output is
/// packed with the saved plan.
fn take_records(dirs: &JobDirs) -> io::Result<BTreeMap<Option<PathBuf>, Outputs>> {
    let mut read = BTreeMap::new();
    for entry in dirs.host(dirs::PLAN).read_dir()?.flatten() {
        let Some(name) = entry.file_name().into_string().ok().filter(|name| name.starts_with(RECORD)) else { continue };
        let Some(file) = dirs.open(dirs::PLAN, &name) else { continue };
        let mut text = String::new();
        file.take(MAX_RECORD_BYTES).read_to_string(&mut text)?;
        fs::remove_file(entry.path())?;
        let (folder, printed) = text.split_once('\n').unwrap_or_default();
        let outputs: Outputs = json_in(printed).unwrap_or_default();
        let values = outputs.into_iter().map(|(name, output)| (name, output["value"].clone()));
        read.insert(unit_at(dirs, Path::new(folder)), values.collect());
    }
    Ok(read)
}

/// Fails if the plan has used outdated or mock outputs. `warned_of_mocks` says whether Terragrunt logged a warning
/// about mocks. It logs none for mocks that it merges with real outputs.
pub(crate) async fn check(context: &Context<'_>, warned_of_mocks: bool) -> Result<()> {
    let Task { job, dirs, private_dir, .. } = context.task;
    let read = take_records(dirs)?;
    let was_read =
        |unit: &&String| dirs.confined(checkout::root(job).join(unit)).is_ok_and(|it| read.contains_key(&Some(it)));
    if let Some(unit) = job.folders_with_state_in_furrow.iter().find(was_read) {
        let detail = format!(
            "Furrow keeps the state of {unit}, but Terragrunt reads its outputs from that unit's own backend, where \
             they are missing or out of date. Nothing was applied. Push Furrow's state to that backend, and set \
             state-backend to own in the workspace of {unit}."
        );
        return Err(fail(ProblemCode::BackendOverride, "The plan would use a dependency's outdated outputs", detail));
    }
    // Mocks are meant for plans that are never applied.
    if job.plan_only || read.is_empty() && !warned_of_mocks {
        return Ok(());
    }

    let file = private_dir.file("rendered.json");
    context.run(RENDER, vec![RENDER.into(), "--json".into()], Some(&file), &[0]).await?;
    let rendered: Rendered = json_in(&fs::read_to_string(file)?)
        .ok_or_else(|| io::Error::other("`terragrunt render --json` has printed no configuration"))?;
    let (own_folder, mut mocked) = (dirs.inside(checkout::working_directory(job)), Vec::new());
    for (name, dependency) in rendered.dependency.unwrap_or_default() {
        let real = read.get(&unit_at(dirs, &own_folder.join(&dependency.config_path))).cloned().unwrap_or_default();
        mocked.extend(dependency.mocked(&real).iter().map(|output| format!("dependency.{name}.outputs.{output}")));
    }
    if mocked.is_empty() && !warned_of_mocks {
        return Ok(());
    }
    let which = if mocked.is_empty() { "Some outputs".into() } else { mocked.join(", ") };
    let detail = format!(
        "{which} would come from mock_outputs, so nothing was applied. Apply the other unit first, with state-backend \
         set to own. If it has no such output, remove that mock."
    );
    Err(fail(ProblemCode::BackendOverride, "The plan would apply a dependency's mock outputs", detail))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn mocks_are_found_under_each_merge_strategy() {
        let partial = json!({"tags": {"a": "real"}});
        let strategy = |name: &str| json!({"mock_outputs_merge_strategy_with_state": name});
        for (mut settings, real, wanted) in [
            (json!({}), json!({}), &["id", "tags"][..]),
            (json!({}), partial.clone(), &[]),
            (strategy("no_merge"), partial.clone(), &[]),
            (strategy("shallow"), partial.clone(), &["id"]),
            (json!({"mock_outputs_merge_with_state": true}), partial.clone(), &["id"]),
            (strategy("deep_map_only"), partial.clone(), &["id", "tags"]),
            (strategy("deep_map_only"), json!({"id": 1, "tags": {"a": 1, "b": 2}}), &[]),
            (json!({"mock_outputs_allowed_terraform_commands": ["validate"]}), json!({}), &[]),
            (json!({"skip": true}), json!({}), &[]),
        ] {
            settings["mock_outputs"] = json!({"id": "mock", "tags": {"a": "mock", "b": "mock"}});
            let dependency = Dependency::deserialize(&settings).unwrap();
            assert_eq!(dependency.mocked(real.as_object().unwrap()), wanted, "{settings} with {real}");
        }
    }

    #[test]
    fn json_is_found_among_other_lines() {
        assert_eq!(json_in::<Value>("hook says {hello}\n{no}\n{\n  \"a\": 1\n}\nbye"), Some(json!({"a": 1})));
    }
}
