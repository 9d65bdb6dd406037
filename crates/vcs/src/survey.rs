//! Reads a repository's branches, folders and variables on the server, so that a workspace can be set up before its
//! first run.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use furrow_git::{Mirror, Revision};
use furrow_model::code::configuration::{self, Declaration, is_auto_tfvars, is_configuration};
use furrow_model::code::observed::join;
use furrow_model::code::terragrunt::Files;
use furrow_model::ids::ConnectionId;
use furrow_model::variables::files::{read_tfvars, read_tfvars_json};
use furrow_model::variables::{Category, RUN_FACTS};
use furrow_platform::{Error, Result};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::sources::repositories::{self, ConnectedRepository, IDENTIFIER};
use furrow_tenancy::sources::routes::FetchRoute;
use furrow_tenancy::variables::effective;
use furrow_tenancy::workspaces::Workspace;
use tokio::sync::Semaphore;

const FETCH_TIME_LIMIT: Duration = Duration::from_secs(120);

/// Limits concurrent fetches, because each request that waits for a mirror holds a thread.
static FETCHING: Semaphore = Semaphore::const_new(8);

/// Fetches the repository, resolves `reference`, and calls `read` on a blocking thread.
pub(crate) async fn fetch_and_read<T: Send + 'static>(
    app: &Runs,
    route: &FetchRoute,
    reference: &str,
    read: impl FnOnce(&Mirror, Revision) -> Result<T, furrow_git::Error> + Send + 'static,
) -> Result<T> {
    let fetch = async { (FETCHING.acquire().await, route.fetched(app).await) };
    let slow = |_| Error::invalid(IDENTIFIER, "The server could not fetch the repository within two minutes.");
    let (_turn, mirror) = tokio::time::timeout(FETCH_TIME_LIMIT, fetch).await.map_err(slow)?;
    let (mirror, reference) =
        (mirror.map_err(furrow_tenancy::sources::as_invalid_field(IDENTIFIER))?, reference.trim().to_owned());
    let found = tokio::task::spawn_blocking(move || read(&mirror, mirror.resolve(&reference, None)?));
    found.await?.map_err(|error| match error {
        furrow_git::Error::RefNotFound { branches } if branches.is_empty() => {
            Error::invalid(IDENTIFIER, "The repository is empty. Push a commit to it first.")
        }
        furrow_git::Error::RefNotFound { branches } => {
            let some = branches[..branches.len().min(10)].join(", ");
            Error::invalid(
                "vcs-repo/branch",
                format!("The repository has no such branch, tag or commit. It has {some}."),
            )
        }
        error => furrow_tenancy::sources::as_invalid_field(IDENTIFIER)(error),
    })
}

pub struct Survey {
    /// The branch that was read. If the reference is not a branch, this is the reference as it was given.
    pub reference: String,
    pub branches: Vec<String>,
    pub tags: Vec<String>,
    /// The folders that hold code or a Terragrunt unit. Those under a folder named `modules` come last.
    pub folders: Vec<String>,
    /// The repository's name, as `git clone` would choose it.
    pub name: String,
}

/// An empty `reference` selects the default branch.
pub async fn survey(
    app: &Runs,
    organization: &Permitted<Organization>,
    connection: Option<ConnectionId>,
    repository: &str,
    reference: &str,
) -> Result<Survey> {
    organization.require_somewhere(Action::CreateWorkspace)?;
    let route = repositories::locate(app, organization.actor(), organization.id, connection, repository).await?.route;
    let address = &route.address;
    organization.audit("repository.survey").on(organization.id, address.as_str()).record_alone(app).await?;
    let given = reference.trim().to_owned();
    let read = |mirror: &Mirror, revision: Revision| {
        let mut folders =
            Vec::from_iter(mirror.folders_with(&revision, |it| is_configuration(it) || it == "terragrunt.hcl")?);
        folders.sort_by_key(|folder| folder.split('/').any(|step| step == "modules"));
        let (branches, tags) = (mirror.ref_names("heads")?, mirror.ref_names("tags")?);
        Ok(Survey { reference: revision.branch.unwrap_or(given), branches, tags, folders, name: mirror.name() })
    };
    fetch_and_read(app, &route, reference, read).await
}

/// Returns the variables that the code requires and that have no value from any source. Returns `None` if only a run
/// can find that out.
pub async fn missing_variables(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Option<Declarations>> {
    Ok(declarations(app, workspace, true).await?.map(|all| all.into_iter().filter(|(_, it)| !it.has_default).collect()))
}

/// Returns the names of the variables that the code marks as sensitive, as of the last fetch if the repository
/// does not answer within ten seconds.
pub async fn sensitive_variables(app: &Runs, workspace: &Permitted<Workspace>) -> Vec<String> {
    // This actor cannot store variables, so there is no need to fetch.
    if !workspace.allows(Action::WriteVariables) {
        return Vec::new();
    }
    for fetches in [true, false] {
        if let Ok(Ok(found)) =
            tokio::time::timeout(Duration::from_secs(10), declarations(app, workspace, fetches)).await
        {
            return found.into_iter().flatten().filter(|(_, it)| it.sensitive).map(|(key, _)| key).collect();
        }
    }
    Vec::new()
}

/// Returns the README of the workspace's working directory. The server's mirror is read as it is, since pushes and polls
/// keep it current, and is fetched only if there is none yet.
pub async fn readme(app: &Runs, workspace: &Permitted<Workspace>) -> Result<Option<String>> {
    const MAX_BYTES: usize = 256 << 10;
    let followed = workspace.source.as_ref().zip(workspace.repository.as_ref()).filter(|_| workspace.module.is_none());
    let Some((source, repository)) = followed else { return Ok(None) };
    let route = ConnectedRepository::load(app, repository.id).await?.route()?;
    let folder = workspace.working_directory.to_string();
    let read = move |mirror: &Mirror, revision: Revision| {
        let files = mirror.read_files(&revision, &folder, |name| name.eq_ignore_ascii_case("readme.md"))?;
        Ok(files.into_iter().flatten().next().map(|(_, text)| text[..text.floor_char_boundary(MAX_BYTES)].to_owned()))
    };
    read_last_fetched(app, &route, &source.reference, read).await
}

/// Like [`fetch_and_read`], but fetches only if the server has never fetched the repository.
async fn read_last_fetched<T: Send + 'static>(
    app: &Runs,
    route: &FetchRoute,
    reference: &str,
    read: impl FnOnce(&Mirror, Revision) -> Result<T, furrow_git::Error> + Send + 'static,
) -> Result<T> {
    let (mirror, name) = (app.mirrors.open_unlocked(&route.owner(), &route.address), reference.to_owned());
    let resolve = move || mirror.and_then(|mirror| Some((mirror.resolve(&name, None).ok()?, mirror)));
    match tokio::task::spawn_blocking(resolve).await? {
        Some((revision, mirror)) => Ok(tokio::task::spawn_blocking(move || read(&mirror, revision)).await??),
        None => fetch_and_read(app, route, reference, read).await,
    }
}

type Declarations = BTreeMap<String, Declaration>;

/// Returns the variables that the code declares. `has_default` is set for each one that has a value from any source.
async fn declarations(app: &Runs, workspace: &Permitted<Workspace>, fetches: bool) -> Result<Option<Declarations>> {
    let values: Vec<_> = effective::list(app, workspace).await?.into_iter().map(|value| value.variable).collect();
    let has_flags = values
        .iter()
        .any(|it| it.key.starts_with("TF_CLI_ARGS") && it.value.as_ref().is_none_or(|flags| flags.contains("-var")));
    let followed = workspace.source.as_ref().zip(workspace.repository.as_ref()).filter(|_| workspace.module.is_none());
    let Some((source, repository)) =
        followed.filter(|_| !workspace.settings.terragrunt && !workspace.is_local && !has_flags)
    else {
        return Ok(None);
    };
    let key = |it: &furrow_tenancy::variables::VisibleVariable| match it.category {
        Category::Terraform => Some(it.key.clone()),
        Category::Env => it.key.strip_prefix("TF_VAR_").map(str::to_owned),
    };
    let mut given: HashSet<_> = values.iter().filter_map(key).chain(RUN_FACTS.map(String::from)).collect();
    let (engine, folder) = (workspace.engine, workspace.working_directory.to_string());
    let var_files = workspace.settings.environment.var_files.clone();
    let read = move |mirror: &Mirror, revision: Revision| {
        let Some(files) =
            mirror.read_files(&revision, &folder, |name| is_configuration(name) || is_auto_tfvars(name))?
        else {
            return Ok(None);
        };
        let (files, mut declared) = (BTreeMap::from_iter(files), BTreeMap::<String, Declaration>::new());
        for name in configuration::module_files(engine, &Vec::from_iter(files.keys().cloned())) {
            for (key, declaration) in configuration::read(name, &files[name]).variables {
                given.extend(declaration.has_default.then(|| key.clone()));
                declared.entry(key).or_insert(declaration);
            }
        }
        let repository = mirror.files_at(&revision.commit)?;
        let named =
            var_files.into_iter().filter_map(|name| Some((name.clone(), repository.read(&join(&folder, &name)?)?)));
        for (name, text) in files.into_iter().filter(|(name, _)| is_auto_tfvars(name)).chain(named) {
            let read = if name.ends_with(".json") { read_tfvars_json } else { read_tfvars };
            given.extend(read(&text).into_iter().flatten().map(|variable| variable.key));
        }
        declared.iter_mut().for_each(|(key, it)| it.has_default = given.contains(key));
        Ok(Some(declared))
    };
    let route = ConnectedRepository::load(app, repository.id).await?.route()?;
    match fetches {
        true => fetch_and_read(app, &route, &source.reference, read).await,
        false => read_last_fetched(app, &route, &source.reference, read).await,
    }
}
