//! Proposing a workspace for each root module of a repository, and creating those that are accepted.

mod defaults;
pub mod rules;
pub(crate) mod unattended;

use std::collections::{BTreeMap, HashMap};

pub use defaults::Defaults;
use furrow_automation::dependencies;
use furrow_git::{Mirror, Revision};
use furrow_model::code::atlantis;
use furrow_model::code::discovery::{self, Folder, Proposal, is_code, is_relevant_file};
use furrow_model::ids::{ConnectionId, WorkspaceId};
use furrow_model::workspace::triggers::globs;
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::sources::repositories::{self, ResolvedRepository};
use furrow_tenancy::workspaces::{self, Workspace};
use serde::{Deserialize, Serialize};

use crate::survey;

/// Where to look, and how to name what is found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    pub connection: Option<ConnectionId>,
    pub identifier: String,
    pub reference: String,
    /// Globs of the folders to include. An empty list includes all folders.
    pub patterns: Vec<String>,
    pub exclusions: Vec<String>,
    pub name_pattern: String,
}

#[derive(Default)]
pub struct Found {
    /// Each proposal, and whether its folder already has a workspace.
    pub proposals: Vec<(Proposal, bool)>,
    /// The folders that have code but are not proposed, each with the reason.
    pub shared: Vec<(String, String)>,
    /// The parts of an `atlantis.yaml` that were not carried over.
    pub losses: Vec<String>,
}

impl Found {
    /// Whether another proposal without a workspace has the same name, so that only one of them can be created.
    pub fn shares_name(&self, proposal: &Proposal) -> bool {
        self.proposals.iter().any(|(other, exists)| !exists && other.name == proposal.name && other.id != proposal.id)
    }
}

impl Search {
    /// Returns the test for whether a folder is wanted. Fails if a pattern or the name pattern is invalid.
    fn filter(&self) -> Result<impl Fn(&str) -> bool + Send + use<>> {
        let compile = |field, typed: &[String]| {
            let typed: Vec<_> = typed.iter().filter(|it| !it.trim().is_empty()).cloned().collect();
            globs(&typed, false).map_err(|why| Error::invalid(field, why))
        };
        let (wanted, unwanted) = (compile("patterns", &self.patterns)?, compile("exclusions", &self.exclusions)?);
        discovery::name_for(&self.name_pattern, "", "").map_err(|why| Error::invalid("name-pattern", why))?;
        Ok(move |folder: &str| (wanted.is_empty() || wanted.is_match(folder)) && !unwanted.is_match(folder))
    }

    /// Proposes workspaces from the code alone, without regard to an `atlantis.yaml`.
    fn read(&self, mirror: &Mirror, revision: &Revision) -> Result<Found, furrow_git::Error> {
        let mut folders = BTreeMap::new();
        for folder in mirror.folders_with(revision, is_code)? {
            let files = mirror.read_files(revision, &folder, is_relevant_file)?;
            // A folder that is too large to read still counts as one with code.
            folders.insert(folder, files.map_or_else(|| [("main.tf".into(), String::new())].into(), Folder::from_iter));
        }
        let mut found = Found::default();
        for (folder, role) in discovery::classify(&folders) {
            if role.is_root {
                let name = discovery::name_for(&self.name_pattern, &mirror.name(), &folder).unwrap_or_default();
                found.proposals.push((
                    Proposal {
                        name,
                        folder,
                        reason: role.reason,
                        is_terragrunt: role.is_terragrunt,
                        ..Proposal::default()
                    },
                    false,
                ));
            } else {
                found.shared.push((folder, role.reason));
            }
        }
        Ok(found)
    }
}

/// If the repository has an `atlantis.yaml` with projects, they replace the proposals that were made from the code.
fn apply_atlantis_projects(found: &mut Found, mirror: &Mirror, revision: &Revision) -> Result<(), furrow_git::Error> {
    let files = mirror.read_files(revision, "", |name| atlantis::FILES.contains(&name.to_lowercase().as_str()))?;
    let Some((name, text)) = files.into_iter().flatten().next() else { return Ok(()) };
    let reading = match atlantis::read(&text, &mirror.name()) {
        Ok(reading) => reading,
        Err(why) => atlantis::Reading {
            losses: vec![format!("{name} cannot be read, so the folders were judged by their code: {why}")],
            proposals: Vec::new(),
        },
    };
    found.losses = reading.losses;
    if reading.proposals.is_empty() {
        return Ok(());
    }
    let by_code = std::mem::take(&mut found.proposals);
    for mut proposal in reading.proposals {
        if mirror.lacks_files(&revision.commit, &proposal.folder, is_code)? {
            found.losses.push(format!("{} is left out: /{} has no code.", proposal.name, proposal.folder));
            continue;
        }
        proposal.is_terragrunt = by_code.iter().any(|(it, _)| it.folder == proposal.folder && it.is_terragrunt);
        found.proposals.push((proposal, false));
    }
    found.shared.extend(
        by_code
            .into_iter()
            .map(|(it, _)| (it.folder, format!("It looks like a root module, but {name} does not have it."))),
    );
    found.shared.retain(|(folder, _)| found.proposals.iter().all(|(it, _)| it.folder != *folder));
    Ok(())
}

/// The workspaces that track `reference`, by folder and `terraform.workspace`. `default` is the default branch.
async fn existing_workspaces(
    app: &Runs,
    located: &ResolvedRepository,
    reference: &str,
    default: &str,
) -> Result<HashMap<(String, String), WorkspaceId>> {
    let rows = sqlx::query!(
        "SELECT w.id, w.working_directory, w.terraform_workspace FROM workspaces w JOIN repositories r ON r.id = w.repository_id
         WHERE r.organization_id = $1 AND r.address = $2 AND w.deleted_at IS NULL
         AND coalesce(nullif(regexp_replace(w.reference, '^refs/heads/', ''), ''), $4) = coalesce(nullif($3, ''), $4)",
        located.route.organization.uuid(),
        located.route.address.as_str(),
        reference.trim().trim_start_matches("refs/heads/"),
        default,
    );
    Ok(rows
        .fetch_all(&app.db)
        .await?
        .into_iter()
        .map(|it| ((it.working_directory.to_string(), it.terraform_workspace), it.id))
        .collect())
}

impl Search {
    async fn locate(&self, app: &Runs, organization: &Permitted<Organization>) -> Result<ResolvedRepository> {
        organization.require_somewhere(Action::CreateWorkspace)?;
        repositories::locate(app, organization.actor(), organization.id, self.connection, &self.identifier).await
    }
}

/// Every proposal of the repository, even outside the search's patterns, each with its workspace if it has one.
type AllProposals = Vec<(Proposal, Option<WorkspaceId>)>;

async fn find(app: &Runs, organization: &Permitted<Organization>, search: &Search) -> Result<(Found, AllProposals)> {
    let located = search.locate(app, organization).await?;
    let (is_wanted, copy) = (search.filter()?, search.clone());
    organization
        .audit("repository.survey")
        .on(organization.id, located.route.address.as_str())
        .record_alone(app)
        .await?;
    let read = move |mirror: &Mirror, revision: Revision| {
        let mut found = copy.read(mirror, &revision)?;
        apply_atlantis_projects(&mut found, mirror, &revision)?;
        Ok((found, mirror.default_branch()?))
    };
    let (mut found, default) = survey::fetch_and_read(app, &located.route, &search.reference, read).await?;
    let (existing, mut all_proposals) =
        (existing_workspaces(app, &located, &search.reference, &default).await?, Vec::new());
    discovery::assign_ids(found.proposals.iter_mut().map(|(proposal, _)| proposal));
    for (proposal, exists) in &mut found.proposals {
        let id = existing.get(&(proposal.folder.clone(), proposal.terraform_workspace.clone()));
        all_proposals.push((proposal.clone(), id.copied()));
        *exists = id.is_some();
    }
    found.proposals.retain(|(it, _)| is_wanted(&it.folder));
    found.shared.retain(|(folder, _)| is_wanted(folder));
    Ok((found, all_proposals))
}

pub async fn propose(app: &Runs, organization: &Permitted<Organization>, search: &Search) -> Result<Found> {
    Ok(find(app, organization, search).await?.0)
}

async fn create(
    app: &Runs,
    organization: &Permitted<Organization>,
    search: &Search,
    defaults: &Defaults,
    it: &Proposal,
) -> Result<Permitted<Workspace>> {
    workspaces::create(app, organization, defaults.for_proposal(search, it)).await
}

/// Which proposals to accept.
pub enum Chosen {
    All,
    Ids(Vec<String>),
    /// Each name must belong to exactly one proposal.
    Names(Vec<String>),
}

impl Chosen {
    fn ids(self, found: &Found) -> Result<Vec<String>> {
        let all = || found.proposals.iter().map(|(proposal, _)| proposal);
        match self {
            Self::All => Ok(all().map(|it| it.id.clone()).collect()),
            Self::Ids(ids) => match ids.iter().find(|id| all().all(|it| it.id != **id)) {
                Some(id) => {
                    Err(Error::invalid("ids", format!("{id} is not among the proposals. Nothing was created.")))
                }
                None => Ok(ids),
            },
            Self::Names(names) => {
                let refusal = |why| {
                    Error::invalid(
                        "names",
                        format!("{why} Nothing was created. Choose by ids, or change name-pattern."),
                    )
                };
                names
                    .iter()
                    .map(|name| discovery::id_of_name(all(), name).map(str::to_owned).map_err(refusal))
                    .collect()
            }
        }
    }
}

pub struct Accepted {
    pub proposal: Proposal,
    pub workspace: Option<WorkspaceId>,
    /// Why the workspace was not created, or why it lacks a dependency.
    pub problem: Option<String>,
}

async fn add_dependency(
    app: &Runs,
    organization: &Permitted<Organization>,
    all_proposals: &AllProposals,
    workspace: WorkspaceId,
    name: &str,
) -> Result<()> {
    let id =
        discovery::id_of_name(all_proposals.iter().map(|it| &it.0), name).map_err(|why| Error::invalid("", why))?;
    let source =
        all_proposals.iter().find(|it| it.0.id == id).and_then(|it| it.1).ok_or(Error::NotFound("workspace"))?;
    let source = workspaces::find(app, organization.actor(), source).await?;
    dependencies::create(app, &workspaces::find(app, organization.actor(), workspace).await?, &source).await.map(drop)
}

/// Creates the chosen proposals that have no workspace yet. A proposal that is refused does not stop the others.
pub async fn accept(
    app: &Runs,
    organization: &Permitted<Organization>,
    search: &Search,
    defaults: &Defaults,
    chosen: Chosen,
) -> Result<Vec<Accepted>> {
    let ((found, mut all_proposals), mut accepted) = (find(app, organization, search).await?, Vec::new());
    let ids = chosen.ids(&found)?;
    for (proposal, _) in found.proposals.into_iter().filter(|(it, exists)| !exists && ids.contains(&it.id)) {
        let created = match create(app, organization, search, defaults, &proposal).await {
            // Such an error, a missing right for example, would be the same for every proposal.
            Err(error) if !matches!(error, Error::Invalid { .. }) && accepted.is_empty() => return Err(error),
            created => created.map(|workspace| workspace.id),
        };
        let workspace = created.as_ref().ok().copied();
        all_proposals.iter_mut().filter(|it| it.0.id == proposal.id).for_each(|it| it.1 = it.1.or(workspace));
        accepted.push(Accepted { proposal, workspace, problem: created.err().map(|error| error.to_string()) });
    }
    for Accepted { proposal, workspace, problem } in &mut accepted {
        for (name, workspace) in proposal.depends_on.iter().filter_map(|name| Some((name, (*workspace)?))) {
            if let Err(error) = add_dependency(app, organization, &all_proposals, workspace, name).await {
                let earlier = problem.take().map(|it| it + " ").unwrap_or_default();
                *problem = Some(format!("{earlier}It does not depend on {name}. {error}"));
            }
        }
    }
    Ok(accepted)
}
