//! All that a plan would do, by which two plans of one workspace are known to be identical.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Write};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

type Fields = BTreeMap<String, Box<RawValue>>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Substance {
    resource_changes: Vec<Planned>,
    output_changes: BTreeMap<String, Fields>,
    action_invocations: Vec<Box<RawValue>>,
    variables: Fields,
    configuration: Code,
}

/// What acts during an apply, and shows in no change.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Code {
    provider_config: Fields,
    root_module: Module,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Module {
    resources: Vec<Provisioned>,
    module_calls: BTreeMap<String, Call>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Call {
    module: Module,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Provisioned {
    address: String,
    provisioners: Vec<Box<RawValue>>,
}

impl Module {
    /// Keeps only what has provisioners, and says whether there are any.
    fn prune(&mut self) -> bool {
        self.resources.retain(|it| !it.provisioners.is_empty());
        self.module_calls.retain(|_, call| call.module.prune());
        !self.resources.is_empty() || !self.module_calls.is_empty()
    }
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Planned {
    address: String,
    mode: String,
    previous_address: Option<String>,
    deposed: Option<String>,
    change: Fields,
}

/// Writes all that the output of `show -json` would do, sensitive values included. Equal bytes mean an identical plan.
pub fn write_substance(plan: impl Read, target: impl Write) -> io::Result<()> {
    let mut plan: Substance = serde_json::from_reader(BufReader::new(plan))?;
    let acts = |change: &Fields| {
        change.contains_key("importing") || !change.get("actions").is_some_and(|it| it.get().contains("no-op"))
    };
    plan.resource_changes.retain(|it| acts(&it.change) || it.previous_address.is_some());
    plan.resource_changes.sort_by(|a, b| (&a.address, &a.deposed).cmp(&(&b.address, &b.deposed)));
    plan.configuration.root_module.prune();
    plan.output_changes.retain(|_, change| acts(change));
    Ok(serde_json::to_writer(target, &plan)?)
}
