//! Creates the workspaces for proposals, with their dependencies.

use std::collections::{BTreeSet, HashMap, HashSet};

use furrow_automation::dependencies;
use furrow_model::StateBackend;
use furrow_model::code::discovery::Proposal;
use furrow_model::ids::WorkspaceId;
use furrow_model::workspace::SettingsPatch;
use furrow_platform::edit::Edit;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_runs::state::sharing;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Workspace};

use super::existing::Candidate;
use super::{Defaults, Found, Search, find};

const QUEUE_ALL_RUNS: &str = "queue-all-runs";
const SHARED_STATE: &str = "It would share its state with another environment of its folder, because the two have the same \
    backend settings and the same terraform-workspace. Add a backend file for each, or accept with {environment} in \
    backend-config or in terraform-workspace.";

/// Which proposals to accept.
pub enum Chosen {
    All,
    Ids(Vec<String>),
    Names(Vec<String>),
}

impl Chosen {
    /// Returns the ids of the chosen proposals that have no workspace. Fails if there is none.
    fn ids(self, found: &Found) -> Result<HashSet<String>> {
        let (field, wanted) = match self {
            Self::All => ("ids", found.proposals.iter().map(|(it, _)| it.id.clone()).collect()),
            Self::Ids(ids) => ("ids", ids),
            Self::Names(names) => ("names", names),
        };
        let keyed = found.proposals.iter().map(|it| (if field == "ids" { &it.0.id } else { &it.0.name }, it));
        let (by_key, mut ids) = (HashMap::<_, _>::from_iter(keyed), HashSet::new());
        for key in &wanted {
            let unknown = || Error::invalid(field, format!("{key} is not among the proposals. Nothing was created."));
            let (proposal, exists) = by_key.get(key).ok_or_else(unknown)?;
            ids.extend((!exists).then(|| proposal.id.clone()));
        }
        Ok(ids)
    }
}

pub struct Accepted {
    pub proposal: Proposal,
    pub workspace: Option<WorkspaceId>,
    /// Why the workspace was not created, or what it lacks.
    pub problem: Option<String>,
}

impl Accepted {
    fn note(&mut self, problem: String) {
        self.problem = Some(self.problem.take().map_or(problem.clone(), |earlier| format!("{earlier} {problem}")));
    }
}

/// Creates the chosen proposals that have no workspace yet. A proposal that is refused does not stop the others. If
/// there is nothing to create, the inner error says why.
pub async fn accept(
    app: &Runs,
    organization: &Permitted<Organization>,
    search: &Search,
    defaults: &Defaults,
    chosen: Chosen,
) -> Result<Result<Vec<Accepted>, &'static str>> {
    let (found, all) = find(app, organization, search).await?;
    let is_none_chosen = matches!(&chosen, Chosen::Ids(keys) | Chosen::Names(keys) if keys.is_empty());
    let ids = chosen.ids(&found)?;
    Ok(match () {
        () if found.proposals.is_empty() => {
            Err("Nothing was created, because no root module matches the branch and the patterns.")
        }
        () if is_none_chosen => Err("Nothing was created, because no proposal was chosen."),
        () if ids.is_empty() => Err("Nothing was created, because each of these proposals has a workspace already."),
        () => Ok(create_all(app, organization, search, defaults, all, &ids).await?),
    })
}

/// The ids of the environments that would have the same state as another one that exists or is being created.
fn sharing_a_state(all: &[Candidate], ids: &HashSet<String>, defaults: &Defaults) -> HashSet<String> {
    let mut by_state = HashMap::<_, Vec<_>>::new();
    let environments = all.iter().filter(|it| !it.proposal.environment.is_empty());
    for it in environments.filter(|_| defaults.state_backend == Some(StateBackend::Own)) {
        if it.workspace.is_some() || ids.contains(&it.proposal.id) {
            by_state.entry(defaults.state_location(&it.proposal)).or_default().push(it.proposal.id.clone());
        }
    }
    by_state.into_values().filter(|ids| ids.len() > 1).flatten().collect()
}

/// The names of all proposals that `proposal` depends on, directly or not.
fn upstream<'a>(by_name: &HashMap<&str, &'a Candidate>, proposal: &'a Proposal) -> BTreeSet<&'a str> {
    let (mut names, mut unread) = (BTreeSet::new(), vec![proposal]);
    while let Some(next) = unread.pop() {
        let new = next.depends_on.iter().filter(|name| names.insert(name.as_str()));
        unread.extend(new.filter_map(|name| Some(&by_name.get(name.as_str())?.proposal)));
    }
    names
}

/// Creates the workspaces for the proposals with these ids. `all` has every proposal of the repository.
pub(super) async fn create_all(
    app: &Runs,
    organization: &Permitted<Organization>,
    search: &Search,
    defaults: &Defaults,
    mut all: Vec<Candidate>,
    ids: &HashSet<String>,
) -> Result<Vec<Accepted>> {
    let (sharing_a_state, mut accepted) = (sharing_a_state(&all, ids, defaults), Vec::new());
    // A first run must not start before its workspace has its dependencies, so in that case it is turned on last.
    let has_dependencies = all.iter().any(|it| ids.contains(&it.proposal.id) && !it.proposal.depends_on.is_empty());
    let delays_first_runs =
        has_dependencies && defaults.settings.get(QUEUE_ALL_RUNS).is_some_and(|is_on| *is_on == true);
    for Candidate { proposal, workspace } in all.iter_mut().filter(|it| ids.contains(&it.proposal.id)) {
        let mut changes = defaults.for_proposal(search, proposal);
        if delays_first_runs {
            changes.settings = changes.settings.with(QUEUE_ALL_RUNS, false);
        }
        let created = match sharing_a_state.contains(&proposal.id) {
            true => Err(Error::invalid("backend-config", SHARED_STATE)),
            false => workspaces::create(app, organization, changes).await.map(|created| created.id),
        };
        let created = match created {
            // Such an error, a missing right for example, would be the same for every proposal.
            Err(error) if !matches!(error, Error::Invalid { .. }) && accepted.is_empty() => return Err(error),
            created => created,
        };
        *workspace = created.as_ref().ok().copied();
        accepted.push(Accepted {
            proposal: proposal.clone(),
            workspace: *workspace,
            problem: created.err().map(|it| it.to_string()),
        });
    }

    let by_name = HashMap::from_iter(all.iter().map(|it| (it.proposal.name.as_str(), it)));
    let mut in_order = Vec::from_iter(accepted.iter_mut().filter(|it| it.workspace.is_some() && has_dependencies));
    in_order.sort_by_cached_key(|it| upstream(&by_name, &by_name[it.proposal.name.as_str()].proposal).len());
    for it in &mut in_order {
        link(app, organization, &by_name, it).await;
    }
    for it in in_order.into_iter().filter(|_| delays_first_runs) {
        let turn_on = async {
            let changes = SettingsPatch::default().with(QUEUE_ALL_RUNS, true).into();
            workspaces::update(app, &load(app, organization, it.workspace).await?, changes).await
        };
        if let Err(error) = turn_on.await {
            it.note(format!("Its first run waits for a person. {error}"));
        }
    }
    Ok(accepted)
}

async fn load(
    app: &Runs,
    organization: &Permitted<Organization>,
    id: Option<WorkspaceId>,
) -> Result<Permitted<Workspace>> {
    workspaces::find(app, organization.actor(), id.ok_or(Error::NotFound("workspace"))?).await
}

/// Adds the new workspace's run triggers. A Terragrunt unit also becomes a reader of the state of every unit upstream,
/// because Terragrunt reads the outputs of a dependency's own dependencies too.
async fn link(
    app: &Runs,
    organization: &Permitted<Organization>,
    by_name: &HashMap<&str, &Candidate>,
    it: &mut Accepted,
) {
    let (proposal, id) = (&by_name[it.proposal.name.as_str()].proposal, it.workspace);
    let source = async |name: &str| load(app, organization, by_name.get(name).and_then(|it| it.workspace)).await;
    for name in &proposal.depends_on {
        let added =
            async { dependencies::create(app, &load(app, organization, id).await?, &source(name).await?).await };
        if let Err(error) = added.await {
            it.note(format!("It does not depend on {name}. {error}"));
        }
    }
    let has_workspace = |name: &&str| by_name.get(name).is_some_and(|it| it.workspace.is_some());
    let producers = Vec::from_iter(
        upstream(by_name, proposal).into_iter().filter(|name| proposal.is_terragrunt && has_workspace(name)),
    );
    for name in producers {
        let shared = async { sharing::edit_consumers(app, &source(name).await?, Edit::Add(Vec::from_iter(id))).await };
        if let Err(error) = shared.await {
            it.note(format!("It may not read the outputs of {name}. {error}"));
        }
    }
}
