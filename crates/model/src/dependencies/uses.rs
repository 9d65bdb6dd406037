//! An executor's report of which outputs a run's code takes from which workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::code::{BlockUses, DEPENDENCY, REMOTE_STATE, TFE_OUTPUTS};
use super::{Names, UsedOutputs, add_used};
use crate::ids::WorkspaceId;

/// A report that names more outputs and sources than this says instead that any output may be used.
const MAX_NAMES: usize = 5000;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// A workspace's name or id.
    Workspace(String),
    /// A Terragrunt unit's folder, from the repository's root.
    Folder(String),
    /// It may be any workspace.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputUses {
    pub list: Vec<(Source, UsedOutputs)>,
    /// Whether the plan has put off a read until the apply.
    pub is_deferred: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    prior_state: Option<State>,
    resource_changes: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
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
    resources: Vec<Resource>,
    child_modules: Vec<Module>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    mode: String,
    #[serde(rename = "type")]
    kind: String,
    name: String,
    values: Option<Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    backend: Value,
    config: Value,
    workspace: Value,
}

impl Resource {
    fn reads_outputs(&self) -> bool {
        self.mode == "data" && [REMOTE_STATE, TFE_OUTPUTS].contains(&self.kind.as_str())
    }

    /// Returns `None` for a backend that cannot be Furrow.
    fn source(&self) -> Option<Source> {
        let Some(Arguments { backend, config, workspace }) = &self.values else { return Some(Source::Unknown) };
        let name = match backend.as_str() {
            None => workspace.as_str().map(str::to_owned),
            Some("remote" | "cloud") => match config["workspaces"]["name"].as_str() {
                Some(name) => Some(name.to_owned()),
                None => config["workspaces"]["prefix"].as_str().zip(workspace.as_str()).map(|(a, b)| [a, b].concat()),
            },
            Some("http") => config["address"].as_str().and_then(|url| url.rsplit('/').next()).map(str::to_owned),
            Some(_) => return None,
        };
        let is_plain = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        Some(name.filter(is_plain).map_or(Source::Unknown, Source::Workspace))
    }
}

impl OutputUses {
    /// The report for code that cannot be read.
    pub fn any() -> Self {
        Self { list: vec![(Source::Unknown, None)], is_deferred: false }
    }

    /// Matches the data sources in the code with the workspaces that the plan shows them to have read. Without a plan, each
    /// may have read any workspace.
    pub fn of_data_sources(blocks: &BlockUses, plan: Option<impl Read>) -> Self {
        let Some(plan) = plan.and_then(|plan| serde_json::from_reader::<_, Plan>(BufReader::new(plan)).ok()) else {
            let data_sources = blocks.iter().filter(|((kind, _), _)| kind != DEPENDENCY);
            let list = data_sources.map(|(_, used)| (Source::Unknown, used.clone())).collect();
            return Self { list, is_deferred: false };
        };
        let mut read = Vec::from_iter(plan.resource_changes.into_iter().filter(Resource::reads_outputs));
        let (is_deferred, mut modules) =
            (!read.is_empty(), vec![plan.prior_state.unwrap_or_default().values.root_module]);
        while let Some(module) = modules.pop() {
            read.extend(module.resources.into_iter().filter(Resource::reads_outputs));
            modules.extend(module.child_modules);
        }
        let mut by_source = BTreeMap::new();
        for (source, block) in
            BTreeSet::from_iter(read.into_iter().filter_map(|it| Some((it.source()?, (it.kind, it.name)))))
        {
            let all = by_source.entry(source).or_insert(Some(Names::new()));
            blocks.get(&block).into_iter().for_each(|used| add_used(all, used));
        }
        Self { list: by_source.into_iter().collect(), is_deferred }
    }

    /// Adds a Terragrunt unit's `dependency` blocks. `folders` has the folder of each block whose path is known.
    pub fn add_dependencies(&mut self, blocks: &BlockUses, folders: &BTreeMap<String, String>) {
        self.list.extend(folders.values().map(|folder| (Source::Folder(folder.clone()), Some(Names::new()))));
        for ((_, name), used) in blocks.iter().filter(|((kind, _), _)| kind == DEPENDENCY) {
            self.list.push((folders.get(name).cloned().map_or(Source::Unknown, Source::Folder), used.clone()));
        }
    }

    /// Replaces a report that is too large to store, or that Postgres would refuse.
    pub fn storable(self) -> Self {
        let names = self.list.iter().flat_map(|(source, used)| {
            let source = if let Source::Workspace(name) | Source::Folder(name) = source { name.as_str() } else { "" };
            used.iter().flatten().map(String::as_str).chain([source])
        });
        let fits =
            names.enumerate().all(|(at, name)| at < MAX_NAMES && name.len() <= MAX_NAME_BYTES && !name.contains('\0'));
        if fits { self } else { Self { is_deferred: self.is_deferred, ..Self::any() } }
    }

    /// The outputs that the code takes from one workspace, or `None` if none of its blocks leads there.
    pub fn of_workspace(&self, id: WorkspaceId, name: &str, folder: &str) -> Option<UsedOutputs> {
        let leads_there = |source: &Source| match source {
            Source::Workspace(named) => named.eq_ignore_ascii_case(name) || named.parse().ok() == Some(id),
            Source::Folder(named) => named == folder,
            Source::Unknown => true,
        };
        let mut found = None;
        for (_, used) in self.list.iter().filter(|(source, _)| leads_there(source)) {
            add_used(found.get_or_insert(Some(Names::new())), used);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_block_counts_for_the_workspace_that_it_has_read() {
        let (id, only) = (WorkspaceId::generate(), |name: &str| Some(Names::from([name.to_owned()])));
        let read = |kind, name, values| json!({"mode": "data", "type": kind, "name": name, "values": values});
        let resources = [
            read(REMOTE_STATE, "a", json!({"backend": "remote", "config": {"workspaces": {"name": "Net"}}})),
            read(
                REMOTE_STATE,
                "b",
                json!({"backend": "remote", "config": {"workspaces": {"prefix": "db-"}}, "workspace": "prod"}),
            ),
            read(
                REMOTE_STATE,
                "c",
                json!({"backend": "http", "config": {"address": format!("http://host/state/-/{id}")}}),
            ),
            read(REMOTE_STATE, "d", json!({"backend": "s3", "config": {"key": "net"}})),
            read(TFE_OUTPUTS, "e", json!({"workspace": "dns"})),
        ];
        let blocks = BlockUses::from_iter(resources.iter().map(|it| {
            let name = it["name"].as_str().unwrap();
            ((it["type"].as_str().unwrap().to_owned(), name.to_owned()), only(name))
        }));
        let plan = json!({"prior_state": {"values": {"root_module": {"child_modules": [{"resources": resources}]}}}});
        let uses = OutputUses::of_data_sources(&blocks, Some(plan.to_string().as_bytes()));
        let of = |uses: &OutputUses, name| uses.of_workspace(WorkspaceId::generate(), name, "");
        assert_eq!(["net", "db-prod", "dns"].map(|name| of(&uses, name)), ["a", "b", "e"].map(|it| Some(only(it))));
        assert_eq!((uses.of_workspace(id, "x", ""), of(&uses, "other")), (Some(only("c")), None));

        let failed = OutputUses::of_data_sources(&blocks, None::<&[u8]>);
        assert_eq!(of(&failed, "other").flatten().unwrap().len(), 5);
        let plan = json!({"resource_changes": [{"mode": "data", "type": TFE_OUTPUTS, "name": "e"}]});
        let deferred = OutputUses::of_data_sources(&blocks, Some(plan.to_string().as_bytes()));
        assert_eq!((deferred.is_deferred, of(&deferred, "other")), (true, Some(only("e"))));
        let unstorable = OutputUses { list: vec![(Source::Unknown, only("a\0"))], is_deferred: false };
        assert_eq!(unstorable.storable(), OutputUses::any());
    }
}
