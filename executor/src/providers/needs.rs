//! Which providers a root module needs.
//!
//! The answer may be incomplete: the engine installs the rest by itself.

use std::collections::BTreeMap;
use std::path::Path;

use furrow_model::Engine;
use furrow_model::configuration::Requirement;
use furrow_model::providers::{LOCK_FILE, Locked, ProviderAddress, read_lock};
use furrow_model::versions::Constraint;
use furrow_tools::PLATFORM;
use serde_json::Value;

use crate::module;
use crate::stage::Stage;

pub(crate) enum Need {
    Locked(Locked),
    Matching(Constraint),
}

pub(crate) type Needs = BTreeMap<ProviderAddress, Need>;

pub(crate) fn locked(engine: Engine, stage: &Stage, root: &Path) -> Needs {
    let lock = read_lock(&module::read_text(stage, &root.join(LOCK_FILE)).unwrap_or_default(), engine);
    lock.into_iter().map(|(address, locked)| (address, Need::Locked(locked))).collect()
}

/// Those that `init` linked to. One that it downloaded has travelled with the plan.
pub(crate) fn linked(engine: Engine, stage: &Stage, root: &Path) -> Needs {
    let mut needs = locked(engine, stage, root);
    needs.retain(|address, need| {
        let Need::Locked(Locked { version, .. }) = need else { return false };
        stage.host(root).join(format!(".terraform/providers/{address}/{version}/{PLATFORM}")).is_symlink()
    });
    needs
}

/// What the root module and all the modules that have been fetched for it ask for.
///
/// Nothing at all if a constraint may have been missed, since the engine could then refuse the version chosen here.
pub(crate) fn declared(engine: Engine, stage: &Stage, root: &Path) -> Option<Needs> {
    let manifest = module::read_text(stage, &root.join(".terraform/modules/modules.json"));
    let manifest: Value = manifest.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let listed = manifest["Modules"].as_array().into_iter().flatten().filter_map(|module| module["Dir"].as_str());
    let folders: std::collections::BTreeSet<_> = listed.chain(["."]).collect();

    let mut constraints = BTreeMap::<ProviderAddress, Constraint>::new();
    for folder in folders {
        let mut required = BTreeMap::<String, Requirement>::new();
        for (_, facts) in module::read(engine, stage, &root.join(folder)) {
            if facts.is_partial {
                return None;
            }
            required.extend(facts.required_providers);
            facts.used_providers.into_iter().for_each(|name| _ = required.entry(name).or_default());
        }
        for (name, Requirement { source, version }) in required {
            if let Some(address) = ProviderAddress::parse(&source.unwrap_or(name), engine) {
                let so_far = constraints.remove(&address).unwrap_or_default();
                constraints.insert(address, so_far.and(&version.parse().ok()?));
            }
        }
    }
    Some(constraints.into_iter().map(|(address, constraint)| (address, Need::Matching(constraint))).collect())
}
