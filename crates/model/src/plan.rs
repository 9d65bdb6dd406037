//! Reading the output of `show -json PLAN`.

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

#[derive(Deserialize)]
struct Plan {
    #[serde(default)]
    resource_changes: Vec<ResourceChange>,
}

#[derive(Deserialize)]
struct ResourceChange {
    mode: String,
    change: Change,
}

#[derive(Deserialize)]
struct Change {
    actions: Vec<String>,
    importing: Option<IgnoredAny>,
}

impl Change {
    fn does(&self, action: &str) -> bool {
        self.actions.iter().any(|planned| planned == action)
    }
}

impl Counts {
    pub fn of_plan(json: impl Read) -> Result<Self, serde_json::Error> {
        let plan: Plan = serde_json::from_reader(BufReader::new(json))?;
        let mut counts = Self::default();
        for ResourceChange { change, .. } in plan.resource_changes.iter().filter(|resource| resource.mode == "managed")
        {
            counts.add += u32::from(change.does("create"));
            counts.change += u32::from(change.does("update"));
            counts.destroy += u32::from(change.does("delete"));
            counts.import += u32::from(change.importing.is_some());
        }
        Ok(counts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
