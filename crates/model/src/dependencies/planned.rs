//! Reads from `show -json PLAN` which outputs the apply would leave.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Names;
use crate::state::Output;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputChanges {
    /// Every output that is added, changed or removed.
    pub changed: Names,
    /// An output that becomes null is removed too, since a state leaves it out.
    pub removed: Names,
    /// The outputs of which some part is known only after the apply.
    pub unknown: Names,
}

pub struct PlannedOutputs {
    pub changes: OutputChanges,
    /// All outputs after the apply, except the unknown ones.
    pub values: BTreeMap<String, Output>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    planned_values: Values,
    output_changes: BTreeMap<String, Change>,
    prior_state: Option<State>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    values: Values,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Values {
    outputs: BTreeMap<String, Shown>,
}

/// The engines show neither a type nor a value for an output that is not wholly known.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Shown {
    sensitive: bool,
    #[serde(rename = "type")]
    detailed_type: Option<Box<RawValue>>,
    value: Option<Box<RawValue>>,
}

impl Shown {
    fn known(self) -> Option<Output> {
        Some(Output { value: self.value?, detailed_type: self.detailed_type?, sensitive: self.sensitive })
    }
}

#[derive(Deserialize)]
struct Change {
    actions: Vec<String>,
    before: Option<IgnoredAny>,
}

impl PlannedOutputs {
    pub fn read(json: impl Read) -> Result<Self, serde_json::Error> {
        let plan: Plan = serde_json::from_reader(BufReader::new(json))?;
        // A targeted plan lists only some outputs. The others stay as they are.
        let mut shown = plan.prior_state.unwrap_or_default().values.outputs;
        let (mut planned, mut changes) = (plan.planned_values.outputs, OutputChanges::default());
        for (name, change) in plan.output_changes.into_iter().filter(|(_, change)| change.actions != ["no-op"]) {
            shown.remove(&name);
            let after = planned.get(&name).filter(|it| it.detailed_type.is_some());
            if change.actions == ["delete"] || after.is_some_and(|it| it.value.is_none()) {
                planned.remove(&name);
                if change.before.is_none() {
                    continue;
                }
                changes.removed.insert(name.clone());
            } else if after.is_none() {
                changes.unknown.insert(name.clone());
            }
            changes.changed.insert(name);
        }
        shown.extend(planned);
        Ok(Self { changes, values: shown.into_iter().filter_map(|(name, it)| Some((name, it.known()?))).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_wholly_known_values_are_kept_with_every_digit() {
        let plan = r#"{
            "planned_values": {"outputs": {
                "big": {"type": "number", "value": 12345678901234567890123}, "same": {"type": "string", "value": "k"},
                "part": {"sensitive": false}, "nulled": {"type": "string", "value": null}, "never": {"type": "dynamic", "value": null}}},
            "output_changes": {
                "big": {"actions": ["update"], "before": 1}, "same": {"actions": ["no-op"], "before": "k"},
                "part": {"actions": ["update"], "before": {"a": "x"}, "after": {}, "after_unknown": {"a": true}},
                "nulled": {"actions": ["update"], "before": "x"}, "never": {"actions": ["create"], "before": null},
                "gone": {"actions": ["delete"], "before": 1}},
            "prior_state": {"values": {"outputs": {
                "part": {"type": "string", "value": "old"}, "gone": {"type": "number", "value": 1},
                "untargeted": {"type": "bool", "value": true}}}}}"#;
        let PlannedOutputs { changes, values } = PlannedOutputs::read(plan.as_bytes()).unwrap();
        let lists = [changes.changed, changes.removed, changes.unknown].map(|it| Vec::from_iter(it).join(" "));
        assert_eq!(lists, ["big gone nulled part", "gone nulled", "part"]);
        let values = Vec::from_iter(values.iter().map(|(name, it)| format!("{name}={}", it.value)));
        assert_eq!(values, ["big=12345678901234567890123", "same=\"k\"", "untargeted=true"]);
    }
}
