//! What the server itself reads in a repository, so that a workspace can be set up before its first run.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use furrow_model::configuration::{self, Declaration, gives_values, is_configuration};
use furrow_model::ids::ConnectionId;
use furrow_model::variable_files::{read_tfvars, read_tfvars_json};
use furrow_model::variables::Category;
use furrow_vcs::{Mirror, Revision};
use tokio::sync::Semaphore;

use super::reach::Route;
use super::repositories::{self, IDENTIFIER, Remote};
use crate::access::{Action, Permitted};
use crate::organizations::Organization;
use crate::variables::effective;
use crate::workspaces::Workspace;
use crate::{App, Error, Result};

const PATIENCE: Duration = Duration::from_secs(120);

/// A request that waits for a mirror holds a thread.
static FETCHING: Semaphore = Semaphore::const_new(8);

pub(super) async fn look<T: Send + 'static>(
    app: &App,
    route: &Route,
    reference: &str,
    read: impl FnOnce(&Mirror, Revision) -> Result<T, furrow_vcs::Error> + Send + 'static,
) -> Result<T> {
    let fetch = async { (FETCHING.acquire().await, route.fetched(app).await) };
    let slow = |_| Error::invalid(IDENTIFIER, "The server could not fetch the repository within two minutes.");
    let (_turn, mirror) = tokio::time::timeout(PATIENCE, fetch).await.map_err(slow)?;
    let (mirror, reference) = (mirror.map_err(super::blame(IDENTIFIER))?, reference.trim().to_owned());
    let found = tokio::task::spawn_blocking(move || read(&mirror, mirror.resolve(&reference, None)?));
    found.await?.map_err(|error| match error {
        furrow_vcs::Error::RefNotFound { branches } if branches.is_empty() => {
            Error::invalid(IDENTIFIER, "The repository is empty. Push a commit to it first.")
        }
        furrow_vcs::Error::RefNotFound { branches } => {
            let some = branches[..branches.len().min(10)].join(", ");
            Error::invalid(
                "vcs-repo/branch",
                format!("The repository has no such branch, tag or commit. It has {some}."),
            )
        }
        error => super::blame(IDENTIFIER)(error),
    })
}

pub struct Survey {
    /// The branch that was looked into, or else the reference as it was given.
    pub reference: String,
    pub branches: Vec<String>,
    pub tags: Vec<String>,
    /// Those with code or a Terragrunt unit. The ones under a folder named `modules` come last.
    pub folders: Vec<String>,
    /// The repository's own, as `git clone` would choose it.
    pub name: String,
}

/// An empty `reference` is the default branch.
pub async fn survey(
    app: &App,
    organization: &Permitted<Organization>,
    connection: Option<ConnectionId>,
    repository: &str,
    reference: &str,
) -> Result<Survey> {
    organization.require_somewhere(Action::CreateWorkspace)?;
    let route = repositories::locate(app, organization.actor(), organization.id, connection, repository).await?.route;
    let address = &route.address;
    organization.did("repository.survey").on(organization.id, address.as_str()).record_alone(app).await?;
    let given = reference.trim().to_owned();
    let read = |mirror: &Mirror, revision: Revision| {
        let mut folders =
            Vec::from_iter(mirror.folders_with(&revision, |it| is_configuration(it) || it == "terragrunt.hcl")?);
        folders.sort_by_key(|folder| folder.split('/').any(|step| step == "modules"));
        let (branches, tags) = (mirror.names("heads")?, mirror.names("tags")?);
        Ok(Survey { reference: revision.branch.unwrap_or(given), branches, tags, folders, name: mirror.name() })
    };
    look(app, &route, reference, read).await
}

/// The variables that the code requires, and that nothing gives a value. `None` where only a run can tell.
pub async fn missing_variables(app: &App, workspace: &Permitted<Workspace>) -> Result<Option<Declarations>> {
    Ok(declarations(app, workspace).await?.map(|all| all.into_iter().filter(|(_, it)| !it.has_default).collect()))
}

/// The keys that the code marks as sensitive, as far as a short look can tell.
pub async fn sensitive_variables(app: &App, workspace: &Permitted<Workspace>) -> Vec<String> {
    // Nothing will be stored, so nothing needs to be fetched.
    if !workspace.allows(Action::WriteVariables) {
        return Vec::new();
    }
    let found = tokio::time::timeout(Duration::from_secs(10), declarations(app, workspace)).await;
    let Ok(Ok(Some(found))) = found else { return Vec::new() };
    found.into_iter().filter(|(_, it)| it.sensitive).map(|(key, _)| key).collect()
}

type Declarations = BTreeMap<String, Declaration>;

/// A value from anywhere counts as a default.
async fn declarations(app: &App, workspace: &Permitted<Workspace>) -> Result<Option<Declarations>> {
    let values: Vec<_> = effective::list(app, workspace).await?.into_iter().map(|value| value.variable).collect();
    let has_flags = values
        .iter()
        .any(|it| it.key.starts_with("TF_CLI_ARGS") && it.value.as_ref().is_none_or(|flags| flags.contains("-var")));
    let followed = workspace.source.as_ref().zip(workspace.repository.as_ref()).filter(|_| workspace.module.is_none());
    let Some((source, repository)) = followed.filter(|_| !workspace.terragrunt && !workspace.is_local && !has_flags)
    else {
        return Ok(None);
    };
    let key = |it: &crate::variables::Listed| match it.category {
        Category::Terraform => Some(it.key.clone()),
        Category::Env => it.key.strip_prefix("TF_VAR_").map(str::to_owned),
    };
    let mut given: HashSet<_> = values.iter().filter_map(key).collect();
    let (engine, folder) = (workspace.engine, workspace.working_directory.to_string());
    let read = move |mirror: &Mirror, revision| {
        let Some(files) = mirror.texts(&revision, &folder, |name| is_configuration(name) || gives_values(name))? else {
            return Ok(None);
        };
        let (files, mut declared) = (BTreeMap::from_iter(files), BTreeMap::<String, Declaration>::new());
        for name in configuration::module_files(engine, &Vec::from_iter(files.keys().cloned())) {
            for (key, declaration) in configuration::read(name, &files[name]).variables {
                given.extend(declaration.has_default.then(|| key.clone()));
                declared.entry(key).or_insert(declaration);
            }
        }
        for (name, text) in files.iter().filter(|(name, _)| gives_values(name)) {
            let read = if name.ends_with(".json") { read_tfvars_json } else { read_tfvars };
            given.extend(read(text).into_iter().flatten().map(|variable| variable.key));
        }
        declared.iter_mut().for_each(|(key, it)| it.has_default = given.contains(key));
        Ok(Some(declared))
    };
    look(app, &Remote::load(app, repository.id).await?.route()?, &source.reference, read).await
}
