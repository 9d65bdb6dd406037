//! Checks out the whole repository or upload, and locates the working directory in it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use furrow_git::{Access, Address, Destination, Error, Mirror};
use furrow_model::code::archive;
use furrow_model::code::configuration::is_configuration;
use furrow_model::protocol::{Code, Commit, Job};
use furrow_model::run::lifecycle::StepKind;
use furrow_model::{ProblemCode, Source};
use walkdir::WalkDir;

use super::task::Task;
use super::{generated_root, inputs, terragrunt};
use crate::base::dirs::{self, JobDirs};
use crate::base::error::{JobError, Result, fail};

/// Returns the checkout's path, relative to the job root. The folder is named as `git clone` would name it, because
/// code can read that name from `path.cwd`.
pub(crate) fn root(job: &Job) -> PathBuf {
    let checkout = Path::new(dirs::CHECKOUT);
    match &job.spec.code {
        Code::Repository(it) => {
            checkout.join(Address::parse(&it.repository).as_ref().map_or("repo", Address::folder_name))
        }
        Code::Upload(_) => checkout.join("upload"),
        Code::Module(_) => checkout.join("root"),
    }
}

/// Returns the working directory, relative to the job root and without following links.
pub(crate) fn working_directory(job: &Job) -> PathBuf {
    root(job).join(job.spec.working_directory.as_str()).components().collect()
}

/// Fetches the run's code into the job's checkout folder, and logs exactly one line that identifies the code.
pub(crate) async fn fetch(task: Task<'_>) -> Result<Option<Commit>> {
    let Task { job, client, private_dir, dirs, log, .. } = task;
    match &job.spec.code {
        Code::Repository(source) => {
            let commit = check_out(task, source).await?;
            log.info(&format!("Commit {} by {}: {}", commit.short_id(), commit.author, commit.summary));
            Ok(Some(commit))
        }
        Code::Upload(id) => {
            let file = private_dir.file("upload");
            client.download_code(&file).await?;
            // The server has validated the archive. Unpacking also refuses any entry that would land outside.
            archive::open(std::fs::File::open(file)?).unpack(dirs.host(root(job)))?;
            log.info(&format!("Uploaded configuration {id}"));
            Ok(None)
        }
        Code::Module(call) => {
            generated_root::write(job, dirs, call, None)?;
            log.info(format!("Module {} {}", call.source, call.version).trim_end());
            Ok(None)
        }
    }
}

/// Checks out the commit that the run is bound to, or else the commit that its reference currently points to.
async fn check_out(task: Task<'_>, source: &Source) -> Result<Commit> {
    let Task { job, dirs, cached_checkout, .. } = task;
    let address = Address::parse(&source.repository).map_err(|why| {
        fail(ProblemCode::RepositoryUnreachable, "The repository's address is not valid", why.to_string())
    })?;
    let access = access(task);
    let owner = format!("{}{}", job.organization_id, source.connection.map(String::from).unwrap_or_default());
    let checked_out = async {
        let began = Instant::now();
        let mirror = loop {
            match current_mirror(task, source, (&owner, &address), &access).await {
                // A fetch with a connection goes through the server, which may be restarting, so retry for one lease.
                Err(Error::Fetch(message))
                    if !message.contains("returned error: 4")
                        && source.connection.is_some()
                        && began.elapsed().as_secs() <= job.lease_seconds =>
                {
                    tracing::warn!(run = %job.run, "The repository is fetched again. {message}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                mirror => break mirror?,
            }
        };
        let revision = mirror.resolve(&source.reference, pinned(job))?;
        let (root, submodules) = (&dirs.host(root(job)), source.submodules);
        let destination = Destination { root, submodules, cache: cached_checkout.map(|it| it.path.as_path()) };
        let pristine = mirror.check_out(&revision, destination, &access).await?;
        cached_checkout.into_iter().zip(pristine).for_each(|(it, pristine)| it.checkout.set(Some(pristine)));
        Ok(Commit { id: revision.commit, summary: revision.summary, author: revision.author })
    };
    checked_out.await.map_err(|error| explain(job, source, error))
}

/// Returns the settings with which the executor's git fetches for the job.
pub(super) fn access(Task { services, job, .. }: Task<'_>) -> Access {
    Access { rewrite: inputs::endpoint_rewrite(services, job, services.config.ca_file.clone()), ..Access::default() }
}

/// Locks the repository's mirror, and brings it up to date.
async fn current_mirror(
    Task { services, job, .. }: Task<'_>,
    source: &Source,
    (owner, address): (&str, &Address),
    access: &Access,
) -> Result<Mirror, Error> {
    let (mirrors, reference) = (&services.mirrors, source.reference.as_str());
    if pinned(job).is_some() {
        let queued_at = SystemTime::now() - Duration::from_millis(job.queued_milliseconds);
        let mirror = mirrors.lock(owner, address).await?;
        if mirror.resolve(reference, pinned(job)).is_err() {
            return mirror.fetch(access, reference).await.map(|()| mirror);
        }
        // The plans of one push share a fetch. An apply must see for itself that its commit is still on the branch. Over
        // SSH, the other job may have fetched with a key that this workspace lacks.
        let may_share = job.kind == StepKind::Plan && address.ssh_host().is_none();
        if may_share && mirror.fetched_at().is_some_and(|time| time >= queued_at) {
            return Ok(mirror);
        }
    }
    let listing = mirrors.list(address, access).await?;
    let mirror = mirrors.lock(owner, address).await?;
    mirror.fetch_if_changed(access, reference, &listing).await.map(|()| mirror)
}

fn pinned(job: &Job) -> Option<&str> {
    let bound = job.binding.as_ref().and_then(|binding| binding.commit.as_ref());
    bound.map(|commit| &commit.id).or(job.spec.pinned_commit()).map(String::as_str)
}

fn explain(job: &Job, Source { repository, reference, connection, .. }: &Source, error: Error) -> JobError {
    match error {
        Error::Fetch(message) if connection.is_some() && message.contains("remote: ") => fail(
            ProblemCode::RepositoryUnreachable,
            format!("The repository {repository} cannot be fetched"),
            Vec::from_iter(message.lines().filter_map(|line| line.strip_prefix("remote: "))).join("\n"),
        ),
        Error::Fetch(message) => fail(
            ProblemCode::RepositoryUnreachable,
            format!("The repository {repository} cannot be fetched"),
            format!(
                "{message}\n\nCheck the repository in the workspace's settings. Without a connection it must be public, \
                 and within the executor's reach."
            ),
        ),
        Error::RefNotFound { branches } if branches.is_empty() => {
            fail(ProblemCode::RefNotFound, "The repository is empty", "Push a commit to it, then start a new run.")
        }
        Error::RefNotFound { branches } => fail(
            ProblemCode::RefNotFound,
            match reference.as_str() {
                "" => "The repository has no default branch".to_owned(),
                name => format!("The repository has no branch, tag or commit {name}"),
            },
            format!("Choose one in the workspace's settings. Its branches are: {}.", list_first_few(&branches)),
        ),
        error @ Error::Ambiguous(_) => {
            fail(ProblemCode::RefNotFound, "The branch or tag is ambiguous", error.to_string())
        }
        Error::CommitGone => fail(
            ProblemCode::CommitGone,
            "The planned commit is gone",
            format!(
                "Commit {} was pushed over, or its branch was deleted, so the plan is superseded and nothing was applied. \
                 Check the branch in the workspace's settings, then start a new run.",
                pinned(job).and_then(|commit| commit.get(..10)).unwrap_or_default()
            ),
        ),
        Error::Submodules(message) => fail(
            ProblemCode::CheckoutFailed,
            "A submodule cannot be fetched",
            format!(
                "Let the workspace's connection or SSH key read it, or turn submodules off in its settings. Git said:\n\n{message}"
            ),
        ),
        Error::Checkout(message) => fail(
            ProblemCode::CheckoutFailed,
            "The commit cannot be checked out",
            format!("Check the executor's free disk space, and that it has git-lfs if needed. Git said:\n\n{message}"),
        ),
        Error::Mirror(error) => io::Error::other(error).into(),
        Error::Io(error) => error.into(),
    }
}

fn list_first_few(names: &[String]) -> String {
    const SHOWN: usize = 10;
    let more = if names.len() > SHOWN { ", and more" } else { "" };
    format!("{}{more}", names[..names.len().min(SHOWN)].join(", "))
}

/// Checks that the working directory is a folder of the repository with code in it.
pub(crate) fn check_working_directory(job: &Job, dirs: &JobDirs) -> Result<()> {
    let is_code = if job.spec.terragrunt { terragrunt::is_unit } else { is_configuration };
    let has_code = |folder: &Path| contains_file(folder, is_code);
    let name = match job.spec.working_directory.as_str() {
        "" => "The top folder".to_owned(),
        name => format!("The working directory {name}"),
    };
    let root = dirs.confined(root(job))?;
    let fault = match dirs.confined(working_directory(job)) {
        Ok(folder) if !folder.starts_with(&root) => "is a link that leads outside the repository",
        Ok(folder) if !folder.is_dir() => "is a file, not a folder",
        // A destroy needs no code, because removing the code first is a common way to destroy.
        Ok(folder) if job.spec.options.destroy || has_code(&folder) => return Ok(()),
        Ok(_) if job.spec.terragrunt => "has no terragrunt.hcl",
        Ok(folder) if contains_file(&folder, terragrunt::is_unit) => {
            "is a Terragrunt unit, but the workspace has Terragrunt off"
        }
        Ok(_) => "has no .tf or .tofu files",
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => "is a link that leads outside the repository",
        Err(_) if job.spec.upload().is_some() => "is not in the upload",
        Err(_) => "does not exist in this commit",
    };
    let folders = WalkDir::new(&root).sort_by_file_name().into_iter();
    let folders =
        folders.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let with_code = folders.flatten().filter(|entry| entry.file_type().is_dir() && has_code(entry.path())).take(11);
    let names: Vec<_> =
        with_code.filter_map(|entry| Some(format!("/{}", entry.path().strip_prefix(&root).ok()?.display()))).collect();
    let detail = match names.as_slice() {
        _ if job.spec.is_from_cli => "A CLI uploads the whole tree only from a folder whose path ends in the working \
                                      directory. Run it from there, or change the workspace's settings."
            .into(),
        [] if job.spec.upload().is_some() => "No folder of the upload has any.".into(),
        [] => {
            "No folder of this commit has any. Check the repository and the branch in the workspace's settings.".into()
        }
        names => format!("Change it in the workspace's settings. These folders have code: {}.", list_first_few(names)),
    };
    Err(fail(ProblemCode::WorkingDirectory, format!("{name} {fault}"), detail))
}

fn contains_file(folder: &Path, is_wanted: fn(&str) -> bool) -> bool {
    folder.read_dir().into_iter().flatten().flatten().any(|entry| is_wanted(&entry.file_name().to_string_lossy()))
}
