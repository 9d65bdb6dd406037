//! Works out which providers a root module needs.
//!
//! The answer may be incomplete: the engine installs the rest by itself.

use std::collections::BTreeMap;
use std::path::Path;

use furrow_model::Engine;
use furrow_model::code::configuration::Requirement;
use furrow_model::code::providers::{LOCK_FILE, Locked, ProviderAddress, read_lock};
use furrow_model::code::versions::Constraint;
use furrow_tools::PLATFORM;

use crate::base::dirs::JobDirs;
use crate::prepare::module;

#[derive(Clone)]
pub(crate) enum Need {
    Locked(Locked),
    Matching(Constraint),
}

pub(crate) type Needs = BTreeMap<ProviderAddress, Need>;

pub(crate) fn locked(engine: Engine, dirs: &JobDirs, root: &Path) -> Needs {
    let lock = read_lock(&module::read_text(dirs, &root.join(LOCK_FILE)).unwrap_or_default(), engine);
    lock.into_iter().map(|(address, locked)| (address, Need::Locked(locked))).collect()
}

/// Returns the providers that `init` linked to. Those that it downloaded itself are in the bundle already.
pub(crate) fn linked(engine: Engine, dirs: &JobDirs, root: &Path) -> Needs {
    let mut needs = locked(engine, dirs, root);
    needs.retain(|address, need| {
        let Need::Locked(Locked { version, .. }) = need else { return false };
        dirs.host(root).join(format!(".terraform/providers/{address}/{version}/{PLATFORM}")).is_symlink()
    });
    needs
}

/// Returns the providers that the root module and all of its fetched modules ask for.
///
/// Returns `None` if a constraint may have been missed, because the engine could then refuse the version chosen here.
pub(crate) fn declared(engine: Engine, dirs: &JobDirs, root: &Path) -> Option<Needs> {
    let mut constraints = BTreeMap::<ProviderAddress, Constraint>::new();
    for folder in module::fetched(dirs, root) {
        let (mut required, mut used) = (BTreeMap::<String, Requirement>::new(), BTreeMap::<String, Vec<String>>::new());
        for (_, facts) in module::read(engine, dirs, &root.join(folder)) {
            if facts.is_partial {
                return None;
            }
            required.extend(facts.required_providers);
            for (name, constraints) in facts.used_providers {
                required.entry(name.clone()).or_default();
                used.entry(name).or_default().extend(constraints);
            }
        }
        for (name, Requirement { source, version }) in required {
            let Some(address) = ProviderAddress::parse(source.as_ref().unwrap_or(&name), engine) else { continue };
            for text in used.remove(&name).into_iter().flatten().chain([version]) {
                let so_far = constraints.remove(&address).unwrap_or_default();
                constraints.insert(address.clone(), so_far.and(&text.parse().ok()?));
            }
        }
    }
    Some(constraints.into_iter().map(|(address, constraint)| (address, Need::Matching(constraint))).collect())
}

/// Names each locked provider with its version.
pub(crate) fn describe(needs: &Needs) -> impl Iterator<Item = String> {
    needs.iter().filter_map(|(address, need)| match need {
        Need::Locked(locked) => Some(format!("{address} v{}", locked.version)),
        Need::Matching(_) => None,
    })
}

/// Combines the two sets of needs. Where the lock file has an entry, that entry wins.
pub(crate) fn merge(mut locked: Needs, declared: Needs) -> Needs {
    let mut needs = Needs::new();
    for (address, need) in declared {
        let by_terraform = address.in_terraforms_registry().filter(|_| !locked.contains_key(&address));
        // From an entry for Terraform's registry, OpenTofu keeps the version but downloads from its own registry.
        let need = match by_terraform.and_then(|address| locked.remove(&address)) {
            Some(Need::Locked(entry)) => entry.version.to_string().parse().map_or(need, Need::Matching),
            _ => need,
        };
        needs.insert(address, need);
    }
    needs.extend(locked);
    needs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terraform_lock_file_pins_opentofu_providers_and_others_keep_their_constraints() {
        let address = |source, engine| ProviderAddress::parse(source, engine).unwrap();
        let entry = Need::Locked(Locked { version: "1.2.0".parse().unwrap(), hashes: Vec::new() });
        let declared = ["a", "b"].map(|name| (address(name, Engine::Tofu), Need::Matching(">= 1".parse().unwrap())));
        let describe = |(address, need)| match need {
            Need::Matching(constraint) => format!("{address} {constraint}"),
            Need::Locked(_) => format!("{address} locked"),
        };
        let merged: Vec<_> = merge([(address("a", Engine::Terraform), entry)].into(), declared.into())
            .into_iter()
            .map(describe)
            .collect();
        assert_eq!(merged, ["registry.opentofu.org/hashicorp/a 1.2.0", "registry.opentofu.org/hashicorp/b >= 1.0.0"]);
    }
}
