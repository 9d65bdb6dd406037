//! Reads a policy set from a repository.

use furrow_git::Mirror;
use furrow_model::automation::policies::{DATA, MANIFEST, Modules, Rule, check_input, read_manifest};
use furrow_model::ids::RepositoryId;
use furrow_platform::{Error, Result, Time};
use furrow_runs::Runs;
use furrow_tenancy::sources::repositories::{ConnectedRepository, ResolvedRepository};

const MAX_BYTES: usize = 8 << 20;
const MAX_RULES: usize = 200;
pub const PATH: &str = "policies-path";

pub struct Files {
    pub commit: String,
    pub rules: Vec<Rule>,
    pub modules: Modules,
}

fn read(mirror: &Mirror, reference: &str, path: &str) -> Result<Files> {
    let revision =
        mirror.resolve(reference, None).map_err(|error| Error::invalid("vcs-repo/branch", format!("{error}")))?;
    let refusal = |why: String| Error::invalid(PATH, why);
    let manifest = mirror.read_files(&revision, path, |name| name == MANIFEST)?.unwrap_or_default().pop();
    let (_, manifest) = manifest.ok_or_else(|| {
        refusal(format!("The folder /{path} of the repository has no {MANIFEST}, which lists the policies."))
    })?;
    let rules = read_manifest(&manifest).map_err(|why| refusal(format!("{MANIFEST}: {why}")))?;
    let is_module = |name: &str| {
        DATA.contains(&name) || name.to_lowercase().ends_with(".rego") && !name.to_lowercase().ends_with("_test.rego")
    };
    let too_large = || refusal(format!("A set has at most {MAX_RULES} policies and 8 MB of Rego."));
    let (mut modules, mut bytes) = (Modules::new(), 0);
    let mut folders = mirror.folders_with(&revision, is_module)?;
    folders.retain(|folder| path.is_empty() || folder.strip_prefix(path).is_some_and(|rest| rest.starts_with('/')));
    // Add the set's own folder explicitly, because the search skips it if it is hidden or a symbolic link.
    folders.insert(path.to_owned());
    for folder in folders {
        for (name, text) in mirror.read_files(&revision, &folder, is_module)?.ok_or_else(too_large)? {
            let name = format!("{}/{name}", &folder[path.len()..]).trim_start_matches('/').to_owned();
            check_input(&text).map_err(|why| refusal(format!("{name}: {why}")))?;
            bytes += text.len().max(4096);
            modules.insert(name, text);
        }
        if bytes > MAX_BYTES || rules.len() > MAX_RULES {
            return Err(too_large());
        }
    }
    Ok(Files { commit: revision.commit, rules, modules })
}

async fn read_in_background(mirror: Mirror, reference: &str, path: &str) -> Result<Files> {
    let (reference, path) = (reference.to_owned(), path.to_owned());
    tokio::task::spawn_blocking(move || read(&mirror, &reference, &path)).await?
}

/// Fetches the repository and reads the files of a set that is being saved.
pub(crate) async fn of_located(app: &Runs, located: &ResolvedRepository, reference: &str, path: &str) -> Result<Files> {
    let mirror = located
        .route
        .fetched(app)
        .await
        .map_err(furrow_tenancy::sources::as_invalid_field(furrow_tenancy::sources::repositories::IDENTIFIER))?;
    read_in_background(mirror, reference, path).await
}

/// Reads the files from a mirror that has everything that was pushed before `since`.
pub(crate) async fn as_of(
    app: &Runs,
    repository: RepositoryId,
    reference: &str,
    path: &str,
    since: Time,
) -> Result<Files> {
    let route = ConnectedRepository::load(app, repository).await?.route()?;
    let mirror = route.mirror(app).await?;
    if mirror.fetched_at().is_none_or(|time| Time::from(time) < since) {
        route.fetch(app, &mirror).await??;
    }
    read_in_background(mirror, reference, path).await
}
