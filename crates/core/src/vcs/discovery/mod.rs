//! Proposing a workspace for each root module of a repository, and creating those that are accepted.

pub mod rules;
pub(super) mod unattended;

use std::collections::{BTreeMap, HashMap};

use furrow_model::discovery::{self, Folder, Proposal, is_code, is_telling};
use furrow_model::ids::{ConnectionId, PoolId, ProjectId, WorkspaceId};
use furrow_model::triggers::globs;
use furrow_model::{Engine, atlantis};
use furrow_vcs::{Mirror, Revision};
use serde::{Deserialize, Serialize};

use super::repositories::{self, Located};
use super::survey;
use crate::access::{Action, Permitted};
use crate::organizations::Organization;
use crate::workspaces::{self, Changes, Execution, SourceChanges, TagEdit, Tags, TriggerChanges, Workspace};
use crate::{App, Error, Result, dependencies};

/// Where to look, and how to name what is found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    pub connection: Option<ConnectionId>,
    pub identifier: String,
    pub reference: String,
    /// Of folders. None takes all.
    pub patterns: Vec<String>,
    pub exclusions: Vec<String>,
    pub name_pattern: String,
}

/// The settings of the new workspaces.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Defaults {
    pub project: Option<ProjectId>,
    pub engine: Option<Engine>,
    pub engine_version: String,
    pub pool: Option<PoolId>,
    pub tags: Tags,
    pub auto_apply: bool,
    pub queue_all_runs: bool,
    pub apply_after_merge: bool,
    pub required_approvals: i32,
}

#[derive(Default)]
pub struct Found {
    /// Each with whether a workspace has that folder already.
    pub proposals: Vec<(Proposal, bool)>,
    /// The other folders with code, each with the reason.
    pub shared: Vec<(String, String)>,
    /// What an `atlantis.yaml` says that was not carried over.
    pub losses: Vec<String>,
}

impl Search {
    /// Also refuses a search that could not be used.
    fn filter(&self) -> Result<impl Fn(&str) -> bool + Send + use<>> {
        let compile = |field, typed: &[String]| {
            let typed: Vec<_> = typed.iter().filter(|it| !it.trim().is_empty()).cloned().collect();
            globs(&typed, false).map_err(|why| Error::invalid(field, why))
        };
        let (wanted, unwanted) = (compile("patterns", &self.patterns)?, compile("exclusions", &self.exclusions)?);
        discovery::name_for(&self.name_pattern, "", "").map_err(|why| Error::invalid("name-pattern", why))?;
        Ok(move |folder: &str| (wanted.is_empty() || wanted.is_match(folder)) && !unwanted.is_match(folder))
    }

    /// Goes by the code alone.
    fn read(&self, mirror: &Mirror, revision: &Revision) -> Result<Found, furrow_vcs::Error> {
        let mut folders = BTreeMap::new();
        for folder in mirror.folders_with(revision, is_code)? {
            let files = mirror.texts(revision, &folder, is_telling)?;
            // One that is too large to read is still code.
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

/// Its projects take the place of what the code suggests.
fn follow_atlantis(found: &mut Found, mirror: &Mirror, revision: &Revision) -> Result<(), furrow_vcs::Error> {
    let files = mirror.texts(revision, "", |name| atlantis::FILES.contains(&name.to_lowercase().as_str()))?;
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

/// The workspaces that follow `reference`, by folder and `terraform.workspace`. `default` is the default branch.
async fn existing(
    app: &App,
    located: &Located,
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
    async fn locate(&self, app: &App, organization: &Permitted<Organization>) -> Result<Located> {
        organization.require_somewhere(Action::CreateWorkspace)?;
        repositories::locate(app, organization.actor(), organization.id, self.connection, &self.identifier).await
    }
}

async fn find(
    app: &App,
    organization: &Permitted<Organization>,
    search: &Search,
) -> Result<(Found, HashMap<String, WorkspaceId>)> {
    let located = search.locate(app, organization).await?;
    let (is_wanted, copy) = (search.filter()?, search.clone());
    organization.did("repository.survey").on(organization.id, located.route.address.as_str()).record_alone(app).await?;
    let read = move |mirror: &Mirror, revision: Revision| {
        let mut found = copy.read(mirror, &revision)?;
        follow_atlantis(&mut found, mirror, &revision)?;
        Ok((found, mirror.default_branch()?))
    };
    let (mut found, default) = survey::look(app, &located.route, &search.reference, read).await?;
    let (existing, mut ids) = (existing(app, &located, &search.reference, &default).await?, HashMap::new());
    for (proposal, exists) in &mut found.proposals {
        let id = existing.get(&(proposal.folder.clone(), proposal.terraform_workspace.clone()));
        ids.extend(id.map(|&id| (proposal.name.clone(), id)));
        *exists = id.is_some();
    }
    found.proposals.retain(|(it, _)| is_wanted(&it.folder));
    found.shared.retain(|(folder, _)| is_wanted(folder));
    Ok((found, ids))
}

pub async fn propose(app: &App, organization: &Permitted<Organization>, search: &Search) -> Result<Found> {
    Ok(find(app, organization, search).await?.0)
}

async fn create(
    app: &App,
    organization: &Permitted<Organization>,
    search: &Search,
    defaults: &Defaults,
    it: &Proposal,
) -> Result<Permitted<Workspace>> {
    let source = SourceChanges {
        connection: Some(search.connection),
        repository: Some(search.identifier.clone()),
        reference: Some(search.reference.clone()),
        submodules: None,
    };
    let triggers = TriggerChanges {
        trigger_patterns: Some(it.trigger_patterns.clone()),
        speculative_enabled: Some(!it.skips_pull_requests),
        queue_all_runs: Some(defaults.queue_all_runs),
        apply_after_merge: Some(defaults.apply_after_merge),
        ..TriggerChanges::default()
    };
    let changes = Changes {
        name: Some(it.name.clone()),
        working_directory: Some(it.folder.clone()),
        terragrunt: Some(it.is_terragrunt),
        terraform_workspace: Some(it.terraform_workspace.clone()),
        engine: defaults.engine.or(it.engine),
        engine_version: Some(
            if it.engine_version.is_empty() { &defaults.engine_version } else { &it.engine_version }.clone(),
        ),
        project: defaults.project,
        execution: defaults.pool.map(Execution::Pool),
        tags: Some(TagEdit::Add(defaults.tags.clone())),
        auto_apply: Some(defaults.auto_apply),
        required_approvals: Some(defaults.required_approvals),
        source: Some(Some(source)),
        triggers,
        ..Changes::default()
    };
    workspaces::create(app, organization, changes).await
}

pub struct Accepted {
    pub proposal: Proposal,
    pub workspace: Option<WorkspaceId>,
    /// Why it was not created, or lacks a dependency.
    pub problem: Option<String>,
}

/// Creates the proposals of these `names`, or all, that have no workspace yet. One that is refused stops no other.
pub async fn accept(
    app: &App,
    organization: &Permitted<Organization>,
    search: &Search,
    defaults: &Defaults,
    names: Option<&[String]>,
) -> Result<Vec<Accepted>> {
    let ((found, mut ids), mut accepted) = (find(app, organization, search).await?, Vec::new());
    if let Some(name) = names.into_iter().flatten().find(|name| found.proposals.iter().all(|(it, _)| it.name != **name))
    {
        return Err(Error::invalid("names", format!("{name} is not among the proposals. Nothing was created.")));
    }
    for (proposal, _) in
        found.proposals.into_iter().filter(|(it, exists)| !exists && names.is_none_or(|names| names.contains(&it.name)))
    {
        let created = match create(app, organization, search, defaults, &proposal).await {
            // It would be the same for all of them.
            Err(error) if !matches!(error, Error::Invalid { .. }) && accepted.is_empty() => return Err(error),
            created => created.map(|workspace| workspace.id),
        };
        ids.extend(created.as_ref().ok().map(|&id| (proposal.name.clone(), id)));
        accepted.push(Accepted {
            proposal,
            workspace: created.as_ref().ok().copied(),
            problem: created.err().map(|error| error.to_string()),
        });
    }
    for Accepted { proposal, workspace, problem } in &mut accepted {
        for (name, workspace) in proposal.depends_on.iter().filter_map(|name| Some((name, (*workspace)?))) {
            let depend = async {
                let source =
                    workspaces::find(app, organization.actor(), *ids.get(name).ok_or(Error::NotFound("workspace"))?)
                        .await?;
                dependencies::create(app, &workspaces::find(app, organization.actor(), workspace).await?, &source).await
            };
            if let Err(error) = depend.await {
                let earlier = problem.take().map(|it| it + " ").unwrap_or_default();
                *problem = Some(format!("{earlier}It does not depend on {name}. {error}"));
            }
        }
    }
    Ok(accepted)
}
