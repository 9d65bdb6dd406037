//! Reads the output of `show -json PLAN`.

pub mod changes;
pub mod events;
pub mod json;
pub mod progress;
pub mod review;
pub mod summary;

use std::collections::BTreeSet;
use std::io::{BufReader, Read};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

/// How many resources a plan will change, or an apply changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub add: u32,
    pub change: u32,
    pub destroy: u32,
    pub import: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    resource_changes: Vec<ResourceChange>,
    prior_state: PriorState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PriorState {
    values: StateValues,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateValues {
    root_module: Module,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Module {
    resources: Vec<StateResource>,
    child_modules: Vec<Module>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateResource {
    address: String,
    mode: String,
    deposed_key: Option<String>,
}

#[derive(Deserialize)]
struct ResourceChange {
    #[serde(default)]
    address: String,
    deposed: Option<String>,
    mode: String,
    change: Change,
}

#[derive(Deserialize)]
struct Change {
    actions: Vec<String>,
    importing: Option<IgnoredAny>,
}

impl Change {
    fn has_action(&self, action: &str) -> bool {
        self.actions.iter().any(|planned| planned == action)
    }
}

impl Counts {
    pub fn of_plan(json: impl Read) -> Result<Self, serde_json::Error> {
        let plan: Plan = serde_json::from_reader(BufReader::new(json))?;
        let mut counts = Self::default();
        for ResourceChange { change, .. } in plan.resource_changes.iter().filter(|resource| resource.mode == "managed")
        {
            counts.add += u32::from(change.has_action("create"));
            counts.change += u32::from(change.has_action("update"));
            counts.destroy += u32::from(change.has_action("delete"));
            counts.import += u32::from(change.importing.is_some());
        }
        Ok(counts)
    }
}

/// How many managed resources the state will have once the plan is applied.
///
/// This cannot be read from `planned_values`, which lacks the resources that a targeted plan leaves out.
pub fn resources_after(json: impl Read) -> Result<u32, serde_json::Error> {
    let plan: Plan = serde_json::from_reader(BufReader::new(json))?;
    let (mut objects, mut modules) = (BTreeSet::new(), vec![plan.prior_state.values.root_module]);
    while let Some(module) = modules.pop() {
        let managed = module.resources.into_iter().filter(|resource| resource.mode == "managed");
        objects.extend(managed.map(|resource| (resource.address, resource.deposed_key)));
        modules.extend(module.child_modules);
    }
    for resource in plan.resource_changes.into_iter().filter(|resource| resource.mode == "managed") {
        let (object, change) = ((resource.address, resource.deposed), resource.change);
        if change.has_action("create") || change.importing.is_some() {
            objects.insert(object);
        } else if change.has_action("delete") || change.has_action("forget") {
            objects.remove(&object);
        }
    }
    Ok(objects.len() as u32)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_targeted_destroy_leaves_the_other_resources() {
        let existing = |address, mode| json!({"address": address, "mode": mode});
        let child = json!({"resources": [existing("module.m.a.b", "managed")]});
        let root =
            json!({"resources": [existing("a.b", "managed"), existing("data.a.b", "data")], "child_modules": [child]});
        let after = |changes: &[(&str, &[&str])]| {
            let changes =
                changes.iter().map(|it| json!({"address": it.0, "mode": "managed", "change": {"actions": it.1}}));
            let plan =
                json!({"prior_state": {"values": {"root_module": root}}, "resource_changes": Vec::from_iter(changes)});
            resources_after(plan.to_string().as_bytes()).unwrap()
        };
        assert_eq!(after(&[("a.b", &["delete"])]), 1);
        assert_eq!(after(&[("a.b", &["delete"]), ("module.m.a.b", &["forget"])]), 0);
        assert_eq!(after(&[("a.b", &["delete", "create"]), ("a.new", &["create"])]), 3);
    }

    #[test]
    fn a_replacement_counts_as_an_addition_and_a_destruction() {
        let plan = r#"{"resource_changes": [
            {"mode": "managed", "change": {"actions": ["delete", "create"]}},
            {"mode": "managed", "change": {"actions": ["update"], "importing": {"id": "i"}}},
            {"mode": "data", "change": {"actions": ["delete"]}}
        ]}"#;
        assert_eq!(Counts::of_plan(plan.as_bytes()).unwrap(), Counts { add: 1, change: 1, destroy: 1, import: 1 });
    }
}
