//! Proposes workspaces from a repository's files: one for each root module, environment and Terragrunt unit.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use furrow_git::{Error, Mirror, Revision};
use furrow_model::code::discovery::{self, Folder, Proposal, is_code, is_relevant_file};
use furrow_model::code::observed::ancestors;
use furrow_model::code::terragrunt::{Graph, STACK_FILE, Unit};
use furrow_model::code::{atlantis, environments};

use super::Found;

/// The texts of the var files and backend files of each root module, by their paths from that module.
type EnvironmentFiles = HashMap<String, BTreeMap<String, String>>;

/// Gives each file to the nearest folder with code, since a root module's own `terraform.tfvars` is not an environment
/// of the folder above it.
fn read_environment_files(
    mirror: &Mirror,
    revision: &Revision,
    with_code: &BTreeMap<String, Folder>,
) -> Result<EnvironmentFiles, Error> {
    let mut by_root = EnvironmentFiles::new();
    for folder in mirror.folders_with(revision, environments::is_candidate)? {
        let mut nearby = [folder.as_str()].into_iter().chain(ancestors(&folder)).take(3);
        let Some(root) = nearby.find(|it| with_code.contains_key(*it)) else { continue };
        let path_of = |name: &str| format!("{}/{name}", &folder[root.len()..]).trim_start_matches('/').to_owned();
        let files = mirror.read_files(revision, &folder, |name| environments::classify(&path_of(name)).is_some())?;
        by_root
            .entry(root.to_owned())
            .or_default()
            .extend(files.into_iter().flatten().map(|(name, text)| (path_of(&name), text)));
    }
    Ok(by_root)
}

/// Returns a proposal for each environment of the folder, or `bare` alone if it has none.
fn split_by_environment(bare: Proposal, files: &BTreeMap<String, String>) -> Vec<Proposal> {
    let found = environments::find(files.keys().map(String::as_str));
    if found.is_empty() {
        return vec![bare];
    }
    let proposal = |it: environments::Found| Proposal {
        reason: format!("{} It has files for the environment {}.", bare.reason, it.name),
        environment: it.name,
        var_files: it.var_files,
        backend_texts: it.backend_files.iter().map(|path| files[path].clone()).collect(),
        backend_config: it.backend_files,
        ..bare.clone()
    };
    found.into_iter().map(proposal).collect()
}

/// Proposes workspaces from the code alone, without regard to an `atlantis.yaml`.
pub(super) fn from_code(mirror: &Mirror, revision: &Revision, name_pattern: &str) -> Result<Found, Error> {
    let mut folders = BTreeMap::new();
    for folder in mirror.folders_with(revision, is_code)? {
        let files = mirror.read_files(revision, &folder, is_relevant_file)?;
        // A folder that is too large to read still counts as one with code.
        folders.insert(folder, files.map_or_else(|| [("main.tf".into(), String::new())].into(), Folder::from_iter));
    }
    let (environment_files, files) =
        (read_environment_files(mirror, revision, &folders)?, mirror.files_at(&revision.commit)?);
    let graph = Graph::new(&files);
    let stacks = mirror.folders_with(revision, |name| name == STACK_FILE)?;
    let stacks = Vec::from_iter(stacks.into_iter().map(|folder| (graph.stack(&folder), folder)));
    let templates = BTreeSet::from_iter(stacks.iter().flat_map(|(stack, _)| stack.templates.clone()));

    let (mut found, mut proposals, mut units) = (Found::default(), Vec::new(), Vec::new());
    for (stack, folder) in stacks.into_iter().filter(|(_, folder)| !templates.contains(folder)) {
        if stack.is_incomplete {
            found.losses.push(format!("Some units of the stack in /{folder} cannot be told without running Terragrunt. Create their workspaces by hand."));
        }
        // A unit that is both generated and committed is proposed below, as any other.
        let generated = stack.units.into_iter().filter(|unit| !folders.contains_key(&unit.folder));
        units.extend(generated.map(|unit| (unit, format!("The stack in /{folder} generates it."))));
    }
    for (folder, role) in discovery::classify(&folders) {
        if templates.contains(&folder) {
            found.shared.push((folder, "A Terragrunt stack generates units from it.".into()));
        } else if !role.is_root {
            found.shared.push((folder, role.reason));
        } else if role.is_terragrunt {
            units.push((graph.unit(&folder), role.reason));
        } else {
            let files = environment_files.get(&folder).cloned().unwrap_or_default();
            proposals
                .extend(split_by_environment(Proposal { folder, reason: role.reason, ..Proposal::default() }, &files));
        }
    }
    let of_unit = |(unit, reason): &(Unit, String)| Proposal {
        folder: unit.folder.clone(),
        reason: reason.clone(),
        is_terragrunt: true,
        ..Proposal::default()
    };
    proposals.extend(units.iter().map(of_unit));
    proposals.sort_by_cached_key(|it| (it.folder.clone(), it.environment.clone()));
    let repository = mirror.name();
    for it in &mut proposals {
        it.name = discovery::name_for(name_pattern, &repository, &it.folder, &it.environment).unwrap_or_default();
    }
    discovery::assign_ids(&mut proposals);
    discovery::make_names_distinct(&mut proposals);
    add_dependencies(&mut proposals, units.into_iter().map(|it| it.0), &mut found.losses);
    found.proposals = proposals.into_iter().map(|it| (it, false)).collect();
    Ok(found)
}

/// Fills in `depends_on` for the proposals of Terragrunt units. Call it once the names are final.
fn add_dependencies(proposals: &mut [Proposal], units: impl Iterator<Item = Unit>, losses: &mut Vec<String>) {
    let of_units = proposals.iter().enumerate().filter(|(_, it)| it.is_terragrunt);
    let index = BTreeMap::from_iter(of_units.map(|(index, it)| (it.folder.clone(), index)));
    for unit in units {
        let (known, unknown): (Vec<_>, Vec<_>) = unit.dependencies.iter().partition(|it| index.contains_key(*it));
        let names = known.into_iter().map(|folder| proposals[index[folder]].name.clone()).collect();
        let proposal = &mut proposals[index[&unit.folder]];
        proposal.depends_on = names;
        losses.extend(
            unknown
                .iter()
                .map(|folder| format!("{} depends on /{folder}, which is not a proposed unit.", proposal.name)),
        );
        if unit.is_incomplete {
            losses.push(format!(
                "The dependencies of {} cannot all be told without running Terragrunt. Add the missing run triggers by hand.",
                proposal.name
            ));
        }
    }
}

/// If the repository has an `atlantis.yaml` with projects, they replace the proposals that were made from the code.
pub(super) fn apply_atlantis_projects(found: &mut Found, mirror: &Mirror, revision: &Revision) -> Result<(), Error> {
    let files = mirror.read_files(revision, "", |name| atlantis::FILES.contains(&name.to_lowercase().as_str()))?;
    let Some((name, text)) = files.into_iter().flatten().next() else { return Ok(()) };
    let reading = match atlantis::read(&text, &mirror.name()) {
        Ok(reading) => reading,
        Err(why) => atlantis::Reading {
            losses: vec![format!("{name} cannot be read, so the folders were judged by their code: {why}")],
            proposals: Vec::new(),
        },
    };
    if reading.proposals.is_empty() {
        found.losses.extend(reading.losses);
        return Ok(());
    }
    found.losses = reading.losses;
    let by_code = std::mem::take(&mut found.proposals);
    for mut proposal in reading.proposals {
        if mirror.lacks_files(&revision.commit, &proposal.folder, is_code)? {
            found.losses.push(format!("{} is left out: /{} has no code.", proposal.name, proposal.folder));
            continue;
        }
        proposal.is_terragrunt = by_code.iter().any(|(it, _)| it.folder == proposal.folder && it.is_terragrunt);
        found.proposals.push((proposal, false));
    }
    discovery::assign_ids(found.proposals.iter_mut().map(|(proposal, _)| proposal));
    discovery::make_names_distinct(found.proposals.iter_mut().map(|(proposal, _)| proposal));
    let left_out = BTreeSet::from_iter(by_code.into_iter().map(|(it, _)| it.folder));
    let why = format!("It looks like a root module, but {name} does not have it.");
    found.shared.extend(left_out.into_iter().map(|folder| (folder, why.clone())));
    found.shared.retain(|(folder, _)| found.proposals.iter().all(|(it, _)| it.folder != *folder));
    Ok(())
}
