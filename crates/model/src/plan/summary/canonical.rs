//! A canonical form of everything that a plan would do. It shows whether two plans of one workspace are identical.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Write};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

type Fields = BTreeMap<String, Box<RawValue>>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct CanonicalPlan {
    resource_changes: Vec<ResourceChange>,
    output_changes: BTreeMap<String, Fields>,
    action_invocations: Vec<Box<RawValue>>,
    variables: Fields,
    configuration: Configuration,
}

/// The parts of the configuration that affect an apply but appear in no change.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Configuration {
    provider_config: Fields,
    root_module: Module,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Module {
    resources: Vec<ProvisionedResource>,
    module_calls: BTreeMap<String, Call>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Call {
    module: Module,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct ProvisionedResource {
    address: String,
    provisioners: Vec<Box<RawValue>>,
}

impl Module {
    /// Keeps only the resources that have provisioners, and returns whether there are any.
    fn prune(&mut self) -> bool {
        self.resources.retain(|it| !it.provisioners.is_empty());
        self.module_calls.retain(|_, call| call.module.prune());
        !self.resources.is_empty() || !self.module_calls.is_empty()
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct ResourceChange {
    address: String,
    mode: String,
    previous_address: Option<String>,
    deposed: Option<String>,
    change: Fields,
}

/// Writes everything that a plan would do, including sensitive values. `plan` is the output of `show -json`. Two plans
/// are identical if the written bytes are equal.
pub fn write_canonical_plan(plan: impl Read, target: impl Write) -> io::Result<()> {
    let mut plan: CanonicalPlan = serde_json::from_reader(BufReader::new(plan))?;
    let has_effect = |change: &Fields| {
        change.contains_key("importing") || !change.get("actions").is_some_and(|it| it.get().contains("no-op"))
    };
    plan.resource_changes.retain(|it| has_effect(&it.change) || it.previous_address.is_some());
    plan.resource_changes.sort_by(|a, b| (&a.address, &a.deposed).cmp(&(&b.address, &b.deposed)));
    plan.configuration.root_module.prune();
    plan.output_changes.retain(|_, change| has_effect(change));
    Ok(serde_json::to_writer(target, &plan)?)
}
