//! Stops a plan that was made from a dependency's mock outputs.
//!
//! Terragrunt fills in mocks for the outputs that a dependency does not have yet, and a saved plan keeps them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use furrow_model::ProblemCode;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::base::error::{Result, fail};
use crate::context::Context;
use crate::prepare::checkout;
use crate::prepare::task::Task;
use crate::prepare::terragrunt::dependencies::{Reads, json_in, unit_at};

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

/// Fails if the plan has used mock outputs. `warned_of_mocks` says whether Terragrunt logged a warning about mocks. It
/// logs none for mocks that it merges with real outputs.
pub(crate) async fn check(context: &Context<'_>, reads: Reads, warned_of_mocks: bool) -> Result<()> {
    let Task { job, dirs, private_dir, .. } = context.task;
    let values = |json: &str| {
        let outputs: Outputs = json_in(json).unwrap_or_default();
        Outputs::from_iter(outputs.into_iter().map(|(name, output)| (name, output["value"].clone())))
    };
    let read = BTreeMap::from_iter(reads.iter().map(|(unit, json)| (unit_at(dirs, unit), values(json))));
    // Mocks are meant for plans that are never applied. A preview is one, but must not pass a mock off as a result.
    if job.plan_only && !job.spec.is_preview || read.is_empty() && !warned_of_mocks {
        return Ok(());
    }

    let file = private_dir.file("rendered.json");
    context.run_terragrunt(&["render", "--json"], checkout::working_directory(job), Some(&file)).await?;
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
        "{which} would come from mock_outputs, so the plan does not count. Apply the other unit first. If it has \
         no such output, remove that mock."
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
}
